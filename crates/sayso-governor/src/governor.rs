//! The loop of a run. A wave of dispatches is one synced commit, and the tasks that end together are one that is not synced.

use std::{sync::Arc, time::Duration};

use sayso_core::{
    Caller, GrantId, Reason, Refusal, Span, State,
    ledger::{
        Ledger, Result as Stored,
        grants::{self, Standing},
        runs::{self, Attempt, Begun, Ended, History, Hold, OpenCall, Opening, RunState, Setback, TaskState},
    },
    router::Who,
    workload::Workload,
};
use sayso_runtime::{Runtime, Secret, StoreError};
use sayso_store::Durability;
use serde_json::{Value, json};
use tokio::{task::JoinSet, time::timeout};
use tokio_util::sync::CancellationToken;

use crate::{
    Crew, Event, Job, Report, attempt,
    board::{Board, Step},
};

/// How long a probe is given to settle an unknown write before a person is asked to.
const PROBE_PATIENCE: Duration = Duration::from_secs(3);

#[derive(Default)]
pub struct Options {
    /// Stay until a person has decided, rather than leave the run waiting.
    pub waits: bool,
    /// Stops the workers, and leaves the run to be taken up again.
    pub stop: CancellationToken,
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("another process is at work on this run")]
    Busy,
    #[error("the inputs, the artifacts or the graph of tasks have changed since this run started")]
    Changed,
    #[error("the run cannot go on: {}", .0.message)]
    Refused(Refusal),
    #[error("the run was ended, or another process has taken it over")]
    Lost,
    #[error(transparent)]
    Store(#[from] StoreError),
}

type Result<T> = std::result::Result<T, Error>;

enum News {
    Worked(Worked),
    Reviewed(usize, Result<(Vec<OpenCall>, Option<Setback>)>),
}

struct Worked {
    at: usize,
    holder: Caller,
    output: std::result::Result<Value, Setback>,
    took: Span,
}

/// Starts the workload as `caller`'s run, or goes on with it. `tell` hears of each change, with the task's place.
pub async fn run(
    runtime: &Runtime,
    (workload, caller): (Arc<Workload>, Caller),
    crew: Arc<impl Crew>,
    options: Options,
    mut tell: impl FnMut(usize, &Event),
) -> Result<Report> {
    let ((process, _at_work), (own, asker)) = (runtime.at_work(), (workload.clone(), caller.clone()));
    let opened =
        runtime.store().write(Durability::Synced, move |ledger| runs::open(ledger, &asker, &own, &process));
    let hold = match opened.await?.value {
        Opening::Held(hold) => hold,
        Opening::Over(root) => {
            return over(runtime, &workload, &caller, root).await.map(|it| Report { was_over: true, ..it });
        }
        Opening::Busy => return Err(Error::Busy),
        Opening::Changed => return Err(Error::Changed),
        Opening::Refused(refusal) => return Err(Error::Refused(refusal)),
    };
    let root = hold.grant().id;
    let history = runtime.store().read(|tables| History::of(tables, root)).await?;
    let mut governor = Governor {
        run: Held { runtime: runtime.clone(), hold },
        board: Board::new(&workload, history, false),
        workload: &workload,
        crew,
        work: JoinSet::new(),
        waits: options.waits,
        stop: options.stop.child_token(),
    };
    let driven = governor.drive(&mut tell).await;
    // No worker outlives this.
    governor.stop.cancel();
    while governor.work.join_next().await.is_some() {}
    let released = async {
        let state = driven?;
        governor.run.write(Durability::Synced, move |hold, ledger| hold.release(ledger, state)).await?;
        Ok(governor.board.report(&caller.run, state, runtime.standing(governor.run.hold.grant()).await?.used))
    };
    match released.await {
        Err(Error::Lost) => Some(over(runtime, &workload, &caller, root).await?)
            .filter(|it| it.state == RunState::Ended)
            .ok_or(Error::Lost),
        other => other,
    }
}

async fn over(runtime: &Runtime, workload: &Workload, caller: &Caller, root: GrantId) -> Result<Report> {
    let history = runtime.store().read(|tables| History::of(tables, root)).await?;
    let (state, used) = (history.state, history.used.clone());
    Ok(Board::new(workload, history, true).report(&caller.run, state, used))
}

#[derive(Clone)]
struct Held {
    runtime: Runtime,
    hold: Hold,
}

struct Governor<'a, C> {
    run: Held,
    workload: &'a Arc<Workload>,
    board: Board<'a>,
    crew: Arc<C>,
    work: JoinSet<News>,
    waits: bool,
    stop: CancellationToken,
}

impl<C: Crew> Governor<'_, C> {
    async fn drive(&mut self, tell: &mut impl FnMut(usize, &Event)) -> Result<RunState> {
        let (applied, hold) = (self.run.runtime.applied(), self.run.hold.clone());
        for (at, attempt) in self.board.start(|task| self.workload.authority(task, hold.grant(), &applied)) {
            self.review(at, attempt, Vec::new());
        }
        let mut standing = self.run.runtime.standing(hold.grant()).await?;
        loop {
            while !self.stop.is_cancelled() {
                self.board.plan(hold.grant(), &standing);
                if !self.dispatch().await? {
                    break;
                }
                standing = self.run.runtime.standing(hold.grant()).await?;
            }
            self.board.events.drain(..).for_each(|(at, event)| tell(at, &event));
            let Some(first) = self.work.join_next().await else { break };
            let mut worked = Vec::new();
            for news in
                Vec::from_iter([first].into_iter().chain(std::iter::from_fn(|| self.work.try_join_next())))
            {
                match news.map_err(|_| Error::Lost)? {
                    News::Worked(one) => worked.push(one),
                    News::Reviewed(at, found) => {
                        found.map(|(open, fault)| self.board.reviewed(at, open, fault))?
                    }
                }
            }
            standing = self.take_in(worked).await?;
        }
        Ok(if self.stop.is_cancelled() && self.board.state() != RunState::Waiting {
            RunState::Interrupted
        } else {
            self.board.state()
        })
    }

    /// Records the board's steps, and starts the workers. Returns whether a dispatch was refused, which makes more steps.
    async fn dispatch(&mut self) -> Result<bool> {
        if self.board.steps.is_empty() {
            return Ok(false);
        }
        let (steps, workload) = (std::mem::take(&mut self.board.steps), self.workload.clone());
        let begins = steps.iter().filter(|(_, step)| matches!(step, Step::Begin(..)));
        let mut secrets = Vec::from_iter(begins.map(|_| self.run.runtime.secret()));
        let durability = if secrets.is_empty() { Durability::Written } else { Durability::Synced };
        let record = move |hold: &Hold, ledger: &mut dyn Ledger| {
            let mut begun = Vec::new();
            for (at, task, step) in
                steps.into_iter().filter_map(|(at, step)| Some((at, workload.tasks.get_index(at)?, step)))
            {
                match step {
                    Step::Note(state, why) => hold.note(ledger, task.0, state, why.as_ref())?,
                    Step::Route(route) => hold.note_route(ledger, task.0, &route)?,
                    Step::Begin(who, last) => {
                        let Some(secret) = secrets.pop() else { continue };
                        begun.push((
                            at,
                            hold.begin(
                                ledger,
                                &workload.terms(task, who, last.map_or(1, |last| last.number + 1)),
                                (who, last),
                                secret.digest(),
                            )?,
                            secret,
                        ));
                    }
                }
            }
            Ok(begun)
        };
        for (at, begun, secret) in self.run.write(durability, record).await? {
            match begun {
                Ok(begun) => self.start(at, begun, &secret).await,
                Err(refusal) => self.board.give_up(at, refusal.into()),
            }
        }
        Ok(!self.board.steps.is_empty())
    }

    async fn start(
        &mut self,
        at: usize,
        Begun { attempt, holder, inputs, earlier_calls }: Begun,
        secret: &Secret,
    ) {
        let ((name, task), runtime) = (self.board.task(at), self.run.runtime.clone());
        let (Some(grant), Some((worker, settings))) = (holder.grant.clone(), self.workload.worker_of(task))
        else {
            return self.board.give_up(at, Setback::new("no_worker", "the workload gives it no worker"));
        };
        // Their record has the real values of their handles. What cannot be masked is left out.
        let mut shown = Vec::new();
        for call in earlier_calls {
            let (server, call) = (call.tool.split('.').next().unwrap_or_default(), json!(call));
            let masked = runtime.mask(&holder, server, None, &call.to_string()).await.ok();
            shown.extend(
                masked.and_then(|masked| masked.map_or(Some(call), |text| serde_json::from_str(&text).ok())),
            );
        }
        let context = json!({
            "task": name,
            "instructions": task.instructions,
            "inputs": inputs,
            "returns": grant.returns.as_ref().map(|returns| returns.schema()),
            "delegated": attempt.who == Who::Specialist,
            "earlier_calls": shown,
        });
        let job = Job {
            worker: worker.clone(),
            context,
            token: secret.token(grant.id),
            grant,
            stop: self.stop.child_token(),
        };
        let (crew, timeout) = (self.crew.clone(), settings.timeout());
        self.board.begun(at, attempt);
        self.work.spawn(async move {
            let (output, took) = attempt::work(&runtime, &*crew, (job, &holder), timeout).await;
            News::Worked(Worked { at, holder, output, took })
        });
    }

    /// Takes the outputs through the return gate. Returns how the root's grant then stands.
    async fn take_in(&mut self, worked: Vec<Worked>) -> Result<Standing> {
        let is_stopping = self.stop.is_cancelled();
        let record = move |hold: &Hold, ledger: &mut dyn Ledger| {
            let mut ended = Vec::new();
            for Worked { at, holder, output, took } in worked {
                match output {
                    // It has not failed, and the next run takes it up.
                    Err(_) if is_stopping => hold.interrupt(ledger, &holder, took)?,
                    output => ended.push((at, hold.end(ledger, &holder, output, took)?)),
                }
            }
            Ok((ended, grants::standing(ledger, hold.grant(), ledger.now())?))
        };
        let (ended, standing) = self.run.write(Durability::Written, record).await?;
        for (at, (ended, used)) in ended {
            match ended {
                Ended::Done(seq, artifact) => self.board.done(at, (seq, artifact.value), used),
                Ended::Failed(why) => self.board.failed(at, (TaskState::Failed, why), used),
                Ended::Blocked(why) => self.board.failed(at, (TaskState::Blocked, why), used),
                Ended::Waiting(open) => {
                    self.board.waiting(at, open.clone(), used);
                    if let Some(attempt) = self.board.attempt(at) {
                        self.review(at, attempt, open);
                    }
                }
            }
        }
        Ok(standing)
    }

    /// `left` are the calls that it was seen to leave open just now.
    fn review(&mut self, at: usize, attempt: Attempt, left: Vec<OpenCall>) {
        let (run, waits, stop) = (self.run.clone(), self.waits, self.stop.clone());
        let review =
            async move { Ok((run.open_calls(attempt, waits, stop).await?, run.fault_in(&left).await?)) };
        self.work.spawn(async move { News::Reviewed(at, review.await) });
    }
}

impl Held {
    async fn write<T: Send + 'static>(
        &self,
        durability: Durability,
        transition: impl FnOnce(&Hold, &mut dyn Ledger) -> Stored<T> + Send + 'static,
    ) -> Result<T> {
        let hold = self.hold.clone();
        let fenced = move |ledger: &mut dyn Ledger| {
            hold.is_held(ledger)?.then(|| transition(&hold, ledger)).transpose()
        };
        self.runtime.store().write(durability, fenced).await?.value.ok_or(Error::Lost)
    }

    /// The calls that an attempt has left open, once those that will end by themselves have.
    async fn open_calls(
        &self,
        attempt: Attempt,
        waits: bool,
        stop: CancellationToken,
    ) -> Result<Vec<OpenCall>> {
        let mut has_probed = false;
        loop {
            let open =
                self.write(Durability::Written, move |hold, ledger| hold.review(ledger, attempt)).await?;
            let mut patience = None;
            for call in open.iter().filter(|call| call.state != State::Approved && !stop.is_cancelled()) {
                if waits || call.state == State::Running {
                    // It looks again now and then, since the run may have been ended.
                    patience = Some((call, Duration::from_secs(1)));
                } else if call.state == State::Unknown && !has_probed && self.has_probe(call).await? {
                    (patience, has_probed) = (Some((call, PROBE_PATIENCE)), true);
                }
            }
            let Some((call, patience)) = patience else { return Ok(open) };
            stop.run_until_cancelled(timeout(patience, self.runtime.wait_while(call.id, call.state))).await;
        }
    }

    /// Why a task must not start over by itself. A worker that could bring that about could reason for ever.
    async fn fault_in(&self, left: &[OpenCall]) -> Result<Option<Setback>> {
        for &OpenCall { id, state } in left {
            if state == State::Running {
                return Ok(Some(Setback::new(
                    "left_running",
                    format!("its worker ended while {id} was still running"),
                )));
            } else if self.runtime.state(id).await? == Some(State::Expired) {
                return Ok(Some(Setback::new(
                    Reason::ApprovalExpired,
                    format!("the request for {id} has lapsed"),
                )));
            }
        }
        Ok(None)
    }

    async fn has_probe(&self, call: &OpenCall) -> Result<bool> {
        let (status, applied) = (self.runtime.status(call.id).await?, self.runtime.applied());
        Ok(status
            .and_then(|status| applied.tool(status.decision.tool()))
            .is_some_and(|tool| tool.config().probe.is_some()))
    }
}
