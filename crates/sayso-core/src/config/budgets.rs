//! The `[budgets]` tables.

use std::{fmt, str::FromStr};

use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{OneOrMany, is_default};
use crate::{Span, Template, tool::types::exact};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Budget {
    /// Names, or patterns with `*`.
    pub tools: OneOrMany<String>,
    /// One for each call by default, which makes it a rate limit.
    #[serde(default, skip_serializing_if = "is_default")]
    pub amount: Option<Amount>,
    pub limit: Quantity,
    #[serde(default, skip_serializing_if = "is_default")]
    pub per: Per,
    /// Rolling. With none, nothing is ever given back.
    #[serde(default, skip_serializing_if = "is_default")]
    pub window: Option<Span>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub over: Option<Over>,
}

crate::codes! {
    pub enum Over {
        Deny = "deny",
        Ask = "ask",
    }
}

/// A number, or a template.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub struct Amount(pub Template);

impl TryFrom<Value> for Amount {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        let template: Template = value.as_str().map_or(value.to_string(), str::to_owned).parse()?;
        if template.whole().is_none() {
            Quantity::try_from(value)
                .map_err(|error| format!("{error}, or one argument such as \"{{amount}}\""))?;
        }
        Ok(Self(template))
    }
}

/// Who or what has a budget of their own.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub enum Per {
    #[default]
    Caller,
    Run,
    All,
    /// Each value, across all callers.
    Each(Template),
}

impl FromStr for Per {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text {
            "caller" => Ok(Self::Caller),
            "run" => Ok(Self::Run),
            "all" => Ok(Self::All),
            _ if text.contains('{') => text.parse().map(Self::Each),
            _ => Err("`per` must be \"caller\", \"run\", \"all\", or a template such as \"{order}\"".into()),
        }
    }
}

impl fmt::Display for Per {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Caller => f.write_str("caller"),
            Self::Run => f.write_str("run"),
            Self::All => f.write_str("all"),
            Self::Each(template) => template.fmt(f),
        }
    }
}

crate::as_text!(Per);

impl Budget {
    pub(crate) fn templates(&self) -> impl Iterator<Item = &Template> {
        let each = if let Per::Each(template) = &self.per { Some(template) } else { None };
        self.amount.iter().map(|amount| &amount.0).chain(each)
    }
}

/// A number that is not negative. It may be written as a string, and is stored as one.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "Value")]
pub struct Quantity(pub Decimal);

impl TryFrom<Value> for Quantity {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, &'static str> {
        let number = exact(&value.as_str().map_or(value.to_string(), str::to_owned));
        number
            .filter(|number| !number.is_sign_negative())
            .map(Self)
            .ok_or("expected a number that is not negative")
    }
}
