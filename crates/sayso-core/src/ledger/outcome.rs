//! Records how a call ended, and settles what depends on that.

use sayso_evidence::{Hash, Leaf};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    Kind, Ledger, RecordedDecision, Result, View, budgets, idempotency, lapsing, leaf_about, load, locks,
    meters,
    repeats::{self, Ended},
    running::{self, Holder, Started},
    standing,
};
use crate::{ActionId, Caller, Span, State, Timestamp, config::Effect, grant::Meter, json, model::Used};

/// Results kept for a repeat, and masked values. They can be large, and are never scanned, so a store may keep them apart.
pub const KEPT_PREFIX: &str = "kept/";
const KEPT_FOR_A_KEY: Span = Span::seconds(24 * 3600);

crate::codes! {
    /// What became of a call. Evidence holds this code, and never the tool's own words.
    pub enum Cause {
        Answered = "answered",
        /// The tool answered with an error, which proves nothing about its effect.
        ToolError = "tool_error",
        /// The tool asked for more input, and did not get it in this action.
        InputRequired = "input_required",
        /// The server wants something of the client first, such as a sign-in, and expects the call again.
        ClientNotReady = "client_not_ready",
        /// The server turned the request down.
        Rejected = "rejected",
        /// The request certainly never left.
        NotSent = "not_sent",
        ProtocolError = "protocol_error",
        Timeout = "timeout",
        Disconnected = "disconnected",
        Cancelled = "cancelled",
        ResultTooLarge = "result_too_large",
        /// The process that ran it ended, or stopped renewing its lease.
        ProcessEnded = "process_ended",
        /// The tool's code raised an error that says nothing of its effect.
        Raised = "raised",
    }
}

impl Cause {
    pub fn state(self, effect: Effect) -> State {
        use Cause::*;
        match (self, effect) {
            (Answered, _) => State::Succeeded,
            (ToolError | InputRequired | ClientNotReady | Rejected | NotSent, _) | (_, Effect::Read) => {
                State::Failed
            }
            (
                ProtocolError | Timeout | Disconnected | Cancelled | ResultTooLarge | ProcessEnded | Raised,
                Effect::Write,
            ) => State::Unknown,
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    pub cause: Cause,
    /// The tool's result, or its server's error, as it came. It is never evidence.
    pub body: Option<json::Text>,
    /// What went wrong, for the caller, where there is no body to say it.
    pub note: String,
    /// For a model, if its provider said. Otherwise all that was reserved stays charged.
    #[serde(skip)]
    pub used: Option<Used>,
}

impl Outcome {
    pub fn answered(result: &Value) -> Self {
        Self::with_body(Cause::Answered, json::Text::Made(result.to_string()))
    }

    /// The body, if it is the tool's result rather than its server's error.
    pub fn result(&self) -> Option<&json::Text> {
        self.body
            .as_ref()
            .filter(|_| matches!(self.cause, Cause::Answered | Cause::ToolError | Cause::InputRequired))
    }

    pub fn with_body(cause: Cause, body: impl Into<json::Text>) -> Self {
        Self { cause, body: Some(body.into()), note: String::new(), used: None }
    }

    pub fn without_answer(cause: Cause, note: impl Into<String>) -> Self {
        Self { cause, body: None, note: note.into(), used: None }
    }
}

/// What reporting a call's outcome needs. It gives no right to run anything.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Ticket {
    pub id: ActionId,
    pub effect: Effect,
    /// Its fingerprint and its attempt, if the state knows that it is running.
    pub(super) start: Option<(Hash, u64)>,
}

impl Ticket {
    /// Whether the state knows that it is running, so that settling it twice does no harm.
    pub fn is_tracked(&self) -> bool {
        self.start.is_some()
    }
}

#[derive(Clone, Debug)]
pub struct Ending {
    pub cause: Cause,
    /// The whole outcome, where a repeat may need it.
    pub kept: Option<Outcome>,
    /// Whether its caller had cancelled or gone.
    pub unseen: bool,
    pub used: Option<Used>,
}

impl Ending {
    /// One that nobody is waiting for.
    pub fn unattended(cause: Cause) -> Self {
        Self { cause, kept: None, unseen: false, used: None }
    }

    /// One whose whole outcome is at hand.
    pub fn of(outcome: Outcome, unseen: bool) -> Self {
        Self { cause: outcome.cause, used: outcome.used, kept: Some(outcome), unseen }
    }
}

/// Returns the state that the outcome itself means.
pub fn settle(ledger: &mut dyn Ledger, ticket: Ticket, ending: Ending) -> Result<State> {
    let state = ending.cause.state(ticket.effect);
    let Some((call, attempt)) = ticket.start else {
        return record(ledger, ticket.id, ticket.effect, &ending).map(|_| state);
    };
    if let Some(started) =
        load::<Started>(ledger, &running::running_key(&call, ticket.id))?.filter(|it| it.attempt == attempt)
    {
        end_running(ledger, started, ending)?;
    } else if state != State::Unknown {
        settle_late(ledger, ticket, attempt, ending)?;
    }
    Ok(state)
}

/// An outcome for a call that was given up for unknown.
fn settle_late(
    ledger: &mut dyn Ledger,
    Ticket { id, effect, .. }: Ticket,
    attempt: u64,
    ending: Ending,
) -> Result<()> {
    if let Some(started) = running::unknown(ledger, id)?.filter(|started| started.attempt == attempt) {
        record(ledger, id, effect, &ending)?;
        return resolve(ledger, &started, ending);
    }
    let written_off = lapsing::load::<Started>(ledger, &written_off_key(id), ledger.now())?;
    if let Some(started) =
        written_off.filter(|started| started.attempt == attempt && ending.cause != Cause::NotSent)
    {
        ledger.put(&written_off_key(id), None);
        record(ledger, id, effect, &ending)?;
        started.reserved.iter().try_for_each(|reserved| budgets::charge_again(ledger, reserved))?;
        return finish(ledger, &started, Ending { unseen: true, ..ending });
    }
    // If a person has reconciled it meanwhile, or nothing hung on it, the log should still say what the tool did.
    let later = ledger.about(id.seq())?.into_iter().map(|record| serde_json::from_str::<Leaf>(&record.leaf));
    let mut endings = later.filter_map(|leaf| {
        leaf.ok().filter(|leaf| leaf.state.is_some() && leaf.kind != Kind::Repeat.as_str())
    });
    match endings.next_back().filter(|_| ending.cause != Cause::NotSent) {
        Some(last)
            if last.kind == Kind::Reconcile.as_str()
                || last.state.as_deref() == Some(State::Unknown.as_str()) =>
        {
            record(ledger, id, effect, &ending).map(drop)
        }
        _ => Ok(()),
    }
}

/// A host program's report on a hosted tool. None if that caller has no such call awaiting one.
pub fn report(
    ledger: &mut dyn Ledger,
    caller: &Caller,
    id: ActionId,
    outcome: Outcome,
) -> Result<Option<State>> {
    let written_off = lapsing::load(ledger, &written_off_key(id), ledger.now())?;
    let started = running::find(ledger, id)?.or(running::unknown(ledger, id)?).or(written_off);
    let Some(started @ Started { holder: Holder::Host(_), .. }) = started else { return Ok(None) };
    if RecordedDecision::of(ledger, id)?.caller() != &*caller.name {
        return Ok(None);
    }
    settle(ledger, started.ticket(), Ending::of(outcome, false)).map(Some)
}

fn record(
    ledger: &mut dyn Ledger,
    id: ActionId,
    effect: Effect,
    &Ending { cause, used, .. }: &Ending,
) -> Result<u64> {
    let state = cause.state(effect);
    let (attempted, reason) =
        (cause != Cause::NotSent, (cause != Cause::Answered).then(|| cause.to_string()));
    let effects = if attempted && effect == Effect::Write { "unknown" } else { "none" };
    let mut payload = reason
        .as_ref()
        .map(|_| json!({ "execution_attempted": attempted, "external_side_effect_state": effects }));
    used.inspect(|used| payload.get_or_insert_default()["used"] = json!(used));
    ledger.append(Leaf { reason, ..leaf_about(Kind::Outcome, id, state) }, payload.map(|it| it.to_string()))
}

pub(super) fn end_running(ledger: &mut dyn Ledger, mut started: Started, ending: Ending) -> Result<()> {
    ledger.put(&started.running_key(), None);
    record(ledger, started.id, started.effect, &ending)?;
    meters::settle(ledger, &mut started, &ending)?;
    if ending.cause.state(started.effect) != State::Unknown {
        return finish(ledger, &started, ending);
    }
    // A tool that is harmless to run twice leaves nothing to find out, unless something hangs on it.
    if started.repeatable
        && started.keys.is_empty()
        && started.reserved.iter().all(|it| it.meter.is_some_and(|meter| meter != Meter::Money))
        && started.locks.is_empty()
    {
        return Ok(());
    }
    set_unknown(ledger, &started, true)?;
    started.save_unknown(ledger)
}

/// Ends an unknown call. Whoever calls this has recorded how it came to be known.
pub(super) fn resolve(ledger: &mut dyn Ledger, started: &Started, ending: Ending) -> Result<()> {
    ledger.put(&running::unknown_key(started.id), None);
    set_unknown(ledger, started, false)?;
    finish(ledger, started, ending)
}

/// A person says that an unknown call did not happen. It is remembered for a while, since a late
/// answer may yet prove them wrong. Its approval stays spent: that was for one attempt, which was made.
pub(super) fn write_off(ledger: &mut dyn Ledger, started: Started) -> Result<()> {
    let started = Started { approval: None, ..started };
    lapsing::save(ledger, &written_off_key(started.id), &started, Some(KEPT_FOR_A_KEY))?;
    resolve(ledger, &started, Ending::unattended(Cause::NotSent))
}

fn written_off_key(id: ActionId) -> String {
    format!("written-off/{id}")
}

fn set_unknown(ledger: &mut dyn Ledger, started: &Started, is_unknown: bool) -> Result<()> {
    let first = RecordedDecision::of(ledger, started.id)?;
    let unknown = |yes: bool| yes.then_some(State::Unknown);
    standing::shift(ledger, first.caller(), unknown(!is_unknown), unknown(is_unknown))?;
    if started.repeatable { Ok(()) } else { repeats::set_doubt(ledger, started, &first, is_unknown) }
}

fn finish(
    ledger: &mut dyn Ledger,
    started: &Started,
    Ending { cause, kept, unseen, .. }: Ending,
) -> Result<()> {
    started.locks.iter().try_for_each(|lock| locks::release(ledger, lock, started.attempt))?;
    if cause == Cause::NotSent {
        started.reserved.iter().try_for_each(|reserved| budgets::release(ledger, reserved))?;
        started.keys.iter().try_for_each(|key| idempotency::free(ledger, key, started.id))?;
        if let Some(request) = &started.approval
            && request.restore(ledger)?
        {
            ledger.append(leaf_about(Kind::Approval, started.id, State::Approved), None)?;
        }
        return Ok(());
    }
    started
        .keys
        .iter()
        .try_for_each(|key| idempotency::keep(ledger, key, started.key_use(), started.window))?;
    let doubtful = matches!(cause, Cause::ToolError | Cause::Rejected);
    let unseen =
        unseen && !matches!(cause, Cause::InputRequired | Cause::ClientNotReady) && !started.repeatable;
    if unseen || doubtful && !started.repeatable {
        repeats::remember(
            ledger,
            &started.call,
            &Ended { id: started.id, state: cause.state(started.effect), doubtful, unseen },
        )?;
    }
    let keep_for = (started.is_kept || !started.keys.is_empty())
        .then_some(KEPT_FOR_A_KEY)
        .or(unseen.then_some(repeats::MEMORY));
    match kept.zip(keep_for) {
        Some((outcome, time)) => lapsing::save(ledger, &kept_key(started.id), &outcome, Some(time)),
        None => Ok(()),
    }
}

pub(super) fn kept(view: &dyn View, id: ActionId, now: Timestamp) -> Result<Option<Outcome>> {
    lapsing::load(view, &kept_key(id), now)
}

pub(super) fn forget_kept(ledger: &mut dyn Ledger, id: ActionId) {
    ledger.put(&kept_key(id), None);
}

fn kept_key(id: ActionId) -> String {
    format!("{KEPT_PREFIX}{id}")
}
