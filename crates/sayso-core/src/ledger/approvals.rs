//! Requests for approval: opened by a call that asks, joined by its repeats, claimed once.

use sayso_evidence::{Hash, Leaf};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    Kind, Ledger, RecordedDecision, Result, View,
    idempotency::{self, Used},
    lapsing, leaf_about, load, load_all, review, save, standing, upkeep,
};
use crate::{
    ActionId, Approver, Call, Decision, Reason, Ruling, Span, State, Timestamp, facts, tool::fingerprint,
};

pub(super) const PREFIX: &str = "request/";
/// How long a repeat of the call is told how its request ended.
const ENDING_MEMORY: Span = Span::seconds(24 * 3600);
/// How long an approver is told that the same call has already run on an approval.
const RUN_MEMORY: Span = Span::seconds(30 * 24 * 3600);

/// A request that is waiting or approved.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Request {
    pub id: ActionId,
    pub caller: String,
    pub binding: Hash,
    pub call: Hash,
    pub key: Option<Hash>,
    /// The rules that asked, and what the caller was told of them.
    pub rules: Vec<String>,
    pub why: String,
    pub needed: usize,
    pub ttl: Span,
    /// It counts up to this time, and not at it: `ttl` after it was asked, or after its first vote.
    pub until: Timestamp,
    pub votes: Vec<(Approver, Timestamp)>,
    /// Whether the last to try had no authority.
    pub refused: bool,
}

/// What a binding leads to.
#[derive(Serialize, Deserialize)]
struct Latest {
    id: ActionId,
    /// Set once the request has ended unclaimed.
    ended: Option<State>,
}

impl Request {
    pub fn state(&self) -> State {
        if self.votes.len() >= self.needed { State::Approved } else { State::Waiting }
    }

    /// Writes it. `was` is its state as last written.
    pub fn store(&self, ledger: &mut dyn Ledger, was: Option<State>) -> Result<()> {
        standing::shift(ledger, &self.caller, was, Some(self.state()))?;
        lapsing::remind(ledger, &key(self.id), self.until);
        lapsing::save(ledger, &binding_key(&self.binding), &Latest { id: self.id, ended: None }, None)?;
        save(ledger, &key(self.id), self)
    }

    fn remove(&self, ledger: &mut dyn Ledger) -> Result<()> {
        ledger.put(&key(self.id), None);
        ledger.put(&binding_key(&self.binding), None);
        self.key.iter().try_for_each(|key| idempotency::free(ledger, key, self.id))?;
        standing::shift(ledger, &self.caller, Some(self.state()), None)
    }

    /// Ends it unclaimed. Whoever calls this records why.
    pub fn close(&self, ledger: &mut dyn Ledger, state: State) -> Result<()> {
        self.remove(ledger)?;
        if state == State::Rejected {
            let until = ledger.now() + ENDING_MEMORY;
            standing::note_rejection(ledger, &self.caller, until)?;
        }
        let latest = Latest { id: self.id, ended: Some(state) };
        lapsing::save(ledger, &binding_key(&self.binding), &latest, Some(ENDING_MEMORY))
    }

    pub fn lapse(&self, ledger: &mut dyn Ledger, status: Reason) -> Result<()> {
        let leaf = Leaf {
            approval: Some(status.to_string()),
            ..leaf_about(Kind::Approval, self.id, State::Expired)
        };
        ledger.append(leaf, None)?;
        self.close(ledger, State::Expired)
    }

    /// Spends it. This is in the transaction that records the call's start, so it happens once.
    pub fn claim(&self, ledger: &mut dyn Ledger) -> Result<()> {
        self.remove(ledger)?;
        lapsing::save(ledger, &ran_key(&self.call), &self.id, Some(RUN_MEMORY))
    }

    /// Gives it back, after a call that certainly never left. False if the call was asked anew meanwhile.
    pub fn restore(&self, ledger: &mut dyn Ledger) -> Result<bool> {
        let is_free = lapsing::load::<Latest>(ledger, &binding_key(&self.binding), ledger.now())?.is_none();
        if is_free && self.state() == State::Approved {
            ledger.put(&ran_key(&self.call), None);
            self.store(ledger, None)?;
            return Ok(true);
        }
        Ok(false)
    }
}

pub(super) enum Found {
    /// There is no open request, and this is how the last one stood.
    Nothing(Reason),
    Rejected(ActionId),
    /// The call joins it, and this is why it is not enough yet.
    Waiting(Request, Reason),
    Approved(Request),
}

/// How things stand for a call that `ask` says needs a person.
pub(super) fn check(
    ledger: &mut dyn Ledger,
    decision: &Decision,
    call: &Call,
    ask: &Ruling,
) -> Result<Found> {
    let (binding, now) = (binding_key(&call.binding(&decision.caller)), ledger.now());
    let mut request = match lapsing::load::<Latest>(ledger, &binding, now)? {
        None => return Ok(Found::Nothing(Reason::ApprovalMissing)),
        // The agent is told once. If it then insists, the approver is asked again.
        Some(Latest { id, ended: Some(State::Rejected) }) => {
            ledger.put(&binding, None);
            return Ok(Found::Rejected(id));
        }
        Some(Latest { ended: Some(State::Revoked), .. }) => {
            return Ok(Found::Nothing(Reason::ApprovalRevoked));
        }
        Some(Latest { id, .. }) => match find(ledger, id)? {
            Some(request) => request,
            None => return Ok(Found::Nothing(Reason::ApprovalExpired)),
        },
    };
    let (was, is_covered) = (request.state(), ask.rules.iter().all(|rule| request.rules.contains(rule)));
    if now >= request.until
        || was == State::Approved && !is_covered
        || have_facts_moved(ledger, &request, decision, call)?
    {
        let status = if now >= request.until { Reason::ApprovalExpired } else { Reason::ApprovalInvalid };
        return request.lapse(ledger, status).map(|()| Found::Nothing(status));
    }
    if !is_covered {
        (request.rules, request.why, request.votes) = (ask.rules.clone(), ask.message.clone(), Vec::new());
    }
    if !request.votes.is_empty() {
        let (first, votes) = (RecordedDecision::of(ledger, request.id)?, std::mem::take(&mut request.votes));
        for (approver, at) in votes {
            match review::authorise(
                ledger,
                &decision.applied,
                &approver,
                review::APPROVE,
                (&first, decision.findings.facts.as_ref()),
                now,
            )? {
                Ok(_) => request.votes.push((approver, at)),
                Err(_) => request.refused = true,
            }
        }
    }
    request.needed = request.needed.max(call.tool().config().approval.count());
    let status = match request.state() {
        State::Approved if request.votes.iter().all(|(_, at)| *at <= now) => {
            return Ok(Found::Approved(request));
        }
        State::Approved => Reason::ApprovalNotYetValid,
        _ if request.refused => Reason::UnauthorizedApprover,
        _ => Reason::ApprovalMissing,
    };
    request.store(ledger, Some(was)).map(|()| Found::Waiting(request, status))
}

/// Held against the request's first decision, even while it waits: so whenever the approver looked, they
/// saw these values.
fn have_facts_moved(view: &dyn View, request: &Request, decision: &Decision, call: &Call) -> Result<bool> {
    let paths = call.tool().config().approval.unchanged();
    if paths.is_empty() {
        return Ok(false);
    }
    let (then, now) =
        (RecordedDecision::of(view, request.id)?.inputs.facts, decision.findings.facts.as_ref());
    let digest = |facts: Option<&Value>, path| Some(fingerprint::of(&[], facts::at(facts?, path)?));
    Ok(paths.iter().any(|path| digest(then.as_deref(), path) != digest(now, path)))
}

/// How things stand for a call that no longer asks. A rejection is still told, and an open request
/// is `Approved`: the call runs under its id, so that none is left to claim again.
pub(super) fn check_unasked(ledger: &mut dyn Ledger, binding: &Hash) -> Result<Found> {
    Ok(match lapsing::load::<Latest>(ledger, &binding_key(binding), ledger.now())? {
        Some(Latest { id, ended: Some(State::Rejected) }) => {
            ledger.put(&binding_key(binding), None);
            Found::Rejected(id)
        }
        Some(Latest { id, .. }) if let Some(request) = find(ledger, id)? => Found::Approved(request),
        _ => Found::Nothing(Reason::ApprovalMissing),
    })
}

pub(super) fn has_room(ledger: &mut dyn Ledger, caller: &str, max: u32) -> Result<bool> {
    if standing::of(ledger, caller)?.waiting >= max {
        upkeep::tend_due(ledger)?;
    }
    Ok(standing::of(ledger, caller)?.waiting < max)
}

pub(super) fn open(
    ledger: &mut dyn Ledger,
    id: ActionId,
    decision: &Decision,
    call: &Call,
    ask: &Ruling,
) -> Result<()> {
    let settings = &call.tool().config().approval;
    let request = Request {
        id,
        caller: decision.caller.name.to_string(),
        binding: call.binding(&decision.caller),
        call: call.fingerprint,
        key: call.key,
        rules: ask.rules.clone(),
        why: ask.message.clone(),
        needed: settings.count(),
        ttl: settings.ttl(),
        until: ledger.now() + settings.ttl(),
        votes: Vec::new(),
        refused: false,
    };
    call.key.iter().try_for_each(|key| {
        idempotency::take(ledger, key, Used { id, call: call.fingerprint, started: false }, None)
    })?;
    request.store(ledger, None)
}

pub(super) fn find(view: &dyn View, id: ActionId) -> Result<Option<Request>> {
    load(view, &key(id))
}

pub(super) fn all(view: &dyn View, limit: usize) -> Result<Vec<Request>> {
    load_all(view, PREFIX, limit)
}

/// The last action that ran this call on an approval.
pub(super) fn last_run(view: &dyn View, call: &Hash, now: Timestamp) -> Result<Option<ActionId>> {
    lapsing::load(view, &ran_key(call), now)
}

/// Records the lapsing of the request under `key`, if its time has come.
pub(super) fn tend(ledger: &mut dyn Ledger, key: &str) -> Result<()> {
    match load::<Request>(ledger, key)? {
        Some(request) if request.until <= ledger.now() => request.lapse(ledger, Reason::ApprovalExpired),
        _ => Ok(()),
    }
}

pub(super) fn key(id: ActionId) -> String {
    format!("{PREFIX}{id}")
}

fn binding_key(binding: &Hash) -> String {
    format!("binding/{binding}")
}

fn ran_key(call: &Hash) -> String {
    format!("ran/{call}")
}
