//! An admitted call.

use std::sync::Arc;

use sayso_evidence::Hash;
use serde_json::{Value, value::RawValue};

use crate::{
    Caller, Proposal, Reason, Refusal, Ruling, Timestamp,
    config::Effect,
    decide::raw,
    grant::Amounts,
    json::Object,
    parts::Part,
    policy::{Request, Subject},
    tool::{Admitted, Charge, Site, Tool, Values, fingerprint},
};

/// Nothing can change it, so what is checked is what is shown, recorded and run.
#[derive(Debug)]
pub struct Call {
    tool: Arc<Tool>,
    args: Value,
    args_json: Box<RawValue>,
    resources: Vec<String>,
    parts: Vec<Part>,
    effect: Effect,
    environment: String,
    via: Option<&'static str>,
    /// The same for every call by this caller to this tool with these arguments, in any run.
    pub(crate) fingerprint: Hash,
    pub(crate) key: Option<Hash>,
    /// For a write with no key: the digests of its step with its caller and tool, and of the step's execution.
    pub(crate) step: Option<(Hash, Hash)>,
    /// What it would take from its budgets, or why that cannot be said.
    pub(crate) charges: Result<Vec<Charge>, Ruling>,
    /// The same for its caller's grant, if that has one.
    pub(crate) demand: Option<Result<Amounts, String>>,
}

impl Call {
    /// `args` are the real values. `proposal` gives only the key, the step and the method that stands in for the tool.
    pub(crate) fn admit(
        tool: &Arc<Tool>,
        caller: &Caller,
        args: Object,
        proposal: &Proposal,
        site: Site<'_>,
    ) -> Result<Self, Refusal> {
        let Admitted { args, resources, parts, environment, key } =
            tool.admit(args, &caller.name, proposal.key.as_deref(), site)?;
        let effect = match tool.effects() {
            [only] => *only,
            _ if parts.iter().all(|part| part.effect == Effect::Read && part.doubt.is_none()) => Effect::Read,
            _ => Effect::Write,
        };
        let step = proposal.step.as_ref().filter(|_| key.is_none() && effect == Effect::Write);
        let digest = |labels: &[&str]| fingerprint::of(labels, &Value::Null);
        Ok(Self {
            step: step.map(|it| (digest(&[&caller.name, &it.name, tool.name()]), digest(&[&it.execution]))),
            args_json: raw(&args)
                .ok_or_else(|| Refusal::new(Reason::InvalidArguments, "the arguments are not JSON"))?,
            fingerprint: fingerprint::of(
                &[&caller.name, tool.name(), proposal.via.unwrap_or_default()],
                &args,
            ),
            charges: tool.charges(caller, &args, site.world),
            demand: caller.grant.as_ref().map(|_| tool.demand(&args, site.world)),
            tool: tool.clone(),
            via: proposal.via,
            args,
            resources,
            parts,
            effect,
            environment,
            key,
        })
    }

    pub fn tool(&self) -> &Arc<Tool> {
        &self.tool
    }

    /// The normalised arguments: always an object.
    pub fn args(&self) -> &Value {
        &self.args
    }

    /// The same, as the text to send.
    pub fn args_json(&self) -> &RawValue {
        &self.args_json
    }

    pub fn resources(&self) -> &[String] {
        &self.resources
    }

    pub fn parts(&self) -> &[Part] {
        &self.parts
    }

    pub fn effect(&self) -> Effect {
        self.effect
    }

    /// Whether running it twice by mistake would do harm.
    pub fn guards_repeats(&self) -> bool {
        self.effect == Effect::Write && self.tool.config().repeatable != Some(true)
    }

    pub fn environment(&self) -> &str {
        &self.environment
    }

    pub fn fingerprint(&self) -> Hash {
        self.fingerprint
    }

    /// The kind and the value of each argument that was a handle. Admission may have respelt the value,
    /// and a tool echoes what it gets, so these must be masked as well.
    pub fn unmasked(&self) -> Vec<(String, String)> {
        self.tool.unmasked(&self.args)
    }

    /// Whether it has an idempotency key, sent or derived.
    pub fn is_keyed(&self) -> bool {
        self.key.is_some()
    }

    pub fn via(&self) -> Option<&'static str> {
        self.via
    }

    pub(crate) fn request<'a>(
        &'a self,
        subject: Subject<'a>,
        facts: Option<&'a Value>,
        now: Timestamp,
    ) -> Request<'a> {
        Request {
            subject,
            resources: &self.resources,
            parts: &self.parts,
            provenance: None,
            args: &self.args,
            facts,
            environment: &self.environment,
            now,
        }
    }

    pub(crate) fn values<'a>(&'a self, facts: &'a Value) -> Values<'a> {
        Values { tool: &self.tool, args: &self.args, facts }
    }

    /// All that an approval covers: caller, source, run, tool, arguments, environment and resources.
    pub(crate) fn binding(&self, caller: &Caller) -> Hash {
        let parts = [&self.fingerprint.to_string(), caller.source.as_str(), &caller.run, &self.environment];
        fingerprint::of(&parts, &self.resources.clone().into())
    }
}
