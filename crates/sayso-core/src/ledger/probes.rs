//! Probes: reads that find out whether a write of unknown outcome happened.
//!
//! A probe can prove only that it did, since the write may still be on its way.

use sayso_evidence::Leaf;
use serde_json::{Value, json};

use super::{
    Cause, Cleared, Ending, Kind, Ledger, Outcome, RecordedDecision, Result, Ticket, View, halts, leaf,
    leaf_about, outcome, running,
};
use crate::{
    ActionId, Applied, Call, Caller, Proposal, Reason, Ruling, Selector, Span, State, Timestamp, Verdict,
    World,
    config::Effect,
    json::Object,
    tool::{Values, fingerprint},
};

/// Seconds from each probe to the next. After the last, it is left to a person.
const PAUSES: [i64; 9] = [1, 2, 5, 15, 60, 300, 900, 3600, 0];
const MAX_CONSIDERED: usize = 1000;

/// A probe that is due, with its arguments filled in from the write's.
pub struct Due {
    id: ActionId,
    caller: Caller,
    call: Call,
    pub condition: Condition,
}

#[derive(Clone)]
pub struct Condition {
    select: Selector,
    equals: Value,
}

impl Condition {
    /// Whether any selected value is the expected one.
    pub fn holds(&self, outcome: &Outcome) -> bool {
        let result = outcome
            .body
            .as_ref()
            .filter(|_| outcome.cause == Cause::Answered)
            .and_then(|body| serde_json::from_str(body.get()).ok());
        let expected = fingerprint::of(&[], &self.equals);
        result.and_then(Selector::root).is_some_and(|root| {
            self.select.select(&root).iter().any(|value| fingerprint::of(&[], value) == expected)
        })
    }
}

impl Due {
    pub fn call(&self) -> &Call {
        &self.call
    }
}

fn is_due(started: &running::Started, now: Timestamp) -> bool {
    started.probed.is_none_or(|(count, next)| (count as usize) < PAUSES.len() && next <= now)
}

pub fn due(view: &dyn View, applied: &Applied, world: &dyn World, now: Timestamp) -> Result<Vec<Due>> {
    if applied.config().tools.values().all(|table| table.probe.is_none()) {
        return Ok(Vec::new());
    }
    let unknown =
        running::all_unknown(view, MAX_CONSIDERED)?.into_iter().filter(|started| is_due(started, now));
    unknown
        .filter_map(|started| {
            RecordedDecision::of(view, started.id)
                .map(|first| prepare(started.id, &first, applied, world))
                .transpose()
        })
        .collect()
}

fn prepare(id: ActionId, first: &RecordedDecision, applied: &Applied, world: &dyn World) -> Option<Due> {
    let (write, written) = (applied.tool(first.tool())?, first.args());
    let (probe, values) = (write.config().probe.as_ref()?, Values::of_args(write, &written));
    let args: Option<Object> = probe
        .args
        .iter()
        .map(|(name, value)| Some((name.clone(), values.fill(value, world).ok()?)))
        .collect();
    let caller = Caller::local(first.caller()).in_run(first.leaf.run.as_deref()?);
    let tool = applied.tool(&probe.tool)?;
    let call =
        Call::admit(tool, &caller, args?, &Proposal::new(&probe.tool, Object::new()), applied.site(world))
            .ok()
            .filter(|call| call.effect() == Effect::Read)?;
    Some(Due {
        id,
        caller,
        call,
        condition: Condition {
            select: probe.select.clone(),
            equals: values.fill(&probe.equals, world).ok()?,
        },
    })
}

/// Records the read and clears it, unless another process got there first or a halt covers it.
pub fn begin(ledger: &mut dyn Ledger, Due { id, caller, call, .. }: Due) -> Result<Option<Cleared>> {
    let Some(mut started) = running::unknown(ledger, id)?.filter(|started| is_due(started, ledger.now()))
    else {
        return Ok(None);
    };
    if halts::check(ledger, &caller, [call.tool().name()].into_iter())?.is_some() {
        return Ok(None);
    }
    let count = started.probed.map_or(0, |(count, _)| count);
    started.probed = Some((count + 1, ledger.now() + Span::seconds(PAUSES[count as usize])));
    started.save_unknown(ledger)?;
    let leaf =
        Leaf { id: Some(id.to_string()), tool: Some(call.tool().name().to_owned()), ..leaf(Kind::Probe) };
    ledger.append(
        leaf,
        Some(json!({ "args": call.tool().redact(call.args()).as_ref().unwrap_or(call.args()) }).to_string()),
    )?;
    let (ticket, deadline) =
        (Ticket { id, effect: Effect::Read, start: None }, ledger.now() + call.tool().timeout());
    let ruling = Ruling::new(Verdict::Allow, Reason::Permitted, String::new());
    Ok(Some(Cleared { ticket, call: call.into(), ruling, deadline, is_single: false }))
}

/// Settles a write whose probe has found its effect.
pub fn confirm(ledger: &mut dyn Ledger, id: ActionId) -> Result<()> {
    let Some(started) = running::unknown(ledger, id)? else { return Ok(()) };
    ledger.append(
        Leaf { reason: Some(Kind::Probe.to_string()), ..leaf_about(Kind::Reconcile, id, State::Succeeded) },
        None,
    )?;
    outcome::resolve(ledger, &started, Ending { unseen: true, ..Ending::unattended(Cause::Answered) })
}
