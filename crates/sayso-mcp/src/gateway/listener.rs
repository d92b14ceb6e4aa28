//! Tells a client of changes: to its tools, to other lists, and to resources that it subscribed to.

use std::sync::Arc;

use sayso_core::{
    Proposal, ToolRef,
    json::Object,
    tool::{GET_PROMPT, READ_RESOURCE},
};
use serde_json::{Value, json};
use tokio::sync::broadcast::{Receiver, error::RecvError};

use super::{Gateway, Out, Session, Sink, calls::SUBSCRIBE, catalog, resources::is_own_resource, turn::Turn};
use crate::{
    upstream::Notice,
    wire::{self, Answer, incoming::Request, meta},
};

const TOOLS: (&str, &str) = ("toolsListChanged", "notifications/tools/list_changed");
const PROMPTS: (&str, &str) = ("promptsListChanged", "notifications/prompts/list_changed");
const RESOURCES: (&str, &str) = ("resourcesListChanged", "notifications/resources/list_changed");
const UPDATED: &str = "notifications/resources/updated";

struct Listener<'a> {
    gateway: &'a Gateway,
    session: &'a Session,
    sink: &'a Sink,
    notices: Receiver<Notice>,
    /// A stateless client's subscription id, and what it asked for. One in a session gets everything.
    subscription: Option<(Value, Value)>,
}

impl Gateway {
    /// For a client in a session. Returns when the client, its key or the gateway is gone.
    pub(crate) async fn listen(self: Arc<Self>, session: Arc<Session>, sink: Sink) {
        let notices = self.servers.notices.subscribe();
        Listener { gateway: &self, session: &session, sink: &sink, notices, subscription: None }.run().await;
    }

    /// `subscriptions/listen`
    pub(super) async fn listen_statelessly(&self, turn: &mut Turn, request: &Request) -> Answer {
        // Its own session, so that its subscriptions end with it.
        let session = Session::for_one_request(turn.session.caller.clone(), turn.session.only.clone());
        let (asked, notices) = (request.param("notifications"), self.servers.notices.subscribe());
        let lists = [TOOLS, PROMPTS, RESOURCES].into_iter().filter(|(key, _)| asked[key] == true);
        let mut granted: Object = lists.map(|(key, _)| (key.to_owned(), true.into())).collect();
        if let Some(uris) = asked["resourceSubscriptions"].as_array() {
            granted.insert(
                "resourceSubscriptions".into(),
                self.subscribe_all(turn, &session, uris).await.into(),
            );
        }
        let tools = self.tools(&*self.settled(&session).await, &session);
        session.state.lock().listed = Some(catalog::digest(&tools));

        let subscription = Some((turn.id.clone(), Value::Object(granted.clone())));
        let listener =
            Listener { gateway: self, session: &session, sink: turn.sink(), notices, subscription };
        listener.send("notifications/subscriptions/acknowledged", json!({ "notifications": granted })).await;
        tokio::select! {
            () = listener.run() => {}
            () = turn.cancelled() => {}
        }
        turn.complete(json!({ "_meta": { meta::SUBSCRIPTION: turn.id } }))
    }

    /// Each is judged and recorded as a read. Returns those that were allowed.
    async fn subscribe_all(&self, turn: &mut Turn, session: &Arc<Session>, uris: &[Value]) -> Vec<Value> {
        let own = std::mem::replace(&mut turn.session, session.clone());
        let mut allowed = Vec::new();
        for uri in uris.iter().take(super::forward::MAX_SUBSCRIPTIONS) {
            let Ok((server, _)) = self.resource_owner(session, uri.as_str().unwrap_or_default()).await else {
                continue;
            };
            let tool = ToolRef::Named(format!("{server}.{READ_RESOURCE}"));
            let proposal = Proposal {
                via: Some(SUBSCRIBE),
                ..Proposal::of(tool, Object::from_iter([("uri".into(), uri.clone())]))
            };
            let request = Request { id: turn.id.clone(), method: SUBSCRIBE.into(), params: Object::new() };
            allowed.extend(self.propose(turn, proposal, request).await.ok().map(|_| uri.clone()));
        }
        turn.session = own;
        allowed
    }
}

impl Listener<'_> {
    async fn run(mut self) {
        let (gateway, sink) = (self.gateway, self.sink);
        let work = async {
            gateway.settled(self.session).await;
            let mut notice = Notice::Status;
            while gateway.runtime.is_live(&self.session.caller).await != Ok(false) {
                match notice {
                    Notice::Status => self.check_tools().await,
                    Notice::Message { server, method, params } => self.relay(&server, &method, &params).await,
                }
                notice = match self.notices.recv().await {
                    Ok(notice) => notice,
                    Err(RecvError::Lagged(_)) => Notice::Status,
                    Err(RecvError::Closed) => return,
                };
            }
        };
        tokio::select! {
            () = work => {}
            () = sink.closed() => {}
            () = gateway.closing.cancelled() => {}
        }
    }

    /// A client hears only of changes to its own list.
    async fn check_tools(&self) {
        let now = catalog::digest(&self.gateway.tools(&self.gateway.runtime.applied(), self.session));
        let before = self.session.state.lock().listed.replace(now);
        if before.is_some_and(|before| before != now) && self.wants(TOOLS) {
            self.send(TOOLS.1, Value::Null).await;
        }
    }

    async fn relay(&self, server: &str, method: &str, params: &Value) {
        let (applied, session) = (self.gateway.runtime.applied(), self.session);
        let may = |tool: &str, resource: Option<&str>| {
            let tool = applied.tool(&format!("{server}.{tool}"));
            tool.is_some_and(|tool| {
                applied.shows(&session.caller, tool, resource.filter(|_| is_own_resource(tool)))
            })
        };
        let passed = match method {
            _ if session.only().is_some_and(|only| only != server) => None,
            _ if method == PROMPTS.1 => (self.wants(PROMPTS) && may(GET_PROMPT, None)).then_some(Value::Null),
            _ if method == RESOURCES.1 => {
                (self.wants(RESOURCES) && may(READ_RESOURCE, None)).then_some(Value::Null)
            }
            UPDATED => params["uri"].as_str().and_then(|uri| {
                let subscribed =
                    session.state.lock().subscribed.contains_key(&(server.to_owned(), uri.to_owned()));
                (subscribed && may(READ_RESOURCE, Some(uri))).then(|| json!({ "uri": uri }))
            }),
            // With other clients about, a message that belongs to no call might be about theirs.
            "notifications/message" | "notifications/elicitation/complete" if session.is_alone => {
                let least = session.state.lock().log_level;
                wire::log_level(&params["level"])
                    .is_none_or(|level| Some(level) >= least)
                    .then(|| params.clone())
            }
            _ => None,
        };
        let passed = match passed {
            // A client knows the URI that it subscribed to, and must be able to tell it again.
            Some(params) if method != UPDATED => self.gateway.masked(session, server, None, params).await,
            other => other,
        };
        if let Some(params) = passed {
            self.send(method, params).await;
        }
    }

    fn wants(&self, (key, _): (&str, &str)) -> bool {
        self.subscription.as_ref().is_none_or(|(_, granted)| granted[key] == true)
    }

    async fn send(&self, method: &str, mut params: Value) {
        if let Some((id, _)) = &self.subscription {
            params["_meta"][meta::SUBSCRIPTION] = id.clone();
        }
        let _ = self.sink.send(Out { json: wire::notification(method, &params), ends: None }).await;
    }
}
