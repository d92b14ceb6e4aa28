//! What one execution of a framework's step leaves to the next, so that a resume or a retry repeats no write.
//!
//! As with a task's [attempts](super::attempts), each earlier write is owed to the new execution: the same call
//! gets its answer, once. While one is owed, another write with that tool on the same resources asks. Here
//! nobody says when an execution begins, so its first write does.

use sayso_evidence::Hash;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Ledger, Result, View, load, load_all, remove_all, repeats, save, status};
use crate::{ActionId, Call, Reason, Ruling, State, tool::fingerprint};

#[derive(Serialize, Deserialize)]
struct Made {
    id: ActionId,
    call: Hash,
    resources: Hash,
}

/// The earlier action that this call is a replay of.
pub(super) fn take_answer(ledger: &mut dyn Ledger, call: &Call) -> Result<Option<(ActionId, State)>> {
    let Some((step, execution)) = call.step else { return Ok(None) };
    let last = load::<Hash>(ledger, &format!("step/{step}"))?;
    if last != Some(execution) {
        save(ledger, &format!("step/{step}"), &execution)?;
        last.map_or(Ok(()), |_| inherit(ledger, step))?;
    }
    let Some((key, id)) = owed(ledger, call, &format!("{}/", call.fingerprint))? else { return Ok(None) };
    let state = status::state(ledger, id, ledger.now())?.unwrap_or(State::Unknown);
    // One that is running is waited for, and is then still owed.
    if state != State::Running {
        ledger.put(&key, None);
        repeats::note_seen(ledger, &call.fingerprint, id)?;
    }
    Ok(Some((id, state)))
}

fn inherit(ledger: &mut dyn Ledger, step: Hash) -> Result<()> {
    remove_all(ledger, &format!("step/{step}/owed/"))?;
    for Made { id, call, resources } in load_all(ledger, &format!("step/{step}/made/"), usize::MAX)? {
        if status::of(ledger, id, ledger.now())?.is_some_and(|status| status.may_have_happened()) {
            save(ledger, &format!("step/{step}/owed/{resources}/{call}/{id}"), &id)?;
        }
    }
    Ok(())
}

pub(super) fn doubt(view: &dyn View, call: &Call) -> Result<Option<Ruling>> {
    Ok(doubted(view, call)?.map(|(_, id)| {
        let why = format!("this step has run before, and made a write with the same tool and resource, {id}, which this may repeat");
        Ruling::ask(Reason::RepeatAfterResume, format!("repeat:{id}"), why)
    }))
}

fn doubted(view: &dyn View, call: &Call) -> Result<Option<(String, ActionId)>> {
    let Some((step, _)) = call.step.filter(|_| call.guards_repeats()) else { return Ok(None) };
    let Some(earlier) = owed(view, call, "")? else { return Ok(None) };
    // One that asked beside those is no rewording of them.
    Ok(view.get(&asked_key(step, call))?.is_none().then_some(earlier))
}

/// Notes a call that now waits or runs.
pub(super) fn note(ledger: &mut dyn Ledger, id: ActionId, call: &Call, state: State) -> Result<()> {
    let Some((step, _)) = call.step else { return Ok(()) };
    match (state, doubted(ledger, call)?) {
        (State::Waiting, Some(_)) => Ok(()),
        (State::Waiting, None) => save(ledger, &asked_key(step, call), &()),
        (_, doubted) => {
            // A person has said that it is to run all the same.
            doubted.iter().for_each(|(key, _)| ledger.put(key, None));
            let made = Made { id, call: call.fingerprint, resources: resources_of(call) };
            save(ledger, &format!("step/{step}/made/{id}"), &made)
        }
    }
}

/// The first write on the same resources that is owed, and whose key goes on with `rest`.
fn owed(view: &dyn View, call: &Call, rest: &str) -> Result<Option<(String, ActionId)>> {
    let Some((step, _)) = call.step else { return Ok(None) };
    let found = view.scan(&format!("step/{step}/owed/{}/{rest}", resources_of(call)), 1)?.pop();
    found.map(|(key, id)| Ok((key, serde_json::from_str(&id)?))).transpose()
}

fn resources_of(call: &Call) -> Hash {
    fingerprint::of(&[], &json!(call.resources()))
}

fn asked_key(step: Hash, call: &Call) -> String {
    format!("step/{step}/asked/{}", call.fingerprint)
}
