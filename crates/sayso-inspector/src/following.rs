//! Keeps the index up with the log for as long as somebody is looking.

use std::{
    sync::{Arc, Weak},
    thread,
    time::{Duration, Instant},
};

use parking_lot::MutexGuard;
use sayso_core::ledger::{Result, StoreError};
use sayso_store::{Reader, Tables};

use crate::{Index, Inspector};

/// Records read in one snapshot. A page waits for no more than that.
const CHUNK: u64 = 10_000;
const PAUSE: Duration = Duration::from_millis(200);
/// After so long with no visit it stops reading; and it gives back its memory.
const WATCH: Duration = Duration::from_secs(30);
const KEEP: Duration = Duration::from_secs(30 * 60);

pub struct Follower {
    reader: Reader,
    index: Index,
    visited: Instant,
}

impl Inspector {
    pub(crate) fn with_index<T>(
        self: &Arc<Self>,
        make: impl FnOnce(&dyn Tables, &Index) -> Result<T>,
    ) -> Result<T> {
        let mut held = self.follower.lock();
        let Follower { reader, index, visited } = match &mut *held {
            Some(follower) => follower,
            None => {
                let (reader, inspector) = ((self.open)()?, Arc::downgrade(self));
                let thread = thread::Builder::new().name("sayso-inspector".into());
                thread
                    .spawn(move || follow(&inspector))
                    .map_err(|error| StoreError::Unusable(error.to_string()))?;
                held.insert(Follower { reader, index: Index::default(), visited: Instant::now() })
            }
        };
        *visited = Instant::now();
        reader.read(|tables| {
            index.advance(tables, CHUNK)?;
            make(tables, index)
        })
    }
}

fn follow(inspector: &Weak<Inspector>) {
    while let Some(inspector) = inspector.upgrade() {
        let mut held = inspector.follower.lock();
        let Some(Follower { reader, index, visited }) =
            held.as_mut().filter(|it| it.visited.elapsed() < KEEP)
        else {
            return *held = None;
        };
        // A page that meets the same error shows it.
        let has_more =
            visited.elapsed() < WATCH && reader.read(|tables| index.advance(tables, CHUNK)) == Ok(true);
        MutexGuard::unlock_fair(held);
        if !has_more {
            thread::sleep(PAUSE);
        }
    }
}
