//! The membrane: a model is shown handles in place of real values, and may hand them back.
//!
//! Masking a message has two steps. It first learns values, from the fields that the tool declares and
//! from its patterns. Then it replaces every value that the run has ever learnt, wherever it stands and
//! however it is escaped. All other bytes stay as they came.

mod index;
mod mask;
mod masks;
mod patterns;
mod reading;
mod schemas;
mod sent;
mod vault;
mod view;

pub use self::{
    mask::{Masking, Message},
    masks::Masks,
    sent::Sent,
    vault::{MAX_BYTES, MAX_VALUES, Vault},
};
pub(crate) use self::{
    patterns::{BUILT_IN, check_pattern},
    schemas::{loosen, take_handles},
    vault::check_kind,
};

/// The kind of handle that the pattern for tokens makes. An argument that takes one is secret.
pub const SECRET: &str = "secret";

/// Why a message cannot be shown. Each completes "it is withheld, because …".
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Withheld {
    #[error("it has fields to mask, and is not the JSON that they are declared in")]
    NotJson,
    #[error("it cannot be read, and so cannot be masked")]
    Unreadable,
    #[error("a masked value is in its binary content")]
    InBinary,
    #[error("masking it would take too long")]
    TooCostly,
    #[error("this run holds as many masked values as it can; `sayso erase --run` empties it")]
    Full,
    #[error("the store that holds this run's handles cannot be used")]
    NoStore,
}
