//! How much one caller has open. Every call reads it, and so skips the look-ups that could find nothing.

use serde::{Deserialize, Serialize};

use super::{Ledger, Result, View, load, save};
use crate::{State, Timestamp};

#[derive(Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Standing {
    pub waiting: u32,
    pub approved: u32,
    pub unknown: u32,
    /// Until when it may have a rejection that it has not been told of.
    pub rejected: Option<Timestamp>,
}

impl Standing {
    pub fn has_requests(&self, now: Timestamp) -> bool {
        self.waiting + self.approved > 0 || self.rejected.is_some_and(|until| now < until)
    }
}

pub(super) fn note_rejection(ledger: &mut dyn Ledger, caller: &str, until: Timestamp) -> Result<()> {
    let standing = Standing { rejected: Some(until), ..of(ledger, caller)? };
    save(ledger, &key(caller), &standing)
}

fn key(caller: &str) -> String {
    format!("standing/{caller}")
}

pub(super) fn of(view: &dyn View, caller: &str) -> Result<Standing> {
    Ok(load(view, &key(caller))?.unwrap_or_default())
}

/// Notes that one of the caller's actions has gone from one state to another.
pub(super) fn shift(
    ledger: &mut dyn Ledger,
    caller: &str,
    from: Option<State>,
    to: Option<State>,
) -> Result<()> {
    let mut standing = of(ledger, caller)?;
    let counts = [
        (State::Waiting, &mut standing.waiting),
        (State::Approved, &mut standing.approved),
        (State::Unknown, &mut standing.unknown),
    ];
    for (state, count) in counts {
        *count = (*count + u32::from(to == Some(state))).saturating_sub(u32::from(from == Some(state)));
    }
    save(ledger, &key(caller), &standing)
}
