//! A workload's run. Its records all have its root grant's id, and its state is [derived](History) from them.

mod history;
mod tasks;

use std::sync::Arc;

use sayso_evidence::{Hash, Leaf};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

pub use self::{
    history::{Attempt, History, Past},
    tasks::{Begun, Ended, Setback},
};
pub use super::attempts::{EarlierCall, OpenCall};
use super::{
    Kind, Ledger, Process, RecordedDecision, Result, View, append, approvals, by_caller, erasure,
    grants::{self, Recipient},
    leaf, leaf_of_grant, leases, load, memory, meters, save,
};
use crate::{
    Caller, GrantId, Reason, Refusal, Timestamp,
    grant::{Grant, GrantState},
    tool::fingerprint,
    workload::Workload,
};

crate::codes! {
    pub enum RunState {
        /// Or its process was killed.
        Running = "running",
        /// For a person to approve or reconcile a call.
        Waiting = "waiting",
        /// By a signal.
        Interrupted = "interrupted",
        /// Running it again tries the tasks that failed.
        Failed = "failed",
        Succeeded = "succeeded",
        /// By `sayso runs end`.
        Ended = "ended",
    }
}

crate::codes! {
    pub enum TaskState {
        Pending = "pending",
        Ready = "ready",
        Deferred = "deferred",
        Running = "running",
        Waiting = "waiting",
        Done = "done",
        Failed = "failed",
        Skipped = "skipped",
        Blocked = "blocked",
    }
}

#[derive(Serialize, Deserialize)]
struct Entry {
    root: GrantId,
    /// The workload's, and its digest.
    name: String,
    workload: Hash,
    /// The process that is at work on it, for as long as that holds its lease.
    holder: Option<u32>,
    is_over: bool,
}

pub enum Opening {
    Held(Hold),
    /// It has succeeded or was ended.
    Over(GrantId),
    /// Another process is at work on it.
    Busy,
    /// It was started from another workload.
    Changed,
    Refused(Refusal),
}

/// One process's right to work on a run.
#[derive(Clone)]
pub struct Hold {
    root: Caller,
    grant: Arc<Grant>,
    process: u32,
}

/// The name of the workload that the caller's run is of, if it is one's.
pub fn workload_of(view: &dyn View, caller: &Caller) -> Result<Option<String>> {
    Ok(load::<Entry>(view, &key(&caller.name, &caller.run))?.map(|entry| entry.name))
}

/// Whether a live process is at work on it.
pub fn is_busy(view: &dyn View, caller: &str, run: &str, now: Timestamp) -> Result<bool> {
    let holder = load::<Entry>(view, &key(caller, run))?.and_then(|entry| entry.holder);
    holder.map_or(Ok(false), |process| leases::is_held(view, process, now))
}

/// Starts the caller's run, or takes it up again.
pub fn open(
    ledger: &mut dyn Ledger,
    caller: &Caller,
    workload: &Workload,
    process: &Process,
) -> Result<Opening> {
    let (key, digest) = (key(&caller.name, &caller.run), workload.digest());
    let (root, payload) = match load::<Entry>(ledger, &key)? {
        Some(entry) if entry.workload != digest => return Ok(Opening::Changed),
        Some(entry) if entry.is_over => return Ok(Opening::Over(entry.root)),
        Some(_) if is_busy(ledger, &caller.name, &caller.run, ledger.now())? => return Ok(Opening::Busy),
        Some(entry) => (grants::holder(ledger, entry.root, None)?, json!({ "routing": workload.routing })),
        None => match grants::make(ledger, caller, &workload.root_terms(), Recipient::OfProgram, None)? {
            Ok(root) => (Some(root), workload.outline()),
            Err(refusal) => return Ok(Opening::Refused(refusal)),
        },
    };
    let expired = || Ok(Opening::Refused(Refusal::new(Reason::GrantExpired, "its grant has expired")));
    let Some(root) = root else { return expired() };
    if let Some(refusal) = grants::check_unhalted(ledger, &root, ledger.now())? {
        return Ok(Opening::Refused(refusal));
    }
    let root = grants::amend(ledger, root, &workload.root_terms())?;
    let Some(grant) = root.grant.clone() else { return expired() };
    leases::renew(ledger, process)?;
    save(
        ledger,
        &key,
        &Entry {
            root: grant.id,
            name: workload.name.clone(),
            workload: digest,
            holder: Some(process.id),
            is_over: false,
        },
    )?;
    append(ledger, leaf_of_grant(Kind::Run, &root, RunState::Running), &payload)?;
    Ok(Opening::Held(Hold { root, grant, process: process.id }))
}

impl Hold {
    pub fn root(&self) -> &Caller {
        &self.root
    }

    pub fn grant(&self) -> &Grant {
        &self.grant
    }

    /// False once the run was ended, or another process took it over. Every transition must ask this first.
    pub fn is_held(&self, view: &dyn View) -> Result<bool> {
        Ok(load::<Entry>(view, &self.key())?.is_some_and(|entry| entry.holder == Some(self.process)))
    }

    /// Records how this process leaves the run, and lets go of it.
    pub fn release(&self, ledger: &mut dyn Ledger, state: RunState) -> Result<()> {
        let is_over = state == RunState::Succeeded;
        if is_over {
            grants::end(ledger, &self.root, GrantState::Finished, None)?;
        }
        let used = meters::used(ledger, self.grant.id)?;
        append(ledger, leaf_of_grant(Kind::Run, &self.root, state), &json!({ "used": used }))?;
        let entry = load::<Entry>(ledger, &self.key())?;
        entry.map_or(Ok(()), |entry| save(ledger, &self.key(), &Entry { holder: None, is_over, ..entry }))
    }

    fn key(&self) -> String {
        key(&self.root.name, &self.root.run)
    }
}

/// What ending a run came to.
#[derive(Debug, Default, Serialize)]
pub struct Closure {
    pub grants: usize,
    pub requests: usize,
}

/// Ends any run: revokes its grants, withdraws its requests for approval and forgets its handles and its history.
pub fn end(ledger: &mut dyn Ledger, caller: &str, run: &str, by: &str) -> Result<Closure> {
    let mut closure = Closure::default();
    for root in
        grants::live_roots(ledger, ledger.now())?.iter().filter(|it| it.caller == caller && it.run == run)
    {
        grants::holder(ledger, root.id, None)?
            .map_or(Ok(()), |it| grants::end(ledger, &it, GrantState::Revoked, Some(by)))?;
        closure.grants += 1;
    }
    for request in approvals::all(ledger, usize::MAX)?.iter().filter(|request| request.caller == caller) {
        if RecordedDecision::of(ledger, request.id)?.leaf.run.as_deref() == Some(run) {
            request.lapse(ledger, Reason::ApprovalExpired)?;
            closure.requests += 1;
        }
    }
    let scope = erasure::Scope { caller: Some(caller.into()), run: Some(run.into()), before: None };
    erasure::erase_handles(ledger, &scope, by)?;
    memory::end(ledger, &Caller::local(caller).in_run(run));
    let (key, mut payload) = (key(caller, run), json!({ "by": by }));
    let entry = load::<Entry>(ledger, &key)?;
    if entry.as_ref().is_some_and(|entry| entry.is_over) {
        return Ok(closure);
    }
    let mut leaf = Leaf {
        source: None,
        state: Some(RunState::Ended.to_string()),
        ..by_caller(&Caller::local(caller).in_run(run), leaf(Kind::Run))
    };
    if let Some(entry) = entry {
        (leaf.id, payload["used"]) = (Some(entry.root.to_string()), json!(meters::used(ledger, entry.root)?));
        save(ledger, &key, &Entry { holder: None, is_over: true, ..entry })?;
    }
    append(ledger, leaf, &payload).map(|_| closure)
}

fn key(caller: &str, run: &str) -> String {
    format!("workload/{}", fingerprint::of(&[caller, run], &Value::Null))
}
