//! A policy's tests: calls, and the verdicts that they should get.

use std::{collections::BTreeMap, sync::Arc};

use sayso_evidence::Hash;
use serde::Deserialize;
use serde_json::Value;
use toml::Spanned;

use crate::{
    Applied, Caller, Gate, Handles, Offer, Problem, Proposal, Reason, Recalled, Source, SourceFile,
    Timestamp, Verdict, World, admit,
    config::toml_file,
    facts::Findings,
    ledger::memory::Memory,
    provenance::{History, Origin, Provenance},
    text::quoted,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct TestFile {
    #[serde(default)]
    test: Vec<Test>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Test {
    name: Option<String>,
    caller: String,
    source: Option<Source>,
    tool: String,
    #[serde(default)]
    args: toml::Table,
    /// Given here, since nothing is fetched.
    facts: Option<toml::Value>,
    #[serde(default)]
    claims: Vec<toml::Value>,
    /// The origin of each argument that is not unknown, and the run as rules see it.
    #[serde(default)]
    origin: BTreeMap<String, Origin>,
    #[serde(default)]
    run: History,
    now: Option<toml::Value>,
    expect: Spanned<Verdict>,
    /// A rule that must be among those that decide.
    rule: Option<String>,
    /// Needed to expect a denial at admission, so that a typo in a test cannot pass for one.
    reason: Option<Reason>,
}

#[derive(Debug, Default)]
pub struct TestReport {
    pub passed: usize,
    /// Failures, and warnings for tests that could not be run.
    pub problems: Vec<Problem>,
}

/// Decides each call as a gateway would. Nothing is recorded or run.
pub fn run_tests(
    applied: &Arc<Applied>,
    file: &SourceFile,
    world: &dyn World,
    now: Timestamp,
) -> Result<TestReport, Problem> {
    let mut report = TestReport::default();
    for test in toml_file::parse::<TestFile>(file)?.test {
        let place = file.place(test.expect.span());
        let name = test.name.as_ref().unwrap_or(&test.tool);
        if applied.is_unreached(&test.tool) {
            let message = format!("the test `{name}` was not run, because its server could not be reached");
            report.problems.push(Problem::warning(message).at(place));
            continue;
        }
        match test.run(applied, world, now) {
            Ok(()) => report.passed += 1,
            Err(mut problem) => {
                problem.message = format!("the test `{name}` failed: {}", problem.message);
                report.problems.push(problem.at(place));
            }
        }
    }
    Ok(report)
}

impl Test {
    fn run(&self, applied: &Arc<Applied>, world: &dyn World, now: Timestamp) -> Result<(), Problem> {
        let now = match self.now.as_ref().map(json_of) {
            Some(time) => time.as_str().unwrap_or_default().parse().map_err(Problem::error)?,
            None => now,
        };
        let caller = Caller {
            source: self.source.unwrap_or(Source::Local),
            ..Caller::local(&self.caller).in_run("test")
        };
        let args = self.args.iter().map(|(name, value)| (name.clone(), json_of(value))).collect();
        let proposal =
            Proposal { expect: self.claims.iter().map(json_of).collect(), ..Proposal::new(&self.tool, args) };
        let findings = self.facts.as_ref().map(json_of).map_or_else(Findings::default, Findings::given);
        let decision =
            admit(applied, &caller, &proposal, (Offer::AsApplied, Handles::AlreadyReal), world, now)
                .map_or_else(
                    |refused| *refused,
                    |mut admission| {
                        let (tool, args) = (admission.call().tool().clone(), admission.call().args());
                        let traced = applied.traced(&tool, args, &|| None);
                        let origins: Vec<_> = traced
                            .iter()
                            .map(|it| self.origin.get(&it.arg).copied().unwrap_or(Origin::Unknown))
                            .collect();
                        let provenance = Provenance::new(applied, &tool, &traced, &origins, self.run.clone());
                        admission.recall(Recalled {
                            provenance,
                            targets: Vec::new(),
                            memory: Memory::new(&caller, |key| Hash::of(&[key])),
                        });
                        admission.decide(findings, None, now)
                    },
                );
        if decision.is_premature {
            return Err(Problem::error("its tool has facts, and it gives none")
                .help("add them, as in facts.NAME = { … }"));
        }
        let (ruling, expected) = (decision.ruling(), *self.expect.get_ref());
        let by = if ruling.rules.is_empty() { ruling.reason.to_string() } else { quoted(&ruling.rules) };
        let wanted = match (&self.rule, self.reason) {
            _ if ruling.verdict != expected => expected.to_string(),
            (Some(rule), _) if !ruling.rules.contains(rule) => format!("{expected} by `{rule}`"),
            (_, Some(reason)) if reason != ruling.reason => format!("{expected} for {reason}"),
            (None, None)
                if matches!(ruling.reason, Reason::RuleFailed | Reason::ValueDoesNotFit)
                    && self.facts.is_some() =>
            {
                return Err(Problem {
                    help: ruling.detail.clone(),
                    ..Problem::error("its `facts` are not what the rules read")
                });
            }
            (_, None) if ruling.gate() != Gate::Policy && ruling.verdict == Verdict::Deny => {
                let help =
                    format!("{} If that is the point of the test, add reason = \"{by}\"", ruling.message);
                return Err(Problem::error("the call was not decided by the policy").help(help));
            }
            _ => return Ok(()),
        };
        let problem = Problem::error(format!("expected {wanted}, but got {} ({by})", ruling.verdict));
        Err(Problem { help: Some(ruling.message.clone()).filter(|message| !message.is_empty()), ..problem })
    }
}

fn json_of(value: &toml::Value) -> Value {
    match value {
        toml::Value::String(text) => text.as_str().into(),
        toml::Value::Integer(number) => (*number).into(),
        toml::Value::Float(number) => (*number).into(),
        toml::Value::Boolean(flag) => (*flag).into(),
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => items.iter().map(json_of).collect(),
        toml::Value::Table(table) => {
            Value::Object(table.iter().map(|(key, value)| (key.clone(), json_of(value))).collect())
        }
    }
}
