//! One process's hold on a store, and on what is applied there.

use std::{
    collections::HashMap,
    path::Path,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;
use sayso_core::{
    Applied, Bundle, Caller, Problem, Problems, Timestamp, World,
    ledger::{Process, Result, StoreError, applied, keys::Key},
};
use sayso_evidence::Hash;
use sayso_store::{Durability, Store, sqlite};
use tokio::sync::Notify;

use crate::{Machine, inquiry, membrane::Runs, people::OnWaiting, turnstile::Turnstiles, upkeep::Workload};

/// Cheap to clone, and safe to share between tasks and threads.
#[derive(Clone)]
pub struct Runtime(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub store: Store,
    pub world: Arc<dyn World + Send + Sync>,
    /// A copy, which may lag. The writer turns back any decision that was made with a stale one.
    applied: Mutex<Arc<Applied>>,
    /// So that a burst of stale decisions compiles the new policy once.
    reloading: tokio::sync::Mutex<()>,
    pub known_keys: Mutex<HashMap<Hash, Key>>,
    /// The digest of a token that this process alone knows, and its holder.
    pub embedder: OnceLock<(Hash, Caller)>,
    pub process: Arc<Process>,
    pub workload: Arc<Workload>,
    pub on_waiting: OnceLock<OnWaiting>,
    pub runs: Mutex<Runs>,
    pub fact_cache: inquiry::Cache,
    pub turnstiles: Turnstiles,
    /// Told whenever a write of this process's lets go of a lock.
    pub released: Notify,
}

#[derive(Debug, thiserror::Error)]
pub enum ApplyError {
    #[error(transparent)]
    Invalid(#[from] Problems),
    #[error("another version was applied meanwhile; look at the changes again")]
    Overtaken,
    #[error(transparent)]
    Store(#[from] StoreError),
}

impl Runtime {
    /// On the SQLite store at `path`, which is made if it is not there. A tokio task does its upkeep.
    pub async fn open(path: &Path) -> Result<Self> {
        let store = sqlite::open(path)?;
        let applied = Arc::new(load(&store).await?);
        let runtime = Self::without_upkeep(store, Arc::new(Machine), applied);
        runtime.start_upkeep().await;
        Ok(runtime)
    }

    /// Whoever calls this must call [`tend`](Self::tend) every second or so. `applied` is only a
    /// first guess at what is in force.
    pub fn without_upkeep(store: Store, world: Arc<dyn World + Send + Sync>, applied: Arc<Applied>) -> Self {
        Self(Arc::new(Inner {
            process: Arc::new(store.ambient().process()),
            store,
            world,
            applied: Mutex::new(applied),
            reloading: Default::default(),
            known_keys: Mutex::default(),
            embedder: OnceLock::new(),
            workload: Arc::default(),
            on_waiting: OnceLock::new(),
            runs: Mutex::default(),
            fact_cache: Mutex::default(),
            turnstiles: Turnstiles::default(),
            released: Notify::new(),
        }))
    }

    pub fn now(&self) -> Timestamp {
        self.store().ambient().now()
    }

    pub fn store(&self) -> &Store {
        &self.0.store
    }

    pub fn world(&self) -> &dyn World {
        &*self.0.world
    }

    /// What this process last saw in force.
    pub fn applied(&self) -> Arc<Applied> {
        self.0.applied.lock().clone()
    }

    /// What is in force now, whichever process applied it.
    pub async fn refresh(&self) -> Result<Arc<Applied>> {
        let _turn = self.0.reloading.lock().await;
        if self.store().read(|tables| applied::version(tables)).await? != self.applied().version() {
            let latest = Arc::new(load(self.store()).await?);
            *self.0.applied.lock() = latest;
        }
        Ok(self.applied())
    }

    /// Validates `bundle` and puts it in force as the version that follows `after`. `by` says who
    /// did, for the record. Returns the warnings.
    pub async fn apply(
        &self,
        after: u64,
        bundle: Bundle,
        by: &str,
    ) -> std::result::Result<Vec<Problem>, ApplyError> {
        let draft = Applied::new(0, bundle.clone())?;
        let warnings = Problems::check(draft.problems(None))?;
        let (by, _turn) = (by.to_owned(), self.0.reloading.lock().await);
        let written =
            self.store().write(Durability::Synced, move |ledger| applied::apply(ledger, after, bundle, &by));
        let version = written.await?.value.ok_or(ApplyError::Overtaken)?;
        *self.0.applied.lock() = Arc::new(draft.with_version(version));
        Ok(warnings)
    }
}

async fn load(store: &Store) -> Result<Applied> {
    let (version, bundle) = store.read(|tables| applied::current(tables)).await?;
    Applied::new(version, bundle).map_err(|problems| {
        StoreError::Unusable(format!("this version of sayso cannot read its policy: {problems}"))
    })
}
