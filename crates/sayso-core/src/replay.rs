//! Decides a recorded call again, by the functions that decided it. It runs nothing and asks nothing.
//!
//! Policy, the facts and the claims are judged afresh, and so is each budget's limit. What the shared
//! state then held is taken from the record: halts, grants, repeats, locks, usage, which facts could not be had, and what people had said.

use serde_json::Value;

use crate::{
    ActionId, Applied, Reason, Ruling, Verdict,
    facts::{self, Claim, FACTS, Fact},
    ledger::{Inputs, RecordedDecision, over_budget},
    objections::Objections,
    policy::Request,
    provenance::{ORIGIN, RUN},
    tool::Tool,
    world::Unexpanded,
};

crate::codes! {
    /// The input that a replay lacks.
    pub enum Lacks {
        Payload = "erased",
        /// A rule or a claim reads a fact that was not fetched then, or not as it is now defined.
        Fact = "fact_not_recorded",
        /// An argument is now a command or a statement, and was not analysed then.
        Parts = "not_analysed",
        /// A rule reads an origin, or the run, that was not looked up then.
        Provenance = "origin_not_recorded",
    }
}

pub enum Replayed {
    Same,
    Changed(Ruling),
    Undetermined(Lacks),
}

/// `applied` is the version that decided it, or one to try in its place.
pub fn replay(applied: &Applied, recorded: &RecordedDecision) -> Replayed {
    let verdict = recorded.leaf.verdict.as_deref().and_then(|verdict| verdict.parse::<Verdict>().ok());
    match decide_again(applied, recorded) {
        _ if recorded.is_erased => Replayed::Undetermined(Lacks::Payload),
        Ok(ruling) if Some(ruling.verdict) == verdict => Replayed::Same,
        Ok(ruling) => Replayed::Changed(ruling),
        Err(lacks) => Replayed::Undetermined(lacks),
    }
}

fn decide_again(applied: &Applied, recorded: &RecordedDecision) -> Result<Ruling, Lacks> {
    let RecordedDecision { leaf, inputs, .. } = recorded;
    let reason: Reason =
        leaf.reason.as_deref().and_then(|reason| reason.parse().ok()).unwrap_or(Reason::MalformedMessage);
    let denied = |reason| Ruling::new(Verdict::Deny, reason, String::new());
    if reason.is_before_policy() || reason == Reason::ApprovalRejected {
        return Ok(denied(reason));
    }
    let Some(tool) = applied.tool(recorded.tool()) else { return Ok(denied(Reason::UnknownTool)) };
    let args = recorded.args();
    let then = recorded.request(tool, &args).ok_or(Lacks::Payload)?;
    if tool.split().is_some() && then.parts.is_empty() {
        return Err(Lacks::Parts);
    }
    // The record has what a variable then stood for.
    let (Ok(resources), Ok(environment)) =
        (tool.resources(&args, &Unexpanded), tool.environment(&args, &Unexpanded))
    else {
        return Ok(denied(Reason::InvalidArguments));
    };
    let mut request = Request {
        resources: if !then.parts.is_empty() || resources.iter().any(|it| it.contains("${")) {
            then.resources
        } else {
            &resources
        },
        environment: if environment.contains("${") { then.environment } else { &environment },
        ..then
    };
    let current = current_facts(tool, inputs);
    request.facts = current.as_ref().or(request.facts);
    request.subject.roles = applied.config().roles_of(recorded.caller());

    let rule = |request: &Request<'_>| facts::rule(applied, request, &inputs.expect);
    let by_policy = rule(&request)
        .or_else(|| rule(&Request { facts: Some(&Value::Null), ..request }))
        .ok_or(Lacks::Fact)?;
    if by_policy.reason != reason && needs_unrecorded_fact(applied, &by_policy, request.facts, &inputs.expect)
    {
        return Err(Lacks::Fact);
    }
    let is_untraced = |rule: &&crate::policy::Rule| match then.provenance {
        Some(known) => rule
            .paths_under(ORIGIN)
            .any(|path| path.first().is_some_and(|arg| !known.origin.contains_key(arg))),
        None => rule.paths_under(ORIGIN).chain(rule.paths_under(RUN)).next().is_some(),
    };
    if by_policy.reason == Reason::RuleFailed
        && applied
            .policy()
            .rules()
            .iter()
            .filter(is_untraced)
            .any(|rule| by_policy.rules.iter().any(|id| id == rule.id()))
    {
        return Err(Lacks::Provenance);
    }
    Ok(with_state(tool, by_policy, reason, recorded))
}

/// The recorded facts less those whose definition has changed since. None if none has.
fn current_facts(tool: &Tool, inputs: &Inputs<'_>) -> Option<Value> {
    // Of a fact that was fetched again, the last is the one that is recorded.
    let last = |fact: &Fact| inputs.fetches.iter().rfind(|fetch| fetch.fact == fact.name);
    let is_outdated = |fact: &&Fact| last(fact).is_some_and(|fetch| !fetch.recipe.starts_with(&fact.recipe));
    let mut outdated = tool.facts().iter().filter(is_outdated).peekable();
    let mut facts = outdated.peek().and(inputs.facts.as_deref())?.as_object()?.clone();
    outdated.for_each(|fact| drop(facts.shift_remove(&fact.name)));
    Some(facts.into())
}

/// Whether it is a denial only because the record holds less than the rules and claims now read.
fn needs_unrecorded_fact(
    applied: &Applied,
    ruling: &Ruling,
    facts: Option<&Value>,
    claims: &[Claim],
) -> bool {
    let is_absent = |path: &[String]| facts.and_then(|facts| facts::at(facts, &path.join("."))).is_none();
    let mut deciding =
        applied.policy().rules().iter().filter(|rule| ruling.rules.iter().any(|id| id == rule.id()));
    match ruling.reason {
        Reason::ClaimUnchecked => claims.iter().any(|claim| is_absent(std::slice::from_ref(&claim.fact))),
        Reason::RuleFailed | Reason::ValueDoesNotFit => {
            deciding.any(|rule| rule.paths_under(FACTS).any(is_absent))
        }
        _ => false,
    }
}

/// The gates after policy, in the writer's order.
fn with_state(tool: &Tool, by_policy: Ruling, reason: Reason, recorded: &RecordedDecision) -> Ruling {
    let RecordedDecision { leaf, inputs, .. } = recorded;
    let doubts = leaf.rules.iter().flatten().filter_map(|cause| {
        let (kind, id) = cause.split_once(':')?;
        let reason = match kind {
            "repeat" => Reason::RepeatAfterFailure,
            "unknown" => Reason::EarlierOutcomeUnknown,
            _ => return None,
        };
        id.parse::<ActionId>().ok().map(|_| Ruling::ask(reason, cause.clone(), ""))
    });
    let uncharged = (reason == Reason::InvalidAmount).then(|| Ruling::deny(reason, ""));
    let exceeded = (reason == Reason::BudgetExceeded).then(|| Ruling::deny(reason, ""));
    let over = tool.budgets().iter().filter_map(|(name, budget)| {
        inputs.budgets.get(name).and_then(|&[amount, used]| over_budget(name, budget, amount, used))
    });
    let mut objections = Objections::new(tool);
    let mut rulings =
        [by_policy.clone()].into_iter().chain(doubts).chain(exceeded).chain(uncharged).chain(over);
    if let Some(denial) = rulings.find_map(|ruling| objections.add(ruling)) {
        return denial;
    }
    let was_approved = leaf.approval.as_deref() == Some(Reason::ApprovalValidated.as_str());
    match objections.ask {
        Some(ask) if reason == Reason::TooManyWaiting => Ruling { verdict: Verdict::Deny, reason, ..ask },
        Some(ask) if !was_approved => ask,
        Some(ask) => objections.unenforced.unwrap_or(ask.approved()),
        None => objections.unenforced.unwrap_or(by_policy),
    }
}
