//! Idempotency keys: each admits one execution.

use sayso_evidence::Hash;
use serde::{Deserialize, Serialize};

use super::{Ledger, Result, View, lapsing};
use crate::{ActionId, Call, Timestamp};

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

pub(super) fn take(ledger: &mut dyn Ledger, call: &Call, id: ActionId, started: bool) -> Result<()> {
    let Some(key) = &call.key else { return Ok(()) };
    let window = call.tool().config().idempotency.as_ref().and_then(|settings| settings.window);
    lapsing::save(ledger, &entry(key), &Used { id, call: call.fingerprint, started }, window)
}

/// For an action that certainly had no effect. A key that has passed to another one stays used.
pub(super) fn free(ledger: &mut dyn Ledger, key: Option<&Hash>, id: ActionId) -> Result<()> {
    if let Some(key) = key
        && find(ledger, key, ledger.now())?.is_some_and(|used| used.id == id)
    {
        ledger.put(&entry(key), None);
    }
    Ok(())
}

fn entry(key: &Hash) -> String {
    format!("idempotency/{key}")
}
