//! A decision as the log holds it.

use std::{borrow::Cow, collections::BTreeMap};

use rust_decimal::Decimal;
use sayso_evidence::{Hash, Leaf, Record};
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

use super::{Kind, Result, StoreError, View, payload_of, read};
use crate::{
    ActionId, Applied, Timestamp,
    facts::{Claim, Fetch},
    policy::{Judgement, Request, Subject},
    tool::Tool,
};

/// A decision's payload. With its leaf and its applied version, it is all that deciding again needs.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Inputs<'a> {
    /// Normalised if the call was admitted, and less any secret. None for a message with no call in it.
    pub args: Option<Cow<'a, RawValue>>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub resources: Cow<'a, [String]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub environment: Option<Cow<'a, str>>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub roles: Cow<'a, [String]>,
    /// What policy saw as `context.now`.
    pub now: Timestamp,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub via: Option<Cow<'a, str>>,
    /// The agent's own words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub justification: Option<Cow<'a, str>>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub expect: Cow<'a, [Claim]>,
    /// As policy saw them. None if none were fetched.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub facts: Option<Cow<'a, Value>>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub fetches: Cow<'a, [Fetch]>,
    /// Those that it was decided under.
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub locks: Cow<'a, [String]>,
    /// The digest of its idempotency key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<Hash>,
    /// By budget: what the call is charged, and what was used before it.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub budgets: BTreeMap<String, [Decimal; 2]>,
    /// Those whose approval it claimed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approvers: Vec<String>,
    /// When its request for approval lapses.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires: Option<Timestamp>,
    /// What the caller was told.
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub message: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<Cow<'a, str>>,
}

pub struct RecordedDecision {
    pub leaf: Leaf,
    /// Empty if it is erased.
    pub inputs: Inputs<'static>,
    pub is_erased: bool,
}

impl RecordedDecision {
    pub fn new(leaf: Leaf, record: &Record<&str>) -> Result<Self> {
        payload_of(&leaf, record).map(|inputs| Self::of_parts((leaf, inputs)))
    }

    pub(super) fn at(view: &dyn View, seq: u64) -> Result<Self> {
        read(view, seq).map(Self::of_parts)
    }

    fn of_parts((leaf, inputs): (Leaf, Option<Inputs<'static>>)) -> Self {
        Self { leaf, is_erased: inputs.is_none(), inputs: inputs.unwrap_or_default() }
    }

    /// An action's first decision.
    pub fn find(view: &dyn View, id: ActionId) -> Result<Option<Self>> {
        let leaf =
            view.record(id.seq())?.map(|record| serde_json::from_str::<Leaf>(&record.leaf)).transpose()?;
        let found =
            leaf.filter(|leaf| leaf.kind == Kind::Decision.as_str() && leaf.id == Some(id.to_string()));
        found.map(|_| Self::at(view, id.seq())).transpose()
    }

    /// For an action that the state says there is.
    pub(super) fn of(view: &dyn View, id: ActionId) -> Result<Self> {
        Self::find(view, id)?.ok_or_else(|| StoreError::Altered(format!("the decision of {id} is missing")))
    }

    pub fn caller(&self) -> &str {
        self.leaf.caller.as_deref().unwrap_or_default()
    }

    pub fn tool(&self) -> &str {
        self.leaf.tool.as_deref().unwrap_or_default()
    }

    pub fn args(&self) -> Value {
        self.inputs.args.as_ref().and_then(|args| serde_json::from_str(args.get()).ok()).unwrap_or_default()
    }

    /// What a policy says of the same call. None if the call never reached policy, or the tool is gone.
    pub fn judge<'a>(&self, applied: &'a Applied) -> Option<Judgement<'a>> {
        Some(applied.policy().judge(&self.request(applied.tool(self.tool())?, &self.args())?))
    }

    /// None if the call never reached policy.
    pub(crate) fn request<'a>(&'a self, tool: &'a Tool, args: &'a Value) -> Option<Request<'a>> {
        let Self { leaf, inputs, .. } = self;
        let subject = Subject {
            caller: self.caller(),
            roles: &inputs.roles,
            source: leaf.source.as_ref()?.parse().ok()?,
            tool,
        };
        Some(Request {
            subject,
            resources: &inputs.resources,
            args,
            facts: inputs.facts.as_deref().or(tool.facts().is_empty().then_some(&Value::Null)),
            environment: inputs.environment.as_deref()?,
            now: inputs.now,
        })
    }
}
