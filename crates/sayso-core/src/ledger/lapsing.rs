//! Entries that count only until some time, and the index by which upkeep finds what is due.

use serde::{Deserialize, Serialize, de::DeserializeOwned};

use super::{Ledger, Result, View};
use crate::{Span, Timestamp};

const DUE: &str = "due/";

#[derive(Serialize, Deserialize)]
struct Lapsing<T> {
    until: Option<Timestamp>,
    value: T,
}

/// With no lifetime, it never lapses.
pub(super) fn save(
    ledger: &mut dyn Ledger,
    key: &str,
    value: &impl Serialize,
    lifetime: Option<Span>,
) -> Result<()> {
    let until = lifetime.map(|lifetime| ledger.now() + lifetime);
    until.inspect(|&until| remind(ledger, key, until));
    super::save(ledger, key, &Lapsing { until, value })
}

/// For an entry that is written often, with the same `until` each time.
pub(super) fn save_until(
    ledger: &mut dyn Ledger,
    key: &str,
    value: &impl Serialize,
    until: Option<Timestamp>,
) -> Result<()> {
    if let Some(until) = until
        && ledger.get(&reminder(key, until))?.is_none()
    {
        remind(ledger, key, until);
    }
    super::save(ledger, key, &Lapsing { until, value })
}

/// Reading never depends on upkeep having run.
pub(super) fn load<T: DeserializeOwned>(view: &dyn View, key: &str, now: Timestamp) -> Result<Option<T>> {
    let entry = super::load::<Lapsing<T>>(view, key)?;
    Ok(entry.filter(|entry| entry.until.is_none_or(|until| now < until)).map(|entry| entry.value))
}

pub(super) fn remove_if_lapsed(ledger: &mut dyn Ledger, key: &str) -> Result<()> {
    if load::<serde::de::IgnoredAny>(ledger, key, ledger.now())?.is_none() {
        ledger.put(key, None);
    }
    Ok(())
}

/// Has upkeep look at `key` at that time.
pub(super) fn remind(ledger: &mut dyn Ledger, key: &str, at: Timestamp) {
    ledger.put(&reminder(key, at), Some(String::new()));
}

fn reminder(key: &str, at: Timestamp) -> String {
    format!("{DUE}{at}/{key}")
}

/// The first `limit` reminders that are due, each with the key that it is for.
pub(super) fn due(view: &dyn View, now: Timestamp, limit: usize) -> Result<Vec<(String, String)>> {
    let (now, reminders) = (now.to_string(), view.scan(DUE, limit)?);
    let split = |(reminder, _): (String, String)| {
        let (at, key) = reminder[DUE.len()..].split_once('/')?;
        (*at <= *now).then(|| (reminder.clone(), key.to_owned()))
    };
    Ok(reminders.into_iter().map_while(split).collect())
}
