//! The true state of the world: what sayso looks up for itself before it decides, and what an agent
//! claims about it.

mod check;
mod claims;
mod fact;
mod gathering;

use serde_json::Value;

pub(crate) use self::{
    check::{check_read, problems},
    fact::Fact,
};
pub use self::{
    claims::{Claim, Comparison},
    gathering::{Fetch, Findings, Gathering, Lack, Lookup, Source},
};
use crate::{
    Applied, Ruling,
    config::Mode,
    policy::{Judgement, Request},
};

/// The first step of a template's hole that reads a fact, and the key of the context that has them.
pub(crate) const FACTS: &str = "facts";

/// Policy, and then the part of the consistency gate that needs no shared state. A gateway and a replay
/// both decide by this. With no facts in the request, it is None unless no facts could help the call.
pub(crate) fn rule(applied: &Applied, request: &Request<'_>, claims: &[Claim]) -> Option<Ruling> {
    let (judgement, tool) = (applied.judge(request), request.subject.tool);
    let is_final = matches!(judgement, Judgement::Deny { .. }) && tool.mode() == Mode::Enforce;
    let facts = if is_final { None } else { Some(request.facts?) };
    let by_policy = Ruling::of_judgement(judgement, request);
    Some(facts.and_then(|facts| claims::check(tool, claims, facts)).unwrap_or(by_policy))
}

/// The value at a dotted path such as `instance.disks.0.size`. Null is absent.
pub(crate) fn at<'a>(facts: &'a Value, path: &str) -> Option<&'a Value> {
    let step = |value: &'a Value, name: &str| match value {
        Value::Array(items) => items.get(name.parse::<usize>().ok()?),
        _ => value.get(name),
    };
    path.split('.').try_fold(facts, step).filter(|value| !value.is_null())
}
