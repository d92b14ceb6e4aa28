//! One process's hold on a store, and on what is applied there.

use std::{collections::HashMap, path::Path, sync::Arc};

use parking_lot::Mutex;
use sayso_core::{
    Applied, Bundle, Problem, Problems, World,
    ledger::{Result, StoreError, applied, keys::Key},
};
use sayso_evidence::Hash;
use sayso_store::{Durability, Store, sqlite};
use tokio::sync::watch;

use crate::Machine;

/// Cheap to clone, and safe to share between tasks and threads.
#[derive(Clone)]
pub struct Runtime(pub(crate) Arc<Inner>);

pub(crate) struct Inner {
    pub store: Store,
    pub world: Arc<dyn World + Send + Sync>,
    /// A copy, which may lag. The writer turns back any decision that was made with a stale one.
    applied: watch::Sender<Arc<Applied>>,
    /// So that a burst of stale decisions compiles the new policy once.
    reloading: tokio::sync::Mutex<()>,
    pub known_keys: Mutex<HashMap<Hash, Key>>,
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
    /// On the SQLite store at `path`, which is made if it is not there.
    pub async fn open(path: &Path) -> Result<Self> {
        Self::new(sqlite::open(path)?, Arc::new(Machine)).await
    }

    pub async fn new(store: Store, world: Arc<dyn World + Send + Sync>) -> Result<Self> {
        let applied = watch::Sender::new(Arc::new(load(&store).await?));
        Ok(Self(Arc::new(Inner {
            store,
            world,
            applied,
            reloading: Default::default(),
            known_keys: Mutex::default(),
        })))
    }

    pub fn store(&self) -> &Store {
        &self.0.store
    }

    pub fn world(&self) -> &dyn World {
        &*self.0.world
    }

    /// What this process last saw in force.
    pub fn applied(&self) -> Arc<Applied> {
        self.0.applied.borrow().clone()
    }

    /// Changes whenever this process sees a new version.
    pub fn watch_applied(&self) -> watch::Receiver<Arc<Applied>> {
        self.0.applied.subscribe()
    }

    /// What is in force now, whichever process applied it.
    pub async fn refresh(&self) -> Result<Arc<Applied>> {
        let _turn = self.0.reloading.lock().await;
        if self.store().read(|tables| applied::version(tables)).await? != self.applied().version() {
            self.0.applied.send_replace(Arc::new(load(self.store()).await?));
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
        self.0.applied.send_replace(Arc::new(draft.with_version(version)));
        Ok(warnings)
    }
}

async fn load(store: &Store) -> Result<Applied> {
    let (version, bundle) = store.read(|tables| applied::current(tables)).await?;
    Applied::new(version, bundle).map_err(|problems| {
        StoreError::Unusable(format!("this version of sayso cannot read its policy: {problems}"))
    })
}
