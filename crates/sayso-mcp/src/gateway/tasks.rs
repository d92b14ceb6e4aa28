//! The tasks extension of 2026-07-28, for a call that waits longer than it is held.
//!
//! A task runs nothing by itself: the client's next poll claims the approval. Tasks live in this
//! process, and the approval in the store, so after a restart the same call again still claims it.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use sayso_core::{Caller, Proposal, Span, State, Timestamp, json::Object};
use sayso_runtime::Reply;
use serde_json::{Value, json, value::RawValue};
use tokio::{sync::watch, time::timeout};
use tokio_util::sync::CancellationToken;

use super::{Gateway, Handled, replies, turn::Turn};
use crate::wire::{Answer, RpcError, code, incoming::Request};

pub(super) const EXTENSION: &str = "io.modelcontextprotocol/tasks";
/// How long a task is kept after it was last polled.
const TTL: Span = Span::seconds(3600);
const MAX_PER_CALLER: usize = 1000;
/// A task holds its call in memory, so a larger one is told to call again instead.
const MAX_CALL_BYTES: usize = 16 << 10;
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

enum Progress {
    Waiting(Box<(Reply, Proposal, Object)>),
    Running,
    Done(Answer),
    Cancelled,
}

impl Gateway {
    /// Answers a waiting call with a task, if the client takes tasks and has room for one.
    pub(super) fn answer_waiting(
        &self,
        turn: &Turn,
        reply: Reply,
        proposal: Proposal,
        params: Object,
    ) -> Answer {
        let is_small =
            || json!([proposal.args, proposal.justification, params]).to_string().len() <= MAX_CALL_BYTES;
        let takes_tasks = turn.stateless
            && turn.capabilities["extensions"][EXTENSION].is_object()
            && !turn.has_left()
            && is_small();
        let (caller, now, mut tasks) = (&turn.session.caller, self.runtime.now(), self.held.0.lock());
        tasks.retain(|_, task| now < task.polled + TTL);
        let own = || tasks.iter().filter(|(_, task)| task.caller == *caller);
        let is_twin = |task: &Task| matches!(&*task.progress.borrow(), Progress::Waiting(call) if call.0.id == reply.id);
        match own().find(|(_, task)| is_twin(task)) {
            _ if !takes_tasks || own().count() >= MAX_PER_CALLER => {
                replies::word(Ok(reply), turn, "tools/call")
            }
            Some((name, twin)) => twin.describe(name, "task", now),
            None => {
                let (name, progress) = (
                    hex::encode(self.runtime.store().ambient().random()),
                    watch::Sender::new(Progress::Waiting((reply, proposal, params).into())),
                );
                let task = Task {
                    caller: caller.clone(),
                    created: now,
                    polled: now,
                    cancel: CancellationToken::new(),
                    progress,
                };
                tasks.entry(name.clone()).or_insert(task).describe(&name, "task", now)
            }
        }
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
            take_waiting(&progress, Progress::Cancelled);
        }
        if request.method != "tasks/get" {
            return Ok(turn.complete(json!({})));
        }
        let waiting = if let Progress::Waiting(call) = &*progress.borrow() { Some(call.0.id) } else { None };
        if let Some(id) = waiting
            && let Ok(Some(state)) = self.runtime.state(id).await
            && state != State::Waiting
            && let Some(call) = take_waiting(&progress, Progress::Running)
        {
            let (gateway, session, outcome) = (self.clone(), turn.session.clone(), progress.clone());
            self.tasks.spawn(async move {
                let ((mut turn, _listening), (waiting, proposal, mut params)) =
                    (Turn::detached(session, true, cancel), *call);
                outcome.send_replace(
                    match gateway.after_the_wait(&mut turn, &proposal, &mut params, waiting, state).await {
                        Ok(reply) if reply.state == State::Waiting => {
                            Progress::Waiting((reply, proposal, params).into())
                        }
                        reply => Progress::Done(replies::word(reply, &turn, "tools/call")),
                    },
                )
            });
            let _ =
                timeout(FIRST_WAIT, progress.subscribe().wait_for(|now| !matches!(now, Progress::Running)))
                    .await;
        }
        Ok(self.held.0.lock().get(name).ok_or_else(unknown)?.describe(name, "complete", self.runtime.now()))
    }
}

/// Moves a task on if it is waiting, and returns its call. Of two polls at once, one gets it.
fn take_waiting(
    progress: &watch::Sender<Progress>,
    next: Progress,
) -> Option<Box<(Reply, Proposal, Object)>> {
    let mut taken = None;
    progress.send_modify(|now| match std::mem::replace(now, next) {
        Progress::Waiting(call) => taken = Some(call),
        other => *now = other,
    });
    taken
}

impl Task {
    fn describe(&self, name: &str, result_type: &str, now: Timestamp) -> Answer {
        let progress = self.progress.borrow();
        let (status, member, json) = match &*progress {
            Progress::Waiting(call) => (
                "working",
                "statusMessage",
                Value::from(format!("waiting for a person to approve {}", call.0.id)).to_string(),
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
