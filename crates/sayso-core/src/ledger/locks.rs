//! Locks: writes that share one are decided and run one at a time.
//!
//! A call looks at its locks while they are free, fetches its facts, and takes the locks in the commit
//! that starts it, provided that nobody has taken them since it looked. So no other write under them
//! overlaps its facts, and a call that is dropped halfway leaves nothing to clean up.

use sayso_evidence::Hash;
use serde::{Deserialize, Serialize};

use super::{Ledger, Process, Result, View, lapsing};
use crate::{ActionId, Span, Timestamp};

/// How long a write waits for its locks.
pub const PATIENCE: Span = Span::seconds(10);
/// A released lock is remembered for at least this long, and a look at one counts for half of it.
const MEMORY: Span = Span::seconds(600);
/// How long a waiting process may keep the next turn without saying that it is still there.
const TURN: Span = Span::seconds(2);

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
struct Lock {
    /// The attempt that last took it, and its process.
    taken: Option<(u64, u32)>,
    holder: Option<ActionId>,
    /// The process that takes it next. Without this, a busy one would keep all others out.
    turn: Option<(u32, Timestamp)>,
}

impl Lock {
    fn is_anothers_turn(&self, process: &Process, now: Timestamp) -> bool {
        self.turn.is_some_and(|(whose, until)| whose != process.id && now < until && until <= now + TURN)
    }
}

/// A call's locks, as they were while all were free.
#[derive(Clone, Debug)]
pub struct Seen {
    pub(super) names: Vec<String>,
    taken: Vec<Option<(u64, u32)>>,
    at: Timestamp,
}

pub enum Look {
    Free(Seen),
    Busy {
        holder: Option<ActionId>,
        /// Whether to [`ask_for_turn`].
        needs_turn: bool,
    },
}

pub fn look(view: &dyn View, names: &[String], process: &Process, now: Timestamp) -> Result<Look> {
    let locks = names.iter().map(|name| load(view, &digest(name), now)).collect::<Result<Vec<_>>>()?;
    let is_anothers_turn = locks.iter().any(|lock| lock.is_anothers_turn(process, now));
    let holder = locks.iter().find_map(|lock| lock.holder);
    if holder.is_none() && !is_anothers_turn {
        return Ok(Look::Free(Seen {
            names: names.to_vec(),
            taken: locks.iter().map(|lock| lock.taken).collect(),
            at: now,
        }));
    }
    // A process that waits behind itself asks for none, or it would always have it.
    let is_held_elsewhere =
        |lock: &Lock| lock.holder.is_some() && lock.taken.is_some_and(|(_, by)| by != process.id);
    let is_running_out = |lock: &Lock| lock.turn.is_none_or(|(_, until)| until.0 - now.0 < TURN.millis() / 2);
    let needs_turn =
        !is_anothers_turn && locks.iter().any(is_held_elsewhere) && locks.iter().any(is_running_out);
    Ok(Look::Busy { holder, needs_turn })
}

/// Takes the next turn on all of them or on none, so that two processes never wait for each other.
pub fn ask_for_turn(ledger: &mut dyn Ledger, names: &[String], process: &Process) -> Result<()> {
    let now = ledger.now();
    let locks = names.iter().map(|name| load(ledger, &digest(name), now)).collect::<Result<Vec<_>>>()?;
    if locks.iter().any(|lock| lock.is_anothers_turn(process, now)) {
        return Ok(());
    }
    let turn = Some((process.id, now + TURN));
    names.iter().zip(locks).try_for_each(|(name, lock)| store(ledger, &digest(name), &Lock { turn, ..lock }))
}

/// Whether they have been free all along. If so, any turn that this process had is now used.
pub(super) fn are_as_seen(ledger: &mut dyn Ledger, seen: &Seen, process: &Process) -> Result<bool> {
    let now = ledger.now();
    let locks = seen.names.iter().map(|name| load(ledger, &digest(name), now)).collect::<Result<Vec<_>>>()?;
    let is_same = |(lock, taken): (&Lock, _)| {
        lock.holder.is_none() && lock.taken == taken && !lock.is_anothers_turn(process, now)
    };
    if now.0 - seen.at.0 >= MEMORY.millis() / 2 || !locks.iter().zip(seen.taken.iter().copied()).all(is_same)
    {
        return Ok(false);
    }
    for (name, lock) in seen.names.iter().zip(locks).filter(|(_, lock)| lock.turn.is_some()) {
        store(ledger, &digest(name), &Lock { turn: None, ..lock })?;
    }
    Ok(true)
}

/// Returns what releasing them needs.
pub(super) fn take(
    ledger: &mut dyn Ledger,
    seen: &Seen,
    id: ActionId,
    attempt: u64,
    process: &Process,
) -> Result<Vec<Hash>> {
    let lock = Lock { taken: Some((attempt, process.id)), holder: Some(id), turn: None };
    seen.names
        .iter()
        .map(|name| digest(name))
        .map(|digest| store(ledger, &digest, &lock).map(|()| digest))
        .collect()
}

/// One that has since passed to another call stays held.
pub(super) fn release(ledger: &mut dyn Ledger, digest: &Hash, attempt: u64) -> Result<()> {
    let lock = load(ledger, digest, ledger.now())?;
    match lock.taken {
        Some((taken, _)) if taken == attempt && lock.holder.is_some() => {
            store(ledger, digest, &Lock { holder: None, ..lock })
        }
        _ => Ok(()),
    }
}

fn load(view: &dyn View, digest: &Hash, now: Timestamp) -> Result<Lock> {
    Ok(lapsing::load(view, &key(digest), now)?.unwrap_or_default())
}

fn store(ledger: &mut dyn Ledger, digest: &Hash, lock: &Lock) -> Result<()> {
    // Rounded, so that a busy lock has one reminder rather than one for each write.
    let until = Timestamp((ledger.now().0 / MEMORY.millis() + 2) * MEMORY.millis());
    lapsing::save_until(ledger, &key(digest), lock, lock.holder.is_none().then_some(until))
}

/// A name may be a real value, which erasing a payload should leave nowhere.
pub fn digest(name: &str) -> Hash {
    Hash::of(&[name.as_bytes()])
}

fn key(digest: &Hash) -> String {
    format!("lock/{digest}")
}
