//! What a call would take from its budgets.

use rust_decimal::{Decimal, RoundingStrategy};
use sayso_evidence::Hash;
use serde_json::Value;

use super::{Tool, fingerprint, types::exact};
use crate::{
    Caller, Reason, Ruling, Template, World,
    config::{Amount, Per},
    grant::{Amounts, Meter},
    model,
};

/// With these, every sum fits a decimal's 28 digits, so none is ever rounded.
pub const MAX_AMOUNT: i64 = 1_000_000_000_000_000;
const PLACES: u32 = 9;

#[derive(Clone, Debug)]
pub struct Charge {
    /// Its place among the tool's budgets.
    pub budget: usize,
    /// Names the budget, and who or what it is counted for.
    pub account: Hash,
    pub amount: Decimal,
    /// If the amount is only the most that it could be, what it is settled by.
    pub meter: Option<Meter>,
}

impl Tool {
    pub(crate) fn charges(
        &self,
        caller: &Caller,
        args: &Value,
        world: &dyn World,
    ) -> Result<Vec<Charge>, Ruling> {
        let render = |template: &Template| self.render(template, args, world);
        let mut charges = Vec::new();
        for (at, (name, budget)) in self.budgets.iter().enumerate() {
            let refuse = |why| Ruling {
                rules: vec![format!("budget:{name}")],
                ..Ruling::deny(
                    Reason::InvalidAmount,
                    format!("the call cannot be charged to the budget `{name}`: {why}."),
                )
            };
            let amount =
                budget.amount.as_ref().map_or(Ok(Decimal::ONE), |it| amount(it, render)).map_err(refuse)?;
            let meter =
                self.model.as_ref().and(budget.amount.as_ref()).and_then(|it| model::meter_of(it.0.whole()?));
            let account =
                |holder: &[&str]| fingerprint::of(&[&[name.as_str()], holder].concat(), &Value::Null);
            let mut accounts = match &budget.per {
                Per::Caller => vec![account(&["caller", &caller.name])],
                Per::Run => vec![account(&["run", &caller.name, &caller.run])],
                Per::All => vec![account(&["all"])],
                Per::Each(template) => {
                    render(template).map_err(refuse)?.iter().map(|value| account(&["each", value])).collect()
                }
            };
            if accounts.is_empty() {
                return Err(refuse("it names nothing to charge".into()));
            }
            // A value that is named twice is charged twice, in one charge.
            accounts.sort_unstable_by_key(|account| account.0);
            let times = |same: &[Hash]| Charge {
                budget: at,
                account: same[0],
                amount: amount * Decimal::from(same.len()),
                meter,
            };
            charges.extend(accounts.chunk_by(Hash::eq).map(times));
        }
        Ok(charges)
    }

    /// What a call would take from a grant. A meter is left out where that cannot be said.
    pub(crate) fn demand(&self, args: &Value, world: &dyn World) -> Result<Amounts, String> {
        if self.model.is_some() {
            return Ok(model::demand(args));
        }
        let cost =
            self.config.cost.as_ref().map(|cost| amount(cost, |template| self.render(template, args, world)));
        let money = cost.transpose()?.unwrap_or_default();
        Ok([(Meter::Tokens, Decimal::ZERO), (Meter::Money, money), (Meter::ToolCalls, Decimal::ONE)].into())
    }
}

/// An array is summed. Digits past the last place are rounded up, so nothing is ever free.
fn amount(
    template: &Amount,
    render: impl Fn(&Template) -> Result<Vec<String>, String>,
) -> Result<Decimal, String> {
    render(&template.0)?.iter().try_fold(Decimal::ZERO, |sum, text| match exact(text) {
        Some(amount) if amount < Decimal::ZERO => Err("its amount is negative".to_owned()),
        Some(amount) if amount <= Decimal::from(MAX_AMOUNT) - sum => {
            Ok(sum + amount.round_dp_with_strategy(PLACES, RoundingStrategy::AwayFromZero))
        }
        _ => Err(format!("its amount is not a number up to {MAX_AMOUNT}")),
    })
}
