//! Records a decision, after the gates that depend on shared state.

use std::borrow::Cow;

use sayso_evidence::Leaf;

use super::{Inputs, Kind, Ledger, Result, applied, keys, leaf};
use crate::{ActionId, Call, Decision, Reason, Refusal, Ruling, Verdict, config::Mode, decide::Matter};

pub enum Committed {
    Cleared(Cleared),
    Stopped(Stopped),
    /// Another version was applied meanwhile. Nothing was recorded: decide again.
    Stale,
}

/// A call that may run once the transaction that cleared it is on disk. Only [`commit`] makes one.
#[derive(Debug)]
pub struct Cleared {
    id: ActionId,
    call: Call,
    ruling: Ruling,
}

impl Cleared {
    pub fn id(&self) -> ActionId {
        self.id
    }

    pub fn call(&self) -> &Call {
        &self.call
    }

    /// Anything but an allow means that the server is only observed.
    pub fn ruling(&self) -> &Ruling {
        &self.ruling
    }
}

#[derive(Clone, Debug)]
pub struct Stopped {
    pub id: ActionId,
    pub ruling: Ruling,
}

pub fn commit(ledger: &mut dyn Ledger, mut decision: Decision) -> Result<Committed> {
    if applied::version(ledger)? != decision.applied.version() {
        return Ok(Committed::Stale);
    }
    if let Some(digest) = &decision.caller.key
        && keys::live(ledger, digest)?.is_none()
    {
        decision.ruling = Ruling::of_refusal(Refusal::new(Reason::KeyRevoked, "this token was revoked"));
    }
    let id = ActionId::new(ledger.size()?, ledger.random());
    record(ledger, id, &decision)?;
    let runs = decision.ruling.verdict == Verdict::Allow || decision.is_observed();
    Ok(match decision.matter {
        Matter::Admitted(call) if runs => Committed::Cleared(Cleared { id, call, ruling: decision.ruling }),
        Matter::Admitted(_) | Matter::Refused(_) => {
            Committed::Stopped(Stopped { id, ruling: decision.ruling })
        }
    })
}

fn record(ledger: &mut dyn Ledger, id: ActionId, decision: &Decision) -> Result<u64> {
    let Decision { applied, caller, ruling, .. } = decision;
    let call = decision.call();
    let payload = Inputs {
        args: decision.recorded_args.as_deref().or(call.map(Call::args_json)).map(Cow::Borrowed),
        resources: call.map_or(&[][..], Call::resources).into(),
        environment: call.map(|call| call.environment().into()),
        roles: applied.config().roles_of(&caller.name).into(),
        now: decision.now,
        via: call.and_then(Call::via).map(Cow::from),
        message: ruling.message.as_str().into(),
        detail: ruling.detail.as_deref().map(Cow::from),
    };
    let leaf = Leaf {
        applied: Some(applied.version()),
        caller: Some(caller.name.to_string()),
        engine: Some(env!("CARGO_PKG_VERSION").into()),
        gate: Some(ruling.gate().to_string()),
        id: Some(id.to_string()),
        mode: decision.is_observed().then(|| Mode::Observe.to_string()),
        reason: Some(ruling.reason.to_string()),
        rules: Some(ruling.rules.clone()),
        run: Some(caller.run.to_string()),
        source: Some(caller.source.to_string()),
        tool: match &decision.matter {
            Matter::Admitted(call) => Some(call.tool().name().to_owned()),
            Matter::Refused(named) => named.clone(),
        },
        verdict: Some(ruling.verdict.to_string()),
        ..leaf(Kind::Decision)
    };
    ledger.append(leaf, Some(serde_json::to_string(&payload)?))
}
