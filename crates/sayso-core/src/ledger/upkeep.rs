//! What has to happen when nobody calls: leases, deadlines and forgetting. Any process may do it.

use super::{
    Cause, Ending, Ledger, Process, Result, View, approvals, budgets, grants, lapsing, leases, load, memory,
    outcome,
    running::{self, Holder, Started},
};
use crate::Timestamp;

/// In one transaction, so that a backlog never holds up the calls.
const MAX_DUE: usize = 512;

/// `working` is this process, while it has calls under way.
pub fn is_needed(
    view: &dyn View,
    now: Timestamp,
    working: Option<&Process>,
    has_ended: &dyn Fn(&Process) -> bool,
) -> Result<bool> {
    Ok(working.map(|process| leases::needs_renewal(view, process, now)).transpose()? == Some(true)
        || !leases::lapsed(view, now, has_ended)?.is_empty()
        || !lapsing::due(view, now, 1)?.is_empty())
}

pub fn tend(
    ledger: &mut dyn Ledger,
    working: Option<&Process>,
    has_ended: &dyn Fn(&Process) -> bool,
) -> Result<()> {
    working.into_iter().try_for_each(|process| leases::renew(ledger, process))?;
    let dead = leases::lapsed(ledger, ledger.now(), has_ended)?;
    if !dead.is_empty() {
        for started in running::all(ledger)? {
            if matches!(started.holder, Holder::Process(process) if dead.contains(&process)) {
                outcome::end_running(ledger, started, Ending::unattended(Cause::ProcessEnded))?;
            }
        }
        dead.into_iter().for_each(|process| leases::end(ledger, process));
    }
    tend_due(ledger)
}

pub(super) fn tend_due(ledger: &mut dyn Ledger) -> Result<()> {
    for (reminder, key) in lapsing::due(ledger, ledger.now(), MAX_DUE)? {
        ledger.put(&reminder, None);
        if key.starts_with(approvals::PREFIX) {
            approvals::tend(ledger, &key)?;
        } else if key.starts_with(budgets::PREFIX) {
            budgets::tend(ledger, &key)?;
        } else if let Some(id) = key.strip_prefix(grants::PREFIX) {
            id.parse().map_or(Ok(()), |id| grants::forget(ledger, id))?;
        } else if key.starts_with(memory::ENTRIES) {
            memory::drop_day(ledger, &key)?;
        } else if !key.starts_with(running::RUNNING) {
            lapsing::remove_if_lapsed(ledger, &key)?;
        } else if let Some(started) = load::<Started>(ledger, &key)?
            && matches!(started.holder, Holder::Host(deadline) if deadline <= ledger.now())
        {
            outcome::end_running(ledger, started, Ending::unattended(Cause::Timeout))?;
        }
    }
    Ok(())
}
