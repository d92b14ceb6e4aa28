//! One connection to a server, shared by every caller: fresh ids out, each message back to its own call.

use std::{
    collections::BTreeMap,
    sync::{
        Arc, OnceLock,
        atomic::{AtomicBool, AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use http::HeaderName;
use parking_lot::Mutex;
use sayso_core::{config::Revision, json::Object, ledger::Cause, text::clip};
use serde::Deserialize;
use serde_json::{Value, json, value::RawValue};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{Exchange, http::Endpoint, stdio::Pipe};
use crate::wire::{self, Answer, RpcError, code, framing::Frame, meta};

/// Events that one call may have waiting. Past it, a server's notifications are dropped.
const MAX_EVENTS: usize = 1024;
/// How long a server is taken to be still at work on a call that it never answers.
const ABANDONED_FOR: Duration = Duration::from_secs(600);
const MAX_NOTIFICATION_BYTES: usize = 256 << 10;

/// Tells callers apart, and one caller's sessions.
pub type Peer = (Arc<str>, u64);
/// In place of a session, for a read that sayso makes for itself. No client may hear of it.
pub const LOOKUP: u64 = u64::MAX;

#[expect(clippy::large_enum_variant, reason = "there is one for each server, behind an Arc")]
pub enum Transport {
    Stdio(Pipe),
    Http(Endpoint),
}

#[derive(Debug)]
pub enum Event {
    Result(Box<RawValue>),
    Error(RpcError),
    /// No answer will come. The text is fit for a caller.
    Lost(Cause, String),
    Notification {
        method: String,
        params: Value,
    },
    Request {
        id: Value,
        method: String,
        params: Value,
    },
}

/// The method under which a line that is no message is passed to [`OnNotice`].
pub const NOT_A_MESSAGE: &str = "";

/// Takes the notifications that belong to no call.
pub type OnNotice = Arc<dyn Fn(&str, Value) + Send + Sync>;

pub struct Link {
    pub(super) transport: Transport,
    pub(super) revision: Mutex<Option<Revision>>,
    pub(super) max_bytes: usize,
    next_id: AtomicU64,
    pending: Mutex<BTreeMap<u64, Pending>>,
    /// The callers of calls that were given up, and when. The server may still be at work on them.
    abandoned: Mutex<BTreeMap<u64, (Arc<str>, Instant)>>,
    has_given_facts: AtomicBool,
    on_notice: OnNotice,
    closed: CancellationToken,
    why_closed: OnceLock<String>,
}

struct Pending {
    events: mpsc::Sender<Event>,
    peer: Option<Peer>,
    /// Whether the server may have seen it.
    sent: bool,
}

/// A request to send.
#[derive(Default)]
pub struct Outgoing<'a> {
    pub method: &'a str,
    pub params: Object,
    /// Added as `arguments`, byte for byte.
    pub arguments: Option<&'a RawValue>,
    pub meta: Object,
    pub wants_progress: bool,
    pub headers: Vec<(HeaderName, String)>,
    /// Whose call it is. The gateway's own requests have none.
    pub peer: Option<Peer>,
}

impl Link {
    pub(super) fn new(transport: Transport, max_bytes: usize, on_notice: OnNotice) -> Arc<Self> {
        Arc::new(Self {
            transport,
            max_bytes,
            on_notice,
            revision: Mutex::new(None),
            next_id: AtomicU64::new(1),
            pending: Mutex::default(),
            abandoned: Mutex::default(),
            has_given_facts: AtomicBool::new(false),
            closed: CancellationToken::new(),
            why_closed: OnceLock::new(),
        })
    }

    pub fn is_stateless(&self) -> bool {
        self.revision.lock().is_some_and(Revision::is_stateless)
    }

    pub fn request(self: &Arc<Self>, mut outgoing: Outgoing<'_>) -> Exchange {
        let id = self.next_id.fetch_add(1, Ordering::Relaxed);
        let revision = (*self.revision.lock()).filter(|revision| revision.is_stateless());
        if let Some(revision) = revision {
            outgoing.meta.insert(meta::VERSION.into(), revision.as_str().into());
            outgoing.meta.entry(meta::CAPABILITIES).or_insert_with(|| json!({}));
            outgoing.meta.entry(meta::CLIENT_INFO).or_insert_with(wire::implementation);
            let name = wire::headers::named_param(outgoing.method)
                .and_then(|key| outgoing.params.get(key)?.as_str());
            outgoing.headers.extend(name.map(|name| (wire::headers::NAME, name.to_owned())));
            outgoing.headers.push((wire::headers::METHOD, outgoing.method.to_owned()));
        }
        if outgoing.wants_progress {
            // Two callers may have chosen the same token.
            outgoing.meta.insert("progressToken".into(), id.into());
        }
        let message = wire::request(
            id,
            outgoing.method,
            &params_text(outgoing.params, outgoing.meta, outgoing.arguments),
        );
        if outgoing.peer.as_ref().is_some_and(|peer| peer.1 == LOOKUP) {
            self.has_given_facts.store(true, Ordering::SeqCst);
        }
        let (events, receiver) = mpsc::channel(MAX_EVENTS);
        self.pending.lock().insert(id, Pending { events, peer: outgoing.peer, sent: false });
        let driver = match &self.transport {
            Transport::Stdio(pipe) => {
                if !pipe.send(Some(id), message) || self.is_closed() {
                    self.lose(id, Cause::Disconnected, "its server is not running");
                }
                None
            }
            Transport::Http(_) => Some(super::http::exchange(self.clone(), id, message, outgoing.headers)),
        };
        Exchange::new(self.clone(), id, receiver, driver)
    }

    /// A request of the gateway's own.
    pub async fn ask(self: &Arc<Self>, method: &str, params: Value) -> Result<Value, RpcError> {
        let params = if let Value::Object(params) = params { params } else { Object::new() };
        let mut exchange = self.request(Outgoing { method, params, ..Outgoing::default() });
        loop {
            return match exchange.next().await {
                Event::Result(result) => serde_json::from_str(result.get()).map_err(|error| {
                    RpcError::new(code::INTERNAL_ERROR, &format!("its answer cannot be read: {error}"))
                }),
                Event::Error(error) => Err(error),
                Event::Lost(_, why) => Err(RpcError::new(code::UNAVAILABLE, &why)),
                Event::Notification { .. } | Event::Request { .. } => continue,
            };
        }
    }

    /// Sends a notification or a response.
    pub async fn post(self: &Arc<Self>, message: String) {
        match &self.transport {
            Transport::Stdio(pipe) => drop(pipe.send(None, message)),
            Transport::Http(endpoint) => endpoint.post_and_forget(self, message).await,
        }
    }

    /// Answers a request that the server made.
    pub fn respond(self: &Arc<Self>, id: &Value, answer: &Answer) {
        self.post_soon(wire::response(id, answer));
    }

    pub(super) fn post_soon(self: &Arc<Self>, message: String) {
        let link = self.clone();
        tokio::spawn(async move { link.post(message).await });
    }

    /// Takes one message from the server. `stream` is the request on whose response it came.
    pub(super) fn receive(self: &Arc<Self>, frame: Frame, stream: Option<u64>) {
        let bytes = match frame {
            Frame::Whole(bytes) => bytes,
            Frame::Oversized(envelope) => {
                let why =
                    format!("its answer is over {} bytes, the server's `max_result_bytes`", self.max_bytes);
                let id = own_id(&envelope.id).or(stream).filter(|_| envelope.method.is_none());
                return id.into_iter().for_each(|id| self.lose(id, Cause::ResultTooLarge, &why));
            }
        };
        // Checking first is many times quicker than the lossy reading alone.
        let text = str::from_utf8(&bytes).map_or_else(|_| String::from_utf8_lossy(&bytes), Into::into);
        let text = text.trim_start_matches('\u{feff}').trim();
        let messages = match text.starts_with('[') {
            true => serde_json::from_str(text),
            false => serde_json::from_str(text).map(|message| vec![message]),
        };
        match messages {
            Ok(messages) => messages.into_iter().for_each(|message| self.route(message, stream)),
            // Servers do print banners and logs where their messages should be.
            Err(_) => match wire::framing::Envelope::skim(&bytes) {
                envelope
                    if envelope.method.is_none()
                        && let Some(id) = own_id(&envelope.id) =>
                {
                    self.lose(id, Cause::ProtocolError, "its answer is not valid JSON");
                }
                _ if text.is_empty() => {}
                _ => (self.on_notice)(NOT_A_MESSAGE, clip(text, 200).into()),
            },
        }
    }

    fn route(self: &Arc<Self>, message: Message<'_>, stream: Option<u64>) {
        let Some(method) = message.method else {
            let event = match (message.error, message.result) {
                (Some(error), _) => Event::Error(RpcError::relayed(error.get())),
                (None, Some(result)) => Event::Result(result.to_owned()),
                (None, None) => Event::Lost(Cause::ProtocolError, "its answer has no result".into()),
            };
            if let Some(id) = if message.id.is_null() { stream } else { own_id(&message.id) } {
                self.end(id, event);
            }
            return;
        };
        let params = message.params.map_or("null", RawValue::get);
        if message.id.is_null() && params.len() > MAX_NOTIFICATION_BYTES {
            return;
        }
        let params: Value = serde_json::from_str(params).unwrap_or_default();
        match (message.id, method.as_str()) {
            // On a shared channel nothing says what a log is about, and it may come long after its call.
            (Value::Null, "notifications/message")
                if stream.is_none() && self.has_given_facts.load(Ordering::SeqCst) => {}
            (Value::Null, name) => {
                let request = match name {
                    "notifications/progress" => own_id(&params["progressToken"]),
                    "notifications/message" | "notifications/elicitation/complete" => self.call_of(stream),
                    "notifications/subscriptions/acknowledged" => {
                        own_id(&params["_meta"][meta::SUBSCRIPTION]).or(stream)
                    }
                    _ => None,
                };
                match request {
                    Some(id) => drop(self.tell(id, Event::Notification { method, params })),
                    None if method == "notifications/message" && stream.is_some() => {}
                    None => (self.on_notice)(&method, params),
                }
            }
            (id, "ping") => self.respond(&id, &Ok("{}".into())),
            (id, _) => {
                let request = Event::Request { id: id.clone(), method, params };
                if !self.call_of(stream).is_some_and(|call| self.tell(call, request)) {
                    let why =
                        "sayso passes a request on only while it can tell which one client's call it is for";
                    self.respond(&id, &Err(RpcError::new(code::METHOD_NOT_FOUND, why)));
                }
            }
        }
    }

    /// The call that a server's request or log belongs to. On a shared channel nothing says, so it
    /// is known only while all the calls under way are one client's.
    fn call_of(&self, stream: Option<u64>) -> Option<u64> {
        let pending = self.pending.lock();
        if let Some(id) = stream {
            return pending.get(&id)?.peer.as_ref().map(|_| id);
        }
        let mut calls = pending.iter().rev().filter_map(|(id, call)| Some((*id, call.peer.as_ref()?)));
        let (newest, peer) = calls.next()?;
        let is_own =
            |(caller, since): &(Arc<str>, Instant)| *caller == peer.0 || since.elapsed() > ABANDONED_FOR;
        (calls.all(|(_, other)| other == peer) && self.abandoned.lock().values().all(is_own))
            .then_some(newest)
    }

    /// The last place in the queue is kept for the answer.
    fn tell(&self, id: u64, event: Event) -> bool {
        let pending = self.pending.lock();
        pending.get(&id).is_some_and(|call| call.events.capacity() > 1 && call.events.try_send(event).is_ok())
    }

    fn end(&self, id: u64, event: Event) {
        match self.pending.lock().remove(&id) {
            Some(call) => drop(call.events.try_send(event)),
            None => drop(self.abandoned.lock().remove(&id)),
        }
    }

    /// Ends a request that will get no answer. One that never left is `NotSent`, whatever the cause.
    pub(super) fn lose(&self, id: u64, cause: Cause, why: &str) {
        if let Some(call) = self.pending.lock().remove(&id) {
            let _ = call
                .events
                .try_send(Event::Lost(if call.sent { cause } else { Cause::NotSent }, why.to_owned()));
        }
    }

    /// Stops waiting for a request that the server may go on with.
    pub(super) fn abandon(&self, id: u64, cause: Cause, why: &str) {
        let peer = self.pending.lock().get(&id).and_then(|call| call.peer.clone().filter(|_| call.sent));
        if let Some((caller, _)) = peer {
            let mut abandoned = self.abandoned.lock();
            while let Some(oldest) =
                abandoned.first_entry().filter(|entry| entry.get().1.elapsed() > ABANDONED_FOR)
            {
                oldest.remove();
            }
            abandoned.insert(id, (caller, Instant::now()));
        }
        self.lose(id, cause, why);
    }

    /// Notes whether a request may have reached the server. False if nobody waits for it any more.
    pub(super) fn mark_sent(&self, id: u64, sent: bool) -> bool {
        self.pending.lock().get_mut(&id).map(|call| call.sent = sent).is_some()
    }

    pub(super) fn was_sent(&self, id: u64) -> bool {
        self.pending.lock().get(&id).is_some_and(|call| call.sent)
    }

    pub(super) fn is_pending(&self, id: u64) -> bool {
        self.pending.lock().contains_key(&id)
    }

    pub(super) fn has_calls(&self) -> bool {
        self.pending.lock().values().any(|call| call.peer.is_some())
    }

    /// Tells the supervisor to make a new link. `why` is for the operator.
    pub fn close(&self, why: &str) {
        let _ = self.why_closed.set(why.to_owned());
        self.closed.cancel();
    }

    /// Ends every request under way.
    pub(super) fn lose_all(&self, why: &str) {
        let ids: Vec<u64> = self.pending.lock().keys().copied().collect();
        ids.into_iter().for_each(|id| self.lose(id, Cause::Disconnected, why));
    }

    pub fn is_closed(&self) -> bool {
        self.closed.is_cancelled()
    }

    pub(super) async fn closed(&self) -> &str {
        self.closed.cancelled().await;
        self.why_closed.get().map_or("", String::as_str)
    }
}

#[derive(Deserialize)]
struct Message<'a> {
    #[serde(default)]
    id: Value,
    method: Option<String>,
    #[serde(borrow)]
    params: Option<&'a RawValue>,
    #[serde(borrow)]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<&'a RawValue>,
}

/// Some servers give an id back as a string.
fn own_id(id: &Value) -> Option<u64> {
    id.as_u64().or_else(|| id.as_str()?.parse().ok())
}

fn params_text(mut params: Object, meta: Object, arguments: Option<&RawValue>) -> String {
    if !meta.is_empty() {
        params.insert("_meta".into(), meta.into());
    }
    let mut text = Value::Object(params).to_string();
    if let Some(arguments) = arguments {
        text.pop();
        text.extend([if text.len() > 1 { "," } else { "" }, r#""arguments":"#, arguments.get(), "}"]);
    }
    text
}
