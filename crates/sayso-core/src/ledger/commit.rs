//! Records a decision, and makes the changes that go with it.

use std::borrow::Cow;

use sayso_evidence::Leaf;

use super::{
    Cause, Inputs, Kind, Ledger, Outcome, Process, Result, Ticket, applied, approvals, attempts, budgets,
    by_caller,
    gates::{self, Plan, Step},
    idempotency, leaf, leaf_about, leases, locks, memory, meters, outcome,
    running::{Holder, Started},
    save, status, steps,
};
use crate::{
    ActionId, Call, Caller, Decision, Reason, Recalled, Ruling, State, Timestamp, Verdict,
    config::{Effect, Mode},
    decide::Matter,
    provenance::Origin,
};

const NOT_APPLICABLE: &str = "not_applicable";

pub enum Committed {
    Cleared(Cleared),
    Stopped(Stopped),
    Repeated(Repeated),
    /// The call that has its idempotency key is running. Nothing was recorded: wait, and decide again.
    Await(ActionId),
    /// Another version was applied meanwhile, another write took its lock, or it needs fresh facts after
    /// all. Nothing was recorded: decide again.
    Stale,
}

/// A call that may run once the transaction that cleared it is on disk. Only this module makes one.
#[derive(Debug)]
pub struct Cleared {
    pub(super) ticket: Ticket,
    pub(super) call: Box<Call>,
    pub(super) ruling: Ruling,
    pub(super) deadline: Timestamp,
    pub(super) is_single: bool,
}

impl Cleared {
    pub fn ticket(&self) -> Ticket {
        self.ticket
    }

    pub fn call(&self) -> &Call {
        &self.call
    }

    /// Anything but an allow means that the server is only observed.
    pub fn ruling(&self) -> &Ruling {
        &self.ruling
    }

    /// For a hosted tool: with no outcome by then, it is unknown.
    pub fn deadline(&self) -> Timestamp {
        self.deadline
    }

    /// Whether it has spent an approval, a key or a budget, so that the same call again is not free.
    pub fn is_single(&self) -> bool {
        self.is_single
    }
}

/// Denied, or waiting for a person.
#[derive(Clone, Debug)]
pub struct Stopped {
    pub id: ActionId,
    pub state: State,
    pub ruling: Ruling,
    /// When a waiting call's request lapses.
    pub expires: Option<Timestamp>,
    /// Whether this call opened that request, so that somebody should be told.
    pub is_new_request: bool,
}

/// A call that is given an earlier action's answer.
#[derive(Debug)]
pub struct Repeated {
    pub id: ActionId,
    pub state: State,
    pub ruling: Ruling,
    /// None if there was no answer, or it is no longer kept.
    pub outcome: Option<Outcome>,
}

/// Also returns the `seq` of its record. `process` is the one that would run the call.
pub fn commit(ledger: &mut dyn Ledger, decision: Decision, process: &Process) -> Result<(Committed, u64)> {
    if applied::version(ledger)? != decision.applied.version() {
        return Ok((Committed::Stale, 0));
    }
    let plan = gates::plan(ledger, &decision, process)?;
    if let Some((recalled, call)) = decision.recalled.as_ref().zip(decision.call()) {
        // A repeat shows the result too, and a yes at a coding agent's own prompt is followed by no second decision.
        let may_show = matches!(plan.step, Step::Run(_) | Step::Repeat(..))
            || call.tool().is_agent() && matches!(plan.step, Step::Ask | Step::Join(..));
        let labels = decision.applied.labels_of(call.tool(), call.parts()).filter(|_| may_show);
        memory::label(ledger, recalled.memory.labelled(), labels)?;
    }
    let ttl = decision.call().map(|call| ledger.now() + call.tool().config().approval.ttl());
    let (known, state, expires) = match &plan.step {
        Step::Await(id) => return Ok((Committed::Await(*id), 0)),
        Step::Again => return Ok((Committed::Stale, 0)),
        Step::Repeat(id, state) => {
            // Another run's write, perhaps. Its task must wait for it all the same.
            if let Some(call) = decision.call().filter(|_| *state == State::Unknown) {
                attempts::note(ledger, &decision.caller, *id, call, *state)?;
            }
            return repeat(ledger, &decision.caller, *id, *state);
        }
        Step::Deny(None) => (None, State::Denied, None),
        Step::Deny(id) => (*id, State::Rejected, None),
        Step::Ask => (None, State::Waiting, ttl),
        Step::Join(id, until) => (Some(*id), State::Waiting, Some(*until)),
        Step::Run(request) => (request.as_ref().map(|request| request.id), State::Running, None),
    };
    let id = known.unwrap_or(ActionId::new(ledger.size()?, ledger.random()));
    let seq = record(ledger, id, &decision, &plan, expires)?;
    if let (Step::Ask, Some(call)) = (&plan.step, decision.call()) {
        approvals::open(ledger, id, &decision, call, &plan.ruling)?;
    }
    if let (Step::Ask | Step::Join(..) | Step::Run(_), Some(call)) = (&plan.step, decision.call()) {
        attempts::note(ledger, &decision.caller, id, call, state)?;
        steps::note(ledger, id, call, state)?;
    }
    if let Some(Recalled { memory, targets, .. }) = decision.recalled.as_deref() {
        memory.note(ledger, &decision.findings.vouched, Origin::Record)?;
        if matches!(plan.step, Step::Run(_)) {
            memory.note(
                ledger,
                targets.iter().filter(|_| plan.approval == Some(Reason::ApprovalValidated)),
                Origin::Approved,
            )?;
        }
    }
    let committed = match (plan.step, decision.matter) {
        (Step::Run(request), Matter::Admitted(call)) => Committed::Cleared(start(
            ledger,
            id,
            (&decision.caller, call),
            (request, decision.locks),
            plan.ruling,
            process,
        )?),
        (step, _) => Committed::Stopped(Stopped {
            id,
            state,
            ruling: plan.ruling,
            expires,
            is_new_request: matches!(step, Step::Ask),
        }),
    };
    Ok((committed, seq))
}

/// Spends all that the call spends, and notes that it is running.
fn start(
    ledger: &mut dyn Ledger,
    id: ActionId,
    (caller, call): (&Caller, Box<Call>),
    (request, seen): (Option<approvals::Request>, Option<locks::Seen>),
    ruling: Ruling,
    process: &Process,
) -> Result<Cleared> {
    let tool = call.tool();
    request.iter().try_for_each(|request| request.claim(ledger))?;
    // The call may have asked with one key, and be claimed with another or none.
    let mut keys = Vec::from_iter(call.key);
    if let Some(asked_with) =
        request.as_ref().and_then(|request| request.key).filter(|key| Some(*key) != call.key)
    {
        keys.extend(idempotency::find(ledger, &asked_with, ledger.now())?.is_none().then_some(asked_with));
    }
    let charges = call.charges.iter().flatten();
    let mut reserved: Vec<_> = charges
        .map(|charge| budgets::reserve(ledger, &tool.budgets()[charge.budget].1, charge))
        .collect::<Result<_>>()?;
    reserved.extend(meters::reserve_call(ledger, caller, &call)?);
    let is_in_task = caller.grant.as_ref().is_some_and(|grant| grant.work.is_some());
    let is_kept = call.step.is_some() || is_in_task && call.guards_repeats();

    let (effect, deadline) = (call.effect(), ledger.now() + tool.timeout());
    let is_single = request.is_some() || call.key.is_some() || call.step.is_some() || !reserved.is_empty();
    // Nothing depends on how a plain read ends.
    let mut ticket = Ticket { id, effect, start: None };
    if effect == Effect::Write || is_single || tool.is_hosted() {
        let holder = if tool.is_hosted() { Holder::Host(deadline) } else { Holder::Process(process.id) };
        let (repeatable, approval) = (!call.guards_repeats(), request.map(Box::new));
        let attempt = ledger.random();
        let started = Started {
            id,
            attempt,
            locks: seen.map_or(Ok(Vec::new()), |seen| locks::take(ledger, &seen, id, attempt, process))?,
            call: call.fingerprint,
            effect,
            holder,
            repeatable,
            keys,
            window: tool.config().idempotency.as_ref().and_then(|settings| settings.window),
            since: (!reserved.is_empty()).then(|| ledger.now()),
            reserved,
            is_kept,
            approval,
            probed: None,
        };
        save(ledger, &started.running_key(), &started)?;
        started.keys.iter().try_for_each(|key| idempotency::take(ledger, key, started.key_use(), None))?;
        ticket = started.ticket();
        match holder {
            Holder::Process(_) => leases::renew(ledger, process)?,
            Holder::Host(deadline) => super::lapsing::remind(ledger, &started.running_key(), deadline),
        }
    }
    Ok(Cleared { ticket, call, ruling, deadline, is_single })
}

fn repeat(ledger: &mut dyn Ledger, caller: &Caller, id: ActionId, state: State) -> Result<(Committed, u64)> {
    let ruling = Ruling::new(Verdict::Allow, Reason::Repeat, String::new());
    let status = if state == State::Unknown { status::of(ledger, id, ledger.now())? } else { None };
    let outcome = match status.and_then(|status| status.cause?.parse::<Cause>().ok()) {
        Some(cause) => Some(Outcome::without_answer(cause, cause.as_str().replace('_', " "))),
        None => outcome::kept(ledger, id, ledger.now())?,
    };
    let seq = ledger.append(by_caller(caller, leaf_about(Kind::Repeat, id, state)), None)?;
    Ok((Committed::Repeated(Repeated { id, state, ruling, outcome }), seq))
}

fn record(
    ledger: &mut dyn Ledger,
    id: ActionId,
    decision: &Decision,
    plan: &Plan,
    expires: Option<Timestamp>,
) -> Result<u64> {
    let (Decision { applied, caller, findings, .. }, ruling, call) =
        (decision, &plan.ruling, decision.call());
    let claimed =
        if let (Step::Run(request), Some(_)) = (&plan.step, plan.approval) { request.as_ref() } else { None };
    let payload = Inputs {
        args: decision.recorded_args.as_deref().or(call.map(Call::args_json)).map(Cow::Borrowed),
        resources: call.map_or(&[][..], Call::resources).into(),
        parts: call.map_or(&[][..], Call::parts).into(),
        environment: call.map(|call| call.environment().into()),
        roles: applied.config().roles_of(&caller.name).into(),
        now: decision.now,
        via: call.and_then(Call::via).map(Cow::from),
        justification: decision.justification.as_deref().map(Cow::from),
        expect: decision.claims.as_slice().into(),
        facts: findings.facts.as_ref().filter(|_| !findings.fetches.is_empty()).map(Cow::Borrowed),
        provenance: decision.recalled.as_ref().map(|it| Cow::Borrowed(&it.provenance)),
        fetches: findings.fetches.as_slice().into(),
        locks: decision.locks.as_ref().map_or(&[][..], |seen| &seen.names).into(),
        key: call.and_then(|call| call.key),
        budgets: plan.budgets.clone(),
        approvers: claimed
            .iter()
            .flat_map(|request| &request.votes)
            .map(|(approver, _)| approver.name.clone())
            .collect(),
        expires,
        message: ruling.message.as_str().into(),
        detail: ruling.detail.as_deref().map(Cow::from),
    };
    let leaf = Leaf {
        applied: Some(applied.version()),
        approval: Some(plan.approval.map_or(NOT_APPLICABLE, |status| status.as_str()).into()),
        engine: Some(env!("CARGO_PKG_VERSION").into()),
        gate: Some(ruling.gate().as_str().into()),
        id: Some(id.to_string()),
        mode: plan.observed.then(|| Mode::Observe.to_string()),
        reason: Some(ruling.reason.as_str().into()),
        rules: Some(ruling.rules.clone()),
        tool: match &decision.matter {
            Matter::Admitted(call) => Some(call.tool().name().to_owned()),
            Matter::Refused(named) => named.clone(),
        },
        verdict: Some(ruling.verdict.as_str().into()),
        ..by_caller(caller, leaf(Kind::Decision))
    };
    ledger.append(leaf, Some(serde_json::to_string(&payload)?))
}
