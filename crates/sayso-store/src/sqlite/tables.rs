//! The store's contract, in SQL.

use std::{
    ops::ControlFlow,
    path::{Path, PathBuf},
    time::Duration,
};

use rusqlite::{OptionalExtension, Params, params};
use sayso_core::ledger::{KEPT_PREFIX, Result, StoreError, View};
use sayso_evidence::{Hash, Payload, Record};

use super::{fault, own_files};
use crate::{Changes, Connection, Durability, Seal, Stored, Tables};

/// An action's later record is indexed only if it is further than this from the first. Nearly all
/// are nearer, and the index would cost each call one more page to write and sync.
const NEAR: i64 = 512;

const LONG_LOG: u64 = 512 << 10;

pub(super) struct Sqlite {
    database: rusqlite::Connection,
    /// The database and its two side files, each with the inode that this connection has open.
    files: [(PathBuf, Option<u64>); 3],
    durability: Option<Durability>,
    /// SQLite changes it whenever another connection commits.
    data_version: Option<i64>,
}

impl Sqlite {
    pub fn new(database: rusqlite::Connection, path: &Path) -> Self {
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let files = own_files(&path).map(|path| (path.clone(), inode(&path)));
        Self { database, files, durability: None, data_version: None }
    }

    fn execute(&self, sql: &str, params: impl Params) -> Result<()> {
        self.database
            .prepare_cached(sql)
            .and_then(|mut statement| statement.execute(params))
            .map(drop)
            .map_err(fault)
    }

    fn one<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnOnce(&rusqlite::Row<'_>) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        self.database
            .prepare_cached(sql)
            .and_then(|mut statement| statement.query_row(params, read).optional())
            .map_err(fault)
    }
}

/// A large value in `state` would be read whole by every look-up that passes it.
fn is_kept(key: &str) -> bool {
    key.starts_with(KEPT_PREFIX)
}

/// Asking for a file's times as well would make Linux stamp the next write finely, and every sync
/// would then have the inode to write too.
#[cfg(target_os = "linux")]
fn inode(path: &Path) -> Option<u64> {
    use rustix::fs::{AtFlags, CWD, StatxFlags, statx};
    statx(CWD, path, AtFlags::empty(), StatxFlags::INO).ok().map(|status| status.stx_ino)
}

#[cfg(not(target_os = "linux"))]
fn inode(path: &Path) -> Option<u64> {
    path.metadata().ok().map(|metadata| std::os::unix::fs::MetadataExt::ino(&metadata))
}

/// From the columns `leaf, salt, payload, peak`.
fn record<'a>(row: &'a rusqlite::Row<'_>) -> rusqlite::Result<Record<&'a str>> {
    let payload = row.get_ref(2)?.as_str_or_null()?.map(|json| row.get(1).map(|salt| Payload { salt, json }));
    Ok(Record { leaf: row.get_ref(0)?.as_str()?, payload: payload.transpose()?, peak: Hash(row.get(3)?) })
}

fn owned_record(row: &rusqlite::Row<'_>) -> rusqlite::Result<Record> {
    record(row).map(|record| record.to_owned())
}

impl View for Sqlite {
    fn size(&self) -> Result<u64> {
        let last =
            self.one("SELECT seq FROM records ORDER BY seq DESC LIMIT 1", [], |row| row.get::<_, i64>(0))?;
        Ok(last.map_or(0, |last| last.unsigned_abs() + 1))
    }

    fn record(&self, seq: u64) -> Result<Option<Record>> {
        self.one("SELECT leaf, salt, payload, peak FROM records WHERE seq = ?", [seq as i64], owned_record)
    }

    fn about(&self, seq: u64) -> Result<Vec<Record>> {
        let sql = "SELECT leaf, salt, payload, peak, seq FROM records WHERE seq > ?1 AND seq <= ?1 + ?2 AND near = seq - ?1
                   UNION ALL SELECT leaf, salt, payload, peak, seq FROM records WHERE far = ?1 ORDER BY seq";
        self.database
            .prepare_cached(sql)
            .and_then(|mut statement| statement.query_map([seq as i64, NEAR], owned_record)?.collect())
            .map_err(fault)
    }

    fn get(&self, key: &str) -> Result<Option<String>> {
        let sql = if is_kept(key) {
            "SELECT value FROM kept WHERE key = ?"
        } else {
            "SELECT value FROM state WHERE key = ?"
        };
        self.one(sql, [key], |row| row.get(0))
    }

    fn scan(&self, prefix: &str, limit: usize) -> Result<Vec<(String, String)>> {
        let sql = "SELECT key, value FROM state WHERE key >= ? AND key < ? ORDER BY key";
        // With a bound LIMIT, SQLite would plan the statement again for each value.
        let entries = |mut statement: rusqlite::CachedStatement<'_>| {
            let rows = statement.query_map([prefix, &format!("{prefix}{}", char::MAX)], |row| {
                Ok((row.get(0)?, row.get(1)?))
            })?;
            rows.take(limit).collect()
        };
        self.database.prepare_cached(sql).and_then(entries).map_err(fault)
    }
}

impl Tables for Sqlite {
    fn peak(&self, seq: u64) -> Result<Hash> {
        let peak = self.one("SELECT peak FROM records WHERE seq = ?", [seq as i64], |row| row.get(0))?;
        peak.map(Hash).ok_or_else(|| StoreError::Altered(format!("record {seq} is missing")))
    }

    fn seal(&self, seq: u64) -> Result<Option<Seal>> {
        let seal = self
            .one("SELECT seal FROM records WHERE seq = ?", [seq as i64], |row| row.get::<_, Option<_>>(0))?;
        Ok(seal.flatten().map(Seal::from_bytes))
    }

    fn records(&self, from: u64, visit: &mut dyn FnMut(Stored<'_>) -> ControlFlow<()>) -> Result<()> {
        let sql = "SELECT leaf, salt, payload, peak, seq, coalesce(seq - near, far) FROM records WHERE seq >= ? ORDER BY seq";
        let mut statement = self.database.prepare_cached(sql).map_err(fault)?;
        // From the very start, so that a row planted below zero is seen too.
        let mut rows = statement.query([if from == 0 { i64::MIN } else { from as i64 }]).map_err(fault)?;
        while let Some(row) = rows.next().map_err(fault)? {
            let (seq, about): (i64, Option<i64>) = (row.get(4).map_err(fault)?, row.get(5).map_err(fault)?);
            if visit(Stored {
                seq: seq as u64,
                about: about.map(|seq| seq as u64),
                record: record(row).map_err(fault)?,
            })
            .is_break()
            {
                break;
            }
        }
        Ok(())
    }
}

impl Connection for Sqlite {
    fn begin_read(&mut self) -> Result<()> {
        self.execute("BEGIN", [])
    }

    fn begin_write(&mut self, durability: Durability) -> Result<bool> {
        // SQLite would go on committing to a file that nobody can open again.
        if durability == Durability::Synced && self.files.iter().any(|(path, open)| inode(path) != *open) {
            return Err(StoreError::Unusable(
                "one of its files was moved, replaced or deleted; restart sayso".into(),
            ));
        }
        if self.durability != Some(durability) {
            self.durability = None;
            let pragma = match durability {
                Durability::Synced => "PRAGMA synchronous = FULL",
                Durability::Written => "PRAGMA synchronous = NORMAL",
            };
            self.database.execute_batch(pragma).map_err(fault)?;
            self.durability = Some(durability);
        }
        self.execute("BEGIN IMMEDIATE", [])?;
        let version =
            self.one("PRAGMA data_version", [], |row| row.get(0)).inspect_err(|_| self.rollback())?;
        Ok(std::mem::replace(&mut self.data_version, version) != version)
    }

    fn commit(&mut self, changes: &Changes<'_>) -> Result<()> {
        let last = changes.first as i64 + changes.rows.len() as i64 - 1;
        let seal = changes.seal.as_ref().map(Seal::as_bytes);
        for (seq, row) in (changes.first as i64..).zip(changes.rows) {
            let Record { leaf, payload, peak } = &row.record;
            let (salt, json) = payload.as_ref().map(|payload| (&payload.salt, &payload.json)).unzip();
            let first = row.about.map(|first| first as i64);
            let near = first.map(|first| seq - first).filter(|&distance| distance <= NEAR);
            let far = first.filter(|_| near.is_none());
            let values = params![seq, near, far, peak.0, seal.filter(|_| seq == last), leaf, salt, json];
            self.execute("INSERT INTO records VALUES (?, ?, ?, ?, ?, ?, ?, ?)", values)?;
        }
        if changes.rows.is_empty() && seal.is_some() {
            self.execute("UPDATE records SET seal = ? WHERE seq = ?", params![seal, last])?;
        }
        for &seq in changes.erased {
            self.execute("UPDATE records SET salt = NULL, payload = NULL WHERE seq = ?", [seq as i64])?;
        }
        for (key, value) in &changes.state {
            match (value, is_kept(key)) {
                (Some(value), false) => self.execute("REPLACE INTO state VALUES (?, ?)", [key, value])?,
                (Some(value), true) => self.execute("REPLACE INTO kept VALUES (?, ?)", [key, value])?,
                (None, false) => self.execute("DELETE FROM state WHERE key = ?", [key])?,
                (None, true) => self.execute("DELETE FROM kept WHERE key = ?", [key])?,
            }
        }
        self.execute("COMMIT", [])
    }

    fn scrub(&mut self) -> Result<bool> {
        let is_blocked = self.one("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get::<_, bool>(0));
        is_blocked
            .map(|blocked| blocked == Some(false))
            .or_else(|error| if error == StoreError::Locked { Ok(false) } else { Err(error) })
    }

    fn trim(&mut self) {
        // The first process to open a store reads the whole of its write-ahead log.
        if self.files[1].0.metadata().is_ok_and(|log| log.len() > LONG_LOG)
            && self.database.busy_timeout(Duration::ZERO).is_ok()
        {
            let _ = self.scrub();
        }
    }

    fn rollback(&mut self) {
        if !self.database.is_autocommit() {
            let _ = self.execute("ROLLBACK", []);
        }
    }
}
