//! What the gateway remembers of one client.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
};

use parking_lot::Mutex;
use sayso_core::{Caller, config::Revision};
use sayso_evidence::Hash;
use serde_json::Value;
use tokio::sync::oneshot;
use tokio_util::sync::CancellationToken;

use crate::{
    upstream::{Peer, Subscription},
    wire::Answer,
};

/// A stdio connection, an HTTP session, or one stateless HTTP request.
pub struct Session {
    pub caller: Caller,
    /// The one server that its door exposes, if not all.
    pub only: Option<Arc<str>>,
    /// Whether no other client shares the servers, as under `sayso stdio`.
    pub is_alone: bool,
    pub peer: Peer,
    pub(super) state: Mutex<State>,
}

#[derive(Default)]
pub(super) struct State {
    /// From `initialize`.
    pub revision: Option<Revision>,
    pub capabilities: Arc<Value>,
    pub log_level: Option<usize>,
    /// The digest of the tool list that the client last got or was told of.
    pub listed: Option<Hash>,
    /// By the request's id.
    pub running: HashMap<Value, CancellationToken>,
    /// The gateway's requests to the client.
    pub asked: HashMap<u64, oneshot::Sender<Answer>>,
    pub next_id: u64,
    pub subscribed: Subscribed,
    /// Once the client has hung up: says whether it has stopped listening too.
    pub is_gone: Option<Box<dyn Fn() -> bool + Send>>,
}

/// By server and URI.
pub(super) type Subscribed = HashMap<(String, String), Subscription>;

impl Session {
    /// One that lasts beyond a request.
    pub fn open(caller: Caller, only: Option<Arc<str>>, is_alone: bool) -> Arc<Self> {
        static NEXT: AtomicU64 = AtomicU64::new(1);
        let peer = (caller.audience(), NEXT.fetch_add(1, Ordering::Relaxed));
        Arc::new(Self { caller, only, is_alone, peer, state: Mutex::default() })
    }

    pub fn for_one_request(caller: Caller, only: Option<Arc<str>>) -> Arc<Self> {
        Arc::new(Self {
            peer: (caller.audience(), 0),
            caller,
            only,
            is_alone: false,
            state: Mutex::default(),
        })
    }

    pub fn only(&self) -> Option<&str> {
        self.only.as_deref()
    }

    pub(super) fn cancel(&self, id: &Value) {
        if let Some(token) = self.state.lock().running.get(id) {
            token.cancel();
        }
    }

    pub(super) fn answered(&self, id: &Value, answer: Answer) {
        if let Some(asker) = id.as_u64().and_then(|id| self.state.lock().asked.remove(&id)) {
            let _ = asker.send(answer);
        }
    }

    /// The client will send nothing more.
    pub fn hang_up(&self, is_gone: impl Fn() -> bool + Send + 'static) {
        let mut state = self.state.lock();
        state.asked.clear();
        state.is_gone = Some(Box::new(is_gone));
    }

    pub(super) fn is_gone(&self) -> bool {
        self.state.lock().is_gone.as_ref().is_some_and(|is_gone| is_gone())
    }
}
