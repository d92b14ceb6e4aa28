//! The sessions of clients that send `initialize`. A session id gives no authority: every request
//! still needs the token that opened it.

use std::{cmp::Reverse, collections::HashMap, sync::Arc, time::Instant};

use http::HeaderValue;
use parking_lot::Mutex;
use sayso_core::Caller;
use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;

use crate::gateway::Session;

/// Clients rarely end their sessions. Past this many of a caller's, one ends: the least recently used of
/// the grant that has most.
const MAX_PER_CALLER: usize = 1000;

#[derive(Default)]
pub(super) struct Sessions(Mutex<HashMap<HeaderValue, Entry>>);

struct Entry {
    session: Arc<Session>,
    used: Instant,
    listener: Option<AbortOnDropHandle<()>>,
}

impl Sessions {
    pub fn add(&self, session: Arc<Session>, random: [u8; 16]) -> Option<HeaderValue> {
        let id = HeaderValue::from_str(&hex::encode(random)).ok()?;
        let mut all = self.0.lock();
        let own = || all.iter().filter(|(_, entry)| entry.session.caller.name == session.caller.name);
        if own().count() >= MAX_PER_CALLER {
            let mut held = HashMap::<_, usize>::new();
            own().for_each(|(_, entry)| *held.entry(&entry.session.peer.0).or_default() += 1);
            let oldest = own().min_by_key(|(_, entry)| (Reverse(held[&entry.session.peer.0]), entry.used));
            oldest.map(|(id, _)| id.clone()).map(|id| all.remove(&id));
        }
        all.insert(id.clone(), Entry { session, used: Instant::now(), listener: None });
        Some(id)
    }

    pub fn find(&self, id: &HeaderValue, caller: &Caller, only: Option<&str>) -> Option<Arc<Session>> {
        let mut all = self.0.lock();
        let entry = all
            .get_mut(id)
            .filter(|entry| entry.session.caller == *caller && entry.session.only() == only)?;
        entry.used = Instant::now();
        Some(entry.session.clone())
    }

    /// A session has one stream for changes, so a new one ends the last.
    pub fn set_listener(&self, id: &HeaderValue, listener: JoinHandle<()>) {
        let listener = AbortOnDropHandle::new(listener);
        if let Some(entry) = self.0.lock().get_mut(id) {
            entry.listener = Some(listener);
        }
    }

    pub fn end(&self, id: &HeaderValue) {
        if let Some(entry) = self.0.lock().remove(id) {
            entry.session.hang_up(|| true);
        }
    }
}
