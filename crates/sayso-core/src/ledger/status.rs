//! Where an action stands, and what a person needs to know of it.

use sayso_evidence::{Leaf, Record};
use serde::{Deserialize, Serialize};

use super::{
    Cause, Kind, Outcome, RecordedDecision, Result, View, approvals, outcome, read, review::Act, running,
};
use crate::{ActionId, Ruling, State, Timestamp, Verdict, tool::fingerprint};

/// How many records before a request are searched for the same call having run unasked.
const LOOK_BACK: u64 = 2000;

pub struct Status {
    pub id: ActionId,
    pub state: State,
    /// The latest: an action that asked is decided again at each repeat, and at its claim.
    pub decision: RecordedDecision,
    /// The acts on it that took effect, oldest first.
    pub reviews: Vec<Reviewed>,
    /// While it is waiting or approved.
    pub request: Option<Asking>,
    /// The `reason` of its last outcome.
    pub cause: Option<String>,
    /// Its answer, if that is kept for a repeat.
    pub outcome: Option<Outcome>,
}

impl Status {
    pub(super) fn may_have_happened(&self) -> bool {
        let is = |cause: &Cause| self.cause.as_deref() == Some(cause.as_str());
        match self.state {
            State::Succeeded | State::Running | State::Unknown => true,
            State::Failed => [Cause::ToolError, Cause::Rejected].iter().any(is),
            _ => false,
        }
    }

    /// The denial that its caller is due, if a person rejected it.
    pub fn rejection(&self) -> Option<Ruling> {
        let note =
            self.reviews.iter().rfind(|review| review.act == Act::Reject).and_then(|it| it.note.as_deref());
        (self.state == State::Rejected).then(|| Ruling {
            rules: self.decision.leaf.rules.clone().unwrap_or_default(),
            ..Ruling::of_rejection(note)
        })
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Reviewed {
    #[serde(default)]
    pub approver: String,
    pub act: Act,
    pub note: Option<String>,
    #[serde(default)]
    pub time: String,
}

pub struct Asking {
    pub rules: Vec<String>,
    pub why: String,
    pub approved_by: Vec<String>,
    pub needed: usize,
    pub expires: Timestamp,
}

/// Quick for an action that is open, so that it can be polled.
pub fn state(view: &dyn View, id: ActionId, now: Timestamp) -> Result<Option<State>> {
    if let Some(request) = approvals::find(view, id)? {
        return Ok(Some(if now < request.until { request.state() } else { State::Expired }));
    }
    let leaves = leaves(view, id)?;
    Ok(leaves.iter().rev().find_map(|leaf| state_after(leaf, id)))
}

pub fn of(view: &dyn View, id: ActionId, now: Timestamp) -> Result<Option<Status>> {
    let (leaves, Some(state)) = (leaves(view, id)?, state(view, id, now)?) else { return Ok(None) };
    let of_kind = |kind: Kind| leaves.iter().rfind(|leaf| leaf.kind == kind.as_str());
    let decision = RecordedDecision::at(view, of_kind(Kind::Decision).map_or(id.seq(), |leaf| leaf.seq))?;
    let acts = leaves
        .iter()
        .filter(|leaf| leaf.state.is_some())
        .filter_map(|leaf| Some((leaf, leaf.approver.clone()?)));
    let reviews = acts.map(|(leaf, approver)| {
        Ok(read(view, leaf.seq)?.1.map(|said| Reviewed { approver, time: leaf.time.clone(), ..said }))
    });
    let request = approvals::find(view, id)?.filter(|_| state != State::Expired).map(|request| Asking {
        approved_by: request.votes.into_iter().map(|(approver, _)| approver.name).collect(),
        rules: request.rules,
        why: request.why,
        needed: request.needed,
        expires: request.until,
    });
    Ok(Some(Status {
        id,
        state,
        decision,
        reviews: reviews.filter_map(Result::transpose).collect::<Result<_>>()?,
        request,
        cause: of_kind(Kind::Outcome).and_then(|leaf| leaf.reason.clone()),
        outcome: outcome::kept(view, id, now)?,
    }))
}

/// The actions that need a person or hold an approval, oldest first: up to `limit` of each sort.
pub fn open(view: &dyn View, now: Timestamp, limit: usize) -> Result<Vec<ActionId>> {
    let requests = approvals::all(view, limit)?
        .into_iter()
        .filter(|request| now < request.until)
        .map(|request| request.id);
    let mut ids: Vec<_> =
        requests.chain(running::all_unknown(view, limit)?.iter().map(|started| started.id)).collect();
    ids.sort();
    Ok(ids)
}

/// The last action that started the same call as this request, and how it stands. Nothing keeps
/// every call's fingerprint, so one that ran with no approval is found only if it was recent.
pub fn earlier_run(view: &dyn View, status: &Status, now: Timestamp) -> Result<Option<(ActionId, State)>> {
    let Some(request) = approvals::find(view, status.id)? else { return Ok(None) };
    let (own, mut found) = (&status.decision, approvals::last_run(view, &request.call, now)?);
    let (args, tool) =
        (fingerprint::of(&[], &own.args()), format!("\"tool\":{}", serde_json::Value::from(own.tool())));
    let ran = |leaf: &str| {
        leaf.contains(&tool)
            && (leaf.ends_with(r#""verdict":"allow"}"#) || leaf.contains(r#""mode":"observe""#))
    };
    for seq in (own.leaf.seq.saturating_sub(LOOK_BACK)..own.leaf.seq).rev() {
        if view.record(seq)?.is_some_and(|record| ran(&record.leaf)) {
            let other = RecordedDecision::at(view, seq)?;
            let id = other.leaf.id.as_ref().and_then(|id| id.parse().ok());
            if other.caller() == own.caller()
                && fingerprint::of(&[], &other.args()) == args
                && id != Some(status.id)
            {
                found = id;
                break;
            }
        }
    }
    Ok(found
        .map(|id| state(view, id, now).map(|state| state.map(|state| (id, state))))
        .transpose()?
        .flatten())
}

/// None at all unless the id is an action's.
fn leaves(view: &dyn View, id: ActionId) -> Result<Vec<Leaf>> {
    let parse = |record: Record| serde_json::from_str::<Leaf>(&record.leaf);
    let is_own = |leaf: &Leaf| leaf.id == Some(id.to_string());
    let Some(first) = view.record(id.seq())?.map(parse).transpose()?.filter(is_own) else {
        return Ok(Vec::new());
    };
    let later: Vec<_> =
        view.about(id.seq())?.into_iter().map(parse).collect::<std::result::Result<_, _>>()?;
    Ok([first].into_iter().chain(later).filter(is_own).collect())
}

fn state_after(leaf: &Leaf, id: ActionId) -> Option<State> {
    match (leaf.kind.parse().ok()?, leaf.verdict.as_ref().and_then(|verdict| verdict.parse().ok())) {
        (Kind::Decision, Some(verdict)) if verdict == Verdict::Allow || leaf.mode.is_some() => {
            Some(State::Running)
        }
        (Kind::Decision, Some(Verdict::Ask)) => Some(State::Waiting),
        // A later denial only tells the caller of a rejection.
        (Kind::Decision, _) => (leaf.seq == id.seq()).then_some(State::Denied),
        (Kind::Repeat, _) => None,
        _ => leaf.state.as_ref()?.parse().ok(),
    }
}
