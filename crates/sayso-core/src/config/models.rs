//! The `[models]` tables.

use std::num::{NonZeroU8, NonZeroU32};

use indexmap::IndexMap;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};

use super::{Quantity, is_default};
use crate::Span;

/// In policy, grants and the log, a model is the read tool `model.NAME`.
pub const MODEL_SERVER: &str = "model";

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelConfig {
    /// The provider's base URL, such as `http://127.0.0.1:4000/v1`.
    pub url: String,
    /// Sent as a bearer token.
    #[serde(default, skip_serializing_if = "is_default")]
    pub key: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub headers: IndexMap<String, String>,
    /// The provider's name for it, if that is another.
    #[serde(default, skip_serializing_if = "is_default")]
    pub name: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_output_tokens: Option<NonZeroU32>,
    /// The field of a chat request that the provider takes the cap in.
    #[serde(default, skip_serializing_if = "is_default")]
    pub cap_field: Option<CapField>,
    /// For the reservation. No tokenizer makes more than one token of a byte.
    #[serde(default, skip_serializing_if = "is_default")]
    pub bytes_per_token: Option<NonZeroU8>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub price: Option<Price>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub timeout: Option<Span>,
    /// Fields, and types of content or tool, to forward beside those that are known to be safe.
    #[serde(default, skip_serializing_if = "is_default")]
    pub pass: Vec<String>,
}

crate::codes! {
    pub enum CapField {
        MaxCompletionTokens = "max_completion_tokens",
        MaxTokens = "max_tokens",
    }
}

/// For a million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: Quantity,
    pub output: Quantity,
}

impl Price {
    pub fn of(&self, input_tokens: u64, output_tokens: u64) -> Decimal {
        let part = |price: Quantity, tokens: u64| {
            price.0.saturating_mul(Decimal::from(tokens) / Decimal::from(1_000_000))
        };
        part(self.input, input_tokens).saturating_add(part(self.output, output_tokens))
    }
}
