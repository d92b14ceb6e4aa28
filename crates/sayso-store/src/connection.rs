//! What a database must do to be a store.

use std::ops::ControlFlow;

use sayso_core::ledger::{Result, View};
use sayso_evidence::{Hash, Record};

use crate::Seal;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Durability {
    /// Survives the process. It reaches the disk with the next synced commit, when idle, or at exit.
    Written,
    /// Survives a power cut, and so does everything before it.
    Synced,
}

/// A record to add.
#[derive(Clone, Debug)]
pub struct Row {
    pub record: Record,
    /// The first record of the same action, if that is another one.
    pub about: Option<u64>,
}

/// A record, with what it is stored under.
pub struct Stored<'a> {
    pub seq: u64,
    pub about: Option<u64>,
    pub record: Record<&'a str>,
}

/// What one transaction writes.
#[derive(Debug, Default)]
pub struct Changes<'a> {
    /// The `seq` of the first row.
    pub first: u64,
    pub rows: &'a [Row],
    /// Belongs to the log's last record, whether or not that is among the rows.
    pub seal: Option<Seal>,
    /// `None` removes the key.
    pub state: Vec<(&'a str, Option<&'a str>)>,
    /// Earlier records, whose payloads and salts are to go.
    pub erased: &'a [u64],
}

/// Reading, inside a transaction.
pub trait Tables: View {
    /// The peak of a record that must exist.
    fn peak(&self, seq: u64) -> Result<Hash>;
    /// The seal on a record, if it ended a commit.
    fn seal(&self, seq: u64) -> Result<Option<Seal>>;
    /// Visits the records from `from` on, in order.
    fn records(&self, from: u64, visit: &mut dyn FnMut(Stored<'_>) -> ControlFlow<()>) -> Result<()>;
}

pub trait Connection: Tables + Send {
    /// Starts a transaction that sees one snapshot and blocks no writer.
    fn begin_read(&mut self) -> Result<()>;
    /// Takes the write lock, or fails at once with `Locked`. Returns whether another connection
    /// may have written since this one last held the lock.
    fn begin_write(&mut self, durability: Durability) -> Result<bool>;
    /// Writes all of it or none. An error does not say which.
    fn commit(&mut self, changes: &Changes<'_>) -> Result<()>;
    /// Removes the copies of erased data that the database keeps for itself. False if a reader is in the way.
    fn scrub(&mut self) -> Result<bool>;
    /// For a process that ends without closing: leaves little for the next to read as it opens. It never waits.
    fn trim(&mut self) {}
    /// Ends the transaction, if there is one.
    fn rollback(&mut self);
}

/// A connection that can only be read from.
pub struct Reader(Box<dyn Connection>);

impl Reader {
    pub fn new(connection: Box<dyn Connection>) -> Self {
        Self(connection)
    }

    /// Runs `read` on one snapshot.
    pub fn read<T>(&mut self, read: impl FnOnce(&dyn Tables) -> Result<T>) -> Result<T> {
        crate::audit::snapshot(&mut *self.0, read)
    }
}
