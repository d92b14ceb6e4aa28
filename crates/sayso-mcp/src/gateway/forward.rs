//! Executes a permit on an MCP server, relaying what passes between it and the client meanwhile.

use std::{sync::Arc, time::Duration};

use sayso_core::{
    Applied, Call, Offer, Proposal, ToolRef,
    config::Effect,
    facts::Lookup,
    json::Object,
    ledger::{Cause, Ticket},
};
use sayso_runtime::{Executor, Outcome, Permit};
use serde_json::{Value, json, value::RawValue};
use tokio::time::{Instant, sleep, timeout};

use super::{
    Gateway,
    calls::{COMPLETE, OWN_META, SUBSCRIBE},
    catalog,
    turn::{INPUT_PATIENCE, Turn},
};
use crate::{
    upstream::{Connection, Event, Exchange, Link, Live, Outgoing, Server},
    wire::{self, LOG_LEVELS, RpcError, code, meta},
};

/// How long a call waits for its server to start.
pub(super) const START_PATIENCE: Duration = Duration::from_secs(30);
/// How long a cancelled write is given to say how it ended.
const CANCEL_PATIENCE: Duration = Duration::from_secs(10);
/// How long a write that was given up is still listened for.
const LATE_PATIENCE: Duration = Duration::from_secs(600);
/// As many rounds of input as the official SDKs make.
const MAX_ROUNDS: usize = 10;
pub(super) const MAX_SUBSCRIPTIONS: usize = 1000;

pub(super) struct Forward<'a> {
    gateway: &'a Gateway,
    turn: &'a mut Turn,
    /// The request's other members. Only those named here are passed on.
    params: &'a mut Object,
    /// None for a probe, of which no client hears.
    proposal: Option<&'a Proposal>,
    server: Option<(Arc<Server>, Option<Arc<Live>>)>,
    /// A write that was given up, and whose server may yet answer.
    pub late: Option<(Ticket, Exchange)>,
}

impl Executor for Forward<'_> {
    async fn offer(&mut self, applied: &Arc<Applied>, tool: &ToolRef) -> Offer {
        self.gateway.servers.follow(applied);
        let known = tool.find(applied);
        if known.is_some_and(|tool| tool.model().is_some()) {
            return Offer::Elsewhere;
        }
        let guessed = if known.is_none() { tool.full_name(applied) } else { String::new() };
        let (server, name) =
            known.map(|tool| (tool.server(), tool.own_name())).or(guessed.split_once('.')).unzip();
        let Some((server, name)) = server.and_then(|name| self.gateway.servers.get(name)).zip(name) else {
            return Offer::Gone;
        };
        let live = server.ready(START_PATIENCE).await;
        if known.is_none() {
            Box::pin(self.gateway.first_contact(&server)).await;
        }
        let offer = live
            .as_ref()
            .map_or(Offer::AsApplied, |live| catalog::offer(live, name, known.map(|tool| &**tool)));
        self.server = Some((server, live));
        offer
    }

    async fn execute(&mut self, permit: Permit) -> Outcome {
        let not_sent = |why| Outcome::without_answer(Cause::NotSent, why);
        let Some((server, Some(live))) = self.server.take() else {
            return not_sent("its server is not running");
        };
        let call = permit.call();
        if call.via() == Some(SUBSCRIBE) {
            return Box::pin(self.subscribe(&server, &live, call)).await;
        }
        let outcome = self.converse(&live.connection, &permit).await;
        if outcome.cause != Cause::NotSent || !live.connection.link.is_closed() {
            return outcome;
        }
        // The server had restarted, and certainly never saw the call.
        match server.ready(START_PATIENCE).await {
            Some(live)
                if catalog::offer(&live, call.tool().own_name(), Some(call.tool())) == Offer::AsApplied =>
            {
                Box::pin(self.converse(&live.connection, &permit)).await
            }
            Some(_) => not_sent(
                "its server has changed this tool, which is withheld until the user runs `sayso apply`",
            ),
            None => outcome,
        }
    }

    fn fetch(&self, lookup: &Lookup) -> impl Future<Output = Outcome> + Send {
        self.gateway.look_up(self.turn.session.peer.0.clone(), self.turn.host.as_ref(), lookup)
    }

    fn caller_has_left(&self) -> bool {
        self.turn.has_left()
    }
}

impl<'a> Forward<'a> {
    pub fn new(
        gateway: &'a Gateway,
        turn: &'a mut Turn,
        proposal: Option<&'a Proposal>,
        params: &'a mut Object,
    ) -> Self {
        Self { gateway, turn, proposal, params, server: None, late: None }
    }

    async fn subscribe(&mut self, server: &Server, live: &Live, call: &Call) -> Outcome {
        let uri = call.args()["uri"].as_str().unwrap_or_default();
        let possible = live.connection.greeting.capability("resources")["subscribe"] == true
            && self.turn.session.state.lock().subscribed.len() < MAX_SUBSCRIPTIONS;
        match if possible { server.subscriptions.add(uri).await } else { None } {
            Some(subscription) => {
                self.turn
                    .session
                    .state
                    .lock()
                    .subscribed
                    .insert((server.name.clone(), uri.to_owned()), subscription);
                Outcome::answered(&json!({}))
            }
            None => Outcome::without_answer(Cause::Rejected, "its server did not take the subscription"),
        }
    }

    /// A stateless server asks for input by ending the request. A stateless client can take that as
    /// it is, and call again. Otherwise the gateway asks the client and makes the next round itself. It
    /// does so behind a membrane too, since the server's `requestState` may hold real values.
    async fn converse(&mut self, connection: &Connection, permit: &Permit) -> Outcome {
        let link = connection.link_for(self.turn.stateless).await;
        if let Some(level) = self.turn.log_level.filter(|_| !link.is_stateless()) {
            Box::pin(connection.want_logs(level)).await;
        }
        let mut outcome = self.exchange(link, permit).await;
        let (gateway, call) = (self.gateway, permit.call());
        let has_membrane = || gateway.runtime.applied().has_membrane();
        for round in 0..=MAX_ROUNDS {
            match (outcome.cause, &outcome.body) {
                (Cause::InputRequired, Some(asked))
                    if !self.turn.stateless || permit.is_single() || has_membrane() =>
                {
                    if round == MAX_ROUNDS {
                        break;
                    }
                    let asked: Value = serde_json::from_str(asked.get()).unwrap_or_default();
                    if let Err(error) = Box::pin(self.gather(call, asked)).await {
                        return Outcome::without_answer(Cause::InputRequired, error.message());
                    }
                    outcome = Box::pin(self.exchange(link, permit)).await;
                    // The first round did leave.
                    if outcome.cause == Cause::NotSent {
                        return Outcome { cause: Cause::InputRequired, ..outcome };
                    }
                }
                // It is the client's input that was turned down, and the client will offer other.
                (Cause::Rejected, _) if link.is_stateless() && self.params.contains_key("inputResponses") => {
                    return Outcome { cause: Cause::ClientNotReady, ..outcome };
                }
                (Cause::Timeout, _) => {
                    connection.check_alive();
                    return outcome;
                }
                _ => return outcome,
            }
        }
        Outcome::without_answer(Cause::InputRequired, "its server kept asking for more input")
    }

    /// Gets the input that a result asks for, ready for the next round.
    async fn gather(&mut self, call: &Call, asked: Value) -> Result<(), RpcError> {
        let mut answers = Object::new();
        for (key, request) in asked["inputRequests"].as_object().into_iter().flatten() {
            let (method, mut params) = (
                request["method"].as_str().unwrap_or_default(),
                self.masked(call, request["params"].clone()).await?,
            );
            if params["mode"] == "url" && params["elicitationId"].is_null() && !self.turn.stateless {
                params["elicitationId"] = key.as_str().into();
            }
            let answer = self.gateway.ask_client(self.turn, self.params, method, params).await?;
            answers.insert(key.clone(), serde_json::from_str(&answer).unwrap_or_default());
        }
        self.params.insert("inputResponses".into(), answers.into());
        self.params.insert("requestState".into(), asked["requestState"].clone());
        Ok(())
    }

    async fn exchange(&mut self, link: &Arc<Link>, permit: &Permit) -> Outcome {
        const CANCELLED: &str = "the client cancelled it";
        if self.turn.has_left() {
            return Outcome::without_answer(Cause::NotSent, CANCELLED);
        }
        let (call, is_write) = (permit.call(), permit.call().effect() == Effect::Write);
        let (mut exchange, patience) = (link.request(self.outgoing(link, call)), call.tool().timeout());
        let mut deadline = std::pin::pin!(sleep(patience.duration()));
        let mut cancelled = false;
        loop {
            let event = tokio::select! {
                biased;
                event = exchange.next() => event,
                () = self.turn.cancelled(), if !cancelled => {
                    cancelled = true;
                    if exchange.cancel(Cause::Cancelled, CANCELLED) && !is_write {
                        exchange.give_up(Cause::Cancelled, CANCELLED);
                    }
                    deadline.as_mut().reset(Instant::now() + CANCEL_PATIENCE);
                    continue;
                }
                () = &mut deadline => {
                    let silent = format!("its server did not answer within {patience}");
                    let (cause, why) = if cancelled { (Cause::Cancelled, CANCELLED) } else { (Cause::Timeout, silent.as_str()) };
                    if (cancelled || exchange.cancel(cause, why)) && is_write {
                        self.late = Some((permit.ticket(), exchange));
                        return Outcome::without_answer(cause, why);
                    }
                    exchange.give_up(cause, why);
                    exchange.next().await
                }
            };
            let wait = match ending(event) {
                Ok(outcome) => return outcome,
                Err(Event::Notification { method, params }) => {
                    Box::pin(self.relay_notification(call, &method, params))
                        .await
                        .then_some(patience.duration())
                }
                Err(Event::Request { id, method, params }) => {
                    Box::pin(self.relay_request(call, link, id, &method, params)).await;
                    Some(
                        patience.duration()
                            + if self.turn.stateless { Duration::ZERO } else { INPUT_PATIENCE },
                    )
                }
                Err(_) => None,
            };
            if let Some(wait) = wait.filter(|_| !cancelled) {
                deadline.as_mut().reset(Instant::now() + wait);
            }
        }
    }

    /// The call's request, with what the client's own adds to it.
    fn outgoing<'c>(&self, link: &Link, call: &'c Call) -> Outgoing<'c> {
        let passed = |keys: &[&str]| -> Object {
            let members =
                self.params.iter().filter(|(key, value)| keys.contains(&key.as_str()) && !value.is_null());
            members.map(|(key, value)| (key.clone(), value.clone())).collect()
        };
        let mut outgoing = Outgoing { peer: Some(self.turn.session.peer.clone()), ..request_for(link, call) };
        if call.via() == Some(COMPLETE) {
            let mut subject = std::mem::replace(&mut outgoing.params, passed(&["argument", "context"]));
            subject.insert(
                "type".into(),
                if subject.contains_key("uri") { "ref/resource" } else { "ref/prompt" }.into(),
            );
            outgoing.method = COMPLETE;
            outgoing.params.insert("ref".into(), subject.into());
        }

        let given = self.params.get("_meta").and_then(Value::as_object).into_iter().flatten();
        let own = given.filter(|(key, _)| {
            *key != "progressToken" && !key.starts_with(meta::PREFIX) && !key.starts_with(OWN_META)
        });
        outgoing.meta = own.map(|(key, value)| (key.clone(), value.clone())).collect();
        outgoing.wants_progress = !self.progress_token().is_null();
        if link.is_stateless() {
            outgoing.params.extend(passed(&["inputResponses", "requestState"]));
            // Extensions bring methods that the gateway would not know how to judge.
            let relayed = ["elicitation", "sampling", "roots"]
                .map(|name| Some((name.to_owned(), self.turn.capabilities.get(name)?.clone())));
            outgoing
                .meta
                .insert(meta::CAPABILITIES.into(), relayed.into_iter().flatten().collect::<Object>().into());
            let level = self.turn.log_level.or((!self.turn.stateless).then_some(0));
            outgoing.meta.extend(level.map(|level| (meta::LOG_LEVEL.into(), LOG_LEVELS[level].into())));
        }
        outgoing
    }

    fn progress_token(&self) -> &Value {
        self.params.get("_meta").map_or(&Value::Null, |meta| &meta["progressToken"])
    }

    fn masked(&self, call: &Call, params: Value) -> impl Future<Output = Result<Value, RpcError>> + use<'a> {
        let (gateway, session, proposal, tool) =
            (self.gateway, self.turn.session.clone(), self.proposal, call.tool().clone());
        async move {
            let masked = gateway.masked(&session, tool.server(), proposal, params).await;
            masked.ok_or_else(|| RpcError::new(code::INTERNAL_ERROR, "the request cannot be masked"))
        }
    }

    /// Returns whether it shows that the call is getting on.
    async fn relay_notification(&mut self, call: &Call, method: &str, params: Value) -> bool {
        let is_progress = method == "notifications/progress";
        let wanted = match method {
            "notifications/message" => self.turn.wants_log(&params),
            _ if is_progress => !self.progress_token().is_null(),
            _ => !self.turn.stateless,
        };
        if wanted && let Ok(mut params) = self.masked(call, params).await {
            if is_progress {
                params["progressToken"] = self.progress_token().clone();
            }
            self.turn.notify(method, &params);
        }
        is_progress
    }

    async fn relay_request(&mut self, call: &Call, link: &Arc<Link>, id: Value, method: &str, params: Value) {
        match self.turn.check_can_answer(method).and(self.masked(call, params).await) {
            Err(error) => link.respond(&id, &Err(error)),
            Ok(params) if self.turn.stateless => {
                link.respond(&id, &self.gateway.ask_client(self.turn, self.params, method, params).await)
            }
            Ok(params) => {
                let (link, answer) = (link.clone(), self.turn.ask(method, &params));
                tokio::spawn(async move { link.respond(&id, &answer.await) });
            }
        }
    }
}

/// Made anew from the checked call, so that nothing unchecked can stand in for it.
pub(super) fn request_for<'c>(link: &Link, call: &'c Call) -> Outgoing<'c> {
    let (tool, mut outgoing) = (call.tool(), Outgoing::default());
    if tool.is_built_in() {
        (outgoing.method, outgoing.params) =
            (tool.own_name(), call.args().as_object().cloned().unwrap_or_default());
    } else {
        (outgoing.method, outgoing.arguments) = ("tools/call", Some(call.args_json()));
        outgoing.params.insert("name".into(), tool.own_name().into());
    }
    if link.is_stateless() {
        outgoing.headers = wire::headers::params(&tool.definition()["inputSchema"], call.args());
    }
    outgoing
}

/// The outcome, if the event ends its request.
#[expect(clippy::result_large_err, reason = "it hands the event back")]
pub(super) fn ending(event: Event) -> Result<Outcome, Event> {
    Ok(match event {
        Event::Result(result) => match wire::result::classify(result.get()) {
            Some((cause, _)) => Outcome::with_body(cause, result),
            None => Outcome::without_answer(Cause::ProtocolError, "its server's answer is not a result"),
        },
        Event::Error(error) => {
            let cause = wire::result::cause_of_error(error.code);
            Outcome {
                cause,
                body: RawValue::from_string(error.json).ok().map(Into::into),
                note: String::new(),
                used: None,
            }
        }
        Event::Lost(cause, why) => Outcome::without_answer(cause, why),
        Event::Notification { .. } | Event::Request { .. } => return Err(event),
    })
}

pub(super) async fn late_outcome(mut exchange: Exchange) -> Option<Outcome> {
    let answered = async {
        loop {
            if let Ok(outcome) = ending(exchange.next().await) {
                return outcome;
            }
        }
    };
    // Servers acknowledge a cancellation with all sorts of errors, which say nothing of the effect.
    timeout(LATE_PATIENCE, answered)
        .await
        .ok()
        .filter(|outcome| matches!(outcome.cause, Cause::Answered | Cause::ToolError))
}
