//! A grant's budgets. Each is an [account](super::budgets), and a charge goes to the grant's and to every ancestor's.

use rust_decimal::{Decimal, prelude::ToPrimitive};
use sayso_evidence::Hash;
use serde_json::Value;

use super::{
    Cause, Ending, Granted, Kind, Ledger, Result, View, append,
    budgets::{self, Reserved},
    grants::{self, Lineage},
    leaf_of_grant, refuse,
    running::Started,
};
use crate::{
    Call, Caller, GrantId, Reason, Refusal, Span,
    grant::{Amounts, Grant, Limits, Meter, seconds},
    tool::fingerprint,
};

const SLOTS: &str = "children";
/// A call is never cut short, which would leave a write unknown. So it holds this much, and is charged what it took.
const HELD_FOR_A_CALL: Span = Span::seconds(1);

fn account(id: GrantId, meter: &str) -> Hash {
    // No budget of the config's has an empty name.
    fingerprint::of(&["", &id.to_string(), meter], &Value::Null)
}

pub(super) fn used(view: &dyn View, id: GrantId) -> Result<Amounts> {
    let mut used = Amounts::new();
    for &meter in Meter::ALL {
        let amount = budgets::used(view, &account(id, meter.as_str()))?.normalize();
        used.extend((!amount.is_zero()).then_some((meter, amount)));
    }
    Ok(used)
}

/// Of each meter that has a limit, the least that any of these grants has left.
pub(super) fn left(view: &dyn View, lineage: &Lineage) -> Result<Amounts> {
    let mut left = Amounts::new();
    for link in &lineage.0 {
        for (meter, limit) in Meter::ALL.iter().filter_map(|&meter| Some((meter, link.budget.of(meter)?))) {
            let own = (limit - budgets::used(view, &account(link.id, meter.as_str()))?)
                .max(Decimal::ZERO)
                .normalize();
            left.entry(meter).and_modify(|least| *least = own.min(*least)).or_insert(own);
        }
    }
    Ok(left)
}

fn exceeded(meter: Meter, left: Decimal, wanted: Option<Decimal>) -> Refusal {
    let wanted = wanted.map_or(String::new(), |amount| format!(", and this takes {}", amount.normalize()));
    let advice =
        if meter == Meter::Concurrency { "Wait for a call to end" } else { "Stop, and tell the user" };
    Refusal::new(
        Reason::BudgetExceeded,
        format!("this grant's budget of `{meter}` has {left} left{wanted}. {advice}"),
    )
}

/// The refusal, if `demand` does not fit.
fn check(view: &dyn View, lineage: &Lineage, demand: &Amounts) -> Result<Option<Refusal>> {
    Ok(left(view, lineage)?.into_iter().find_map(|(meter, left)| match (meter, demand.get(&meter)) {
        (Meter::Time, Some(_)) => left.is_zero().then(|| exceeded(meter, left, None)),
        (_, Some(&amount)) => (amount > left).then(|| exceeded(meter, left, Some(amount))),
        (_, None) => None,
    }))
}

/// The refusal, if a child asks for a budget of which nothing is left.
pub(super) fn check_any_left(view: &dyn View, parent: GrantId, asked: &Limits) -> Result<Option<Refusal>> {
    let is_wanted = |meter| meter != Meter::Concurrency && asked.of(meter) > Some(Decimal::ZERO);
    let spent = left(view, &Lineage::of(view, parent)?)?
        .into_iter()
        .find(|&(meter, left)| left.is_zero() && is_wanted(meter));
    Ok(spent.map(|(meter, left)| exceeded(meter, left, None)))
}

fn whole_demand(grant: &Grant, own: &Amounts) -> Amounts {
    // A worker is charged for all of its time, calls included.
    let time = if grant.work.is_some() { Decimal::ZERO } else { seconds(HELD_FOR_A_CALL) };
    own.clone().into_iter().chain([(Meter::Time, time), (Meter::Concurrency, Decimal::ONE)]).collect()
}

pub(super) fn check_call(view: &dyn View, caller: &Caller, call: &Call) -> Result<Option<Refusal>> {
    let Some((grant, demand)) = caller.grant.as_ref().zip(call.demand.as_ref()) else { return Ok(None) };
    let invalid = |why: &str| {
        Ok(Some(Refusal::new(
            Reason::InvalidAmount,
            format!("the call cannot be charged to its grant: {why}"),
        )))
    };
    match demand {
        Err(why) => invalid(why),
        Ok(own) if grant.budget.money.is_some() && !own.contains_key(&Meter::Money) => {
            invalid("that has a budget of money, and the model has no `price` in the config")
        }
        Ok(own) => check(view, &Lineage::of(view, grant.id)?, &whole_demand(grant, own)),
    }
}

pub(super) fn reserve_call(ledger: &mut dyn Ledger, caller: &Caller, call: &Call) -> Result<Vec<Reserved>> {
    match (&caller.grant, &call.demand) {
        (Some(grant), Some(Ok(own))) => charge(ledger, grant.id, &whole_demand(grant, own)),
        _ => Ok(Vec::new()),
    }
}

/// Time and concurrency are counted only where they are limited.
fn charge(ledger: &mut dyn Ledger, id: GrantId, amounts: &Amounts) -> Result<Vec<Reserved>> {
    let mut reserved = Vec::new();
    for link in Lineage::of(ledger, id)?.0 {
        for (&meter, &amount) in amounts {
            if !amount.is_zero() && (meter < Meter::Time || link.budget.of(meter).is_some()) {
                reserved.push(budgets::charge(
                    ledger,
                    account(link.id, meter.as_str()),
                    amount,
                    Some(meter),
                )?);
            }
        }
    }
    Ok(reserved)
}

/// Makes what a call reserved what it took, where that is known.
pub(super) fn settle(ledger: &mut dyn Ledger, started: &mut Started, ending: &Ending) -> Result<()> {
    // A process may be found dead long after it died.
    let since = started.since.filter(|_| ending.cause != Cause::ProcessEnded);
    let elapsed = since.map(|since| seconds(Span::of_millis((ledger.now().0 - since.0).max(0))));
    for reserved in &mut started.reserved {
        let took = match reserved.meter {
            Some(meter @ (Meter::Tokens | Meter::Money)) => ending.used.map(|used| used.of(meter)),
            Some(Meter::Time) => elapsed,
            Some(Meter::Concurrency) => Some(Decimal::ZERO),
            Some(Meter::ToolCalls) | None => None,
        };
        took.map_or(Ok(()), |took| budgets::settle(ledger, reserved, took))?;
    }
    Ok(())
}

/// Charges what a grant's holder is about to spend out of sayso's sight: all of it, or none.
pub fn spend(ledger: &mut dyn Ledger, holder: &Caller, amounts: &Amounts) -> Granted<()> {
    let Some(grant) = &holder.grant else { return Ok(Ok(())) };
    let lineage = Lineage::of(ledger, grant.id)?;
    if let Some(refusal) =
        grants::check_unhalted(ledger, holder, ledger.now())?.or(check(ledger, &lineage, amounts)?)
    {
        return refuse(ledger, Kind::Usage, holder, refusal);
    }
    charge(ledger, grant.id, amounts)?;
    append(ledger, leaf_of_grant(Kind::Usage, holder, "declared"), amounts).map(|_| Ok(()))
}

/// Charges a worker for more of its time.
pub fn charge_worker(ledger: &mut dyn Ledger, grant: &Grant, took: Span) -> Result<()> {
    if grant.budget.time.is_some() {
        charge(ledger, grant.id, &[(Meter::Time, seconds(took))].into())?;
    }
    Ok(())
}

/// Starts a later attempt's accounts where the last one's stood. Their ancestors have been charged already.
pub(super) fn carry_over(ledger: &mut dyn Ledger, from: GrantId, to: GrantId) -> Result<()> {
    let mut spent = used(ledger, from)?.into_iter().filter(|(meter, _)| *meter != Meter::Concurrency);
    spent.try_for_each(|(meter, amount)| {
        budgets::charge(ledger, account(to, meter.as_str()), amount, None).map(drop)
    })
}

pub(super) fn slots_left(view: &dyn View, grant: &Grant) -> Result<u32> {
    let taken = budgets::used(view, &account(grant.id, SLOTS))?;
    Ok(grant.children.saturating_sub(taken.to_u32().unwrap_or(u32::MAX)))
}

pub(super) fn take_slot(ledger: &mut dyn Ledger, parent: GrantId) -> Result<()> {
    budgets::charge(ledger, account(parent, SLOTS), Decimal::ONE, None).map(drop)
}

pub(super) fn close(ledger: &mut dyn Ledger, id: GrantId) {
    Meter::ALL
        .iter()
        .map(|meter| meter.as_str())
        .chain([SLOTS])
        .for_each(|it| budgets::close(ledger, &account(id, it)));
}
