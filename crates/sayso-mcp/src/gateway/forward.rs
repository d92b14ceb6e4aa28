//! Executes a permit on an MCP server, relaying what passes between it and the client meanwhile.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use sayso_core::{Applied, Call, Offer, ToolRef, config::Effect, json::Object, ledger::Cause};
use sayso_runtime::{Executor, Outcome, Permit};
use serde_json::{Value, json, value::RawValue};
use tokio::time::{Instant, sleep};

use super::{
    Gateway,
    calls::{COMPLETE, SUBSCRIBE},
    catalog,
    turn::{INPUT_PATIENCE, Turn},
};
use crate::{
    upstream::{Connection, Event, Link, Live, Outgoing, Server},
    wire::{self, LOG_LEVELS, RpcError, meta},
};

/// How long a call waits for its server to start.
const START_PATIENCE: Duration = Duration::from_secs(30);
/// How long a cancelled write is given to say how it ended.
const CANCEL_PATIENCE: Duration = Duration::from_secs(10);
/// As many rounds of input as the official SDKs make.
const MAX_ROUNDS: usize = 10;
pub(super) const MAX_SUBSCRIPTIONS: usize = 1000;

pub(super) struct Forward<'a> {
    gateway: &'a Gateway,
    turn: &'a mut Turn,
    /// The request's other members. Only those named here are passed on.
    params: Object,
    server: Option<(Arc<Server>, Option<Arc<Live>>)>,
    /// Whether the result came with a `resultType`.
    pub result_is_typed: bool,
}

impl Executor for Forward<'_> {
    async fn offer(&mut self, applied: &Arc<Applied>, tool: &ToolRef) -> Offer {
        self.gateway.servers.follow(applied);
        let known = tool.find(applied);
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
        let outcome = self.converse(&live.connection, call).await;
        if outcome.cause != Cause::NotSent || !live.connection.link.is_closed() {
            return outcome;
        }
        // The server had restarted, and certainly never saw the call.
        match server.ready(START_PATIENCE).await {
            Some(live)
                if catalog::offer(&live, call.tool().own_name(), Some(call.tool())) == Offer::AsApplied =>
            {
                Box::pin(self.converse(&live.connection, call)).await
            }
            Some(_) => not_sent(
                "its server has changed this tool, which is withheld until the user runs `sayso apply`",
            ),
            None => outcome,
        }
    }
}

impl<'a> Forward<'a> {
    pub fn new(gateway: &'a Gateway, turn: &'a mut Turn, params: Object) -> Self {
        Self { gateway, turn, params, server: None, result_is_typed: false }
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

    /// A stateless server asks for input by ending the request. A stateless client takes that as
    /// it is; for a client in a session, the gateway asks it and makes the next round itself.
    async fn converse(&mut self, connection: &Connection, call: &Call) -> Outcome {
        let link = connection.link_for(self.turn.stateless).await;
        if let Some(level) = self.turn.log_level.filter(|_| !link.is_stateless()) {
            Box::pin(connection.want_logs(level)).await;
        }
        let mut outcome = self.exchange(link, call).await;
        for _ in 0..MAX_ROUNDS {
            match (outcome.cause, &outcome.body) {
                (Cause::InputRequired, Some(asked)) if !self.turn.stateless => {
                    match Box::pin(self.gather(asked)).await {
                        Ok(()) => outcome = Box::pin(self.exchange(link, call)).await,
                        Err(error) => return Outcome::without_answer(Cause::InputRequired, error.message()),
                    }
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
    async fn gather(&mut self, asked: &RawValue) -> Result<(), RpcError> {
        let asked: Value = serde_json::from_str(asked.get()).unwrap_or_default();
        let turn = &*self.turn;
        let ask = |(key, request): (&String, &Value)| {
            let (key, method, mut params) =
                (key.clone(), request["method"].as_str().unwrap_or_default(), request["params"].clone());
            if params["mode"] == "url" && params["elicitationId"].is_null() {
                params["elicitationId"] = key.as_str().into();
            }
            let answer = turn.check_can_answer(method).map(|()| turn.ask(method, &params));
            async move { Ok((key, serde_json::from_str(&answer?.await?).unwrap_or_default())) }
        };
        let answers = tokio::select! {
            answers = join_all(asked["inputRequests"].as_object().into_iter().flatten().map(ask)) => answers,
            () = turn.cancelled() => return Err(super::turn::no_answer()),
        };
        let answers: Object = answers.into_iter().collect::<Result<_, RpcError>>()?;
        self.params.insert("inputResponses".into(), answers.into());
        self.params.insert("requestState".into(), asked["requestState"].clone());
        Ok(())
    }

    async fn exchange(&mut self, link: &Arc<Link>, call: &Call) -> Outcome {
        if self.turn.is_cancelled() {
            return Outcome::without_answer(Cause::NotSent, "the client cancelled it");
        }
        let (mut exchange, patience) = (link.request(self.outgoing(link, call)), call.tool().timeout());
        let mut deadline = std::pin::pin!(sleep(patience.duration()));
        let mut cancelled = false;
        loop {
            let event = tokio::select! {
                biased;
                event = exchange.next() => event,
                () = self.turn.cancelled(), if !cancelled => {
                    cancelled = true;
                    let may_answer = exchange.cancel(Cause::Cancelled, "the client cancelled it");
                    let wait = may_answer && call.tool().effect() == Effect::Write;
                    deadline.as_mut().reset(Instant::now() + if wait { CANCEL_PATIENCE } else { Duration::ZERO });
                    continue;
                }
                () = &mut deadline => {
                    if cancelled {
                        exchange.give_up(Cause::Cancelled, "the client cancelled it");
                    } else {
                        let why = format!("its server did not answer within {patience}");
                        exchange.cancel(Cause::Timeout, &why);
                        exchange.give_up(Cause::Timeout, &why);
                    }
                    exchange.next().await
                }
            };
            let wait = match event {
                Event::Result(result) => return self.outcome_of(result),
                Event::Error(error) => {
                    let body = RawValue::from_string(error.json).ok();
                    return Outcome {
                        cause: wire::result::cause_of_error(error.code),
                        body,
                        note: String::new(),
                    };
                }
                Event::Lost(cause, why) => return Outcome::without_answer(cause, why),
                Event::Notification { method, params } => {
                    self.relay_notification(&method, params).then_some(patience.duration())
                }
                Event::Request { id, method, params } => {
                    Box::pin(self.relay_request(link, id, &method, params)).await;
                    Some(
                        patience.duration()
                            + if self.turn.stateless { Duration::ZERO } else { INPUT_PATIENCE },
                    )
                }
            };
            if let Some(wait) = wait.filter(|_| !cancelled) {
                deadline.as_mut().reset(Instant::now() + wait);
            }
        }
    }

    fn outcome_of(&mut self, result: Box<RawValue>) -> Outcome {
        let Some((cause, is_typed)) = wire::result::classify(result.get()) else {
            return Outcome::without_answer(Cause::ProtocolError, "its server's answer is not a result");
        };
        self.result_is_typed = is_typed;
        Outcome::with_body(cause, result)
    }

    /// The request is made anew from the checked call, so nothing unchecked can stand in for it.
    fn outgoing<'c>(&self, link: &Link, call: &'c Call) -> Outgoing<'c> {
        let (tool, stateless) = (call.tool(), link.is_stateless());
        let passed = |keys: &[&str]| -> Object {
            let members =
                self.params.iter().filter(|(key, value)| keys.contains(&key.as_str()) && !value.is_null());
            members.map(|(key, value)| (key.clone(), value.clone())).collect()
        };
        let mut outgoing = Outgoing { peer: Some(self.turn.session.peer.clone()), ..Outgoing::default() };
        let checked =
            call.args().as_object().into_iter().flatten().map(|(key, value)| (key.clone(), value.clone()));
        if call.via() == Some(COMPLETE) {
            let kind = if call.args().get("uri").is_some() { "ref/resource" } else { "ref/prompt" };
            (outgoing.method, outgoing.params) = (COMPLETE, passed(&["argument", "context"]));
            outgoing.params.insert(
                "ref".into(),
                checked.chain([("type".into(), kind.into())]).collect::<Object>().into(),
            );
        } else if tool.is_built_in() {
            (outgoing.method, outgoing.params) = (tool.own_name(), checked.collect());
        } else {
            (outgoing.method, outgoing.arguments) = ("tools/call", Some(call.args_json()));
            outgoing.params.insert("name".into(), tool.own_name().into());
        }

        let given = self.params.get("_meta").and_then(Value::as_object).into_iter().flatten();
        let own = given.filter(|(key, _)| *key != "progressToken" && !key.starts_with(meta::PREFIX));
        outgoing.meta = own.map(|(key, value)| (key.clone(), value.clone())).collect();
        outgoing.wants_progress = !self.progress_token().is_null();
        if stateless {
            outgoing.params.extend(passed(&["inputResponses", "requestState"]));
            outgoing.headers = wire::headers::params(&tool.definition()["inputSchema"], call.args());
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

    /// Returns whether it shows that the call is getting on.
    fn relay_notification(&self, method: &str, mut params: Value) -> bool {
        let is_progress = method == "notifications/progress";
        if is_progress {
            params["progressToken"] = self.progress_token().clone();
        }
        let wanted = match method {
            "notifications/message" => self.turn.wants_log(&params),
            _ if is_progress => !self.progress_token().is_null(),
            _ => !self.turn.stateless,
        };
        if wanted {
            self.turn.notify(method, &params);
        }
        is_progress
    }

    async fn relay_request(&mut self, link: &Arc<Link>, id: Value, method: &str, params: Value) {
        if let Err(error) = self.turn.check_can_answer(method) {
            link.respond(&id, &Err(error));
        } else if self.turn.stateless {
            let (answer, meta) = self.gateway.park(self.turn, method, params).await;
            self.params.insert("_meta".into(), meta);
            link.respond(&id, &answer);
        } else {
            let (link, answer) = (link.clone(), self.turn.ask(method, &params));
            tokio::spawn(async move { link.respond(&id, &answer.await) });
        }
    }
}
