//! Runs a batch of transitions as one transaction.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use sayso_core::{
    Timestamp, first_record,
    ledger::{Ledger, Result, StoreError, View},
};
use sayso_evidence::{Frontier, Hash, Leaf, Payload, Record, Signer};

use crate::{Ambient, Batch, Changes, Connection, Durability, Row, Seal, Tables, batch::Added};

/// The cache is for the few small entries that every call reads, so it is simply emptied when full.
const MAX_CACHED: usize = 4096;
const MAX_CACHED_BYTES: usize = 1024;

type Cache = RefCell<HashMap<String, Option<String>>>;

pub struct Writer {
    connection: Box<dyn Connection>,
    signer: Arc<Signer>,
    ambient: Arc<dyn Ambient>,
    /// The tree after the last commit seen. It moves only once a commit has succeeded.
    tree: Frontier,
    /// Whether that tree's head is synced and signed.
    signed: bool,
    /// Whether the tree and the cache are known to match the database.
    current: bool,
    cache: Cache,
}

impl Writer {
    pub fn new(connection: Box<dyn Connection>, signer: Arc<Signer>, ambient: Arc<dyn Ambient>) -> Self {
        Self {
            connection,
            signer,
            ambient,
            tree: Frontier::default(),
            signed: true,
            current: false,
            cache: Cache::default(),
        }
    }

    pub(crate) fn has_unsynced(&self) -> bool {
        !self.signed
    }

    pub(crate) fn signer(&self) -> &Arc<Signer> {
        &self.signer
    }

    pub(crate) fn ambient(&self) -> &Arc<dyn Ambient> {
        &self.ambient
    }

    /// On `Locked`, `work` has not been run.
    pub(crate) fn transact(
        &mut self,
        durability: Durability,
        work: impl FnOnce(&mut dyn Ledger) -> Result<()>,
    ) -> Result<Batch> {
        self.current &= !self.connection.begin_write(durability)?;
        let result = self.catch_up().and_then(|()| self.run(durability, work));
        if result.is_err() {
            // A failed commit may have landed, so the next one starts from the database.
            self.connection.rollback();
            self.current = false;
        }
        result.map_err(|error| match error {
            StoreError::Locked => StoreError::Unusable("it was locked in the middle of a commit".into()),
            other => other,
        })
    }

    fn catch_up(&mut self) -> Result<()> {
        if self.current {
            return Ok(());
        }
        self.cache.get_mut().clear();
        let size = self.connection.size()?;
        if size < self.tree.size() {
            let cut = format!("it has {size} records, where this process has seen {}", self.tree.size());
            return Err(StoreError::Altered(cut));
        }
        let tree = Frontier::restore(size, |seq| self.connection.peak(seq))?;
        if let Some(last) = size.checked_sub(1) {
            let seal = self.connection.seal(last)?;
            let seal =
                seal.filter(|seal| tree == self.tree || seal.vouches_for(&self.signer, size, tree.root()));
            let foreign =
                || StoreError::Altered("its newest records were not written with its signing key".into());
            self.signed = matches!(seal.ok_or_else(foreign)?, Seal::Signed(_));
        }
        (self.tree, self.current) = (tree, true);
        Ok(())
    }

    fn run(
        &mut self,
        durability: Durability,
        work: impl FnOnce(&mut dyn Ledger) -> Result<()>,
    ) -> Result<Batch> {
        let now = self.ambient.now();
        let mut transaction = Transaction {
            tables: &*self.connection,
            cache: &self.cache,
            ambient: &*self.ambient,
            now,
            time: now.to_string(),
            tree: self.tree.clone(),
            rows: Vec::new(),
            hashes: Vec::new(),
            state: BTreeMap::new(),
            erased: Vec::new(),
        };
        work(&mut transaction)?;
        let Transaction { tree, rows, hashes, state, erased, .. } = transaction;

        // The signature is in the transaction, so nobody sees it before the sync has ended.
        let signs = durability == Durability::Synced && !(rows.is_empty() && self.signed);
        let checkpoint = signs.then(|| self.signer.sign(tree.size(), tree.root()));
        let seal = match &checkpoint {
            Some(checkpoint) => Some(Seal::Signed(checkpoint.signature().to_vec())),
            None => (!rows.is_empty()).then(|| Seal::pending(&self.signer, tree.size(), tree.root())),
        };
        let entries = state.iter().map(|(key, value)| (key.as_str(), value.as_deref())).collect();
        self.connection.commit(&Changes {
            first: self.tree.size(),
            rows: &rows,
            seal,
            state: entries,
            erased: &erased,
        })?;

        self.signed = signs || self.signed && rows.is_empty();
        state.into_iter().for_each(|(key, value)| remember(&self.cache, key, value));
        let added = rows.into_iter().zip(hashes).map(|(Row { record, .. }, hash)| Added {
            leaf: record.leaf,
            hash,
            peak: record.peak,
        });
        Ok(Batch { before: std::mem::replace(&mut self.tree, tree), added: added.collect(), checkpoint })
    }
}

fn remember(cache: &Cache, key: String, value: Option<String>) {
    let mut cache = cache.borrow_mut();
    if cache.len() >= MAX_CACHED {
        cache.clear();
    }
    match value {
        Some(value) if value.len() > MAX_CACHED_BYTES => cache.remove(&key),
        value => cache.insert(key, value),
    };
}

/// Holds a batch's writes until it commits, so that 32 calls on one key cost one read and one write.
struct Transaction<'a> {
    tables: &'a dyn Tables,
    cache: &'a Cache,
    ambient: &'a dyn Ambient,
    now: Timestamp,
    time: String,
    tree: Frontier,
    rows: Vec<Row>,
    hashes: Vec<Hash>,
    state: BTreeMap<String, Option<String>>,
    erased: Vec<u64>,
}

impl View for Transaction<'_> {
    fn size(&self) -> Result<u64> {
        Ok(self.tree.size())
    }

    fn record(&self, seq: u64) -> Result<Option<Record>> {
        match seq.checked_sub(self.tree.size() - self.rows.len() as u64) {
            Some(at) => {
                Ok(usize::try_from(at).ok().and_then(|at| self.rows.get(at)).map(|row| row.record.clone()))
            }
            None => self.tables.record(seq),
        }
    }

    fn about(&self, seq: u64) -> Result<Vec<Record>> {
        let own = self.rows.iter().filter(|row| row.about == Some(seq)).map(|row| row.record.clone());
        Ok(self.tables.about(seq)?.into_iter().chain(own).collect())
    }

    fn get(&self, key: &str) -> Result<Option<String>> {
        if let Some(value) = self.state.get(key).cloned().or_else(|| self.cache.borrow().get(key).cloned()) {
            return Ok(value);
        }
        let value = self.tables.get(key)?;
        remember(self.cache, key.to_owned(), value.clone());
        Ok(value)
    }

    fn scan(&self, prefix: &str, limit: usize) -> Result<Vec<(String, String)>> {
        let own = || self.state.range(prefix.to_owned()..).take_while(|(key, _)| key.starts_with(prefix));
        let mut entries = BTreeMap::from_iter(self.tables.scan(prefix, limit.saturating_add(own().count()))?);
        for (key, value) in own() {
            match value {
                Some(value) => entries.insert(key.clone(), value.clone()),
                None => entries.remove(key),
            };
        }
        Ok(entries.into_iter().take(limit).collect())
    }
}

impl Ledger for Transaction<'_> {
    fn now(&self) -> Timestamp {
        self.now
    }

    fn random(&mut self) -> u64 {
        u128::from_le_bytes(self.ambient.random()) as u64
    }

    fn append(&mut self, leaf: Leaf, payload: Option<String>) -> Result<u64> {
        let seq = self.tree.size();
        let about = leaf.id.as_deref().and_then(first_record).filter(|&first| first < seq);
        let payload = payload.map(|json| Payload { salt: self.ambient.random(), json });
        let (record, hash) =
            Record::append(&mut self.tree, Leaf { time: self.time.clone(), ..leaf }, payload)?;
        self.rows.push(Row { record, about });
        self.hashes.push(hash);
        Ok(seq)
    }

    fn put(&mut self, key: &str, value: Option<String>) {
        self.state.insert(key.to_owned(), value);
    }

    fn erase(&mut self, seq: u64) {
        self.erased.push(seq);
    }
}
