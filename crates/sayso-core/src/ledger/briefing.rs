//! What a person is shown before they act on a call. Every door shows the same.

use std::borrow::Cow;

use sayso_evidence::Hash;
use serde::Serialize;
use serde_json::{Value, json};

use super::{RecordedDecision, Result, View, status};
use crate::{ActionId, Applied, State, Timestamp, facts::Claim, provenance::Target};

#[derive(Debug, Serialize)]
pub struct Briefing {
    pub id: ActionId,
    pub state: State,
    pub caller: String,
    pub source: String,
    pub run: String,
    pub tool: String,
    /// Whole, and as they would be sent, less any that are declared secret.
    pub args: Value,
    pub resources: Vec<String>,
    pub environment: Option<String>,
    /// As sayso found them at its latest decision, and what the agent claimed of them, which held.
    pub facts: Option<Value>,
    pub expect: Vec<Claim>,
    /// Where each came from, and the labels of its run.
    pub targets: Vec<Target>,
    pub labels: Vec<String>,
    /// The agent's own words, which nothing has checked.
    pub justification: Option<String>,
    /// The rules that asked, with the text of those that are in the policy.
    pub rules: Vec<(String, Option<String>)>,
    pub why: Option<String>,
    pub approved_by: Vec<String>,
    pub needed: Option<usize>,
    pub expires: Option<Timestamp>,
    /// The last action known to have started this same call.
    pub earlier_run: Option<EarlierRun>,
    /// Why its outcome is not known.
    pub cause: Option<String>,
}

#[derive(Debug, Serialize)]
pub struct EarlierRun {
    pub id: ActionId,
    pub state: State,
}

impl Briefing {
    pub fn of(view: &dyn View, applied: &Applied, id: ActionId, now: Timestamp) -> Result<Option<Self>> {
        let Some(status) = status::of(view, id, now)? else { return Ok(None) };
        let earlier_run =
            status::earlier_run(view, &status, now)?.map(|(id, state)| EarlierRun { id, state });
        let (args, request) = (status.decision.args(), status.request.as_ref());
        let (leaf, inputs) = (status.decision.leaf, status.decision.inputs);
        let text_of = |id: &String| {
            applied.policy().rules().iter().find(|rule| rule.id() == id).map(|rule| rule.text().to_owned())
        };
        Ok(Some(Self {
            id,
            state: status.state,
            caller: leaf.caller.unwrap_or_default(),
            source: leaf.source.unwrap_or_default(),
            run: leaf.run.unwrap_or_default(),
            tool: leaf.tool.unwrap_or_default(),
            args,
            resources: inputs.resources.into_owned(),
            environment: inputs.environment.map(String::from),
            facts: inputs.facts.map(Cow::into_owned),
            targets: inputs.provenance.iter().flat_map(|it| it.targets.clone()).collect(),
            labels: inputs.provenance.iter().flat_map(|it| it.run.labels.clone()).collect(),
            expect: inputs.expect.into_owned(),
            justification: inputs
                .justification
                .or(RecordedDecision::of(view, id)?.inputs.justification)
                .map(String::from),
            rules: request
                .iter()
                .flat_map(|request| &request.rules)
                .map(|id| (id.clone(), text_of(id)))
                .collect(),
            why: request.map(|request| request.why.clone()),
            approved_by: request.map_or(Vec::new(), |request| request.approved_by.clone()),
            needed: request.map(|request| request.needed),
            expires: request.map(|request| request.expires),
            earlier_run,
            cause: status.cause.filter(|_| status.state == State::Unknown),
        }))
    }

    /// An id is one exact call, but its facts are found afresh whenever the agent asks again.
    pub fn digest(&self) -> String {
        let Self { id, tool, args, facts, rules, .. } = self;
        hex::encode(&Hash::of(&[json!([id, tool, args, facts, rules]).to_string().as_bytes()]).0[..16])
    }

    /// Labelled lines; one with no label goes on from the last. Show them through
    /// [`visible`](crate::text::visible), so that no value can add a line or hide in one.
    pub fn lines(&self) -> Vec<(&'static str, String)> {
        let mut lines = Vec::new();
        let mut add = |label, texts: Vec<String>| {
            lines.extend(
                texts.into_iter().enumerate().map(|(at, text)| (if at == 0 { label } else { "" }, text)),
            )
        };
        let split = |text: &str| text.lines().map(|line| line.replace('\t', "    ")).collect();
        add("tool", vec![self.tool.clone()]);
        add("caller", vec![format!("{} (source {}), run {}", self.caller, self.source, self.run)]);
        add("arguments", format!("{:#}", self.args).split('\n').map(str::to_owned).collect());
        add("resource", self.resources.clone());
        add("target", self.targets.iter().map(Target::to_string).collect());
        add("run labels", self.labels.clone());
        add("environment", self.environment.iter().cloned().collect());
        add(
            "facts",
            self.facts
                .iter()
                .flat_map(|facts| format!("{facts:#}").lines().map(str::to_owned).collect::<Vec<_>>())
                .collect(),
        );
        add("claims", self.expect.iter().map(Claim::to_string).collect());
        add(
            "agent says",
            self.justification
                .iter()
                .map(|words| format!("{} (its own words, unchecked)", Value::from(words.as_str())))
                .collect(),
        );
        add("why", self.why.iter().cloned().collect());
        self.rules.iter().filter_map(|(_, text)| text.as_deref()).for_each(|text| add("rule", split(text)));
        let earlier = self
            .earlier_run
            .as_ref()
            .map(|EarlierRun { id, state }| format!("YES, as {id}, which is {state}"));
        add(
            "already run",
            self.needed.iter().map(|_| earlier.clone().unwrap_or("no earlier run is known".into())).collect(),
        );
        let voters = if self.approved_by.is_empty() {
            String::new()
        } else {
            format!(": {}", self.approved_by.join(", "))
        };
        add(
            "approvals",
            self.needed
                .iter()
                .map(|needed| format!("{} of {needed}{voters}", self.approved_by.len()))
                .collect(),
        );
        add("expires", self.expires.iter().map(Timestamp::to_string).collect());
        add(
            "outcome",
            self.cause
                .iter()
                .map(|cause| format!("unknown ({}): it may have taken effect", cause.replace('_', " ")))
                .collect(),
        );
        lines
    }
}
