//! Holds each rule against the tools that it applies to.

use std::collections::{BTreeMap, BTreeSet};

use cedar_policy_core::{
    ast::EntityUID,
    extensions::Extensions,
    validator::{
        ValidationMode, Validator, ValidatorSchema,
        typecheck::{PolicyCheck, Typechecker},
        types::RequestEnv,
    },
};

use super::{
    Rule, names,
    rule::REVIEW_ACTIONS,
    schema::{Builder, context_of_call, review_context_of},
    spelling::{self, entities_in},
};
use crate::{
    Applied, Problem,
    facts::FACTS,
    tool::{Fields, Tool},
};

/// A policy that is wrong throughout is not helped by a problem for every rule.
const MAX_PROBLEMS: usize = 50;

/// What is wrong with the policy. What depends on a server that was never reached goes unchecked.
pub(crate) fn problems(applied: &Applied) -> Vec<Problem> {
    check_all(applied).unwrap_or_else(|problem| vec![problem])
}

fn check_all(applied: &Applied) -> Result<Vec<Problem>, Problem> {
    let rules = applied.policy().rules();
    let tools: Vec<&Tool> = applied.tools().map(|tool| &**tool).collect();
    let mut members = BTreeMap::<&str, Vec<usize>>::new();
    for (at, tool) in tools.iter().enumerate() {
        for name in tool.groups().chain([tool.name()]) {
            members.entry(name).or_default().push(at);
        }
    }
    let named = rules.iter().flat_map(|rule| entities_in(rule, &names::ACTION)).map(|(name, _)| name);
    let unreached: BTreeSet<_> = named.filter(|name| applied.is_unreached(name)).collect();
    let schema = compile(Builder::new(applied).names(unreached.iter().copied()).tools(&tools))?;
    let envs: BTreeMap<_, _> = environments(&schema).collect();
    let contexts: Vec<_> = tools.iter().map(|tool| context_of_call(tool)).collect();

    let mut found = Vec::new();
    for rule in rules {
        found.extend(spelling::of_roles(rule, applied.config()));
        if let Some(problem) = spelling::of_actions(rule, applied).or_else(|| unknown_type(rule, &schema)) {
            found.push(problem);
            continue;
        }
        let scope: Option<Vec<&str>> =
            rule.actions().map(|all| all.iter().map(|it| it.eid().as_ref()).collect());
        let (reviews, calls): (Vec<&str>, Vec<&str>) =
            scope.iter().flatten().partition(|name| REVIEW_ACTIONS.contains(name));
        if !reviews.is_empty() {
            found.extend(check_review(rule, applied, &tools, &unreached)?);
        }
        if scope.is_none() || !calls.is_empty() {
            let mut applies_to: BTreeSet<usize> = match scope {
                Some(_) => calls.iter().filter_map(|name| members.get(name)).flatten().copied().collect(),
                None => (0..tools.len()).collect(),
            };
            let in_scope = applies_to.len();
            applies_to.retain(|&at| !(rule.reads_key(FACTS) && awaits_server(applied, tools[at])));
            let is_open = |name: &&str| applied.is_unreached(name) || matches!(*name, "read" | "write");
            let incomplete = applies_to.len() < in_scope
                || applied.unreached().next().is_some() && (scope.is_none() || calls.iter().any(is_open));
            let checks = Checks {
                contexts: applies_to.iter().map(|&at| &contexts[at]).collect(),
                envs: applies_to.iter().filter_map(|&at| envs.get(tools[at].name())).collect(),
                complete: !incomplete && reviews.is_empty(),
            };
            found.extend(checks.run(rule, &schema));
        }
        if found.iter().filter(|problem| problem.is_error()).count() >= MAX_PROBLEMS {
            break;
        }
    }
    Ok(found)
}

/// Whether a fact's type is yet to come, with the output schema of a server that was never reached.
fn awaits_server(applied: &Applied, tool: &Tool) -> bool {
    let untyped = tool.facts().iter().filter(|fact| fact.config.kind.is_none());
    untyped.filter_map(|fact| fact.config.tool.as_ref()).any(|name| applied.is_unreached(name))
}

/// A rule for approvers is held against the tools that it compares `context.tool` with, or else all.
fn check_review(
    rule: &Rule,
    applied: &Applied,
    tools: &[&Tool],
    unreached: &BTreeSet<&str>,
) -> Result<Vec<Problem>, Problem> {
    let named = match spelling::of_reviewed_tools(rule, applied) {
        Ok(named) => named,
        Err(problem) => return Ok(vec![problem]),
    };
    let unknown = if named.is_empty() {
        applied.unreached().next().is_some()
    } else {
        named.iter().any(|it| applied.is_unreached(it))
    };
    if unknown && rule.reads_key("args")
        || rule.reads_key(FACTS) && (unknown || tools.iter().any(|tool| awaits_server(applied, tool)))
    {
        return Ok(Vec::new());
    }
    let reviewed: Vec<_> =
        tools.iter().copied().filter(|tool| named.is_empty() || named.contains(&tool.name())).collect();
    let others = tools.iter().map(|tool| tool.name()).chain(unreached.iter().copied());
    let schema = compile(Builder::new(applied).names(others).reviews(&reviewed))?;
    let (envs, context): (Vec<_>, _) =
        (environments(&schema).map(|(_, env)| env).collect(), review_context_of(&reviewed));
    Ok(Checks { contexts: vec![&context], envs: envs.iter().collect(), complete: true }
        .run(rule, &schema)
        .into_iter()
        .collect())
}

/// The kinds of request that one rule is for.
struct Checks<'a> {
    contexts: Vec<&'a Fields>,
    envs: Vec<&'a RequestEnv<'a>>,
    /// Whether there can be no others.
    complete: bool,
}

impl Checks<'_> {
    fn run(&self, rule: &Rule, schema: &ValidatorSchema) -> Option<Problem> {
        if let Some(problem) = spelling::of_attributes(rule, &self.contexts, self.complete) {
            return Some(problem);
        }
        let (checker, mut possible) = (Typechecker::new(schema, ValidationMode::Strict), false);
        for env in &self.envs {
            let errors = match checker.typecheck_by_single_request_env(rule.cedar.template(), env) {
                PolicyCheck::Success(_) => {
                    possible = true;
                    continue;
                }
                PolicyCheck::Irrelevant(errors, _) | PolicyCheck::Fail(errors) => errors,
            };
            if let Some(error) = errors.first() {
                return Some(advise(rule.diagnosis(error), env));
            }
        }
        (self.complete && !possible && !self.envs.is_empty()).then(|| {
            Problem::warning(format!("the rule `{}` can never apply", rule.id())).at(rule.place()).help(
                "check its scope: a role, a server, `read` and `write` are groups, and take `in`, not `==`",
            )
        })
    }
}

/// Adds what Cedar cannot know: which tool it is, and the usual fix.
fn advise(mut problem: Problem, env: &RequestEnv<'_>) -> Problem {
    let action = env.action_entity_uid().map_or("", eid);
    if problem.message.ends_with("not found") {
        problem.help = Some(
            "not every tool in this rule's scope has it; test it first, as in `context.args has x && …` or `context.facts has x && …`"
                .into(),
        );
    } else if problem.message.contains("decimal") {
        problem.help = Some(
            "a JSON Schema `number` is a decimal; compare it as in `x.greaterThan(decimal(\"100.0\"))`"
                .into(),
        );
    }
    if !problem.message.contains(action) {
        problem.message = format!("{}, for `{action}`", problem.message);
    }
    problem
}

fn unknown_type(rule: &Rule, schema: &ValidatorSchema) -> Option<Problem> {
    Validator::validate_entity_types_and_literals(schema, rule.cedar.template())
        .next()
        .map(|error| rule.diagnosis(&error))
}

fn environments(schema: &ValidatorSchema) -> impl Iterator<Item = (&str, RequestEnv<'_>)> {
    schema
        .unlinked_request_envs(ValidationMode::Strict)
        .filter_map(|env| Some((eid(env.action_entity_uid()?), env)))
}

fn eid(uid: &EntityUID) -> &str {
    uid.eid().as_ref()
}

fn compile(builder: Builder) -> Result<ValidatorSchema, Problem> {
    ValidatorSchema::from_json_value(builder.finish(), Extensions::all_available())
        .map_err(|error| Problem::error(format!("the tools' schemas cannot be given to Cedar: {error}")))
}
