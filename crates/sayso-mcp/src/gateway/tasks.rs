//! The tasks extension of 2026-07-28, for a call that waits longer than it is held.
//!
//! A task runs nothing by itself: the client's next poll claims the approval. Tasks live in this
//! process, and the approval in the store, so after a restart the same call again still claims it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use sayso_core::{ActionId, Caller, Proposal, Span, State, Timestamp, json::Object};
use serde_json::{Value, json, value::RawValue};
use tokio::{sync::watch, time::timeout};
use tokio_util::sync::CancellationToken;

use super::{Gateway, Handled, Session, replies, turn::Turn};
use crate::wire::{Answer, RpcError, code, incoming::Request};

pub(super) const EXTENSION: &str = "io.modelcontextprotocol/tasks";
/// How long a task is kept after it was last polled.
const TTL: Span = Span::seconds(3600);
const MAX_PER_CALLER: usize = 1000;
/// How long the poll that starts a call waits for it, so that a quick one needs no second poll.
const FIRST_WAIT: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Tasks(Mutex<HashMap<String, Task>>);

struct Task {
    caller: Caller,
    created: Timestamp,
    polled: Timestamp,
    cancel: CancellationToken,
    progress: watch::Sender<Progress>,
}

#[derive(Clone)]
enum Progress {
    Waiting(ActionId, Arc<(Proposal, Object)>),
    Running,
    Done(Answer),
    Cancelled,
}

impl Gateway {
    /// A task for a waiting call, if the client takes tasks and has room for one.
    pub(super) fn open_task(
        &self,
        turn: &Turn,
        id: ActionId,
        proposal: Proposal,
        params: Object,
    ) -> Option<Answer> {
        let (caller, now, mut tasks) = (&turn.session.caller, self.runtime.now(), self.held.0.lock());
        tasks.retain(|_, task| now < task.polled + TTL);
        let has_room = tasks.values().filter(|task| task.caller.name == caller.name).count() < MAX_PER_CALLER;
        if !(turn.stateless && turn.capabilities["extensions"][EXTENSION].is_object() && has_room) {
            return None;
        }
        let progress = watch::Sender::new(Progress::Waiting(id, Arc::new((proposal, params))));
        let (name, task) = (
            hex::encode(self.runtime.store().ambient().random()),
            Task {
                caller: caller.clone(),
                created: now,
                polled: now,
                cancel: CancellationToken::new(),
                progress,
            },
        );
        let answer = task.describe(&name, "task", now);
        tasks.insert(name, task);
        Some(answer)
    }

    /// `tasks/get`, `tasks/update` and `tasks/cancel`
    pub(super) async fn serve_task(self: &Arc<Self>, turn: &Turn, request: &Request) -> Handled {
        let name = request.text_param("taskId")?;
        let unknown = || {
            request.reject(
                code::INVALID_PARAMS,
                "there is no such task; make the call again with the same arguments",
            )
        };
        let (progress, cancel) = {
            let mut tasks = self.held.0.lock();
            let task =
                tasks.get_mut(name).filter(|task| task.caller == turn.session.caller).ok_or_else(unknown)?;
            task.polled = self.runtime.now();
            (task.progress.clone(), task.cancel.clone())
        };
        if request.method == "tasks/cancel" {
            cancel.cancel();
            progress.send_if_modified(|now| {
                matches!(now, Progress::Waiting(..)).then(|| *now = Progress::Cancelled).is_some()
            });
        }
        if request.method != "tasks/get" {
            return Ok(turn.complete(json!({})));
        }
        let waiting = progress.borrow().clone();
        if let Progress::Waiting(id, call) = waiting
            && let Ok(state) = self.runtime.state(id).await
            && state != Some(State::Waiting)
            && progress.send_if_modified(|now| {
                matches!(now, Progress::Waiting(..)).then(|| *now = Progress::Running).is_some()
            })
        {
            let (gateway, session, outcome) = (self.clone(), turn.session.clone(), progress.clone());
            self.tasks.spawn(async move {
                outcome.send_replace(gateway.resume_task(&session, cancel, id, state, call).await)
            });
            let _ =
                timeout(FIRST_WAIT, progress.subscribe().wait_for(|now| !matches!(now, Progress::Running)))
                    .await;
        }
        Ok(self.held.0.lock().get(name).ok_or_else(unknown)?.describe(name, "complete", self.runtime.now()))
    }

    async fn resume_task(
        &self,
        session: &Arc<Session>,
        cancel: CancellationToken,
        id: ActionId,
        state: Option<State>,
        call: Arc<(Proposal, Object)>,
    ) -> Progress {
        let (mut turn, _listening) = Turn::detached(session.clone(), true, cancel);
        let (proposal, params) = &*call;
        if let Some(state) = state.filter(|state| !matches!(state, State::Approved | State::Rejected)) {
            return Progress::Done(replies::word_lapsed(&turn, "tools/call", id, state));
        }
        match self.call_once(&mut turn, proposal, &mut params.clone()).await {
            Ok(reply) if reply.state == State::Waiting => Progress::Waiting(reply.id, call),
            reply => Progress::Done(replies::word(reply, &turn, "tools/call")),
        }
    }
}

impl Task {
    fn describe(&self, name: &str, result_type: &str, now: Timestamp) -> Answer {
        let progress = self.progress.borrow();
        let (status, member, json) = match &*progress {
            Progress::Waiting(id, _) => (
                "working",
                "statusMessage",
                Value::from(format!("waiting for a person to approve {id}")).to_string(),
            ),
            Progress::Running => ("working", "statusMessage", r#""running""#.to_owned()),
            Progress::Cancelled => ("cancelled", "statusMessage", r#""it was not run""#.to_owned()),
            Progress::Done(Ok(result)) => ("completed", "result", result.clone()),
            Progress::Done(Err(error)) => ("failed", "error", error.json.clone()),
        };
        let head = json!({
            "resultType": result_type, "taskId": name, "status": status, "createdAt": self.created, "lastUpdatedAt": now,
            "ttlMs": (self.polled + TTL).0 - self.created.0, "pollIntervalMs": 1000,
        });
        let whole = RawValue::from_string(format!(
            r#"{},"{member}":{json}}}"#,
            head.to_string().trim_end_matches('}')
        ));
        whole
            .map(|whole| whole.get().to_owned())
            .map_err(|error| RpcError::new(code::INTERNAL_ERROR, &error.to_string()))
    }
}
