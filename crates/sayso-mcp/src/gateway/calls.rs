//! Turns the requests that reach a server into proposals.

use std::{sync::Arc, time::Duration};

use futures_util::future::join_all;
use sayso_core::{
    Caller, Proposal, State, ToolRef,
    json::Object,
    ledger::probes::Due,
    text::clip,
    tool::{GET_PROMPT, READ_RESOURCE},
};
use sayso_runtime::{Reply, StoreError};
use serde_json::Value;
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{
    Gateway, Handled, HostRead, Session,
    forward::{Forward, late_outcome},
    insistent::Insistent,
    not_found, parking, replies,
    turn::Turn,
};
use crate::wire::{Answer, code, incoming::Request};

pub(super) const COMPLETE: &str = "completion/complete";
pub(super) const SUBSCRIBE: &str = "resources/subscribe";
/// The `_meta` keys that are for the gateway, and are not passed on.
pub(super) const OWN_META: &str = "sayso/";
const KEY: &str = "sayso/idempotency-key";
const JUSTIFICATION: &str = "sayso/justification";
const EXPECT: &str = "sayso/expect";
const PROBE_PACE: Duration = Duration::from_millis(250);

impl Gateway {
    pub(super) async fn call_tool(&self, turn: &mut Turn, mut request: Request) -> Handled {
        parking::check_not_stale(&request)?;
        let name = request.text_param("name")?.to_owned();
        let args = match request.params.swap_remove("arguments") {
            Some(Value::Object(args)) => args,
            Some(Value::Null) | None => Object::new(),
            Some(_) => {
                return Err(request.reject(code::INVALID_PARAMS, "`arguments` must be an object").into());
            }
        };
        let [key, justification] = [KEY, JUSTIFICATION].map(|name| match &request.param("_meta")[name] {
            Value::Null => Ok(None),
            Value::String(text) => Ok(Some(text.clone())),
            _ => Err(Box::new(request.reject(code::INVALID_PARAMS, format!("`{name}` must be a string")))),
        });
        let expect = match &request.param("_meta")[EXPECT] {
            Value::Null => Vec::new(),
            Value::Array(claims) => claims.clone(),
            _ => {
                return Err(request
                    .reject(code::INVALID_PARAMS, format!("`{EXPECT}` must be a list"))
                    .into());
            }
        };
        let tool = ToolRef::Exposed { only: turn.session.only.clone(), name };
        let proposal =
            Proposal { key: key?, justification: justification?, expect, ..Proposal::of(tool, args) };
        Ok(self.propose(turn, proposal, request).await)
    }

    /// Reading a resource or getting a prompt. Subscribing to one, or completing its arguments, is
    /// judged as that too, since either tells of its contents.
    pub(super) async fn read(&self, turn: &mut Turn, request: Request) -> Handled {
        parking::check_not_stale(&request)?;
        let via = [COMPLETE, SUBSCRIBE].into_iter().find(|method| *method == request.method);
        let (subject, is_prompt) = match via {
            Some(COMPLETE) => (request.param("ref").clone(), request.param("ref")["type"] == "ref/prompt"),
            _ => (Value::Object(request.params.clone()), request.method == GET_PROMPT),
        };
        let key = if is_prompt { "name" } else { "uri" };
        let name = subject[key]
            .as_str()
            .ok_or_else(|| request.reject(code::INVALID_PARAMS, format!("`{key}` must be a string")))?;
        let owner = if is_prompt {
            self.prompt_owner(&turn.session, name).await
        } else {
            self.resource_owner(&turn.session, name).await
        };
        let (server, own_name) = owner.map_err(|why| {
            let code =
                if is_prompt || turn.stateless { code::INVALID_PARAMS } else { code::RESOURCE_NOT_FOUND };
            let mut rejection = not_found(&request, code, format!("`{}` {why}", clip(name, 200)));
            rejection.data.insert(key.into(), name.into());
            rejection
        })?;
        let mut args = Object::from_iter([(key.to_owned(), own_name.into())]);
        args.extend(
            subject
                .get("arguments")
                .filter(|_| request.method == GET_PROMPT)
                .map(|it| ("arguments".into(), it.clone())),
        );
        let tool = ToolRef::Named(format!("{server}.{}", if is_prompt { GET_PROMPT } else { READ_RESOURCE }));
        Ok(self.propose(turn, Proposal { via, ..Proposal::of(tool, args) }, request).await)
    }

    pub(super) async fn propose(&self, turn: &mut Turn, proposal: Proposal, mut request: Request) -> Answer {
        let hold = self.runtime.applied().config().hold_for(&turn.session.caller.name).duration();
        match self.call_and_hold(turn, &proposal, &mut request.params, hold).await {
            Ok(reply) if reply.state == State::Waiting && request.method == "tools/call" => {
                self.answer_waiting(turn, reply, proposal, request.params)
            }
            reply => replies::word(reply, turn, &request.method),
        }
    }

    /// A call from a door that is not MCP. It goes on if the future is dropped, but claims no
    /// approval after that. `hold` is how long to wait for a person.
    pub async fn call(
        self: Arc<Self>,
        caller: Caller,
        proposal: Proposal,
        hold: Duration,
        host: Option<mpsc::Sender<HostRead>>,
    ) -> Result<Reply, StoreError> {
        let (mut turn, _listening) =
            Turn::detached(Session::for_one_request(caller, None), false, CancellationToken::new());
        turn.host = host.map(Into::into);
        let gateway = self.clone();
        let call = async move { gateway.call_and_hold(&mut turn, &proposal, &mut Object::new(), hold).await };
        Insistent::new(self.tasks.track_future(call)).await
    }

    /// One pass through the pipeline.
    pub(super) async fn call_once(
        &self,
        turn: &mut Turn,
        proposal: &Proposal,
        params: &mut Object,
    ) -> Result<Reply, StoreError> {
        let session = turn.session.clone();
        let mut forward = Forward::new(self, turn, Some(proposal), params);
        let reply = self.runtime.call(&session.caller, proposal, &mut forward).await;
        // Only now, so that a late answer cannot be recorded before the call is given up.
        if let Some((ticket, late)) = forward.late.take() {
            let runtime = self.runtime.clone();
            tokio::spawn(async move { runtime.settle_late(ticket, late_outcome(late).await?).await.ok() });
        }
        reply
    }

    /// Runs the probes of writes whose outcome is unknown, whichever process made them. Never returns.
    pub(super) async fn probe(&self) {
        loop {
            tokio::time::sleep(PROBE_PACE).await;
            let due = self.runtime.due_probes().await.unwrap_or_default();
            let probe = |due: Due| async {
                let session = Session::for_one_request(Caller::local("sayso"), None);
                let (mut turn, _listening) = Turn::detached(session, false, CancellationToken::new());
                self.runtime.probe(due, &mut Forward::new(self, &mut turn, None, &mut Object::new())).await
            };
            join_all(due.into_iter().map(probe)).await;
        }
    }
}
