//! The promises, held against what the tool counted and what people were told.

use std::collections::{BTreeMap, BTreeSet};

use sayso_core::{
    ActionId, State,
    ledger::{RecordedDecision, status},
    replay::{Replayed, replay},
};
use sayso_evidence::Leaf;
use sayso_store::{Ambient, Tables, audit};
use serde_json::Value;

use crate::{
    Coverage,
    world::{APPLIED, MAIL, MAIL_LIMIT, PAY, SIGNER, TAKE, TTL, World},
};

pub const MUST_COME_ABOUT: [&str; 13] = [
    "decision locked",
    "decision forbidden",
    "decision validated",
    "decision already_running",
    "decision over_budget",
    "decision idempotency_key_reused",
    "decision not_yet_valid",
    "approval expired",
    "outcome not_sent",
    "outcome process_ended",
    "reconcile failed",
    "repeat unknown",
    "an approval claimed at the end",
];

type Checked<T = ()> = Result<T, String>;

macro_rules! ensure {
    ($held:expr, $($message:tt)+) => {
        if !$held {
            return Err(format!($($message)+));
        }
    };
}

struct Entry {
    leaf: Leaf,
    payload: Value,
}

impl Entry {
    fn id(&self) -> Option<ActionId> {
        self.leaf.id.as_ref()?.parse().ok()
    }

    fn is(&self, field: fn(&Leaf) -> &Option<String>, value: &str) -> bool {
        field(&self.leaf).as_deref() == Some(value)
    }

    fn is_start(&self) -> bool {
        self.is(|leaf| &leaf.verdict, "allow")
    }
}

fn read<T>(world: &World, read: impl FnOnce(&dyn Tables) -> sayso_core::ledger::Result<T>) -> T {
    audit::snapshot(&mut *world.database.connect(), read).unwrap()
}

pub fn all(world: &mut World) -> Checked<Coverage> {
    // Everything dies, the power fails, and every lease runs out.
    world.cut_power();
    world.machine.move_clock(world.set_back + 30_000);
    world.tend(0);
    world.settle();
    let claimed = claim_what_is_approved(world)?;

    let entry = |record: sayso_evidence::Record| Entry {
        leaf: serde_json::from_str(&record.leaf).unwrap(),
        payload: record.payload.map_or(Value::Null, |payload| serde_json::from_str(&payload.json).unwrap()),
    };
    let log: Vec<_> = read(world, |tables| {
        Ok((1..tables.size()?).map(|seq| entry(tables.record(seq).unwrap().unwrap())).collect())
    });
    effects(world, &log)?;
    approvals(world, &log)?;
    repeats(&log)?;
    replays(world)?;
    let earlier = world.told.borrow().checkpoint.clone();
    read(world, |tables| audit::verify(tables, SIGNER.public(), Some(&SIGNER), earlier, &|_| ()))
        .map_err(|broken| broken.to_string())?;

    let mut coverage = Coverage::from([
        ("an approval claimed at the end".into(), claimed),
        ("effects".into(), world.machine.0.lock().effects.len() as u64),
    ]);
    for Entry { leaf, .. } in &log {
        *coverage
            .entry(format!(
                "{} {}",
                leaf.kind,
                leaf.reason.as_ref().or(leaf.state.as_ref()).unwrap_or(&leaf.kind)
            ))
            .or_default() += 1;
    }
    Ok(coverage)
}

/// An approval that still stands must be good for a run. It may be kept where another gate stops the
/// call, and be invalid where something has happened since that asks anew.
fn claim_what_is_approved(world: &mut World) -> Checked<u64> {
    let (waiting, mut claimed) = (world.told.borrow().waiting.clone(), 0);
    for (id, proposal) in waiting {
        let state = |world: &World| read(world, |tables| status::state(tables, id, world.machine.now()));
        if state(world) == Some(State::Approved) {
            let size = read(world, |tables| tables.size());
            world.call(0, proposal, true);
            world.settle();
            let answer = read(world, |tables| tables.record(size)).unwrap().leaf;
            let is_kept = state(world) == Some(State::Approved) || answer.contains(r#""approval":"invalid""#);
            let ran = world.machine.0.lock().effects.iter().any(|effect| effect.id == id);
            ensure!(ran || is_kept, "the approval of {id} was lost: {answer}");
            claimed += u64::from(ran);
        }
    }
    Ok(claimed)
}

fn effects(world: &World, log: &[Entry]) -> Checked {
    let (state, mut ids, mut keys) = (world.machine.0.lock(), BTreeSet::new(), BTreeSet::new());
    for effect in &state.effects {
        let id = effect.id;
        ensure!(ids.insert(id), "{id} ran twice");
        let start = log
            .iter()
            .find(|entry| entry.id() == Some(id) && entry.is_start() && entry.payload["args"] == effect.args);
        ensure!(start.is_some(), "{id} had an effect and has no record");
        ensure!(effect.key.as_ref().is_none_or(|key| keys.insert(key)), "the key of {id} was used twice");
        let approved = log.iter().any(|entry| {
            entry.id() == Some(id)
                && entry.leaf.approver.is_some()
                && entry.is(|leaf| &leaf.state, "approved")
        });
        ensure!(approved || effect.tool != PAY, "{id} ran with no approval");
        ensure!(!world.told.borrow().withdrawn.contains(&id), "{id} ran though it was rejected or revoked");
    }
    ensure!(
        state.effects.iter().filter(|effect| effect.tool == MAIL).count() <= MAIL_LIMIT,
        "the budget was overspent"
    );
    ensure!(
        state.effects.iter().filter(|effect| effect.tool == TAKE).count() <= 1,
        "two writes under one lock overlapped"
    );
    Ok(())
}

/// Each approval that was acknowledged is in the log, and ended only by a claim, a person, or its time.
fn approvals(world: &World, log: &[Entry]) -> Checked {
    for &(id, began) in &world.told.borrow().approved {
        let mut own = log
            .iter()
            .filter(|entry| entry.id() == Some(id))
            .skip_while(|entry| !entry.is(|leaf| &leaf.state, "approved"));
        ensure!(own.next().is_some(), "the approval of {id} was lost");
        let lapsed =
            own.any(|entry| entry.is(|leaf| &leaf.approval, "expired") && entry.leaf.kind == "approval");
        ensure!(
            !lapsed || world.machine.0.lock().latest + world.set_back >= began + TTL,
            "the approval of {id} lapsed early"
        );
    }
    Ok(())
}

fn replays(world: &World) -> Checked {
    read(world, |tables| {
        for seq in 1..tables.size()? {
            let record = tables.record(seq)?.unwrap();
            let leaf: Leaf = serde_json::from_str(&record.leaf)?;
            if leaf.verdict.is_some()
                && !matches!(
                    replay(&APPLIED, &RecordedDecision::new(leaf, &record.as_ref())?),
                    Replayed::Same
                )
            {
                return Ok(Err(format!("a decision replays to another verdict: {}", record.leaf)));
            }
        }
        Ok(Ok(()))
    })
}

/// No write without a key starts while the same one is running or unknown, and none stays running.
fn repeats(log: &[Entry]) -> Checked {
    let mut open = BTreeMap::new();
    for (entry, id) in log.iter().filter_map(|entry| Some((entry, entry.id()?))) {
        if entry.is_start() {
            let call = (&entry.leaf.tool, &entry.payload["args"]);
            let twin = open.iter().find(|(_, (other, _))| *other == call).map(|(twin, _)| twin);
            ensure!(
                twin.is_none() || !entry.payload["key"].is_null(),
                "{id} started while {twin:?} was open"
            );
            open.insert(id, (call, State::Running));
        } else if matches!(entry.leaf.kind.as_str(), "outcome" | "reconcile")
            && entry.leaf.state.is_some()
            && let Some((call, _)) = open.remove(&id).filter(|_| entry.is(|leaf| &leaf.state, "unknown"))
        {
            open.insert(id, (call, State::Unknown));
        }
    }
    ensure!(
        open.values().all(|(_, state)| *state == State::Unknown),
        "a dead process's call is still running"
    );
    Ok(())
}
