//! One request from a client, until it is answered.

use std::{sync::Arc, time::Duration};

use sayso_core::config::Revision;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::{Session, lookups::Host};
use crate::wire::{
    self, Answer, RpcError, code,
    incoming::{Rejection, Request},
    meta,
};

/// How long a person has to answer what a server asks.
pub const INPUT_PATIENCE: Duration = Duration::from_secs(600);
/// Messages that a client has yet to read. Past it, notifications are dropped and answers wait.
pub const MAX_UNREAD: usize = 1024;

/// A message for a client.
pub struct Out {
    pub json: String,
    /// Set on the answer to a request: with its error code, if it is an error.
    pub ends: Option<Option<i64>>,
}

pub type Sink = mpsc::Sender<Out>;

pub struct Turn {
    pub session: Arc<Session>,
    pub id: Value,
    pub stateless: bool,
    pub capabilities: Arc<Value>,
    /// The least level of log that the client asked for.
    pub log_level: Option<usize>,
    /// How often it was told that it is being held.
    pub held_ticks: u32,
    /// Where the reads of hosted tools go, if the caller can make them.
    pub(super) host: Option<Host>,
    sink: Sink,
    cancel: CancellationToken,
    answered: bool,
}

impl Turn {
    /// Tells the request's era by the request itself, so that a client need not choose one for good.
    pub fn begin(session: &Arc<Session>, request: &Request, sink: Sink) -> Result<Self, Box<Rejection>> {
        let (meta, cancel) = (request.param("_meta"), CancellationToken::new());
        let stateless = is_stateless(request)?;
        let mut state = session.state.lock();
        let (capabilities, log_level) = match stateless {
            true => (Arc::new(meta[meta::CAPABILITIES].clone()), wire::log_level(&meta[meta::LOG_LEVEL])),
            false => (state.capabilities.clone(), state.log_level),
        };
        state.running.insert(request.id.clone(), cancel.clone());
        Ok(Self {
            session: session.clone(),
            id: request.id.clone(),
            stateless,
            capabilities,
            log_level,
            held_ticks: 0,
            host: None,
            sink,
            cancel,
            answered: false,
        })
    }

    /// One with no MCP request behind it, and a client that can be asked nothing. Its caller counts
    /// as gone once the receiver is dropped.
    pub fn detached(
        session: Arc<Session>,
        stateless: bool,
        cancel: CancellationToken,
    ) -> (Self, mpsc::Receiver<Out>) {
        let (sink, listening) = mpsc::channel(1);
        let (id, capabilities) = (Value::Null, Arc::default());
        (
            Self {
                session,
                id,
                stateless,
                capabilities,
                log_level: None,
                held_ticks: 0,
                host: None,
                sink,
                cancel,
                answered: true,
            },
            listening,
        )
    }

    /// In a session a dropped connection is not a cancellation; with none, it is the only one there is.
    pub async fn cancelled(&self) {
        tokio::select! {
            () = self.cancel.cancelled() => {}
            () = self.sink.closed(), if self.stateless => {}
        }
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancel.is_cancelled() || self.stateless && self.sink.is_closed()
    }

    pub fn abandon(&self) {
        self.cancel.cancel();
    }

    /// Whether an answer would reach nobody.
    pub fn has_left(&self) -> bool {
        self.is_cancelled() || self.sink.is_closed() || self.session.is_gone()
    }

    pub fn sink(&self) -> &Sink {
        &self.sink
    }

    pub fn notify(&self, method: &str, params: &Value) {
        if !self.answered && !self.is_cancelled() {
            let _ = self.sink.try_send(Out { json: wire::notification(method, params), ends: None });
        }
    }

    /// Whether the client wants a log of this level. A stateless one wants none unless it says so.
    pub fn wants_log(&self, params: &Value) -> bool {
        self.log_level.map_or(!self.stateless, |least| {
            wire::log_level(&params["level"]).is_none_or(|level| level >= least)
        })
    }

    /// Only the first answer is sent, and none to a request that was cancelled.
    pub async fn answer(&mut self, answer: Answer) {
        if !std::mem::replace(&mut self.answered, true) && !self.is_cancelled() {
            send_answer(&self.sink, &self.id, &answer).await;
        }
    }

    /// A result of the gateway's own, in the client's era.
    pub fn complete(&self, mut result: Value) -> Answer {
        if self.stateless {
            result["resultType"] = "complete".into();
            result["_meta"][meta::SERVER_INFO] = wire::implementation();
        }
        Ok(result.to_string())
    }

    /// The same for a list, which differs by caller and can change at any `apply`.
    pub fn complete_list(&self, mut result: Value) -> Answer {
        if self.stateless {
            (result["ttlMs"], result["cacheScope"]) = (0.into(), "private".into());
        }
        self.complete(result)
    }

    /// Refuses a server's request that this client has not said it takes.
    pub fn check_can_answer(&self, method: &str) -> Result<(), RpcError> {
        let capability = match method {
            "elicitation/create" => "elicitation",
            "sampling/createMessage" => "sampling",
            "roots/list" => "roots",
            _ => "",
        };
        match self.capabilities[capability].is_object() && !capability.is_empty() {
            true => Ok(()),
            false => {
                Err(RpcError::new(code::METHOD_NOT_FOUND, &format!("the client does not take `{method}`")))
            }
        }
    }

    /// Makes a request of a client in a session.
    pub fn ask(&self, method: &str, params: &Value) -> impl Future<Output = Answer> + use<> {
        let (asker, answer) = oneshot::channel();
        let id = {
            let mut state = self.session.state.lock();
            state.next_id += 1;
            let id = state.next_id;
            state.asked.retain(|_, asker| !asker.is_closed());
            state.asked.insert(id, asker);
            id
        };
        let json =
            wire::request(id, method, &if params.is_null() { "{}".into() } else { params.to_string() });
        let sent = self.sink.try_send(Out { json, ends: None }).is_ok();
        async move {
            match if sent { tokio::time::timeout(INPUT_PATIENCE, answer).await.ok() } else { None } {
                Some(Ok(answer)) => answer,
                _ => Err(no_answer()),
            }
        }
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        self.session.state.lock().running.remove(&self.id);
    }
}

pub fn no_answer() -> RpcError {
    RpcError::new(code::INTERNAL_ERROR, "the client did not answer")
}

pub async fn send_answer(sink: &Sink, id: &Value, answer: &Answer) {
    let ends = Some(answer.as_ref().err().map(|error| error.code));
    let _ = sink.send(Out { json: wire::response(id, answer), ends }).await;
}

/// Newest first.
pub fn supported_versions() -> Value {
    json!(Revision::ALL.iter().rev().collect::<Vec<_>>())
}

fn is_stateless(request: &Request) -> Result<bool, Box<Rejection>> {
    let meta = request.param("_meta");
    let missing = |key| request.reject(code::INVALID_PARAMS, format!("`_meta` needs `{key}`")).into();
    match meta[meta::VERSION].as_str().map(|version| (version, version.parse::<Revision>())) {
        None if matches!(request.method.as_str(), "server/discover" | "subscriptions/listen") => {
            Err(missing(meta::VERSION))
        }
        None => Ok(false),
        Some((_, Ok(revision))) if !revision.is_stateless() => Ok(false),
        Some((_, Ok(_))) if meta[meta::CAPABILITIES].is_object() => Ok(true),
        Some((_, Ok(_))) => Err(missing(meta::CAPABILITIES)),
        Some((requested, Err(_))) => Err(unsupported_version(request, requested).into()),
    }
}

pub fn unsupported_version(request: &Request, requested: &str) -> Rejection {
    let mut rejection = request.reject(code::UNSUPPORTED_VERSION, "this revision of MCP is not supported");
    rejection
        .data
        .extend([("supported".into(), supported_versions()), ("requested".into(), requested.into())]);
    rejection
}
