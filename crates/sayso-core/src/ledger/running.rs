//! Calls that have started and have no known outcome.

use sayso_evidence::Hash;
use serde::{Deserialize, Serialize};

use super::{
    Ledger, Result, Ticket, View, approvals::Request, budgets::Reserved, idempotency::Used, load, load_all,
    save,
};
use crate::{
    ActionId, Span, Timestamp,
    config::{Effect, is_default},
};

/// Both are few, and next to each other, so that a call's commit touches one page for them.
pub(super) const RUNNING: &str = "running/";
const UNKNOWN: &str = "unknown/";

/// What ending a call has to undo or remember. Every write has one, so it is kept small.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Started {
    pub id: ActionId,
    /// Random. An action can start again after it was not sent, and a commit that failed may or may
    /// not have landed, so an outcome must say which start it is for.
    pub attempt: u64,
    pub call: Hash,
    pub effect: Effect,
    pub holder: Holder,
    /// Whether a repeat would do no harm.
    #[serde(default, skip_serializing_if = "is_default")]
    pub repeatable: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub keys: Vec<Hash>,
    /// How long they stay used, if not for ever.
    #[serde(default, skip_serializing_if = "is_default")]
    pub window: Option<Span>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub reserved: Vec<Reserved>,
    /// When that was reserved.
    #[serde(default, skip_serializing_if = "is_default")]
    pub since: Option<Timestamp>,
    /// Whether its result is kept for a later attempt at its task.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_kept: bool,
    #[serde(default, skip_serializing_if = "is_default")]
    pub locks: Vec<Hash>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub approval: Option<Box<Request>>,
    /// Once it is unknown: how often it was probed, and when it may be next.
    #[serde(default, skip_serializing_if = "is_default")]
    pub probed: Option<(u32, Timestamp)>,
}

/// Who is to report the outcome.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Holder {
    /// For as long as it holds its lease.
    Process(u32),
    /// The program that a hosted tool runs in, by this deadline.
    Host(Timestamp),
}

impl Started {
    pub fn ticket(&self) -> Ticket {
        Ticket { id: self.id, effect: self.effect, start: Some((self.call, self.attempt)) }
    }

    pub fn key_use(&self) -> Used {
        Used { id: self.id, call: self.call, started: true }
    }

    pub fn running_key(&self) -> String {
        running_key(&self.call, self.id)
    }

    pub fn save_unknown(&self, ledger: &mut dyn Ledger) -> Result<()> {
        save(ledger, &unknown_key(self.id), self)
    }
}

pub(super) fn running_key(call: &Hash, id: ActionId) -> String {
    format!("{RUNNING}{call}/{id}")
}

pub(super) fn unknown_key(id: ActionId) -> String {
    format!("{UNKNOWN}{id}")
}

/// One that is running with this fingerprint.
pub(super) fn twin(view: &dyn View, call: &Hash) -> Result<Option<Started>> {
    Ok(load_all(view, &format!("{RUNNING}{call}/"), 1)?.pop())
}

pub(super) fn all(view: &dyn View) -> Result<Vec<Started>> {
    load_all(view, RUNNING, usize::MAX)
}

/// For when its fingerprint is not at hand.
pub(super) fn find(view: &dyn View, id: ActionId) -> Result<Option<Started>> {
    let ending = format!("/{id}");
    let found = view.scan(RUNNING, usize::MAX)?.into_iter().find(|(key, _)| key.ends_with(&ending));
    Ok(found.map(|(_, started)| serde_json::from_str(&started)).transpose()?)
}

pub(super) fn unknown(view: &dyn View, id: ActionId) -> Result<Option<Started>> {
    load(view, &unknown_key(id))
}

pub(super) fn all_unknown(view: &dyn View, limit: usize) -> Result<Vec<Started>> {
    load_all(view, UNKNOWN, limit)
}
