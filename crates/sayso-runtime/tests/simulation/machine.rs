//! The simulated clock, dice, process table and tool.

use std::{collections::BTreeSet, future::poll_fn, pin::Pin, sync::Arc, task::Poll, time::Duration};

use parking_lot::Mutex;
use sayso_core::{
    ActionId, Timestamp,
    facts::Lookup,
    ledger::{Cause, Process},
};
use sayso_runtime::{Executor, Outcome, Permit};
use sayso_store::Ambient;
use serde_json::{Value, json};

use crate::world::TAKE;

pub struct Effect {
    pub id: ActionId,
    pub tool: String,
    pub args: Value,
    pub key: Option<String>,
}

pub struct State {
    pub dice: fastrand::Rng,
    pub now: i64,
    /// The furthest that the clock has been.
    pub latest: i64,
    pub pids: u32,
    /// Those that the system can tell have ended. The others are on another machine.
    pub known_dead: BTreeSet<u32>,
    /// Counted at the tool.
    pub effects: Vec<Effect>,
    /// The permits that executors hold.
    pub held: Vec<ActionId>,
}

pub struct Machine(pub Mutex<State>);

impl Machine {
    pub fn new(seed: u64) -> Arc<Self> {
        let (dice, now) = (fastrand::Rng::with_seed(seed), 1_800_000_000_000);
        Arc::new(Self(Mutex::new(State {
            dice,
            now,
            latest: now,
            pids: 0,
            known_dead: BTreeSet::new(),
            effects: Vec::new(),
            held: Vec::new(),
        })))
    }

    pub fn move_clock(&self, millis: i64) {
        let mut state = self.0.lock();
        state.now += millis;
        state.latest = state.latest.max(state.now);
    }

    pub fn one_in(&self, odds: u32) -> bool {
        self.0.lock().dice.u32(..odds) == 0
    }
}

/// Lets the simulation do anything else in between.
fn pause() -> impl Future<Output = ()> + Send {
    let mut paused = false;
    poll_fn(move |_| if std::mem::replace(&mut paused, true) { Poll::Ready(()) } else { Poll::Pending })
}

impl Ambient for Machine {
    fn now(&self) -> Timestamp {
        Timestamp(self.0.lock().now)
    }

    fn random(&self) -> [u8; 16] {
        self.0.lock().dice.u128(..).to_le_bytes()
    }

    fn sleep(&self, _: Duration) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        Box::pin(pause())
    }

    fn process(&self) -> Process {
        let mut state = self.0.lock();
        state.pids += 1;
        Process { id: state.pids, pid: state.pids, place: String::new() }
    }

    fn has_ended(&self, process: &Process) -> bool {
        self.0.lock().known_dead.contains(&process.pid)
    }
}

pub struct Tool {
    pub machine: Arc<Machine>,
    pub key: Option<String>,
    /// Whether it behaves, as at the end of a run.
    pub calm: bool,
    pub resends: bool,
}

struct Held<'a>(&'a Machine, ActionId);

impl Drop for Held<'_> {
    fn drop(&mut self) {
        self.0.0.lock().held.retain(|id| *id != self.1);
    }
}

impl Executor for Tool {
    async fn execute(&mut self, permit: Permit) -> Outcome {
        let fate = if self.calm { 0 } else { self.machine.0.lock().dice.u32(..10) };
        let (cause, takes_effect) = match fate {
            5 => (Cause::NotSent, false),
            6 => (Cause::ToolError, true),
            7 | 8 => (Cause::Disconnected, true),
            9 => (Cause::Timeout, false),
            _ => (Cause::Answered, true),
        };
        self.machine.0.lock().held.push(permit.id());
        let _held = Held(&self.machine, permit.id());
        pause().await;
        for _ in 0..u32::from(takes_effect) + u32::from(self.resends && cause == Cause::Disconnected) {
            let (tool, args) = (permit.call().tool().name().to_owned(), permit.call().args().clone());
            self.machine.0.lock().effects.push(Effect { id: permit.id(), tool, args, key: self.key.clone() });
        }
        pause().await;
        Outcome::without_answer(cause, "")
    }

    fn fetch(&self, _: &Lookup) -> impl Future<Output = Outcome> + Send {
        let machine = self.machine.clone();
        async move {
            pause().await;
            let taken = machine.0.lock().effects.iter().filter(|effect| effect.tool == TAKE).count();
            pause().await;
            match machine.one_in(20) {
                true => Outcome::without_answer(Cause::Timeout, ""),
                false => {
                    Outcome::answered(&json!({ "structuredContent": { "name": "shelf", "taken": taken } }))
                }
            }
        }
    }

    fn caller_has_left(&self) -> bool {
        !self.calm && self.machine.one_in(6)
    }
}
