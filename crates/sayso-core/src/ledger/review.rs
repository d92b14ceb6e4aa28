//! What people do: approve, reject, revoke and reconcile. Their authority is Cedar policy.

use sayso_evidence::Leaf;
use serde_json::{Value, json};

use super::{
    Briefing, Cause, Ending, Kind, Ledger, RecordedDecision, Result, View, applied,
    approvals::{self, Request},
    keys, leaf, outcome, running, status,
};
use crate::{
    ActionId, Applied, Approver, ApproverSource, Reason, State, Timestamp,
    policy::{Denial, Reviewer, Rule},
    text::quoted,
    tool::Tool,
};

pub(super) const APPROVE: &str = "approve";
const RECONCILE: &str = "reconcile";

crate::codes! {
    pub enum Act {
        Approve = "approve",
        Reject = "reject",
        Revoke = "revoke",
        /// A write of unknown outcome did take effect.
        Happened = "happened",
        DidNotHappen = "did_not_happen",
    }
}

#[derive(Clone, Debug)]
pub struct Review {
    pub id: ActionId,
    pub act: Act,
    /// With a rejection, the agent is shown it.
    pub note: Option<String>,
    /// The [`Briefing::digest`] of what they were shown. An approval is refused if that has changed.
    pub shown: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refused {
    #[error("there is no action {0}")]
    NotFound(ActionId),
    #[error("{0}")]
    Unauthorized(String),
    /// It is not in a state for this act.
    #[error("{0}")]
    Conflict(String),
}

impl Act {
    /// Rejecting and revoking need the same authority as approving.
    fn action(self) -> &'static str {
        if matches!(self, Self::Happened | Self::DidNotHappen) { RECONCILE } else { APPROVE }
    }

    fn leaf(self, id: ActionId, approver: &str) -> Leaf {
        let kind = if self.action() == APPROVE { Kind::Approval } else { Kind::Reconcile };
        Leaf { id: Some(id.to_string()), approver: Some(approver.to_owned()), ..leaf(kind) }
    }
}

/// Returns the action's new state. None if `applied` is no longer in force: try again.
pub fn review(
    ledger: &mut dyn Ledger,
    applied: &Applied,
    approver: &Approver,
    review: &Review,
) -> Result<Option<std::result::Result<State, Refused>>> {
    if applied::version(ledger)? != applied.version() {
        return Ok(None);
    }
    let Review { id, act, note, shown } = review;
    let Some(first) = RecordedDecision::find(ledger, *id)? else {
        return Ok(Some(Err(Refused::NotFound(*id))));
    };
    approvals::tend(ledger, &approvals::key(*id))?;
    let rules = match authorise(ledger, applied, approver, act.action(), (&first, None), ledger.now())? {
        Ok(rules) => rules,
        Err(why) => {
            if let Some(request) = approvals::find(ledger, *id)?.filter(|_| *act == Act::Approve) {
                Request { refused: true, ..request.clone() }.store(ledger, Some(request.state()))?;
            }
            return record_refusal(ledger, &approver.name, approver.source, review, why)
                .map(|refused| Some(Err(refused)));
        }
    };
    if let (Act::Approve, Some(shown)) = (act, shown)
        && Briefing::of(ledger, applied, *id, ledger.now())?
            .is_some_and(|call| call.state == State::Waiting && call.digest() != *shown)
    {
        let why = "its facts or rules changed while you were looking, so it was not approved; read it again";
        return Ok(Some(Err(Refused::Conflict(why.into()))));
    }
    let Some(state) = act_on(ledger, approver, review)? else {
        return conflict(ledger, *id).map(|refused| Some(Err(refused)));
    };
    let leaf = Leaf {
        applied: Some(applied.version()),
        rules: Some(rules),
        source: Some(approver.source.to_string()),
        state: Some(state.to_string()),
        ..act.leaf(*id, &approver.name)
    };
    let expires = approvals::find(ledger, *id)?.map(|request| request.until);
    ledger.append(leaf, Some(json!({ "act": act, "note": note, "expires": expires }).to_string()))?;
    Ok(Some(Ok(state)))
}

/// None if the action is not in a state for it.
fn act_on(
    ledger: &mut dyn Ledger,
    approver: &Approver,
    Review { id, act, .. }: &Review,
) -> Result<Option<State>> {
    let (request, now) = (approvals::find(ledger, *id)?, ledger.now());
    let has_voted = |request: &Request| request.votes.iter().any(|(voter, _)| voter.name == approver.name);
    Ok(Some(match (act, request, running::unknown(ledger, *id)?) {
        (Act::Approve, Some(mut request), _) if request.state() == State::Waiting && !has_voted(&request) => {
            if request.votes.is_empty() {
                request.until = now + request.ttl;
            }
            request.votes.push((approver.clone(), now));
            request.refused = false;
            request.store(ledger, Some(State::Waiting)).map(|()| request.state())?
        }
        (Act::Reject, Some(request), _) if request.state() == State::Waiting => {
            request.close(ledger, State::Rejected).map(|()| State::Rejected)?
        }
        (Act::Revoke, Some(request), _) => request.close(ledger, State::Revoked).map(|()| State::Revoked)?,
        (Act::Happened, _, Some(started)) => {
            outcome::resolve(ledger, &started, Ending { unseen: true, ..Ending::unattended(Cause::Answered) })
                .map(|()| State::Succeeded)?
        }
        (Act::DidNotHappen, _, Some(started)) => {
            outcome::write_off(ledger, started).map(|()| State::Failed)?
        }
        _ => return Ok(None),
    }))
}

/// Says how it stands, and who decided.
fn conflict(ledger: &dyn Ledger, id: ActionId) -> Result<Refused> {
    let Some(status) = status::of(ledger, id, ledger.now())? else { return Ok(Refused::NotFound(id)) };
    let acts: Vec<_> = status
        .reviews
        .iter()
        .map(|review| format!("{} by {} at {}", review.act, review.approver, review.time))
        .collect();
    let history = if acts.is_empty() { String::new() } else { format!(" ({})", acts.join("; ")) };
    let advice = match status.state {
        State::Waiting if !acts.is_empty() => "; it needs another approver",
        State::Approved => "; it runs when its caller makes the call again, unless it is revoked first",
        State::Unknown if running::unknown(ledger, id)?.is_none() => {
            "; its tool is repeatable, so there is nothing to reconcile"
        }
        State::Expired => "; its caller must make the call again to ask anew",
        _ => "",
    };
    Ok(Refused::Conflict(format!("the state of {id} is `{}`{history}{advice}", status.state)))
}

/// Records an attempt by someone with no authority, such as an agent with its own token.
pub fn record_refusal(
    ledger: &mut dyn Ledger,
    name: &str,
    source: ApproverSource,
    review: &Review,
    why: String,
) -> Result<Refused> {
    let leaf = Leaf {
        approval: Some(Reason::UnauthorizedApprover.to_string()),
        source: Some(source.to_string()),
        ..review.act.leaf(review.id, name)
    };
    ledger.append(leaf, Some(json!({ "act": review.act, "refused": why }).to_string()))?;
    Ok(Refused::Unauthorized(why))
}

/// Whether this person could act on the call at all, for showing them only what concerns them.
pub fn concerns(
    view: &dyn View,
    applied: &Applied,
    approver: &Approver,
    first: &RecordedDecision,
    now: Timestamp,
) -> Result<bool> {
    let may = |act| may(view, applied, approver, act, first, now);
    Ok(may(Act::Approve)? || may(Act::Happened)?)
}

pub fn may(
    view: &dyn View,
    applied: &Applied,
    approver: &Approver,
    act: Act,
    first: &RecordedDecision,
    now: Timestamp,
) -> Result<bool> {
    Ok(authorise(view, applied, approver, act.action(), (first, None), now)?.is_ok())
}

/// The permits that give this person the authority, or why they have none. `fresh` facts take the
/// place of the recorded ones.
pub(super) fn authorise(
    view: &dyn View,
    applied: &Applied,
    approver: &Approver,
    action: &str,
    (first, fresh): (&RecordedDecision, Option<&Value>),
    now: Timestamp,
) -> Result<std::result::Result<Vec<String>, String>> {
    let (name, config) = (&approver.name, applied.config());
    if name == first.caller() {
        return Ok(Err(format!("this is `{name}`'s own call; ask another approver")));
    }
    if approver.key.map(|digest| keys::is_live(view, &digest)).transpose()? == Some(false) {
        return Ok(Err(format!("the token of `{name}` was revoked")));
    }
    let (args, gone) = (first.args(), Tool::gone(first.tool()));
    let Some(mut request) = first.request(applied.tool(first.tool()).map_or(&gone, |tool| tool), &args)
    else {
        return Ok(Err("that call was never admitted, or is erased".into()));
    };
    (request.now, request.subject.roles) = (now, config.roles_of(first.caller()));
    request.facts = fresh.or(request.facts).or(Some(&Value::Null));
    let roles = config.approvers.get(name).map_or(&[][..], |approver| &approver.roles);
    let reviewer = Reviewer {
        name,
        roles,
        source: approver.source.as_str(),
        action,
        needs_permit: !approver.is_owner(),
    };
    let ids = |rules: Vec<&Rule>| rules.iter().map(|rule| rule.id().to_owned()).collect::<Vec<_>>();
    Ok(applied.policy().judge_review(&reviewer, &request).map(ids).map_err(|denial| match denial {
        Denial::Forbidden(rules) => format!("`{name}` may not {action} this call, by {}", quoted(ids(rules))),
        Denial::NoPermit(_) => format!("no rule permits `{name}` to {action} this call; the policy needs a permit for `Action::\"{action}\"`"),
        Denial::Failed { rule, error } => format!("the rule {} failed: {error}", quoted(ids(Vec::from_iter(rule)))),
        Denial::Misfit { rule, path } => format!("the rule `{}` cannot compare `context.{path}` exactly", rule.id()),
    }))
}
