//! Erasing the payloads of settled actions. Their leaves stay, so the tree does not change.

use std::collections::BTreeSet;

use sayso_evidence::{Leaf, SeqSet};
use serde::Serialize;
use serde_json::json;

use super::{Kind, Ledger, RecordedDecision, Result, approvals, handles, outcome, record_act, running};
use crate::{ActionId, Timestamp};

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

    /// The record's action, if that is in scope.
    pub fn pick(&mut self, leaf: &Leaf) -> Option<ActionId> {
        let id: ActionId = leaf.id.as_ref()?.parse().ok()?;
        if let (Some(caller), Some(run), true) = (&leaf.caller, &leaf.run, id.seq() == leaf.seq)
            && self.scope.has_run(caller, run)
            && self.before.as_ref().is_none_or(|before| leaf.time < *before)
        {
            self.actions.insert(leaf.seq);
        }
        self.actions.contains(id.seq()).then_some(id)
    }
}

#[derive(Debug, Default)]
pub struct Erased {
    pub records: usize,
    /// Those that are waiting, approved, running or unknown, and so were left whole.
    pub open: BTreeSet<ActionId>,
}

/// Erases these records of actions, and records which, so that a verifier can tell erasure from loss.
pub fn erase(
    ledger: &mut dyn Ledger,
    records: &[(ActionId, u64)],
    scope: &Scope,
    by: &str,
) -> Result<Erased> {
    let running: BTreeSet<_> = running::all(ledger)?.iter().map(|started| started.id).collect();
    let (mut open, mut erased) = (BTreeSet::new(), Vec::new());
    for &(id, seq) in records {
        if running.contains(&id)
            || approvals::find(ledger, id)?.is_some()
            || running::unknown(ledger, id)?.is_some()
        {
            open.insert(id);
        } else {
            ledger.erase(seq);
            outcome::forget_kept(ledger, id);
            erased.push(seq);
        }
    }
    if !erased.is_empty() {
        record_act(ledger, Kind::Erase, &json!({ "scope": scope, "by": by, "records": erased }))?;
    }
    Ok(Erased { records: erased.len(), open })
}

/// Removes the masked values of the runs in scope, unless that goes by age. A run with an open action keeps
/// them: its answer has yet to be masked, and its call to be made again. Returns how many runs lost them, and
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
