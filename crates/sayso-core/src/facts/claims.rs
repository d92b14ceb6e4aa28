//! What an agent says is true, as a condition of its call.

use std::cmp::Ordering;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    Reason, Ruling,
    config::is_default,
    json,
    membrane::{Masking, Masks, Message, SECRET, Sent, Vault},
    text::{clip, quoted},
    tool::{Tool, types::exact},
};

pub const MAX_CLAIMS: usize = 32;
/// How many of the facts' paths an agent is told.
const MAX_PATHS: usize = 40;
const EXAMPLE: &str = r#"{"fact": "instance.cpu", "op": ">", "value": 90}"#;

crate::codes! {
    pub enum Comparison {
        Equal = "==",
        NotEqual = "!=",
        Less = "<",
        LessOrEqual = "<=",
        Greater = ">",
        GreaterOrEqual = ">=",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Claim {
    /// A dotted path into the facts.
    pub fact: String,
    pub op: Comparison,
    /// The real value, where the agent gave a handle.
    pub value: Value,
    #[serde(default, skip_serializing_if = "is_default")]
    pub by_handle: bool,
    /// Whether the fact holds a masked value.
    #[serde(default, skip_serializing_if = "is_default")]
    pub masked: bool,
}

impl Claim {
    /// No error quotes the claim.
    pub(crate) fn parse_all(sent: &[Value], vault: Option<&Vault>) -> Result<Vec<Self>, String> {
        if sent.len() > MAX_CLAIMS {
            return Err(format!("`expect` may have {MAX_CLAIMS} claims at most"));
        }
        let secret = |claim: &Value| vault?.unmask(claim["value"].as_str()?, Some(SECRET));
        if sent.iter().find_map(secret).is_some() {
            return Err("a claim cannot hold a secret, since claims are recorded".into());
        }
        let parse = |claim: &Value| {
            claim.as_object().filter(|members| members.len() == 3)?;
            let (fact, op) = (claim["fact"].as_str()?.to_owned(), claim["op"].as_str()?.parse().ok()?);
            let real = vault
                .zip(Some(json::scalar_text(&claim["value"])?))
                .and_then(|(vault, text)| vault.unmask(text, None));
            let value = real.map_or(claim["value"].clone(), Value::from);
            Some(Self { fact, op, value, by_handle: real.is_some(), masked: false })
        };
        sent.iter().map(parse).collect::<Option<_>>().ok_or_else(|| {
            let ops = quoted(Comparison::ALL.iter().map(|op| op.as_str()));
            format!("each claim in `expect` must be like {EXAMPLE}, with one of {ops} and a string, number or boolean")
        })
    }

    /// The JSON Schema of a tool's `expect` argument.
    pub(crate) fn schema(tool: &Tool) -> Value {
        let required = match tool.required_claims() {
            [] => String::new(),
            facts => format!(" It needs a claim about {}.", quoted(facts)),
        };
        let facts = tool.fact_fields().paths();
        let known = quoted(facts.iter().take(MAX_PATHS));
        let claim = json!({
            "fact": { "type": "string", "description": format!("A dotted path, such as: {known}") },
            "op": { "type": "string", "enum": Comparison::ALL },
            "value": { "anyOf": [{ "type": "number" }, { "type": "string" }, { "type": "boolean" }] },
        });
        json!({
            "type": "array",
            "description": format!("What you believe to be true. The call runs only if it all is.{required}"),
            "items": { "type": "object", "properties": claim, "required": ["fact", "op", "value"] },
        })
    }

    /// Comparing a masked value with anything but a handle would give it away, a bit at a time.
    pub(crate) fn note_masking(&mut self, facts: &Value, masks: &Masks, vault: &mut Vault) {
        self.masked = super::at(facts, &self.fact).is_some_and(|fact| {
            Masking { masks, sent: Sent::default(), vault }.mask(&fact.to_string(), Message::Data) != Ok(None)
        });
    }

    /// None if the two cannot be compared.
    fn holds(&self, fact: &Value) -> Option<bool> {
        let is_equality = matches!(self.op, Comparison::Equal | Comparison::NotEqual);
        let order = match (fact, &self.value) {
            _ if self.by_handle => json::scalar_text(fact)?.cmp(self.value.as_str()?),
            (Value::Number(fact), Value::Number(value)) => exact(fact.as_str())?.cmp(&exact(value.as_str())?),
            (Value::String(fact), Value::String(value)) => fact.cmp(value),
            (Value::Bool(fact), Value::Bool(value)) if is_equality => fact.cmp(value),
            _ => return None,
        };
        Some(match self.op {
            Comparison::Equal => order == Ordering::Equal,
            Comparison::NotEqual => order != Ordering::Equal,
            Comparison::Less => order == Ordering::Less,
            Comparison::LessOrEqual => order != Ordering::Greater,
            Comparison::Greater => order == Ordering::Greater,
            Comparison::GreaterOrEqual => order != Ordering::Less,
        })
    }

    fn objection(&self, tool: &Tool, facts: &Value) -> Option<Ruling> {
        let (name, fact) = (clip(&self.fact, 100), super::at(facts, &self.fact));
        let (reason, message) = match fact.map(|fact| self.holds(fact)) {
            None if tool.facts().is_empty() => (
                Reason::ClaimUnchecked,
                "`expect` makes claims about facts, and this tool has none to check them against.".into(),
            ),
            None => {
                let known = quoted(tool.fact_fields().paths().iter().take(MAX_PATHS));
                (
                    Reason::ClaimUnchecked,
                    format!(
                        "the facts have no value at `{name}` to check the claim against. Their paths include {known}."
                    ),
                )
            }
            _ if (self.masked || self.by_handle) && !(self.by_handle && self.op == Comparison::Equal) => (
                Reason::ClaimUnchecked,
                format!("a claim about a masked value, here `{name}`, takes only `==` and a handle."),
            ),
            Some(None) => (
                Reason::ClaimUnchecked,
                format!("the claim's value cannot be compared with `{name}`, which is of another type."),
            ),
            Some(Some(false)) => (
                Reason::ClaimFalse,
                format!(
                    "the claim about `{name}` is not true now. Look again before you act; do not just drop the claim."
                ),
            ),
            Some(Some(true)) => return None,
        };
        Some(Ruling {
            detail: fact.map(|fact| format!("`{name}` is {}", clip(&fact.to_string(), 200))),
            ..Ruling::deny(reason, message)
        })
    }
}

impl std::fmt::Display for Claim {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {} {}", self.fact, self.op, self.value)
    }
}

/// The denial, if a claim does not hold or one that is required is not made.
pub(super) fn check(tool: &Tool, claims: &[Claim], facts: &Value) -> Option<Ruling> {
    let unclaimed =
        tool.required_claims().iter().find(|fact| !claims.iter().any(|claim| claim.fact == **fact));
    let required = unclaimed.map(|fact| {
        let message = format!("this tool needs a claim about `{fact}` in `expect`, like {EXAMPLE}.");
        Ruling::deny(Reason::ClaimRequired, message)
    });
    required.or_else(|| claims.iter().find_map(|claim| claim.objection(tool, facts)))
}
