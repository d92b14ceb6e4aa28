//! The store: the evidence log and the state that every process shares.
//!
//! A [`Store`] takes transitions from `sayso_core::ledger`. Its one [`Writer`] runs whatever has
//! queued as one batch in one transaction, seals the new tree head and commits. A database only
//! has to be a [`Connection`].

mod ambient;
pub mod audit;
mod batch;
mod connection;
pub mod memory;
mod queue;
mod seal;
pub mod sqlite;
mod store;
mod writer;

pub use ambient::{Ambient, System};
pub use batch::Batch;
pub use connection::{Changes, Connection, Durability, Reader, Row, Stored, Tables};
pub use queue::Queue;
pub use seal::Seal;
pub use store::{Store, Written};
pub use writer::Writer;
