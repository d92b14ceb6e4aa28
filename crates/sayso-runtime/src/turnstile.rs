//! Queues this process's calls by a key, in the order that they came. It only spares them polling and
//! fetching in vain: what keeps them apart is in the store.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use sayso_evidence::Hash;
use tokio::sync::{Mutex as Queue, OwnedMutexGuard};

#[derive(Default)]
pub(crate) struct Turnstiles(Mutex<HashMap<Hash, Arc<Queue<()>>>>);

/// A place in one queue, at its front once `front` is set.
pub(crate) struct Place<'a> {
    turnstiles: &'a Turnstiles,
    key: Hash,
    queue: Arc<Queue<()>>,
    front: Option<OwnedMutexGuard<()>>,
}

impl Turnstiles {
    /// None if `patience` ends first. That is not started for a call that need not wait.
    pub async fn enter(&self, key: Hash, patience: impl Future) -> Option<Place<'_>> {
        let queue = self.0.lock().entry(key).or_default().clone();
        let mut place = Place { turnstiles: self, key, queue, front: None };
        place.front = tokio::select! {
            biased;
            front = place.queue.clone().lock_owned() => Some(front),
            _ = patience => None,
        };
        place.front.is_some().then_some(place)
    }
}

impl Drop for Place<'_> {
    fn drop(&mut self) {
        let mut queues = self.turnstiles.0.lock();
        self.front = None;
        drop(std::mem::take(&mut self.queue));
        if queues.get(&self.key).is_some_and(|queue| Arc::strong_count(queue) == 1) {
            queues.remove(&self.key);
        }
    }
}
