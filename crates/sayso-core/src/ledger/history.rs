//! A decision as the log holds it.

use std::{borrow::Cow, collections::BTreeMap};

use rust_decimal::Decimal;
use sayso_evidence::{Hash, Leaf, Record};
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};

use super::{Kind, Result, StoreError, View, payload_of, read};
use crate::{
    ActionId, Applied, Gate, Reason, Timestamp, Verdict,
    facts::{Claim, Fetch},
    parts::Part,
    policy::{Denial, Judgement, Request, Rule, Subject},
    provenance::Provenance,
    tool::Tool,
};

/// A decision's payload. With its leaf and its applied version, it is all that deciding again needs.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Inputs<'a> {
    /// Normalised if the call was admitted, and less any secret. None for a message with no call in it.
    pub args: Option<Cow<'a, RawValue>>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub resources: Cow<'a, [String]>,
    #[serde(default, skip_serializing_if = "<[_]>::is_empty")]
    pub parts: Cow<'a, [Part]>,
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
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provenance: Option<Cow<'a, Provenance>>,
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

/// Of the permits whose conditions a call did not meet.
const MAX_UNMET: usize = 5;

crate::codes! {
    /// What became of a call at one gate.
    pub enum Passage {
        Passed = "passed",
        /// It has the record's verdict and reason.
        Decided = "decided",
        NotReached = "not reached",
        NotNeeded = "not needed",
    }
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

    pub fn at(view: &dyn View, seq: u64) -> Result<Self> {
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

    /// Every gate, in order.
    pub fn gates(&self) -> Vec<(Gate, Passage)> {
        let Some(reason) = self.leaf.reason.as_deref().and_then(|reason| reason.parse::<Reason>().ok())
        else {
            return Vec::new();
        };
        let has_run =
            self.leaf.verdict.as_deref() == Some(Verdict::Allow.as_str()) || self.leaf.mode.is_some();
        let has_asked = self.leaf.verdict.as_deref() == Some(Verdict::Ask.as_str());
        let passage = |gate| match gate {
            _ if gate == reason.gate() => Passage::Decided,
            Gate::Policy if reason.is_before_policy() => Passage::NotReached,
            Gate::Approval if has_asked && !has_run => Passage::Decided,
            _ if gate > reason.gate() && !has_run && !has_asked => Passage::NotReached,
            Gate::Grant if self.leaf.grant.is_none() => Passage::NotNeeded,
            Gate::Approval => Passage::NotNeeded,
            _ => Passage::Passed,
        };
        Gate::ALL.iter().map(|&gate| (gate, passage(gate))).collect()
    }

    /// The rules that decided, and the permits whose conditions it did not meet. `applied` is the version of its time.
    pub fn rules<'a>(&self, applied: &'a Applied) -> (Vec<&'a Rule>, Vec<&'a Rule>) {
        let has_decided = |rule: &&Rule| self.leaf.rules.iter().flatten().any(|id| id == rule.id());
        let unmet = match self.judge(applied) {
            Some(Judgement::Deny { cause: Denial::NoPermit(unmet), .. }) => unmet,
            _ => Vec::new(),
        };
        (
            applied.policy().rules().iter().filter(has_decided).collect(),
            unmet.into_iter().take(MAX_UNMET).collect(),
        )
    }

    /// What a policy says of the same call. None if the call never reached policy, or the tool is gone.
    pub fn judge<'a>(&self, applied: &'a Applied) -> Option<Judgement<'a>> {
        Some(applied.judge(&self.request(applied.tool(self.tool())?, &self.args())?))
    }

    /// None if the call never reached policy.
    pub(crate) fn request<'a>(&'a self, tool: &'a Tool, args: &'a Value) -> Option<Request<'a>> {
        let Self { leaf, inputs, .. } = self;
        let subject = Subject {
            caller: self.caller(),
            roles: &inputs.roles,
            source: leaf.source.as_ref()?.parse().ok()?,
            tool,
            effect: tool.effect(),
        };
        Some(Request {
            subject,
            resources: &inputs.resources,
            parts: if tool.split().is_some() { &inputs.parts } else { &[] },
            args,
            facts: inputs.facts.as_deref().or(tool.facts().is_empty().then_some(&Value::Null)),
            provenance: inputs.provenance.as_deref(),
            environment: inputs.environment.as_deref()?,
            now: inputs.now,
        })
    }
}
