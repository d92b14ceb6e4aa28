//! Lets a model call wait for its turn at a shared budget.
//!
//! A call reserves the most that it could use, and mostly uses far less. With no wait, the calls beside it would be cut
//! short or denied for want of tokens that are about to come back. This is only a courtesy: the writer holds the limit.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
};

use parking_lot::Mutex;
use sayso_core::{
    Caller,
    grant::{Amounts, Grant, Meter},
    ledger::Result,
};
use sayso_runtime::Runtime;
use tokio::sync::{OwnedMutexGuard, watch};

/// A caller, and one of its runs.
type RunName = (Arc<str>, Arc<str>);

#[derive(Default)]
pub(super) struct Traffic(Mutex<HashMap<RunName, Weak<Lane>>>);

#[derive(Default)]
struct Lane {
    /// Held from looking at the budget until the reservation is made.
    gate: Arc<tokio::sync::Mutex<()>>,
    under_way: watch::Sender<usize>,
}

/// Held until the call is settled.
pub(super) struct Place {
    lane: Arc<Lane>,
    gate: Option<OwnedMutexGuard<()>>,
}

impl Traffic {
    /// Returns the call's cap, once that is no lower than its own grant makes it, or nothing else is under way.
    pub async fn admit(
        &self,
        runtime: &Runtime,
        (caller, grant): (&Caller, &Grant),
        cap: impl Fn(&Amounts) -> Option<u64>,
    ) -> Result<(Option<u64>, Option<Place>)> {
        if grant.budget.tokens.is_none() && grant.budget.money.is_none() {
            return Ok((cap(&Amounts::new()), None));
        }
        let lane = self.lane(caller);
        let (gate, mut under_way) = (lane.gate.clone().lock_owned().await, lane.under_way.subscribe());
        loop {
            let is_alone = *under_way.borrow_and_update() == 0;
            let standing = runtime.standing(grant).await?;
            let own = |meter| {
                Some((
                    meter,
                    grant.budget.of(meter)? - standing.used.get(&meter).copied().unwrap_or_default(),
                ))
            };
            let (shared, own) = (
                cap(&standing.left),
                cap(&[Meter::Tokens, Meter::Money].into_iter().filter_map(own).collect()),
            );
            if is_alone || shared.is_some() && shared == own || under_way.changed().await.is_err() {
                lane.under_way.send_modify(|count| *count += 1);
                return Ok((shared, Some(Place { lane, gate: Some(gate) })));
            }
        }
    }

    fn lane(&self, caller: &Caller) -> Arc<Lane> {
        let (mut lanes, name) = (self.0.lock(), (caller.name.clone(), caller.run.clone()));
        lanes.get(&name).and_then(Weak::upgrade).unwrap_or_else(|| {
            let lane = Arc::default();
            lanes.retain(|_, lane| lane.strong_count() > 0);
            lanes.insert(name, Arc::downgrade(&lane));
            lane
        })
    }
}

impl Place {
    pub fn has_reserved(&mut self) {
        self.gate = None;
    }
}

impl Drop for Place {
    fn drop(&mut self) {
        self.lane.under_way.send_modify(|count| *count -= 1);
    }
}
