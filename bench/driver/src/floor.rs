//! The floor that durable evidence cannot go below: one synced SQLite commit.

use std::path::Path;

use crate::Result;

pub struct BareCommit(rusqlite::Connection);

impl BareCommit {
    pub fn new(path: &Path) -> Result<Self> {
        let database = rusqlite::Connection::open(path)?;
        database.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE rows (body BLOB)",
        )?;
        Ok(Self(database))
    }

    /// One 600-byte row.
    pub fn commit(&self) -> Result {
        self.0.prepare_cached("INSERT INTO rows VALUES (?)")?.execute([[7u8; 600]])?;
        Ok(())
    }
}
