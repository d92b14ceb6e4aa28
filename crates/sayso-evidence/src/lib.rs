//! The evidence format, and everything needed to check it. No I/O.
//!
//! A log is a sequence of [`Record`]s. Their [`Leaf`]s form an RFC 6962 Merkle tree, whose head is
//! signed as a C2SP [`Checkpoint`]. [`Verifier`] checks a whole log in one pass, with no memory for
//! a record but one bit if payloads were erased.
//! `docs/evidence.md` specifies the bytes.

mod checkpoint;
pub mod export;
mod hash;
mod keys;
pub mod proof;
mod receipt;
mod record;
mod seq_set;
mod tree;
mod verify;

pub use checkpoint::{Checkpoint, CheckpointError, SignedCheckpoint};
pub use hash::Hash;
pub use keys::{KeyError, PublicKey, Signer};
pub use receipt::Receipt;
pub use record::{Leaf, Payload, Record, Salt};
pub use seq_set::SeqSet;
pub use tree::Frontier;
pub use verify::{Broken, Verified, Verifier};
