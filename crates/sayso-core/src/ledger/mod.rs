//! The second half of every decision, and every other change of state.
//!
//! Each function here is a transition: the store's one writer runs it inside the transaction that
//! records it, in order with all others, so it sees the true state and needs no retry. A store
//! supplies only the log and a map of keys to text, so no rule is written once for each database.

pub mod applied;
mod approvals;
pub mod artifacts;
mod attempts;
mod briefing;
mod budgets;
mod commit;
pub mod erasure;
mod gates;
pub mod grants;
pub mod halts;
pub mod handles;
mod history;
pub mod hooks;
mod idempotency;
pub mod keys;
mod lapsing;
mod leases;
pub mod locks;
pub mod memory;
pub mod meters;
mod outcome;
pub mod probes;
mod repeats;
pub mod review;
mod running;
pub mod runs;
mod standing;
pub mod status;
mod steps;
pub mod upkeep;

use sayso_evidence::{Leaf, Record};
use serde::{Serialize, de::DeserializeOwned};

pub(crate) use self::budgets::over_budget;
pub use self::{
    briefing::{Briefing, EarlierRun},
    commit::{Cleared, Committed, Repeated, Stopped, commit},
    gates::is_foregone,
    history::{Inputs, Passage, RecordedDecision},
    leases::Process,
    outcome::{Cause, Ending, KEPT_PREFIX, Outcome, Ticket, report, settle},
};
use crate::{ActionId, Caller, Refusal, State, Timestamp};

/// The store could not be read or written. Whatever was being done is refused.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum StoreError {
    #[error("the store stayed locked by another process for 5 seconds; end the program that holds it")]
    Locked,
    #[error("the store's disk is full; free some space")]
    Full,
    #[error("too many calls are waiting for the store; send fewer at a time")]
    Busy,
    #[error("the store was altered outside sayso: {0}; run `sayso verify`, and restore it from a backup")]
    Altered(String),
    #[error("the store cannot be used: {0}")]
    Unusable(String),
}

impl From<serde_json::Error> for StoreError {
    fn from(error: serde_json::Error) -> Self {
        Self::Altered(format!("an entry cannot be read ({error})"))
    }
}

pub type Result<T> = std::result::Result<T, StoreError>;

/// For what a grant may not allow.
pub type Granted<T> = Result<std::result::Result<T, Refusal>>;

/// One consistent view of a store.
pub trait View {
    /// How many records there are, which is also the next one's `seq`.
    fn size(&self) -> Result<u64>;
    fn record(&self, seq: u64) -> Result<Option<Record>>;
    /// The later records of the action whose first record is `seq`.
    fn about(&self, seq: u64) -> Result<Vec<Record>>;
    fn get(&self, key: &str) -> Result<Option<String>>;
    /// The first `limit` entries whose keys start with `prefix`, in the order of their keys.
    fn scan(&self, prefix: &str, limit: usize) -> Result<Vec<(String, String)>>;
}

/// A store inside a transaction. It reads its own writes.
pub trait Ledger: View {
    fn now(&self) -> Timestamp;
    fn random(&mut self) -> u64;
    /// Gives the leaf its `seq`, its time and its payload's digest, and returns the `seq`.
    fn append(&mut self, leaf: Leaf, payload: Option<String>) -> Result<u64>;
    /// `None` removes the key.
    fn put(&mut self, key: &str, value: Option<String>);
    /// Removes the payload and the salt of a record that an earlier transaction added.
    fn erase(&mut self, seq: u64);
}

crate::codes! {
    /// The kinds of record that this version writes.
    pub enum Kind {
        Decision = "decision",
        Outcome = "outcome",
        /// A call that was given an earlier one's answer.
        Repeat = "repeat",
        /// A person's act on a request for approval, or its lapsing.
        Approval = "approval",
        Reconcile = "reconcile",
        Probe = "probe",
        Halt = "halt",
        Apply = "apply",
        Key = "key",
        Erase = "erase",
        /// Made, refused or ended.
        Grant = "grant",
        /// What a grant was given of its parent's context, and what was withheld.
        Context = "context",
        Artifact = "artifact",
        /// What a grant's holder says that it spends elsewhere.
        Usage = "usage",
        Run = "run",
        Task = "task",
        Route = "route",
        /// A person's turn in a run.
        Prompt = "prompt",
        /// A host has set values of its run.
        Values = "values",
    }
}

/// Records an act of whoever administers the store.
fn record_act(ledger: &mut dyn Ledger, kind: Kind, payload: &impl Serialize) -> Result<u64> {
    append(ledger, leaf(kind), payload)
}

fn leaf(kind: Kind) -> Leaf {
    Leaf { kind: kind.to_string(), ..Leaf::default() }
}

fn by_caller(caller: &Caller, leaf: Leaf) -> Leaf {
    Leaf {
        caller: Some(caller.name.to_string()),
        run: Some(caller.run.to_string()),
        source: Some(caller.source.to_string()),
        grant: caller.grant.as_ref().map(|grant| grant.id.to_string()),
        task: caller.grant.as_ref().and_then(|grant| Some(grant.work.as_ref()?.task.clone())),
        ..leaf
    }
}

/// For a record about the caller's own grant.
fn leaf_of_grant(kind: Kind, holder: &Caller, state: impl ToString) -> Leaf {
    let leaf = by_caller(holder, leaf(kind));
    Leaf { id: leaf.grant, grant: None, state: Some(state.to_string()), ..leaf }
}

fn append(ledger: &mut dyn Ledger, leaf: Leaf, payload: &impl Serialize) -> Result<u64> {
    ledger.append(leaf, Some(serde_json::to_string(payload)?))
}

/// Records that the caller was refused something other than a call.
fn refuse<T>(ledger: &mut dyn Ledger, kind: Kind, caller: &Caller, refusal: Refusal) -> Granted<T> {
    let leaf = Leaf { reason: Some(refusal.reason.to_string()), ..leaf_of_grant(kind, caller, "refused") };
    let payload = leaf.id.as_ref().map(|_| serde_json::json!({ "message": refusal.message }).to_string());
    ledger.append(leaf, payload).map(|_| Err(refusal))
}

/// For a record that moves an action to `state`.
fn leaf_about(kind: Kind, id: ActionId, state: State) -> Leaf {
    Leaf { id: Some(id.to_string()), state: Some(state.to_string()), ..leaf(kind) }
}

fn load<T: DeserializeOwned>(view: &dyn View, key: &str) -> Result<Option<T>> {
    Ok(view.get(key)?.map(|text| serde_json::from_str(&text)).transpose()?)
}

fn load_all<T: DeserializeOwned>(view: &dyn View, prefix: &str, limit: usize) -> Result<Vec<T>> {
    view.scan(prefix, limit)?.iter().map(|(_, text)| Ok(serde_json::from_str(text)?)).collect()
}

fn save(ledger: &mut dyn Ledger, key: &str, value: &impl Serialize) -> Result<()> {
    ledger.put(key, Some(serde_json::to_string(value)?));
    Ok(())
}

/// A record's leaf, and its payload unless that was erased.
pub fn read<T: DeserializeOwned>(view: &dyn View, seq: u64) -> Result<(Leaf, Option<T>)> {
    let record = view.record(seq)?.ok_or_else(|| StoreError::Altered(format!("record {seq} is missing")))?;
    let leaf: Leaf = serde_json::from_str(&record.leaf)?;
    payload_of(&leaf, &record.as_ref()).map(|payload| (leaf, payload))
}

/// Once it is seen to be the one that the leaf covers.
fn payload_of<T: DeserializeOwned>(leaf: &Leaf, record: &Record<&str>) -> Result<Option<T>> {
    match &record.payload {
        Some(payload) if Some(payload.digest()) == leaf.payload => {
            Ok(Some(serde_json::from_str(payload.json)?))
        }
        Some(_) => Err(StoreError::Altered(format!("record {} was edited", leaf.seq))),
        None => Ok(None),
    }
}

fn remove_all(ledger: &mut dyn Ledger, prefix: &str) -> Result<()> {
    ledger.scan(prefix, usize::MAX).map(|entries| entries.iter().for_each(|(key, _)| ledger.put(key, None)))
}
