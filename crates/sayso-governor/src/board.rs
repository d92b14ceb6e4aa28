//! The state of a run's tasks, and what to do next. It does no I/O: each change is a step for the governor to record.
//!
//! A task that cannot start goes into a queue for what it waits for, and is looked at again only when that has come. So
//! each is routed a few times at most, however many there are.

use std::collections::VecDeque;

use sayso_core::{
    Decimal, Reason, State,
    grant::{Amounts, Grant, Meter},
    ledger::{
        grants::Standing,
        runs::{Attempt, History, OpenCall, RunState, Setback, TaskState},
    },
    router::{self, Authority, Choice, How, Loss, Route, Situation, Who},
    workload::{Task, Workload},
};
use serde_json::Value;

use crate::{Event, Report};

/// How often one process starts a task over, once the calls that it left open are settled.
const MAX_RESTARTS: u8 = 20;

pub enum Step {
    Note(TaskState, Option<Setback>),
    Route(Box<Route>),
    Begin(Who, Option<Attempt>),
}

struct Slot {
    state: TaskState,
    authority: Authority,
    /// How many of those that it waits for have yet to end.
    unmet: usize,
    /// Whether it is counted among the required work ahead.
    is_ahead: bool,
    deferrals: u8,
    restarts: u8,
    attempt: Option<Attempt>,
    running_as: Option<(Who, How)>,
    artifact: Option<Value>,
    why: Option<Setback>,
    open: Vec<OpenCall>,
    used: Amounts,
}

impl Slot {
    /// Who is to go on with it. The current agent does not, if its rights no longer cover the task.
    fn earlier(&self) -> Option<Who> {
        let who = self.attempt.map(|attempt| attempt.who);
        who.filter(|&who| who == Who::Specialist || self.authority.against_reuse.is_none())
    }
}

pub struct Board<'a> {
    workload: &'a Workload,
    slots: Vec<Slot>,
    dependents: Vec<Vec<usize>>,
    ready: VecDeque<usize>,
    for_the_current_agent: VecDeque<usize>,
    for_quiet: VecDeque<usize>,
    deferred: Vec<usize>,
    now: Situation,
    /// The `seq` of the last artifact, and its task.
    latest: Option<(u64, usize)>,
    /// Once a required task has failed, nothing more is started.
    has_failed: bool,
    pub steps: Vec<(usize, Step)>,
    /// The tasks whose state has changed, as they then stood.
    pub events: Vec<(usize, Event)>,
}

impl<'a> Board<'a> {
    /// As the run's records leave it.
    pub fn new(workload: &'a Workload, mut history: History, is_over: bool) -> Self {
        let mut board = Self {
            workload,
            slots: Vec::with_capacity(workload.tasks.len()),
            dependents: workload.dependents(),
            ready: VecDeque::new(),
            for_the_current_agent: VecDeque::new(),
            for_quiet: VecDeque::new(),
            deferred: Vec::new(),
            now: Situation { routing: workload.routing, ..Situation::default() },
            latest: None,
            has_failed: false,
            steps: Vec::new(),
            events: Vec::new(),
        };
        for (at, (name, task)) in workload.tasks.iter().enumerate() {
            let past = history.tasks.remove(name);
            let stands = |state: &TaskState| {
                is_over
                    || matches!(state, TaskState::Done | TaskState::Skipped)
                    || task.optional && *state == TaskState::Failed
            };
            board.slots.push(Slot {
                state: past.as_ref().map(|past| past.state).filter(stands).unwrap_or(TaskState::Pending),
                authority: Authority::default(),
                unmet: 0,
                is_ahead: false,
                deferrals: 0,
                restarts: 0,
                attempt: past.as_ref().and_then(|past| past.attempt),
                running_as: None,
                artifact: None,
                why: past
                    .as_ref()
                    .and_then(|past| past.reason.as_ref())
                    .map(|reason| Setback::new(reason, "")),
                open: Vec::new(),
                used: past.as_ref().map(|past| past.used.clone()).unwrap_or_default(),
            });
            if let Some((seq, artifact)) = past.and_then(|past| past.artifact) {
                board.take_artifact(at, seq, artifact.map(|artifact| artifact.value));
            }
        }
        board
    }

    /// Makes ready what can start. Returns the tasks with an earlier attempt, each to be [reviewed](Self::reviewed).
    pub fn start(&mut self, authority: impl Fn((&String, &Task)) -> Authority) -> Vec<(usize, Attempt)> {
        let open =
            Vec::from_iter((0..self.slots.len()).filter(|&at| self.slots[at].state == TaskState::Pending));
        for &at in &open {
            self.dependents[at].iter().for_each(|&next| self.slots[next].unmet += 1);
            self.slots[at].authority = authority(self.task(at));
            self.count_ahead(at, true);
        }
        let earlier = Vec::from_iter(open.iter().filter_map(|&at| Some((at, self.slots[at].attempt?))));
        self.events.extend(Vec::from_iter(
            (0..self.slots.len())
                .filter(|&at| self.slots[at].state != TaskState::Pending)
                .map(|at| (at, self.event(at))),
        ));
        let free =
            open.into_iter().filter(|&at| self.slots[at].unmet == 0 && self.slots[at].attempt.is_none());
        self.admit(free.collect());
        earlier
    }

    pub fn task(&self, at: usize) -> (&'a String, &'a Task) {
        self.workload.tasks.get_index(at).unwrap_or_else(|| unreachable!("each slot is a task's"))
    }

    pub fn attempt(&self, at: usize) -> Option<Attempt> {
        self.slots[at].attempt
    }

    /// Routes all that can be routed now.
    pub fn plan(&mut self, root: &Grant, standing: &Standing) {
        let share = |meter: Meter| standing.used.get(&meter)?.checked_div(root.budget.of(meter)?);
        let pressure =
            [Meter::Tokens, Meter::Money, Meter::ToolCalls, Meter::Time].into_iter().filter_map(share).max();
        self.now.pressure = float(pressure.unwrap_or_default()).min(1.0);
        self.now.tokens_left = standing.left.get(&Meter::Tokens).map(|&left| float(left) as u64);
        self.now.slots_left = standing.children_left;

        while !self.has_failed
            && self.now.running < self.workload.max_parallel()
            && let Some(at) = self.next()
        {
            self.route(at);
        }
    }

    fn next(&mut self) -> Option<usize> {
        let quiet = (self.now.running == 0).then(|| self.for_quiet.pop_front()).flatten();
        let current =
            || (!self.now.is_current_busy).then(|| self.for_the_current_agent.pop_front()).flatten();
        quiet.or_else(current).or_else(|| self.ready.pop_front())
    }

    fn route(&mut self, at: usize) {
        self.count_ahead(at, false);
        let (task, slot) = (self.task(at).1, &self.slots[at]);
        let others = !(self.ready.is_empty() && self.for_the_current_agent.is_empty());
        let now = Situation {
            has_company: others && self.now.running + 1 < self.workload.max_parallel(),
            deferrals: slot.deferrals,
            earlier: slot.earlier(),
            ..self.now.clone()
        };
        let route = router::route(task, &slot.authority, &now);
        let choice = route.choice.clone();
        self.steps.extend((choice != Choice::Queue).then(|| (at, Step::Route(route.into()))));
        self.count_ahead(at, matches!(choice, Choice::Queue | Choice::Degrade | Choice::Defer(_)));
        let setback = |Loss { reason, why }| Setback::new(reason, why);
        match choice {
            Choice::Run(who, how) => {
                self.steps.push((at, Step::Begin(who, self.slots[at].attempt)));
                self.slots[at].running_as = Some((who, how));
                self.now.running += 1;
                self.now.committed = self.now.committed.saturating_add(task.estimate);
                self.now.is_current_busy |= who == Who::Reuse;
                self.now.slots_left -= u32::from(who == Who::Specialist && now.earlier.is_none());
            }
            Choice::Queue => self.for_the_current_agent.push_back(at),
            Choice::Degrade => self.for_quiet.push_back(at),
            Choice::Defer(why) => {
                self.note(at, TaskState::Deferred, Some(setback(why)));
                self.slots[at].deferrals += 1;
                // The last time, it waits until all is settled.
                if self.slots[at].deferrals < router::MAX_DEFERRALS {
                    self.deferred.push(at)
                } else {
                    self.for_quiet.push_back(at)
                }
            }
            Choice::Skip(why) | Choice::Block(why) => self.give_up(at, setback(why)),
        }
    }

    pub fn begun(&mut self, at: usize, attempt: Attempt) {
        self.slots[at].attempt = Some(attempt);
        self.set(at, TaskState::Running, None);
    }

    /// Its dispatch was refused, or the router found no way.
    pub fn give_up(&mut self, at: usize, why: Setback) {
        self.vacate(at);
        let stops_all = [Reason::Halted, Reason::GrantRevoked, Reason::GrantExpired]
            .map(Reason::as_str)
            .contains(&&*why.reason);
        let is_optional = self.task(at).1.optional && !stops_all;
        self.note(at, if is_optional { TaskState::Skipped } else { TaskState::Blocked }, Some(why));
        self.settled(at);
    }

    pub fn done(&mut self, at: usize, (seq, artifact): (u64, Value), used: Amounts) {
        self.slots[at].used = used;
        self.take_artifact(at, seq, Some(artifact));
        self.set(at, TaskState::Done, None);
        self.vacate(at);
        self.settled(at);
    }

    /// `state` is failed or blocked.
    pub fn failed(&mut self, at: usize, (state, why): (TaskState, Setback), used: Amounts) {
        self.slots[at].used = used;
        self.set(at, state, Some(why));
        self.vacate(at);
        self.settled(at);
    }

    /// Its attempt has left these calls open. It is to be [reviewed](Self::reviewed).
    pub fn waiting(&mut self, at: usize, open: Vec<OpenCall>, used: Amounts) {
        (self.slots[at].open, self.slots[at].used) = (open, used);
        self.set(at, TaskState::Waiting, None);
        self.vacate(at);
        self.count_ahead(at, true);
    }

    /// These are the calls that its last attempt now has open. One that is approved is for the next attempt to claim. With a
    /// `fault`, it does not start over by itself.
    pub fn reviewed(&mut self, at: usize, open: Vec<OpenCall>, fault: Option<Setback>) {
        let slot = &mut self.slots[at];
        let is_free = open.iter().all(|call| call.state == State::Approved);
        (slot.open, slot.restarts) = (if is_free { Vec::new() } else { open }, slot.restarts + 1);
        let too_often =
            || Setback::new("too_many_restarts", format!("it has started over {MAX_RESTARTS} times"));
        match (is_free, fault.or((slot.restarts > MAX_RESTARTS).then(too_often))) {
            (true, None) => self.admit(vec![at]),
            (true, why) => {
                self.count_ahead(at, false);
                self.note(at, TaskState::Failed, why);
                self.settled(at);
            }
            (false, _) if slot.state == TaskState::Waiting => {}
            (false, _) => self.note(at, TaskState::Waiting, None),
        }
    }

    fn take_artifact(&mut self, at: usize, seq: u64, artifact: Option<Value>) {
        let used = self.slots[at].used.get(&Meter::Tokens).map_or(0.0, |&used| float(used));
        (self.now.estimated, self.now.used) =
            (self.now.estimated + self.task(at).1.estimate as f64, self.now.used + used);
        (self.slots[at].artifact, self.latest) = (artifact, self.latest.max(Some((seq, at))));
    }

    fn vacate(&mut self, at: usize) {
        if let Some((who, _)) = self.slots[at].running_as.take() {
            self.now.running -= 1;
            self.now.committed = self.now.committed.saturating_sub(self.task(at).1.estimate);
            self.now.is_current_busy &= who != Who::Reuse;
            self.ready.extend(self.deferred.drain(..));
        }
    }

    /// For a task that has ended.
    fn settled(&mut self, at: usize) {
        match self.slots[at].state {
            TaskState::Blocked => self.has_failed = true,
            TaskState::Failed if !self.task(at).1.optional => self.has_failed = true,
            _ => {
                let freed = self.free_dependents(at);
                self.admit(freed);
            }
        }
    }

    fn free_dependents(&mut self, at: usize) -> Vec<usize> {
        let free = |&&next: &&usize| {
            let slot = &mut self.slots[next];
            slot.unmet -= 1;
            slot.unmet == 0 && slot.state == TaskState::Pending
        };
        self.dependents[at].iter().filter(free).copied().collect()
    }

    /// For tasks that wait for no other. One that is skipped frees its own dependents in turn.
    fn admit(&mut self, tasks: Vec<usize>) {
        let mut tasks = VecDeque::from(tasks);
        while let Some(at) = tasks.pop_front() {
            let task = self.task(at).1;
            let artifact = |name: &str| {
                self.workload.tasks.get_index_of(name).map(|it| self.slots[it].artifact.as_ref())
            };
            let unmet = task
                .condition()
                .filter(|(name, field)| artifact(name).flatten().is_none_or(|it| it[field] != true));
            let unmet = unmet.map(|(name, field)| {
                Setback::new("condition_false", format!("`{name}.{field}` is not true"))
            });
            let lacking = task.needs.iter().find(|name| artifact(name) == Some(None));
            let lacking = lacking.map(|name| {
                Setback::new(Reason::InputMissing, format!("it needs `{name}`, which returned nothing"))
            });
            let is_lost = |name: &&str| {
                let source = self.workload.tasks.get_index_of(*name).map(|it| &self.slots[it]);
                source.is_some_and(|source| source.state == TaskState::Done && source.artifact.is_none())
            };
            let lost =
                task.needs.iter().map(String::as_str).chain(task.condition().map(|it| it.0)).find(is_lost);
            match unmet.or(lacking) {
                _ if let Some(name) = lost => {
                    let why =
                        Setback::new(Reason::InputMissing, format!("the artifact of `{name}` is erased"));
                    self.note(at, TaskState::Blocked, Some(why));
                    self.has_failed = true;
                }
                None => {
                    self.note(at, TaskState::Ready, None);
                    self.ready.push_back(at);
                }
                why => {
                    self.count_ahead(at, false);
                    self.note(at, TaskState::Skipped, why);
                    tasks.extend(self.free_dependents(at));
                }
            }
        }
    }

    fn count_ahead(&mut self, at: usize, is_ahead: bool) {
        let (task, slot) = (self.task(at).1, &mut self.slots[at]);
        let (is_ahead, needs_slot) =
            (is_ahead && !task.optional, slot.authority.against_reuse.is_some() && slot.earlier().is_none());
        match (std::mem::replace(&mut slot.is_ahead, is_ahead), is_ahead) {
            (false, true) => {
                (self.now.ahead, self.now.slots_needed) = (
                    self.now.ahead.saturating_add(task.estimate),
                    self.now.slots_needed + u32::from(needs_slot),
                )
            }
            (true, false) => {
                (self.now.ahead, self.now.slots_needed) = (
                    self.now.ahead.saturating_sub(task.estimate),
                    self.now.slots_needed - u32::from(needs_slot),
                )
            }
            _ => {}
        }
    }

    /// For a state that no other transition records.
    fn note(&mut self, at: usize, state: TaskState, why: Option<Setback>) {
        self.steps.push((at, Step::Note(state, why.clone())));
        self.set(at, state, why);
    }

    fn set(&mut self, at: usize, state: TaskState, why: Option<Setback>) {
        (self.slots[at].state, self.slots[at].why) = (state, why);
        self.events.push((at, self.event(at)));
    }

    fn event(&self, at: usize) -> Event {
        let Slot { state, attempt, running_as, why, open, used, .. } = &self.slots[at];
        let has_ended = matches!(state, TaskState::Done | TaskState::Failed | TaskState::Waiting);
        Event {
            task: self.task(at).0.clone(),
            state: *state,
            who: attempt.map(|attempt| attempt.who).filter(|_| has_ended || *state == TaskState::Running),
            how: running_as.map(|(_, how)| how),
            reason: why.as_ref().map(|why| why.reason.clone()),
            message: why.as_ref().map(|why| why.message.clone()).filter(|message| !message.is_empty()),
            calls: open.clone(),
            used: if has_ended { used.clone() } else { Amounts::new() },
        }
    }

    /// For a run that has nothing more to start.
    pub fn state(&self) -> RunState {
        match self.slots.iter().any(|slot| slot.state == TaskState::Waiting) {
            _ if self.has_failed => RunState::Failed,
            true => RunState::Waiting,
            false => RunState::Succeeded,
        }
    }

    pub fn report(&self, run: &str, state: RunState, used: Amounts) -> Report {
        let among = |states: &'static [TaskState]| {
            (0..self.slots.len()).filter(|&at| states.contains(&self.slots[at].state))
        };
        Report {
            run: run.to_owned(),
            caller: self.workload.caller.clone(),
            state,
            task: self.latest.map(|(_, at)| self.task(at).0.clone()),
            artifact: self.latest.and_then(|(_, at)| self.slots[at].artifact.clone()),
            tasks: self.slots.len(),
            done: among(&[TaskState::Done]).count(),
            skipped: among(&[TaskState::Skipped]).count(),
            waiting: among(&[TaskState::Waiting])
                .filter(|_| state != RunState::Ended)
                .map(|at| self.event(at))
                .collect(),
            failed: among(&[TaskState::Failed, TaskState::Blocked]).map(|at| self.event(at)).collect(),
            used,
            was_over: false,
        }
    }
}

fn float(amount: Decimal) -> f64 {
    amount.try_into().unwrap_or(f64::MAX)
}
