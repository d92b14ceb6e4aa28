//! The transitions of one task.

use sayso_evidence::{Hash, Leaf};
use serde_json::{Value, json};

use super::{Attempt, EarlierCall, Hold, OpenCall, TaskState};
use crate::{
    Caller, Refusal, Span, State, Timestamp,
    grant::{Amounts, Grant, GrantState, Terms},
    json::Object,
    ledger::{
        Granted, Kind, Ledger, Result, View, append,
        artifacts::{self, Artifact},
        attempts,
        grants::{self, Recipient},
        leaf_of_grant, meters, status,
    },
    router::{Route, Who},
    text::quoted,
};

/// How many records are searched for the cause of a failure.
const LOOK_BACK: u64 = 2000;

/// An attempt that may now be worked on.
pub struct Begun {
    pub attempt: Attempt,
    pub holder: Caller,
    pub inputs: Object,
    /// With real values.
    pub earlier_calls: Vec<EarlierCall>,
}

/// Why a task is not done. It is sayso's own text, and holds nothing that a worker wrote.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Setback {
    pub reason: String,
    pub message: String,
}

impl Setback {
    pub fn new(reason: impl ToString, message: impl Into<String>) -> Self {
        Self { reason: reason.to_string(), message: message.into() }
    }
}

impl From<Refusal> for Setback {
    fn from(Refusal { reason, message }: Refusal) -> Self {
        Self::new(reason, message)
    }
}

pub enum Ended {
    /// With the `seq` of the artifact's record.
    Done(u64, Artifact),
    Waiting(Vec<OpenCall>),
    Failed(Setback),
    /// The whole run is halted, or its grant has ended. That says nothing of the task.
    Blocked(Setback),
}

impl Hold {
    fn leaf(&self, kind: Kind, task: &str, state: impl ToString) -> Leaf {
        Leaf { task: Some(task.to_owned()), ..leaf_of_grant(kind, &self.root, state) }
    }

    /// Records a state that no attempt goes with.
    pub fn note(
        &self,
        ledger: &mut dyn Ledger,
        task: &str,
        state: TaskState,
        why: Option<&Setback>,
    ) -> Result<()> {
        let leaf = Leaf { reason: why.map(|why| why.reason.clone()), ..self.leaf(Kind::Task, task, state) };
        ledger.append(leaf, why.map(|why| json!({ "message": why.message }).to_string())).map(drop)
    }

    pub fn note_route(&self, ledger: &mut dyn Ledger, task: &str, route: &Route) -> Result<()> {
        append(ledger, self.leaf(Kind::Route, task, route.choice.code()), route).map(drop)
    }

    /// Checks again all that the router was told, and makes the attempt's grant. `terms` name the task.
    pub fn begin(
        &self,
        ledger: &mut dyn Ledger,
        terms: &Terms,
        (who, last): (Who, Option<Attempt>),
        token: Hash,
    ) -> Granted<Begun> {
        let number = last.map_or(1, |last| last.number + 1);
        let to = Recipient::Attempt {
            number,
            is_reuse: who == Who::Reuse,
            has_slot: who == Who::Reuse || last.is_some_and(|last| last.who == who),
        };
        let made = grants::make(ledger, &self.root, terms, to, Some(token))?;
        let (grant, holder) =
            match made.map(|holder| (holder.grant.clone().unwrap_or(self.grant.clone()), holder)) {
                Ok(both) => both,
                Err(refusal) => return Ok(Err(refusal)),
            };
        last.map_or(Ok(()), |last| meters::carry_over(ledger, last.grant, grant.id))?;
        let attempt = Attempt { grant: grant.id, number, who };
        append(
            ledger,
            self.leaf(Kind::Task, &grant.name, TaskState::Running),
            &json!({ "attempt": attempt }),
        )?;
        Ok(Ok(Begun {
            attempt,
            inputs: artifacts::context(ledger, grant.id)?,
            earlier_calls: if last.is_some() { attempts::inherit(ledger, &grant)? } else { Vec::new() },
            holder,
        }))
    }

    /// Ends an attempt, and returns what its task has used. `took` is the time that is yet to be charged.
    /// With a call open, whatever the worker says is set aside: it
    /// cannot know how that will end.
    pub fn end(
        &self,
        ledger: &mut dyn Ledger,
        holder: &Caller,
        output: std::result::Result<Value, Setback>,
        took: Span,
    ) -> Result<(Ended, Amounts)> {
        let grant = holder.grant.as_ref().unwrap_or(&self.grant);
        meters::charge_worker(ledger, grant, took)?;
        let open = attempts::open_calls(ledger, grant, ledger.now())?;
        let stop = grants::check_unhalted(ledger, &self.root, ledger.now())?;
        let ended = match output {
            _ if let Some(refusal) = stop => Ended::Blocked(refusal.into()),
            _ if !open.is_empty() => Ended::Waiting(open),
            Ok(value) => artifacts::publish(ledger, holder, None, &value)?.map_or_else(
                |refusal| Ended::Failed(refusal.into()),
                |(seq, artifact)| Ended::Done(seq, artifact),
            ),
            Err(Setback { reason, message }) => Ended::Failed(Setback {
                reason,
                message: message + &last_refusal(ledger, grant, ledger.now())?.unwrap_or_default(),
            }),
        };
        grants::end(ledger, holder, GrantState::Finished, None)?;
        let used = meters::used(ledger, grant.id)?;
        let (state, reason, payload) = match &ended {
            Ended::Done(seq, _) => (TaskState::Done, None, json!({ "artifact": seq, "used": used })),
            Ended::Waiting(open) => (TaskState::Waiting, None, json!({ "calls": open, "used": used })),
            Ended::Failed(why) | Ended::Blocked(why) => {
                let state =
                    if matches!(ended, Ended::Failed(_)) { TaskState::Failed } else { TaskState::Blocked };
                (state, Some(why.reason.clone()), json!({ "message": why.message, "used": used }))
            }
        };
        append(ledger, Leaf { reason, ..self.leaf(Kind::Task, &grant.name, state) }, &payload)?;
        Ok((ended, used))
    }

    /// Ends an attempt that was stopped from outside. Its task has not failed.
    pub fn interrupt(&self, ledger: &mut dyn Ledger, holder: &Caller, took: Span) -> Result<()> {
        let grant = holder.grant.as_ref().unwrap_or(&self.grant);
        meters::charge_worker(ledger, grant, took)?;
        grants::end(ledger, holder, GrantState::Revoked, None)?;
        self.note(ledger, &grant.name, TaskState::Pending, None)
    }

    /// Makes sure that an earlier attempt is over, and returns the calls that it has left open.
    pub fn review(&self, ledger: &mut dyn Ledger, attempt: Attempt) -> Result<Vec<OpenCall>> {
        let Some(holder) = grants::holder(ledger, attempt.grant, None)? else { return Ok(Vec::new()) };
        grants::end(ledger, &holder, GrantState::Revoked, None)?;
        holder
            .grant
            .as_ref()
            .map_or(Ok(Vec::new()), |grant| attempts::open_calls(ledger, grant, ledger.now()))
    }
}

/// How the last thing that a failed worker asked of sayso ended, if that was badly: it is most often the cause. Only ids and
/// codes are told, since the rest can hold the worker's words.
fn last_refusal(view: &dyn View, grant: &Grant, now: Timestamp) -> Result<Option<String>> {
    let (id, size) = (grant.id.to_string(), view.size()?);
    for seq in (grant.id.seq().max(size.saturating_sub(LOOK_BACK))..size).rev() {
        let Some(record) = view.record(seq)?.filter(|record| record.leaf.contains(&id)) else { continue };
        let Leaf { kind, id: action, reason, rules, .. } = serde_json::from_str(&record.leaf)?;
        let Some(action) = action.and_then(|action| action.parse().ok()) else {
            return Ok(reason.map(|reason| format!(". Just before, its {kind} was refused: {reason}")));
        };
        let told = |status: status::Status| {
            let rules = rules
                .filter(|rules| !rules.is_empty())
                .map_or(String::new(), |it| format!(", by {}", quoted(it)));
            let how = match status.state {
                State::Denied => format!("was denied ({}{rules})", reason.unwrap_or_default()),
                State::Rejected => "was rejected by a person".into(),
                State::Failed => format!("failed ({})", status.cause?),
                _ => return None,
            };
            Some(format!(". Its last call, {action}, {how}"))
        };
        return Ok(status::of(view, action, now)?.and_then(told));
    }
    Ok(None)
}
