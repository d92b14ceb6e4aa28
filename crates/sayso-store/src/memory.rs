//! A database in memory that can fail on demand, for simulations. It passes the same contract
//! tests as SQLite, except that a reader sees each commit at once rather than a snapshot.

use std::{collections::BTreeMap, ops::ControlFlow, sync::Arc};

use parking_lot::Mutex;
use sayso_core::ledger::{Result, StoreError, View};
use sayso_evidence::{Hash, Payload, Record};

use crate::{Changes, Connection, Durability, Row, Seal, Stored, Tables};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// The commit fails, and nothing is written.
    Lost,
    /// The commit is written, and reports failure.
    Landed,
    /// The commit is written and not synced, and reports failure.
    LandedUnsynced,
    /// The commit reports a sync that it did not make. No store may do this: it is for showing that
    /// a simulation would notice.
    Lies,
}

#[derive(Clone, Default)]
pub struct Database(Arc<Mutex<Contents>>);

#[derive(Default)]
struct Contents {
    rows: Vec<(Row, Option<Seal>)>,
    state: BTreeMap<String, String>,
    /// How to take back each commit since the last sync, oldest first.
    unsynced: Vec<Undo>,
    commits: u64,
    locked: bool,
    fault: Option<Fault>,
}

struct Undo {
    size: usize,
    last_seal: Option<Seal>,
    state: Vec<(String, Option<String>)>,
    erased: Vec<(usize, Option<Payload>)>,
}

impl Database {
    pub fn connect(&self) -> Box<dyn Connection> {
        Box::new(Link { database: self.clone(), writing: None, seen: None })
    }

    /// Sets what the next commit does.
    pub fn set_fault(&self, fault: Option<Fault>) {
        self.0.lock().fault = fault;
    }

    /// Loses the newest `count` of the commits that are not synced.
    pub fn cut_power(&self, count: usize) {
        let mut contents = self.0.lock();
        for Undo { size, last_seal, state, erased } in
            std::mem::take(&mut contents.unsynced).into_iter().rev().take(count)
        {
            contents.rows.truncate(size);
            erased.into_iter().rev().for_each(|(at, payload)| contents.rows[at].0.record.payload = payload);
            contents.rows.last_mut().into_iter().for_each(|(_, seal)| seal.clone_from(&last_seal));
            state.into_iter().for_each(|(key, value)| drop(contents.set(key, value)));
        }
    }
}

impl Contents {
    fn set(&mut self, key: String, value: Option<String>) -> Option<String> {
        match value {
            Some(value) => self.state.insert(key, value),
            None => self.state.remove(&key),
        }
    }
}

struct Link {
    database: Database,
    writing: Option<Durability>,
    seen: Option<u64>,
}

impl Link {
    fn row<T>(&self, seq: u64, read: impl FnOnce(&(Row, Option<Seal>)) -> T) -> Option<T> {
        self.database.0.lock().rows.get(usize::try_from(seq).ok()?).map(read)
    }
}

impl View for Link {
    fn size(&self) -> Result<u64> {
        Ok(self.database.0.lock().rows.len() as u64)
    }

    fn record(&self, seq: u64) -> Result<Option<Record>> {
        Ok(self.row(seq, |(row, _)| row.record.clone()))
    }

    fn about(&self, seq: u64) -> Result<Vec<Record>> {
        Ok(self
            .database
            .0
            .lock()
            .rows
            .iter()
            .filter(|(row, _)| row.about == Some(seq))
            .map(|(row, _)| row.record.clone())
            .collect())
    }

    fn get(&self, key: &str) -> Result<Option<String>> {
        Ok(self.database.0.lock().state.get(key).cloned())
    }

    fn scan(&self, prefix: &str, limit: usize) -> Result<Vec<(String, String)>> {
        let contents = self.database.0.lock();
        let entries =
            contents.state.range(prefix.to_owned()..).take_while(|(key, _)| key.starts_with(prefix));
        Ok(entries.take(limit).map(|(key, value)| (key.clone(), value.clone())).collect())
    }
}

impl Tables for Link {
    fn peak(&self, seq: u64) -> Result<Hash> {
        self.row(seq, |(row, _)| row.record.peak)
            .ok_or_else(|| StoreError::Altered(format!("record {seq} is missing")))
    }

    fn seal(&self, seq: u64) -> Result<Option<Seal>> {
        Ok(self.row(seq, |(_, seal)| seal.clone()).flatten())
    }

    fn records(&self, from: u64, visit: &mut dyn FnMut(Stored<'_>) -> ControlFlow<()>) -> Result<()> {
        let contents = self.database.0.lock();
        let _ = (0..).zip(&contents.rows).skip(from as usize).try_for_each(|(seq, (row, _))| {
            visit(Stored { seq, about: row.about, record: row.record.as_ref() })
        });
        Ok(())
    }
}

impl Connection for Link {
    fn begin_read(&mut self) -> Result<()> {
        Ok(())
    }

    fn begin_write(&mut self, durability: Durability) -> Result<bool> {
        let mut contents = self.database.0.lock();
        if std::mem::replace(&mut contents.locked, true) {
            return Err(StoreError::Locked);
        }
        self.writing = Some(durability);
        Ok(self.seen.replace(contents.commits) != Some(contents.commits))
    }

    fn commit(&mut self, changes: &Changes<'_>) -> Result<()> {
        let mut contents = self.database.0.lock();
        let (fault, failure) = (contents.fault.take(), StoreError::Unusable("a simulated fault".into()));
        if fault == Some(Fault::Lost) {
            return Err(failure);
        }
        let (size, last_seal) =
            (contents.rows.len(), contents.rows.last().and_then(|(_, seal)| seal.clone()));
        contents.rows.extend(changes.rows.iter().map(|row| (row.clone(), None)));
        if let Some(((_, slot), seal)) = contents.rows.last_mut().zip(changes.seal.clone()) {
            *slot = Some(seal);
        }
        let held = changes.erased.iter().map(|&seq| seq as usize).filter(|&at| at < size);
        let erased = held.map(|at| (at, contents.rows[at].0.record.payload.take())).collect();
        let state = changes
            .state
            .iter()
            .map(|&(key, value)| (key.to_owned(), contents.set(key.to_owned(), value.map(str::to_owned))));
        let undo = Undo { size, last_seal, state: state.collect(), erased };
        // As in SQLite, a commit that changes nothing syncs nothing.
        let changed = changes.seal.is_some() || !changes.state.is_empty();
        match (self.writing.take(), fault) {
            (Some(Durability::Synced), None | Some(Fault::Landed)) if changed => contents.unsynced.clear(),
            _ => contents.unsynced.push(undo),
        }
        (contents.commits, contents.locked) = (contents.commits + 1, false);
        self.seen = Some(contents.commits);
        if matches!(fault, Some(Fault::Landed | Fault::LandedUnsynced)) { Err(failure) } else { Ok(()) }
    }

    fn scrub(&mut self) -> Result<bool> {
        Ok(true)
    }

    fn rollback(&mut self) {
        if self.writing.take().is_some() {
            self.database.0.lock().locked = false;
        }
    }
}
