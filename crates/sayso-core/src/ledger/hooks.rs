//! A coding agent's call is two processes: one hook before it and one after. This is how the second finds what the first began.

use sayso_evidence::Hash;
use serde::{Deserialize, Serialize};

use super::{
    Cause, Ending, Ledger, Result, Ticket, approvals, lapsing,
    review::{self, Act, Review},
    settle,
};
use crate::{ActionId, Applied, Approver, Caller, Span, config::Effect};

const MEMORY: Span = Span::seconds(24 * 3600);

#[derive(Clone, Serialize, Deserialize)]
pub enum Begun {
    Running(Ticket),
    /// The host asks this person, and runs the tool only on a yes.
    Asked(ActionId, Effect, Approver),
}

/// `call` is whatever the host's two hooks have in common.
pub fn begin(ledger: &mut dyn Ledger, caller: &Caller, call: &str, begun: &Begun) -> Result<()> {
    lapsing::save(ledger, &key(caller, call), begun, Some(MEMORY))
}

/// Returns the action, and whether the host's prompt approved it. Such an approval is spent in the same transaction, so nothing else can claim it.
pub fn end(
    ledger: &mut dyn Ledger,
    applied: &Applied,
    (caller, call): (&Caller, &str),
    cause: Cause,
) -> Result<Option<(ActionId, bool)>> {
    let key = key(caller, call);
    let Some(begun) = lapsing::load(ledger, &key, ledger.now())? else { return Ok(None) };
    ledger.put(&key, None);
    let (ticket, approved) = match begun {
        Begun::Running(ticket) => (ticket, false),
        Begun::Asked(id, effect, approver) => {
            // It has run, even if the request has lapsed meanwhile.
            review::review(
                ledger,
                applied,
                &approver,
                &Review { id, act: Act::Approve, note: None, shown: None },
            )?;
            approvals::find(ledger, id)?.iter().try_for_each(|request| request.claim(ledger))?;
            (Ticket { id, effect, start: None }, true)
        }
    };
    settle(ledger, ticket, Ending::unattended(cause)).map(|_| Some((ticket.id, approved)))
}

fn key(caller: &Caller, call: &str) -> String {
    format!("hook/{}", Hash::of(&[format!("{}\n{}\n{call}", caller.name, caller.run).as_bytes()]))
}
