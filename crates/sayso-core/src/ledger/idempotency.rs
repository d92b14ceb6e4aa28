//! Idempotency keys: each admits one execution.

use sayso_evidence::Hash;
use serde::{Deserialize, Serialize};

use super::{Ledger, Result, View, lapsing};
use crate::{ActionId, Span, Timestamp};

#[derive(Serialize, Deserialize)]
pub(super) struct Used {
    pub id: ActionId,
    /// The fingerprint of the call that it stands for.
    pub call: Hash,
    /// False while that call only waits for a person.
    pub started: bool,
}

pub(super) fn find(view: &dyn View, key: &Hash, now: Timestamp) -> Result<Option<Used>> {
    lapsing::load(view, &entry(key), now)
}

/// With no `window`, for ever.
pub(super) fn take(ledger: &mut dyn Ledger, key: &Hash, used: Used, window: Option<Span>) -> Result<()> {
    lapsing::save(ledger, &entry(key), &used, window)
}

/// For a call that is known to have run, unless its key has passed to another. Its window starts now.
pub(super) fn keep(ledger: &mut dyn Ledger, key: &Hash, used: Used, window: Option<Span>) -> Result<()> {
    match find(ledger, key, ledger.now())? {
        Some(holder) if holder.started && (holder.id != used.id || window.is_none()) => Ok(()),
        _ => take(ledger, key, used, window),
    }
}

/// For an action that certainly had no effect. A key that has passed to another one stays used.
pub(super) fn free(ledger: &mut dyn Ledger, key: &Hash, id: ActionId) -> Result<()> {
    if find(ledger, key, ledger.now())?.is_some_and(|used| used.id == id) {
        ledger.put(&entry(key), None);
    }
    Ok(())
}

fn entry(key: &Hash) -> String {
    format!("idempotency/{key}")
}
