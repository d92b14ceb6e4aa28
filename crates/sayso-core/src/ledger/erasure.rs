//! Erasing the payloads of settled actions and of grants that have ended. Their leaves stay, so the tree does not change.

use std::collections::BTreeSet;

use sayso_evidence::{Leaf, SeqSet};
use serde::Serialize;
use serde_json::json;

use super::{
    Kind, Ledger, RecordedDecision, Result, approvals, grants, handles, memory, outcome, record_act, running,
};
use crate::{ActionId, GrantId, Timestamp, first_record};

/// The actions that match all that it names.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Scope {
    pub caller: Option<String>,
    pub run: Option<String>,
    /// By the time of an action's first decision.
    pub before: Option<Timestamp>,
}

impl Scope {
    fn has_run(&self, caller: &str, run: &str) -> bool {
        self.caller.as_ref().is_none_or(|own| own == caller) && self.run.as_ref().is_none_or(|own| own == run)
    }
}

/// What a record is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Subject {
    Action(ActionId),
    Grant(GrantId),
}

/// Picks the records to erase out of a log that is read in order.
pub struct Picker<'a> {
    scope: &'a Scope,
    before: Option<String>,
    /// The first record of each action that is in scope.
    actions: SeqSet,
}

impl<'a> Picker<'a> {
    pub fn new(scope: &'a Scope) -> Self {
        Self { scope, before: scope.before.map(|time| time.to_string()), actions: SeqSet::default() }
    }

    /// What the record is about, if that is in scope.
    pub fn pick(&mut self, leaf: &Leaf) -> Option<Subject> {
        let (id, first) = leaf.id.as_deref().and_then(|id| Some((id, first_record(id)?)))?;
        if let (Some(caller), Some(run), true) = (&leaf.caller, &leaf.run, first == leaf.seq)
            && self.scope.has_run(caller, run)
            && self.before.as_ref().is_none_or(|before| leaf.time < *before)
        {
            self.actions.insert(leaf.seq);
        }
        let subject = || id.parse().map(Subject::Action).or_else(|_| id.parse().map(Subject::Grant)).ok();
        self.actions.contains(first).then(subject).flatten()
    }
}

#[derive(Debug, Default)]
pub struct Erased {
    pub records: usize,
    /// Those that are waiting, approved, running or unknown, or whose root grant is live, and so were left whole.
    pub open: BTreeSet<Subject>,
}

/// Erases these records of actions, and records which, so that a verifier can tell erasure from loss.
pub fn erase(ledger: &mut dyn Ledger, records: &[(Subject, u64)], scope: &Scope, by: &str) -> Result<Erased> {
    let running: BTreeSet<_> = running::all(ledger)?.iter().map(|started| started.id).collect();
    let (mut open, mut erased) = (BTreeSet::new(), Vec::new());
    for &(subject, seq) in records {
        let is_open = match subject {
            Subject::Action(id) => {
                running.contains(&id)
                    || approvals::find(ledger, id)?.is_some()
                    || running::unknown(ledger, id)?.is_some()
            }
            Subject::Grant(id) => grants::has_live_root(ledger, id, ledger.now())?,
        };
        if is_open {
            open.insert(subject);
        } else {
            ledger.erase(seq);
            if let Subject::Action(id) = subject {
                outcome::forget_kept(ledger, id);
            }
            erased.push(seq);
        }
    }
    if !erased.is_empty() {
        record_act(ledger, Kind::Erase, &json!({ "scope": scope, "by": by, "records": erased }))?;
    }
    Ok(Erased { records: erased.len(), open })
}

/// Removes the masked values of the runs in scope, unless that goes by age. A run with an open action or a live grant
/// keeps them: its answer has yet to be masked, and its call to be made again. Returns how many runs lost them, and
/// how many kept them.
pub fn erase_handles(ledger: &mut dyn Ledger, scope: &Scope, by: &str) -> Result<(usize, usize)> {
    if scope.before.is_some() {
        return Ok((0, 0));
    }
    let started = running::all(ledger)?.into_iter().chain(running::all_unknown(ledger, usize::MAX)?);
    let asked = approvals::all(ledger, usize::MAX)?.into_iter().map(|request| request.id);
    let (mut open, mut kept) = (BTreeSet::new(), 0);
    for id in started.map(|started| started.id).chain(asked) {
        let Leaf { caller, run, .. } = RecordedDecision::of(ledger, id)?.leaf;
        open.extend(caller.zip(run));
    }
    open.extend(grants::live_roots(ledger, ledger.now())?.into_iter().map(|root| (root.caller, root.run)));
    memory::erase(ledger, |caller, run| {
        scope.has_run(caller, run) && !open.contains(&(caller.into(), run.into()))
    })?;
    let runs = handles::erase(ledger, |caller, run| {
        let (is_picked, is_open) = (scope.has_run(caller, run), open.contains(&(caller.into(), run.into())));
        kept += usize::from(is_picked && is_open);
        is_picked && !is_open
    })?;
    if runs > 0 {
        record_act(
            ledger,
            Kind::Erase,
            &json!({ "scope": scope, "by": by, "records": [], "handles_of_runs": runs }),
        )?;
    }
    Ok((runs, kept))
}
