//! Processes on one store, and all that can happen to them.

use std::{
    cell::RefCell,
    ops::Range,
    pin::Pin,
    rc::Rc,
    sync::{Arc, LazyLock},
    task::{Context, Waker},
};

use sayso_core::{
    ActionId, Applied, Approver, Bundle, Caller, Proposal, SourceFile, State,
    config::Config,
    ledger::{
        applied,
        review::{Act, Review},
    },
    tool::ServerDefinition,
};
use sayso_evidence::{Checkpoint, Signer};
use sayso_runtime::Runtime;
use sayso_store::{
    Ambient, Durability, Queue, Store, Writer,
    memory::{Database, Fault},
};
use serde_json::json;

use crate::machine::{Machine, Tool};

/// It needs a person.
pub const PAY: &str = "s.pay";
/// It needs none, and has a budget.
pub const MAIL: &str = "s.mail";
/// It may run only while a fact says that it never has, and has a lock.
pub const TAKE: &str = "s.take";
pub const MAIL_LIMIT: usize = 3;
pub const TTL: i64 = 15 * 60 * 1000;

pub static APPLIED: LazyLock<Arc<Applied>> = LazyLock::new(|| {
    let config = format!(
        "policy = 'p'\nservers.s.command = 'x'\nbudgets.mail = {{ tools = '{MAIL}', limit = {MAIL_LIMIT} }}\n\
         tools.'s.look'.effect = 'read'\ntools.'{TAKE}' = {{ facts.shelf.tool = 's.look', lock = '{{facts.shelf.name}}' }}"
    );
    let policy = format!(
        "permit (principal, action, resource); forbid (principal, action == Action::\"{PAY}\", resource) unless {{ context.approved }};\
         forbid (principal, action == Action::\"{TAKE}\", resource) when {{ context.facts.shelf.taken > 0 }};"
    );
    let tools = ["pay", "mail", "take", "look"]
        .map(|name| (name.to_owned(), json!({ "inputSchema": { "type": "object" } })));
    let bundle = Bundle {
        root: "/".into(),
        config: Config::parse(&SourceFile::new("sayso.toml", &config)).unwrap(),
        policy: vec![SourceFile::new("p", &policy)],
        servers: [("s".to_owned(), ServerDefinition { tools: tools.into(), ..ServerDefinition::default() })]
            .into(),
    };
    Arc::new(Applied::new(1, bundle).unwrap())
});
pub static SIGNER: LazyLock<Arc<Signer>> =
    LazyLock::new(|| Arc::new(Signer::new("simulation", [7; 32]).unwrap()));

/// A bug that is put in on purpose.
#[derive(Clone, Copy, PartialEq)]
pub enum Sabotage {
    None,
    SyncLies,
    Resends,
}

/// What callers and approvers were told.
#[derive(Default)]
pub struct Told {
    pub waiting: Vec<(ActionId, Proposal)>,
    pub unknown: Vec<ActionId>,
    /// With the clock's time when the approver set about it, less its later steps back.
    pub approved: Vec<(ActionId, i64)>,
    pub withdrawn: Vec<ActionId>,
    pub checkpoint: Option<Checkpoint>,
}

type Task = Pin<Box<dyn Future<Output = ()>>>;

struct Node {
    tasks: Vec<Task>,
    runtime: Runtime,
    queue: Arc<Queue>,
    pid: u32,
}

pub struct World {
    pub machine: Arc<Machine>,
    pub database: Database,
    pub told: Rc<RefCell<Told>>,
    /// How far the clock has gone back in all.
    pub set_back: i64,
    nodes: Vec<Node>,
    sabotage: Sabotage,
    /// In some runs only, since calls that wait for a lock leave fewer steps for all else.
    takes: bool,
}

impl World {
    pub fn new(seed: u64, sabotage: Sabotage) -> Self {
        let mut world = Self {
            machine: Machine::new(seed),
            database: Database::default(),
            told: Rc::default(),
            set_back: 0,
            nodes: Vec::new(),
            takes: seed.is_multiple_of(3),
            sabotage,
        };
        world.nodes = (0..world.dice(1..4)).map(|_| world.boot()).collect();
        let first = &world.nodes[0];
        drop(
            first
                .runtime
                .store()
                .write(Durability::Synced, |ledger| applied::apply(ledger, 0, APPLIED.bundle().clone(), "")),
        );
        first.queue.step(1);
        world
    }

    pub fn dice(&self, range: Range<usize>) -> usize {
        self.machine.0.lock().dice.usize(range)
    }

    fn boot(&self) -> Node {
        let (store, queue) = Store::by_hand(
            Writer::new(self.database.connect(), SIGNER.clone(), self.machine.clone()),
            self.database.connect(),
        );
        let runtime = Runtime::without_upkeep(store, Arc::new(sayso_runtime::Machine), APPLIED.clone());
        Node { tasks: Vec::new(), runtime, queue, pid: self.machine.0.lock().pids }
    }

    /// Nothing of the old process runs again: its queue is never stepped.
    fn crash(&mut self, at: usize) {
        if self.machine.one_in(2) {
            self.machine.0.lock().known_dead.insert(self.nodes[at].pid);
        }
        self.nodes[at] = self.boot();
    }

    pub fn cut_power(&mut self) {
        (0..self.nodes.len()).for_each(|at| self.crash(at));
        self.database.cut_power(self.dice(0..6));
    }

    pub fn step(&mut self) {
        let at = self.dice(0..self.nodes.len());
        let tasks = self.nodes[at].tasks.len();
        match self.dice(0..200) {
            0..90 if tasks > 0 => self.poll(at, self.dice(0..tasks)),
            0..140 => self.commit(at),
            140..164 => self.call(at, self.any_proposal(), false),
            164..180 => self.review(at),
            180..188 => self.tend(at),
            188..190 if tasks > 0 => {
                let cancelled = self.dice(0..tasks);
                drop(self.nodes[at].tasks.swap_remove(cancelled));
            }
            188..194 => self.jump(),
            194..199 => self.crash(at),
            _ => self.cut_power(),
        }
    }

    fn poll(&mut self, at: usize, task: usize) {
        let tasks = &mut self.nodes[at].tasks;
        if tasks[task].as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready() {
            drop(tasks.swap_remove(task));
        }
    }

    /// Starts a task, and runs it up to its first wait.
    fn spawn(&mut self, at: usize, task: impl Future<Output = ()> + 'static) {
        self.nodes[at].tasks.push(Box::pin(task));
        self.poll(at, self.nodes[at].tasks.len() - 1);
    }

    fn commit(&mut self, at: usize) {
        let fault = match self.dice(0..30) {
            0 => Some(Fault::Lost),
            1 => Some(Fault::Landed),
            2 => Some(Fault::LandedUnsynced),
            _ => (self.sabotage == Sabotage::SyncLies).then_some(Fault::Lies),
        };
        if self.nodes[at].queue.waiting() > 0 || self.machine.one_in(20) {
            self.database.set_fault(fault);
            self.nodes[at].queue.step(self.dice(1..5));
            self.database.set_fault(None);
        }
        // So that a run gets somewhere, whoever was waiting often goes on at once.
        for task in (0..self.nodes[at].tasks.len()).rev() {
            if self.machine.one_in(2) {
                self.poll(at, task);
            }
        }
    }

    fn jump(&mut self) {
        let millis = [1, 6_000, 25_000, 25_000, 11 * 60_000, TTL, -1, -5_000, -60_000][self.dice(0..9)];
        self.set_back -= millis.min(0);
        self.machine.move_clock(millis);
    }

    /// Few enough that they often collide.
    fn any_proposal(&self) -> Proposal {
        if self.takes && self.machine.one_in(2) {
            return Proposal::new(TAKE, [("n".to_owned(), self.dice(0..9).into())].into_iter().collect());
        }
        let number = self.dice(0..3) / 2;
        let key = self.machine.one_in(3).then(|| format!("key {}", self.dice(0..2)));
        let tool = if self.machine.one_in(3) { MAIL } else { PAY };
        Proposal { key, ..Proposal::new(tool, [("n".to_owned(), number.into())].into_iter().collect()) }
    }

    pub fn call(&mut self, at: usize, proposal: Proposal, calm: bool) {
        let (runtime, told) = (self.nodes[at].runtime.clone(), self.told.clone());
        let mut tool = Tool {
            machine: self.machine.clone(),
            key: proposal.key.clone(),
            calm,
            resends: self.sabotage == Sabotage::Resends,
        };
        self.spawn(at, async move {
            let Ok(reply) = runtime.call(&Caller::local("agent"), &proposal, &mut tool).await else { return };
            let (mut told, signed) =
                (told.borrow_mut(), reply.receipt().unwrap().checkpoint.unverified().clone());
            told.checkpoint = told.checkpoint.take().filter(|kept| kept.size > signed.size).or(Some(signed));
            match reply.state {
                State::Waiting => told.waiting.push((reply.id, proposal)),
                State::Unknown => told.unknown.push(reply.id),
                _ => {}
            }
        });
    }

    fn review(&mut self, at: usize) {
        let recent = |count: usize| (count > 0).then(|| count - 1 - self.dice(0..count.min(2)));
        let (id, act) = match (self.dice(0..10), &*self.told.borrow()) {
            (0..3, told) if let Some(at) = recent(told.unknown.len()) => {
                // A person who looks finds the truth, and looks only once nothing is on its way.
                let (id, state) = (told.unknown[at], self.machine.0.lock());
                match (state.effects.iter().any(|effect| effect.id == id), state.held.contains(&id)) {
                    (true, _) => (id, Act::Happened),
                    (false, false) => (id, Act::DidNotHappen),
                    (false, true) => return,
                }
            }
            (roll, told) => match recent(told.waiting.len()) {
                Some(at) => (
                    told.waiting[at].0,
                    [Act::Reject, Act::Revoke].get(9 - roll).copied().unwrap_or(Act::Approve),
                ),
                None => return,
            },
        };
        self.act(at, id, act);
    }

    pub fn act(&mut self, at: usize, id: ActionId, act: Act) {
        let (runtime, told, began) =
            (self.nodes[at].runtime.clone(), self.told.clone(), self.machine.now().0 + self.set_back);
        self.spawn(at, async move {
            match runtime.review(&Approver::owner(), Review { id, act, note: None, shown: None }).await {
                Ok(Ok(State::Approved)) => told.borrow_mut().approved.push((id, began)),
                Ok(Ok(State::Rejected | State::Revoked)) => told.borrow_mut().withdrawn.push(id),
                _ => {}
            }
        });
    }

    pub fn tend(&mut self, at: usize) {
        let runtime = self.nodes[at].runtime.clone();
        self.spawn(at, async move { drop(runtime.tend().await) });
    }

    /// Runs the first process, with no faults, until it has nothing left to do.
    pub fn settle(&mut self) {
        for round in 0..200 {
            // Whatever still waits is waiting for a lock, and has to give up.
            self.machine.move_clock(if round < 100 { 0 } else { 200 });
            if self.nodes[0].tasks.is_empty() {
                return;
            }
            self.nodes[0].queue.step(usize::MAX);
            (0..self.nodes[0].tasks.len()).rev().for_each(|task| self.poll(0, task));
        }
        panic!("a call never ended");
    }
}
