//! The kill switch.

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Kind, Ledger, Result, View, load, record_act, save};
use crate::{Caller, Reason, Refusal, config::covers};

const KEY: &str = "halts";

/// The calls that match all that it names. Naming nothing, it is all calls.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Scope {
    pub caller: Option<String>,
    pub run: Option<String>,
    /// A name, or a pattern with `*`.
    pub tool: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Halt {
    pub scope: Scope,
    /// Shown to the callers that it stops.
    pub note: Option<String>,
}

pub fn list(view: &dyn View) -> Result<Vec<Halt>> {
    Ok(load(view, KEY)?.unwrap_or_default())
}

pub fn halt(ledger: &mut dyn Ledger, halt: Halt, by: &str) -> Result<Vec<Halt>> {
    let mut halts = list(ledger)?;
    record_act(
        ledger,
        Kind::Halt,
        &json!({ "act": "halt", "scope": halt.scope, "note": halt.note, "by": by }),
    )?;
    halts.retain(|other| other.scope != halt.scope);
    halts.push(halt);
    save(ledger, KEY, &halts).map(|()| halts)
}

/// Lifts the halt with exactly this scope, or with none every halt. Returns how many that was, and the rest.
pub fn resume(ledger: &mut dyn Ledger, scope: Option<&Scope>, by: &str) -> Result<(usize, Vec<Halt>)> {
    let (lifted, kept): (Vec<_>, Vec<_>) =
        list(ledger)?.into_iter().partition(|halt| scope.is_none_or(|it| *it == halt.scope));
    for halt in &lifted {
        record_act(ledger, Kind::Halt, &json!({ "act": "resume", "scope": halt.scope, "by": by }))?;
    }
    save(ledger, KEY, &kept).map(|()| (lifted.len(), kept))
}

/// The denial, if a halt covers any of these tools for this caller.
pub(super) fn check<'a>(
    view: &dyn View,
    caller: &Caller,
    tools: impl Iterator<Item = &'a str> + Clone,
) -> Result<Option<Refusal>> {
    let stops = |Halt { scope, .. }: &Halt| {
        scope.caller.as_ref().is_none_or(|name| **name == *caller.name)
            && scope.run.as_ref().is_none_or(|run| **run == *caller.run)
            && scope.tool.as_ref().is_none_or(|pattern| tools.clone().any(|tool| covers(pattern, tool)))
    };
    Ok(list(view)?.into_iter().find(stops).map(|halt| {
        let note = halt.note.map_or(String::new(), |note| format!(" ({note})"));
        Refusal::new(
            Reason::Halted,
            format!("an operator has halted these calls{note}. Stop, and tell the user"),
        )
    }))
}

impl std::fmt::Display for Scope {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("all calls")?;
        let parts = [("by", &self.caller), ("in the run", &self.run), ("to", &self.tool)];
        parts.iter().try_for_each(|(word, name)| name.iter().try_for_each(|name| write!(f, " {word} {name}")))
    }
}
