//! Budgets, reserved in the decision's transaction.
//!
//! An account is one entry with its total, and one for each thousandth of its window in which it was
//! charged. So a charge costs the same however many came before, and counts for its window and at
//! most a thousandth more.

use rust_decimal::Decimal;
use sayso_evidence::Hash;
use serde::{Deserialize, Serialize};

use super::{Ledger, Result, View, lapsing, load, save};
use crate::{
    Call, Reason, Ruling, Timestamp,
    config::{Budget, Over},
    grant::Meter,
    tool::Charge,
};

pub(super) const PREFIX: &str = "budget/";
const SLICES: i64 = 1000;

#[derive(Default, Serialize, Deserialize)]
struct Account {
    total: Decimal,
    /// When its oldest slice lapses.
    due: Option<Timestamp>,
}

/// A charge that was made, so that it can be given back.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Reserved {
    account: Hash,
    amount: Decimal,
    until: Option<Timestamp>,
    /// What it is settled by, or for a grant what it counts.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub meter: Option<Meter>,
}

/// What has been used of the charge's account, and the ruling if the charge does not fit.
pub(super) fn check(
    ledger: &mut dyn Ledger,
    call: &Call,
    charge: &Charge,
) -> Result<(Decimal, Option<Ruling>)> {
    let (name, budget) = &call.tool().budgets()[charge.budget];
    let used = current(ledger, &key(&charge.account))?.total;
    Ok((used, over_budget(name, budget, charge.amount, used)))
}

/// The ruling, if `amount` does not fit beside what is `used`.
pub(crate) fn over_budget(name: &str, budget: &Budget, amount: Decimal, used: Decimal) -> Option<Ruling> {
    if used.saturating_add(amount) <= budget.limit.0 {
        return None;
    }
    let (limit, left) = (budget.limit.0, (budget.limit.0 - used).max(Decimal::ZERO).normalize());
    let window = budget.window.map_or(String::new(), |window| format!(" in {window}"));
    let why = format!(
        "the budget `{name}` allows {limit}{window}, has {left} left, and this call takes {}",
        amount.normalize()
    );
    let cause = format!("budget:{name}");
    Some(match budget.over {
        Some(Over::Ask) => Ruling::ask(Reason::OverBudget, cause, why),
        Some(Over::Deny) | None => Ruling {
            rules: vec![cause],
            ..Ruling::deny(Reason::OverBudget, format!("{why}. Do not split it up; tell the user."))
        },
    })
}

pub(super) fn reserve(ledger: &mut dyn Ledger, budget: &Budget, charge: &Charge) -> Result<Reserved> {
    let until = budget.window.map(|window| {
        let slice = (window.millis() / SLICES).max(1);
        Timestamp(ledger.now().0 + (-ledger.now().0).rem_euclid(slice)) + window
    });
    let reserved = Reserved { account: charge.account, amount: charge.amount, until, meter: charge.meter };
    adjust(ledger, &reserved, charge.amount).map(|()| reserved)
}

/// On an account with no window.
pub(super) fn charge(
    ledger: &mut dyn Ledger,
    account: Hash,
    amount: Decimal,
    meter: Option<Meter>,
) -> Result<Reserved> {
    let reserved = Reserved { account, amount, until: None, meter };
    adjust(ledger, &reserved, amount).map(|()| reserved)
}

/// Of an account with no window.
pub(super) fn used(view: &dyn View, account: &Hash) -> Result<Decimal> {
    Ok(load::<Account>(view, &key(account))?.unwrap_or_default().total)
}

pub(super) fn close(ledger: &mut dyn Ledger, account: &Hash) {
    ledger.put(&key(account), None);
}

/// Makes a charge what the call really took, which may take the account past its limit.
pub(super) fn settle(ledger: &mut dyn Ledger, reserved: &mut Reserved, took: Decimal) -> Result<()> {
    let by = took - std::mem::replace(&mut reserved.amount, took);
    adjust(ledger, reserved, by)
}

/// For a call that certainly had no effect.
pub(super) fn release(ledger: &mut dyn Ledger, reserved: &Reserved) -> Result<()> {
    adjust(ledger, reserved, -reserved.amount)
}

/// For one that turns out to have had an effect after all. It may take the account past its limit.
pub(super) fn charge_again(ledger: &mut dyn Ledger, reserved: &Reserved) -> Result<()> {
    adjust(ledger, reserved, reserved.amount)
}

fn adjust(ledger: &mut dyn Ledger, Reserved { account, until, .. }: &Reserved, by: Decimal) -> Result<()> {
    let key = key(account);
    let mut account = current(ledger, &key)?;
    if let Some(until) = *until {
        let slice = format!("{key}/{until}");
        match load::<Decimal>(ledger, &slice)? {
            Some(before) => save(ledger, &slice, &before.saturating_add(by))?,
            // It has already lapsed.
            None if by.is_sign_negative() => return Ok(()),
            None => {
                lapsing::remind(ledger, &key, until);
                save(ledger, &slice, &by)?;
            }
        }
        account.due = Some(account.due.map_or(until, |due| due.min(until)));
    }
    // A grant's account may have been closed before its call ended.
    account.total = account.total.saturating_add(by).max(Decimal::ZERO);
    save(ledger, &key, &account)
}

/// The account, less the slices that have lapsed.
fn current(ledger: &mut dyn Ledger, key: &str) -> Result<Account> {
    let mut account: Account = load(ledger, key)?.unwrap_or_default();
    let (now, prefix) = (ledger.now(), format!("{key}/"));
    while account.due.is_some_and(|due| due <= now) {
        let oldest = ledger.scan(&prefix, 1)?.pop();
        account.due = oldest.as_ref().and_then(|(slice, _)| slice[prefix.len()..].parse().ok());
        if let Some((slice, amount)) = oldest.filter(|_| account.due.is_some_and(|due| due <= now)) {
            account.total -= serde_json::from_str::<Decimal>(&amount)?;
            ledger.put(&slice, None);
        }
        if account.due.is_none() && account.total.is_zero() {
            ledger.put(key, None)
        } else {
            save(ledger, key, &account)?
        }
    }
    Ok(account)
}

/// For upkeep, so that an account that is never charged again does not stay for ever.
pub(super) fn tend(ledger: &mut dyn Ledger, key: &str) -> Result<()> {
    current(ledger, key).map(drop)
}

fn key(account: &Hash) -> String {
    format!("{PREFIX}{account}")
}
