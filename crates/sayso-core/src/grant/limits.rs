//! A grant's budgets.

use std::collections::BTreeMap;

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use crate::{Span, config::Quantity};

crate::codes! {
    /// What a grant's budgets count.
    pub enum Meter {
        Tokens = "tokens",
        Money = "money",
        ToolCalls = "tool_calls",
        /// Seconds spent in calls and by workers, added up.
        Time = "time",
        /// Calls under way.
        Concurrency = "concurrency",
    }
}

pub type Amounts = BTreeMap<Meter, Decimal>;

/// Each bounds a grant together with its descendants. One that is left out is the parent's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Limits {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub money: Option<Quantity>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool_calls: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub time: Option<Span>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub concurrency: Option<u32>,
    /// Of each sandboxed worker.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_mib: Option<u32>,
}

impl Limits {
    pub fn of(&self, meter: Meter) -> Option<Decimal> {
        match meter {
            Meter::Tokens => self.tokens.map(Decimal::from),
            Meter::Money => self.money.map(|money| money.0),
            Meter::ToolCalls => self.tool_calls.map(Decimal::from),
            Meter::Time => self.time.map(seconds),
            Meter::Concurrency => self.concurrency.map(Decimal::from),
        }
    }

    /// The lower of each.
    pub fn within(&self, other: &Self) -> Self {
        fn lower<T: Ord>(a: Option<T>, b: Option<T>) -> Option<T> {
            a.into_iter().chain(b).min()
        }
        Self {
            tokens: lower(self.tokens, other.tokens),
            money: lower(self.money, other.money),
            tool_calls: lower(self.tool_calls, other.tool_calls),
            time: lower(self.time, other.time),
            concurrency: lower(self.concurrency, other.concurrency),
            memory_mib: lower(self.memory_mib, other.memory_mib),
        }
    }

    /// These, with `defaults` for those that are left out.
    pub fn or(&self, defaults: &Self) -> Self {
        Self {
            tokens: self.tokens.or(defaults.tokens),
            money: self.money.or(defaults.money),
            tool_calls: self.tool_calls.or(defaults.tool_calls),
            time: self.time.or(defaults.time),
            concurrency: self.concurrency.or(defaults.concurrency),
            memory_mib: self.memory_mib.or(defaults.memory_mib),
        }
    }
}

pub fn seconds(span: Span) -> Decimal {
    Decimal::new(span.millis(), 3)
}
