//! What becomes of a write that is like an earlier one, and has no idempotency key that is already used.

use std::collections::BTreeSet;

use sayso_evidence::Hash;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Ledger, RecordedDecision, Result, View, lapsing, load_all, running, running::Started, save,
    standing::Standing,
};
use crate::{ActionId, Call, Caller, Reason, Ruling, Span, State, Timestamp, tool::fingerprint};

/// How long an ending bears on the same call.
pub(super) const MEMORY: Span = Span::seconds(600);

/// How the last such call ended, if that matters.
#[derive(Serialize, Deserialize)]
pub(super) struct Ended {
    pub id: ActionId,
    pub state: State,
    /// Whether it failed in a way that proves nothing about its effect.
    pub doubtful: bool,
    /// Whether its caller has yet to learn how it ended.
    pub unseen: bool,
}

pub(super) enum Found {
    Nothing,
    /// It is given that action's answer, and does not run.
    Answer(ActionId, State),
    /// It is denied, since its twin is running.
    Running(Ruling),
    /// It asks, since an earlier one may have taken effect.
    Doubt(Ruling),
}

impl Found {
    /// Whether the call ends here, whatever policy would say.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Answer(..) | Self::Running(_))
    }
}

pub(super) fn check(
    view: &dyn View,
    caller: &Caller,
    call: &Call,
    standing: &Standing,
    now: Timestamp,
) -> Result<Found> {
    // A new key says that the same call is meant again, but a model makes one up for each retry.
    // And where the key is made of the arguments, rewording them makes a new one.
    if call.key.is_some() {
        let is_derived =
            call.tool().config().idempotency.as_ref().is_some_and(|settings| !settings.from.is_empty());
        let resources = if is_derived { call.resources() } else { &[] };
        let subjects = subjects(&caller.name, call.tool().name(), resources).chain([call.fingerprint]);
        return Ok(as_one(if standing.unknown > 0 { in_doubt(view, subjects)? } else { Vec::new() }));
    }
    if let Some(twin) = running::twin(view, &call.fingerprint)? {
        let message = format!(
            "the same call is still running, as {}. Wait for its answer, and do not send it again.",
            twin.id
        );
        return Ok(Found::Running(Ruling::deny(Reason::AlreadyRunning, message)));
    }
    if standing.unknown > 0
        && let Some(id) = doubts(view, &call.fingerprint, 1)?.pop()
    {
        return Ok(Found::Answer(id, State::Unknown));
    }
    let mut asks = Vec::new();
    if let Some(ended) = lapsing::load::<Ended>(view, &ended_key(&call.fingerprint), now)? {
        let Ended { id, state, .. } = ended;
        let first = RecordedDecision::of(view, id)?.leaf;
        let is_same_run = first.run.as_deref() == Some(&caller.run)
            && first.source.as_deref() == Some(caller.source.as_str());
        asks.push(match ended {
            Ended { unseen: true, .. } if is_same_run => {
                return Ok(Found::Answer(id, state));
            }
            Ended { unseen: true, .. } => {
                let why =
                    format!("another run has just made the same call, as {id}, and left before its answer");
                Ruling::ask(Reason::RepeatFromOtherRun, format!("repeat:{id}"), why)
            }
            Ended { .. } => {
                let why =
                    format!("the same call has just failed, as {id}, and may have taken effect all the same");
                Ruling::ask(Reason::RepeatAfterFailure, format!("repeat:{id}"), why)
            }
        });
    }
    if standing.unknown > 0 {
        asks.extend(in_doubt(view, subjects(&caller.name, call.tool().name(), call.resources()))?);
    }
    Ok(as_one(asks))
}

/// Notes that the caller has now been given the answer of `id`, which it gets only once.
pub(super) fn note_seen(ledger: &mut dyn Ledger, call: &Hash, id: ActionId) -> Result<()> {
    match lapsing::load::<Ended>(ledger, &ended_key(call), ledger.now())? {
        Some(ended) if ended.id == id => remember(ledger, call, &Ended { unseen: false, ..ended }),
        _ => Ok(()),
    }
}

/// An ask for each unknown write that casts doubt on one of these.
fn in_doubt(view: &dyn View, subjects: impl Iterator<Item = Hash>) -> Result<Vec<Ruling>> {
    let ids = subjects.map(|subject| doubts(view, &subject, 100)).collect::<Result<Vec<_>>>()?;
    let ask = |id| {
        let why = format!("the outcome of {id}, with the same tool and resource, is unknown");
        Ruling::ask(Reason::EarlierOutcomeUnknown, format!("unknown:{id}"), why)
    };
    Ok(ids.into_iter().flatten().map(ask).collect())
}

/// The first one's words, and every cause once.
fn as_one(asks: Vec<Ruling>) -> Found {
    let causes: BTreeSet<_> = asks.iter().flat_map(|ask| ask.rules.clone()).collect();
    asks.into_iter()
        .next()
        .map_or(Found::Nothing, |first| Found::Doubt(Ruling { rules: causes.into_iter().collect(), ..first }))
}

/// Keeps an ending for [`MEMORY`] if it matters, in place of the last.
pub(super) fn remember(ledger: &mut dyn Ledger, call: &Hash, ended: &Ended) -> Result<()> {
    if ended.doubtful || ended.unseen {
        return lapsing::save(ledger, &ended_key(call), ended, Some(MEMORY));
    }
    ledger.put(&ended_key(call), None);
    Ok(())
}

/// Marks, or unmarks, what an unknown write casts doubt on: the same call, and its tool on each of its resources.
pub(super) fn set_doubt(
    ledger: &mut dyn Ledger,
    started: &Started,
    first: &RecordedDecision,
    doubted: bool,
) -> Result<()> {
    for subject in subjects(first.caller(), first.tool(), &first.inputs.resources).chain([started.call]) {
        let key = format!("doubt/{subject}/{}", started.id);
        if doubted { save(ledger, &key, &started.id)? } else { ledger.put(&key, None) }
    }
    Ok(())
}

fn doubts(view: &dyn View, subject: &Hash, limit: usize) -> Result<Vec<ActionId>> {
    load_all(view, &format!("doubt/{subject}/"), limit)
}

fn subjects<'a>(caller: &'a str, tool: &'a str, resources: &'a [String]) -> impl Iterator<Item = Hash> + 'a {
    resources.iter().map(move |resource| fingerprint::of(&[caller, tool, "resource", resource], &Value::Null))
}

fn ended_key(call: &Hash) -> String {
    format!("ended/{call}")
}
