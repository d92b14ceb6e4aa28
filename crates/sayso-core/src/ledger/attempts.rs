//! What one attempt at a task leaves to the next, so that a worker which starts over repeats no write.
//!
//! Each write of an earlier attempt is owed to the new one: the same call gets its answer, once, and does not run.
//! While one is owed, another write with that tool asks, since it may be the same one reworded.

use sayso_evidence::Hash;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Ledger, Result, View, approvals, load_all, remove_all, repeats, running, save, status};
use crate::{
    ActionId, Call, Caller, GrantId, Reason, Ruling, State, Timestamp,
    grant::{Grant, Work},
    model,
    tool::fingerprint,
};

/// A write that was started, or any call that asked.
#[derive(Serialize, Deserialize)]
struct Made {
    id: ActionId,
    call: Hash,
    /// The attempt that last made it.
    grant: GrantId,
    is_guarded: bool,
}

/// One of them, as the next attempt is told of it.
#[derive(Debug, Serialize)]
pub struct EarlierCall {
    pub tool: String,
    pub args: Value,
    pub state: State,
}

/// One that keeps its task from ending.
#[derive(Clone, Debug, Serialize)]
pub struct OpenCall {
    pub id: ActionId,
    pub state: State,
}

/// Notes a call that now waits or runs.
pub(super) fn note(
    ledger: &mut dyn Ledger,
    caller: &Caller,
    id: ActionId,
    call: &Call,
    state: State,
) -> Result<()> {
    let is_guarded = call.guards_repeats();
    let Some(work) = work_of(caller).filter(|_| is_guarded || state == State::Waiting) else { return Ok(()) };
    // A person has said that it is to run all the same.
    if state == State::Running
        && let Some((key, _)) = doubted(ledger, caller, call)?
    {
        ledger.put(&key, None);
    }
    save(
        ledger,
        &format!("{}{id}", made_prefix(work)),
        &Made { id, call: call.fingerprint, grant: work.attempt, is_guarded },
    )
}

/// Hands a new attempt all that the earlier ones did.
pub(super) fn inherit(ledger: &mut dyn Ledger, grant: &Grant) -> Result<Vec<EarlierCall>> {
    let (mut all, mut earlier) = (made(ledger, grant)?, Vec::new());
    all.sort_by_key(|made| made.id);
    for Made { id, call, is_guarded, .. } in all {
        let Some(status) = status::of(ledger, id, ledger.now())? else { continue };
        let (tool, state) = (status.decision.tool().to_owned(), status.state);
        match status.may_have_happened() && is_guarded {
            true => save(ledger, &format!("{}{call}/{id}", owed_prefix(grant.id, &tool)), &(id, state))?,
            false => save(ledger, &known_key(grant.id, &call), &())?,
        }
        // Telling of a model's call would change the prompt that its approval is for.
        let args = status.decision.args();
        earlier.extend((!model::is_call(&tool, &args)).then_some(EarlierCall { tool, args, state }));
    }
    Ok(earlier)
}

/// The first write with this tool that is owed, and with `same` only this very call. With its key.
fn owed(
    view: &dyn View,
    caller: &Caller,
    call: &Call,
    same: bool,
) -> Result<Option<(String, (ActionId, State))>> {
    let Some(work) = work_of(caller).filter(|work| work.number > 1) else { return Ok(None) };
    let tool = owed_prefix(work.attempt, call.tool().name());
    let found = view.scan(&if same { format!("{tool}{}/", call.fingerprint) } else { tool }, 1)?.pop();
    found.map(|(key, owed)| Ok((key, serde_json::from_str(&owed)?))).transpose()
}

/// One that failed has no answer worth giving again: the same call asks instead.
pub(super) fn answer(
    view: &dyn View,
    caller: &Caller,
    call: &Call,
) -> Result<Option<(String, (ActionId, State))>> {
    Ok(owed(view, caller, call, true)?.filter(|(_, (_, state))| *state != State::Failed))
}

pub(super) fn take_answer(
    ledger: &mut dyn Ledger,
    caller: &Caller,
    call: &Call,
) -> Result<Option<(ActionId, State)>> {
    let Some((key, (id, state))) = answer(ledger, caller, call)? else { return Ok(None) };
    ledger.put(&key, None);
    repeats::note_seen(ledger, &call.fingerprint, id).map(|()| Some((id, state)))
}

fn doubted(view: &dyn View, caller: &Caller, call: &Call) -> Result<Option<(String, (ActionId, State))>> {
    let (Some(work), Some(any)) = (work_of(caller), owed(view, caller, call, false)?) else {
        return Ok(None);
    };
    // One that an earlier attempt made beside those is no rewording of them.
    let is_known = view.get(&known_key(work.attempt, &call.fingerprint))?.is_some();
    Ok(owed(view, caller, call, true)?.or((!is_known).then_some(any)))
}

pub(super) fn doubt(view: &dyn View, caller: &Caller, call: &Call) -> Result<Option<Ruling>> {
    Ok(doubted(view, caller, call)?.map(|(_, (id, _))| {
        let why = format!(
            "an earlier attempt at this task made a write with the same tool, {id}, which this may repeat"
        );
        Ruling::ask(Reason::RepeatAfterResume, format!("repeat:{id}"), why)
    }))
}

/// The calls of this attempt that wait for a person, hold an approval, are running or have an unknown outcome.
pub(super) fn open_calls(view: &dyn View, grant: &Grant, now: Timestamp) -> Result<Vec<OpenCall>> {
    let mut open = Vec::new();
    for Made { id, call, .. } in made(view, grant)?.into_iter().filter(|made| made.grant == grant.id) {
        let state = match approvals::find(view, id)?.filter(|request| now < request.until) {
            Some(request) => request.state(),
            None if running::unknown(view, id)?.is_some() => State::Unknown,
            None if view.get(&running::running_key(&call, id))?.is_some() => State::Running,
            None => continue,
        };
        open.push(OpenCall { id, state });
    }
    Ok(open)
}

fn made(view: &dyn View, grant: &Grant) -> Result<Vec<Made>> {
    grant.work.as_ref().map_or(Ok(Vec::new()), |work| load_all(view, &made_prefix(work), usize::MAX))
}

/// For an attempt that is over.
pub(super) fn end(ledger: &mut dyn Ledger, grant: &Grant) -> Result<()> {
    match &grant.work {
        Some(Work { number: 2.., .. }) if grant.is_attempt() => {
            remove_all(ledger, &format!("owed/{}/", grant.id))
        }
        _ => Ok(()),
    }
}

pub(super) fn forget(ledger: &mut dyn Ledger, id: GrantId) -> Result<()> {
    ["owed", "made"].iter().try_for_each(|part| remove_all(ledger, &format!("{part}/{id}/")))
}

/// A worker's children work on its task too.
fn work_of(caller: &Caller) -> Option<&Work> {
    caller.grant.as_ref()?.work.as_ref()
}

/// A task's name has no slash.
fn made_prefix(work: &Work) -> String {
    format!("made/{}/{}/", work.root, work.task)
}

fn owed_prefix(attempt: GrantId, tool: &str) -> String {
    format!("owed/{attempt}/{}/", fingerprint::of(&[tool], &Value::Null))
}

fn known_key(attempt: GrantId, call: &Hash) -> String {
    format!("owed/{attempt}/known:{call}")
}
