//! The gates over shared state, in order: halt, idempotency, repeats, locks, policy's verdict, budgets, approval.

use std::collections::BTreeMap;

use rust_decimal::Decimal;

use super::{
    Ledger, Process, Result, View,
    approvals::{self, Request},
    attempts, budgets, grants, halts, idempotency, keys, load, locks, meters, repeats, running, standing,
    status, steps,
};
use crate::{
    ActionId, Admission, Call, Caller, Decision, Reason, Ruling, State, Timestamp, objections::Objections,
};

/// By budget, as the decision records it.
type Usage = BTreeMap<String, [Decimal; 2]>;

/// What is to become of a decision. Nothing that needs its id has been written yet.
pub(super) struct Plan {
    pub step: Step,
    pub ruling: Ruling,
    /// How a person's approval stood, if one was needed.
    pub approval: Option<Reason>,
    /// Whether `ruling` would have stopped the call, had its server not only been observed.
    pub observed: bool,
    pub budgets: Usage,
}

#[expect(clippy::large_enum_variant, reason = "returned once and never stored")]
pub(super) enum Step {
    /// With the id of the request that was rejected, if that is why.
    Deny(Option<ActionId>),
    /// Opens a request.
    Ask,
    /// Joins one that lapses at this time.
    Join(ActionId, Timestamp),
    /// Claims the request, if there is one.
    Run(Option<Request>),
    Repeat(ActionId, State),
    /// For the running call that has its key.
    Await(ActionId),
    /// What it was decided on will not do: it must be looked at anew.
    Again,
}

impl Plan {
    fn new(step: Step, ruling: Ruling) -> Self {
        Self { step, ruling, approval: None, observed: false, budgets: BTreeMap::new() }
    }

    fn deny(ruling: Ruling) -> Self {
        Self::new(Step::Deny(None), ruling)
    }
}

/// Whether a gate before policy would end the call, so that nothing should be fetched or waited for.
/// It is only a forecast: the writer turns back a call that then turns out to need its facts.
pub fn is_foregone(view: &dyn View, admission: &Admission, now: Timestamp) -> Result<bool> {
    let (caller, call) = (&admission.caller, admission.call());
    Ok(by_identity(view, caller, Some(call), now)?.is_some()
        || attempts::answer(view, caller, call)?.is_some()
        || by_key(view, call, now)?.is_some()
        || call.guards_repeats()
            && repeats::check(view, caller, call, &standing::of(view, &caller.name)?, now)?.is_final())
}

pub(super) fn plan(ledger: &mut dyn Ledger, decision: &Decision, process: &Process) -> Result<Plan> {
    let (Decision { caller, ruling: by_policy, .. }, now) = (decision, ledger.now());
    let again = || Ok(Plan::new(Step::Again, by_policy.clone()));
    if let Some(denial) = by_identity(ledger, caller, decision.call(), now)? {
        return Ok(Plan::deny(denial));
    }
    let Some(call) = decision.call() else { return Ok(Plan::deny(by_policy.clone())) };
    // Before policy: telling a caller that its call was denied, when it ran, would be false. Having
    // run may be the very thing that changed the facts.
    if let Some((id, state)) = attempts::take_answer(ledger, caller, call)? {
        return Ok(Plan::new(Step::Repeat(id, state), by_policy.clone()));
    }
    if let Some((id, state)) = steps::take_answer(ledger, call)? {
        let step = if state == State::Running { Step::Await(id) } else { Step::Repeat(id, state) };
        return Ok(Plan::new(step, by_policy.clone()));
    }
    if let Some(keyed) = by_key(ledger, call, now)? {
        return Ok(keyed.map_or_else(Plan::deny, |step| Plan::new(step, by_policy.clone())));
    }
    let standing = standing::of(ledger, &caller.name)?;
    let earlier = call.guards_repeats().then(|| repeats::check(ledger, caller, call, &standing, now));
    let doubt = match earlier.transpose()? {
        Some(repeats::Found::Answer(id, state)) => {
            repeats::note_seen(ledger, &call.fingerprint, id)?;
            return Ok(Plan::new(Step::Repeat(id, state), by_policy.clone()));
        }
        Some(repeats::Found::Running(denial)) => return Ok(Plan::deny(denial)),
        Some(repeats::Found::Doubt(ask)) => Some(ask),
        Some(repeats::Found::Nothing) | None => None,
    };
    if decision.is_premature {
        return again();
    }
    if let Some(recalled) = decision.recalled.as_ref().filter(|_| decision.applied.policy().reads_run())
        && !recalled.memory.is_still(ledger, &recalled.provenance.run)?
    {
        return again();
    }
    if let Some(seen) = &decision.locks
        && !locks::are_as_seen(ledger, seen, process)?
    {
        return locks::ask_for_turn(ledger, &seen.names, process).and_then(|()| again());
    }

    let mut objections = Objections::new(call.tool());
    let doubts =
        doubt.into_iter().chain(attempts::doubt(ledger, caller, call)?).chain(steps::doubt(ledger, call)?);
    if let Some(denial) =
        [by_policy.clone()].into_iter().chain(doubts).find_map(|ruling| objections.add(ruling))
    {
        return Ok(Plan::deny(denial));
    }
    if decision.locks.is_none() && call.tool().has_locks() {
        return again();
    }
    if let Some(refusal) = meters::check_call(ledger, caller, call)? {
        return Ok(Plan::deny(Ruling::of_refusal(refusal)));
    }
    let (budgets, over) = by_budgets(ledger, call)?;
    if let Some(denial) = over.into_iter().find_map(|ruling| objections.add(ruling)) {
        return Ok(Plan { budgets, ..Plan::deny(denial) });
    }

    let mut plan = match objections.ask {
        // A person is shown, and approves, only what is true now.
        Some(_) if decision.findings.is_cached => return again(),
        Some(ask) => by_approval(ledger, decision, call, ask)?,
        None if !standing.has_requests(ledger.now()) => Plan::new(Step::Run(None), by_policy.clone()),
        None => match approvals::check_unasked(ledger, &call.binding(caller))? {
            approvals::Found::Rejected(id) => rejected(ledger, id, Vec::new())?,
            approvals::Found::Approved(request) => Plan::new(Step::Run(Some(request)), by_policy.clone()),
            approvals::Found::Nothing(_) | approvals::Found::Waiting(..) => {
                Plan::new(Step::Run(None), by_policy.clone())
            }
        },
    };
    if let (Step::Run(_), Some(unenforced)) = (&plan.step, objections.unenforced) {
        (plan.ruling, plan.observed) = (unenforced, true);
    }
    Ok(Plan { budgets, ..plan })
}

/// The denial, if its token is revoked, a halt covers it or its grant does not. A halted tool gives no facts either.
fn by_identity(
    view: &dyn View,
    caller: &Caller,
    call: Option<&Call>,
    now: Timestamp,
) -> Result<Option<Ruling>> {
    if let Some(refusal) = keys::check(view, caller)? {
        return Ok(Some(Ruling::of_refusal(refusal)));
    }
    let tools = call
        .map(Call::tool)
        .map(|tool| tool.facts().iter().filter_map(|fact| fact.config.tool.as_deref()).chain([tool.name()]));
    let refusal = match tools.map(|tools| halts::check(view, caller, tools)).transpose()?.flatten() {
        None => grants::check_call(view, caller, call, now)?,
        halted => halted,
    };
    Ok(refusal.map(Ruling::of_refusal))
}

/// If its idempotency key is taken: what to do about the call that has it, or the denial.
fn by_key(view: &dyn View, call: &Call, now: Timestamp) -> Result<Option<std::result::Result<Step, Ruling>>> {
    let Some(used) = call.key.map(|key| idempotency::find(view, &key, now)).transpose()?.flatten() else {
        return Ok(None);
    };
    if used.call != call.fingerprint {
        let message = format!(
            "its idempotency key already stands for another call, {}. A different call needs its own.",
            used.id
        );
        return Ok(Some(Err(Ruling::deny(Reason::KeyReused, message))));
    }
    let is_running =
        load::<serde::de::IgnoredAny>(view, &running::running_key(&used.call, used.id))?.is_some();
    let step = match used.started {
        false => return Ok(None),
        true if is_running => Step::Await(used.id),
        true => Step::Repeat(used.id, status::state(view, used.id, now)?.unwrap_or(State::Unknown)),
    };
    Ok(Some(Ok(step)))
}

/// For the record, each budget's charge and what was used before it; and the rulings of those that it exceeds.
fn by_budgets(ledger: &mut dyn Ledger, call: &Call) -> Result<(Usage, Vec<Ruling>)> {
    let (mut usage, mut over) = (BTreeMap::new(), Vec::from_iter(call.charges.as_ref().err().cloned()));
    for charge in call.charges.iter().flatten() {
        let (used, ruling) = budgets::check(ledger, call, charge)?;
        let fullest: &mut [Decimal; 2] =
            usage.entry(call.tool().budgets()[charge.budget].0.clone()).or_default();
        *fullest = std::cmp::max_by_key(*fullest, [charge.amount, used], |[amount, used]| {
            amount.saturating_add(*used)
        });
        over.extend(ruling);
    }
    Ok((usage, over))
}

fn by_approval(ledger: &mut dyn Ledger, decision: &Decision, call: &Call, ask: Ruling) -> Result<Plan> {
    // Another gate's reason for asking says more than that nobody has approved yet.
    let asking = |step, status| {
        let reason = if status == Reason::ApprovalMissing { ask.reason } else { status };
        let mut ruling = Ruling { reason, ..ask.clone() };
        if status == Reason::ApprovalInvalid {
            ruling.message += " Its earlier request no longer counts, since a fact or a rule has changed.";
        }
        Plan { approval: Some(status), ..Plan::new(step, ruling) }
    };
    let (caller, max) =
        (&decision.caller.name, decision.applied.config().max_waiting_for(&decision.caller.name));
    Ok(match approvals::check(ledger, decision, call, &ask)? {
        approvals::Found::Approved(request) => Plan {
            approval: Some(Reason::ApprovalValidated),
            ..Plan::new(Step::Run(Some(request)), ask.approved())
        },
        approvals::Found::Waiting(request, status) => asking(Step::Join(request.id, request.until), status),
        approvals::Found::Rejected(id) => rejected(ledger, id, ask.rules)?,
        approvals::Found::Nothing(status) if approvals::has_room(ledger, caller, max)? => {
            asking(Step::Ask, status)
        }
        approvals::Found::Nothing(status) => {
            let message = format!(
                "it needs a person's approval, and {max} of your calls already wait for one. Wait until some are decided."
            );
            Plan {
                approval: Some(status),
                ..Plan::deny(Ruling { rules: ask.rules, ..Ruling::deny(Reason::TooManyWaiting, message) })
            }
        }
    })
}

/// The approver's note is read from the log, so that erasing it there leaves no copy.
fn rejected(ledger: &dyn Ledger, id: ActionId, rules: Vec<String>) -> Result<Plan> {
    let told = status::of(ledger, id, ledger.now())?.and_then(|status| status.rejection());
    let ruling = Ruling { rules, ..told.unwrap_or_else(|| Ruling::of_rejection(None)) };
    Ok(Plan { approval: Some(Reason::ApprovalMissing), ..Plan::new(Step::Deny(Some(id)), ruling) })
}
