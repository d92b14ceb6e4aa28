//! The gates over shared state, in order: halt, idempotency, policy's verdict, repeats, budgets, approval.

use std::collections::BTreeMap;

use rust_decimal::Decimal;

use super::{
    Ledger, Result,
    approvals::{self, Request},
    budgets, halts, idempotency, keys, load, repeats, running, standing, status,
};
use crate::{
    ActionId, Call, Decision, Gate, Reason, Refusal, Ruling, State, Timestamp, Verdict, config::Mode,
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
}

impl Plan {
    fn new(step: Step, ruling: Ruling) -> Self {
        Self { step, ruling, approval: None, observed: false, budgets: BTreeMap::new() }
    }

    fn deny(ruling: Ruling) -> Self {
        Self::new(Step::Deny(None), ruling)
    }
}

pub(super) fn plan(ledger: &mut dyn Ledger, decision: &Decision) -> Result<Plan> {
    let Decision { caller, ruling: by_policy, .. } = decision;
    if let Some(digest) = &caller.key
        && !keys::is_live(ledger, digest)?
    {
        return Ok(Plan::deny(Ruling::of_refusal(Refusal::new(
            Reason::KeyRevoked,
            "this token was revoked",
        ))));
    }
    let Some(call) = decision.call() else { return Ok(Plan::deny(by_policy.clone())) };
    if let Some(halted) = halts::check(ledger, caller, call.tool().name())? {
        return Ok(Plan::deny(halted));
    }
    // Before policy: telling a caller that its call was denied, when it ran, would be false.
    if let Some(plan) = by_key(ledger, call, by_policy)? {
        return Ok(plan);
    }

    let mut objections =
        Objections { observing: call.tool().mode() == Mode::Observe, ..Objections::default() };
    if let Some(denial) = objections.add(by_policy.clone()) {
        return Ok(Plan::deny(denial));
    }
    if !decision.expect.is_empty() {
        let message = "`expect` makes claims about facts, and this tool has none to check them against.";
        return Ok(Plan::deny(Ruling::deny(Reason::ClaimUnchecked, message)));
    }
    let standing = standing::of(ledger, &caller.name)?;
    if call.tool().guards_repeats() {
        match repeats::check(ledger, caller, call, &standing)? {
            repeats::Found::Answer(id, state) => {
                return Ok(Plan::new(Step::Repeat(id, state), by_policy.clone()));
            }
            repeats::Found::Ruling(ruling) if let Some(denial) = objections.add(ruling.clone()) => {
                return Ok(Plan::deny(denial));
            }
            repeats::Found::Ruling(_) | repeats::Found::Nothing => {}
        }
    }
    let (budgets, over) = by_budgets(ledger, call)?;
    if let Some(denial) = over.into_iter().find_map(|ruling| objections.add(ruling)) {
        return Ok(Plan { budgets, ..Plan::deny(denial) });
    }

    let mut plan = match objections.ask {
        Some(ask) => by_approval(ledger, decision, call, ask)?,
        None if !standing.has_requests(ledger.now()) => Plan::new(Step::Run(None), by_policy.clone()),
        None => match approvals::check_unasked(ledger, &call.binding(caller))? {
            approvals::Found::Rejected(id, note) => rejected(id, note, Vec::new()),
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

/// What the gates so far have against a call.
#[derive(Default)]
struct Objections {
    observing: bool,
    /// All that ask, as one.
    ask: Option<Ruling>,
    /// The strictest of those that observe mode sets aside.
    unenforced: Option<Ruling>,
}

impl Objections {
    /// Returns the ruling if it denies the call.
    fn add(&mut self, ruling: Ruling) -> Option<Ruling> {
        let is_policy_or_budget = ruling.gate() != Gate::Consistency;
        match (ruling.verdict, &mut self.ask) {
            (Verdict::Allow, _) => {}
            _ if self.observing && is_policy_or_budget => {
                self.unenforced =
                    self.unenforced.take().filter(|first| first.verdict >= ruling.verdict).or(Some(ruling));
            }
            (Verdict::Deny, _) => return Some(ruling),
            (Verdict::Ask, Some(first)) if !first.rules.ends_with(&ruling.rules) => {
                first.rules.extend(ruling.rules);
                first.message += &format!(" {}", ruling.message);
            }
            (Verdict::Ask, first) => drop(first.get_or_insert(ruling)),
        }
        None
    }
}

fn by_key(ledger: &mut dyn Ledger, call: &Call, by_policy: &Ruling) -> Result<Option<Plan>> {
    let Some(used) = call.key.map(|key| idempotency::find(ledger, &key, ledger.now())).transpose()?.flatten()
    else {
        return Ok(None);
    };
    if used.call != call.fingerprint {
        let message = format!(
            "its idempotency key already stands for another call, {}. A different call needs its own.",
            used.id
        );
        return Ok(Some(Plan::deny(Ruling::deny(Reason::KeyReused, message))));
    }
    let is_running =
        load::<serde::de::IgnoredAny>(ledger, &running::running_key(&used.call, used.id))?.is_some();
    let step = match used.started {
        false => return Ok(None),
        true if is_running => Step::Await(used.id),
        true => {
            Step::Repeat(used.id, status::state(ledger, used.id, ledger.now())?.unwrap_or(State::Unknown))
        }
    };
    Ok(Some(Plan::new(step, by_policy.clone())))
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
        Plan { approval: Some(status), ..Plan::new(step, Ruling { reason, ..ask.clone() }) }
    };
    let (caller, max) =
        (&decision.caller.name, decision.applied.config().max_waiting_for(&decision.caller.name));
    Ok(match approvals::check(ledger, decision, call, &ask)? {
        approvals::Found::Approved(request) => {
            let ruling = Ruling {
                verdict: Verdict::Allow,
                reason: Reason::ApprovalValidated,
                message: String::new(),
                ..ask
            };
            Plan { approval: Some(Reason::ApprovalValidated), ..Plan::new(Step::Run(Some(request)), ruling) }
        }
        approvals::Found::Waiting(request, status) => asking(Step::Join(request.id, request.until), status),
        approvals::Found::Rejected(id, note) => rejected(id, note, ask.rules),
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

fn rejected(id: ActionId, note: Option<String>, rules: Vec<String>) -> Plan {
    let ruling = Ruling { rules, ..Ruling::of_rejection(note.as_deref()) };
    Plan { approval: Some(Reason::ApprovalMissing), ..Plan::new(Step::Deny(Some(id)), ruling) }
}
