//! Which processes are alive. Work whose process holds no lease will never report its outcome.

use serde::{Deserialize, Serialize};

use super::{Ledger, Result, View, load, load_all, save};
use crate::{Span, Timestamp};

const PREFIX: &str = "lease/";
/// With upkeep's own pace, a dead process's work is `unknown` within 30 seconds.
const TERM: Span = Span::seconds(20);
const RENEW_WITHIN: Span = Span::seconds(15);

/// One runtime, in one process.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Process {
    /// Random.
    pub id: u32,
    pub pid: u32,
    /// Names the machine, its boot and its PID namespace. Within one, a lease need not run out for a
    /// process to be known dead.
    pub place: String,
}

#[derive(Serialize, Deserialize)]
pub(super) struct Lease {
    pub until: Timestamp,
    pub process: Process,
}

pub(super) fn needs_renewal(view: &dyn View, process: &Process, now: Timestamp) -> Result<bool> {
    #[derive(Deserialize)]
    struct Until {
        until: Timestamp,
    }
    // One that ends too late was taken before the clock went back.
    Ok(load::<Until>(view, &key(process.id))?
        .is_none_or(|lease| !(now + RENEW_WITHIN..=now + TERM).contains(&lease.until)))
}

pub(super) fn renew(ledger: &mut dyn Ledger, process: &Process) -> Result<()> {
    if needs_renewal(ledger, process, ledger.now())? {
        let lease = Lease { until: ledger.now() + TERM, process: process.clone() };
        save(ledger, &key(process.id), &lease)?;
    }
    Ok(())
}

pub(super) fn is_held(view: &dyn View, process: u32, now: Timestamp) -> Result<bool> {
    Ok(load::<Lease>(view, &key(process))?.is_some_and(|lease| now < lease.until))
}

/// The processes whose leases no longer hold.
pub(super) fn lapsed(
    view: &dyn View,
    now: Timestamp,
    has_ended: &dyn Fn(&Process) -> bool,
) -> Result<Vec<u32>> {
    let leases: Vec<Lease> = load_all(view, PREFIX, usize::MAX)?;
    let is_over =
        |lease: &&Lease| lease.until <= now || lease.until > now + TERM + TERM || has_ended(&lease.process);
    Ok(leases.iter().filter(is_over).map(|lease| lease.process.id).collect())
}

pub(super) fn end(ledger: &mut dyn Ledger, process: u32) {
    ledger.put(&key(process), None);
}

fn key(process: u32) -> String {
    format!("{PREFIX}{process}")
}
