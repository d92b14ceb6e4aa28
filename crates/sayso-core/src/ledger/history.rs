//! A decision as the log holds it.

use std::borrow::Cow;

use sayso_evidence::Leaf;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{Kind, Result, View, read};
use crate::{
    ActionId, Applied, Timestamp,
    policy::{Judgement, Request, Subject},
};

/// A decision's payload. With its leaf and its applied version, it is all that deciding again needs.
#[derive(Debug, Serialize, Deserialize)]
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
    /// What the caller was told.
    #[serde(default, skip_serializing_if = "str::is_empty")]
    pub message: Cow<'a, str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub detail: Option<Cow<'a, str>>,
}

pub struct RecordedDecision {
    pub leaf: Leaf,
    pub inputs: Inputs<'static>,
}

impl RecordedDecision {
    /// An action's first decision.
    pub fn find(view: &dyn View, id: ActionId) -> Result<Option<Self>> {
        let leaf =
            view.record(id.seq())?.map(|record| serde_json::from_str::<Leaf>(&record.leaf)).transpose()?;
        let found =
            leaf.filter(|leaf| leaf.kind == Kind::Decision.as_str() && leaf.id == Some(id.to_string()));
        found.map(|_| read(view, id.seq()).map(|(leaf, inputs)| Self { leaf, inputs })).transpose()
    }

    /// What a policy says of the same call. None if the call never reached policy, or the tool is gone.
    pub fn judge<'a>(&self, applied: &'a Applied) -> Option<Judgement<'a>> {
        let Self { leaf, inputs } = self;
        let subject = Subject {
            caller: leaf.caller.as_deref()?,
            roles: &inputs.roles,
            source: leaf.source.as_ref()?.parse().ok()?,
            tool: applied.tool(leaf.tool.as_ref()?)?,
        };
        let args = serde_json::from_str(inputs.args.as_ref()?.get()).ok()?;
        let (resources, environment) = (&inputs.resources, inputs.environment.as_deref()?);
        Some(applied.policy().judge(&Request {
            subject,
            resources,
            args: &args,
            environment,
            now: inputs.now,
        }))
    }
}
