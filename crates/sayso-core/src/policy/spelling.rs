//! Misspelt names in a rule. To Cedar most of them are no error: the rule just never holds.

use std::collections::BTreeSet;

use cedar_policy_core::{
    ast::{BinaryOp, EntityType, Expr, ExprKind, Literal, Var},
    parser::Loc,
};

use super::{
    Rule, names,
    reads::{self, Read},
    rule::REVIEW_ACTIONS,
};
use crate::{
    Applied, Problem,
    config::{Config, RESERVED_SERVERS},
    facts::FACTS,
    tool::{Field, Fields, Shape},
};

/// The id and place of each entity of one type that the rule names.
pub(super) fn entities_in<'a>(
    rule: &'a Rule,
    kind: &'a EntityType,
) -> impl Iterator<Item = (&'a str, Option<&'a Loc>)> {
    rule.cedar.condition_ref().subexpressions().filter_map(move |expr| match expr.expr_kind() {
        ExprKind::Lit(Literal::EntityUID(uid)) if uid.entity_type() == kind => {
            Some((uid.eid().as_ref(), uid.loc()))
        }
        _ => None,
    })
}

pub(super) fn of_actions(rule: &Rule, applied: &Applied) -> Option<Problem> {
    let groups = || ["read", "write"].into_iter().chain(applied.config().groups());
    let in_scope =
        |name: &str| rule.actions().into_iter().flatten().any(|action| action.eid().as_ref() as &str == name);
    entities_in(rule, &names::ACTION).find_map(|(name, loc)| {
        let problem = if REVIEW_ACTIONS.contains(&name) {
            let help = format!("write `action == Action::\"{name}\"` in the rule's scope");
            (!in_scope(name))
                .then(|| Problem::error("only a rule's scope makes it govern approvers").help(help))?
        } else if applied.tool(name).is_some()
            || applied.is_unreached(name)
            || groups().any(|group| group == name)
        {
            return None;
        } else {
            let what = if RESERVED_SERVERS.contains(&name) || !name.contains('.') {
                "server or group"
            } else {
                "tool"
            };
            let problem = Problem::error(format!("there is no {what} `{name}`"));
            match applied.tools().find(|tool| tool.own_name() == name) {
                Some(tool) => problem.help(format!("did you mean `{}`?", tool.name())),
                None => problem.suggest(
                    name,
                    applied.tools().map(|tool| tool.name()).chain(groups()).chain(REVIEW_ACTIONS),
                ),
            }
        };
        Some(problem.at(rule.place_of(loc)))
    })
}

pub(super) fn of_roles(rule: &Rule, config: &Config) -> Option<Problem> {
    let roles = || config.roles();
    let (role, loc) = entities_in(rule, &names::ROLE).find(|(role, _)| !roles().any(|held| held == role))?;
    let problem = Problem::warning(format!("nobody has the role `{role}`")).at(rule.place_of(loc));
    Some(
        problem.help(
            crate::text::suggest(role, roles()).unwrap_or("give it under [callers] or [approvers]".into()),
        ),
    )
}

/// The tools that an approver's rule compares `context.tool` with.
pub(super) fn of_reviewed_tools<'a>(rule: &'a Rule, applied: &Applied) -> Result<Vec<&'a str>, Problem> {
    let is_tool =
        |expr: &Expr| matches!(reads::access(expr), Some((Var::Context, read)) if read.path == ["tool"]);
    let compared = rule.cedar.condition_ref().subexpressions().filter_map(|expr| match expr.expr_kind() {
        ExprKind::BinaryApp { op: BinaryOp::Eq | BinaryOp::Contains, arg1, arg2 } if is_tool(arg1) => {
            Some(arg2)
        }
        ExprKind::BinaryApp { op: BinaryOp::Eq | BinaryOp::Contains, arg1, arg2 } if is_tool(arg2) => {
            Some(arg1)
        }
        _ => None,
    });
    let literals =
        compared.flat_map(|other| other.subexpressions()).filter_map(|expr| match expr.expr_kind() {
            ExprKind::Lit(Literal::String(name))
                if applied.tool(name).is_some() || applied.is_unreached(name) =>
            {
                Some(Ok(name.as_str()))
            }
            ExprKind::Lit(Literal::String(name)) => {
                let problem =
                    Problem::error(format!("there is no tool `{name}`")).at(rule.place_of(expr.source_loc()));
                Some(Err(problem.suggest(name, applied.tools().map(|tool| tool.name()))))
            }
            _ => None,
        });
    literals.collect()
}

/// Each attribute must be in at least one of `contexts`, also behind `has`. Unless they are
/// `complete`, an argument that is in none may yet belong to a server that was never reached.
pub(super) fn of_attributes(rule: &Rule, contexts: &[&Fields], complete: bool) -> Option<Problem> {
    let on_entity = rule.cedar.non_scope_constraints()?.subexpressions().find_map(|expr| {
        let (var, read) = reads::access(expr)?;
        let known = match var {
            Var::Principal => "source",
            Var::Resource => "id",
            Var::Action | Var::Context => return None,
        };
        let name = read.path.first().filter(|name| *name != known)?;
        let problem = Problem::error(format!("`{var}` has no attribute `{name}`"))
            .help(format!("it has only `{known}`"));
        Some(problem.at(rule.place_of(read.loc.as_ref())))
    });
    on_entity.or_else(|| {
        rule.reads
            .iter()
            .find_map(|read| Some(of_read(read, contexts, complete)?.at(rule.place_of(read.loc.as_ref()))))
    })
}

fn of_read(read: &Read, contexts: &[&Fields], complete: bool) -> Option<Problem> {
    let mut level: Vec<Fields> = Vec::new();
    for (depth, name) in read.path.iter().enumerate() {
        let records: Vec<&Fields> = if depth == 0 { contexts.to_vec() } else { level.iter().collect() };
        let fields: Vec<&Field> = records.iter().filter_map(|record| record.known.get(name)).collect();
        let argument = read.path[depth.min(1)..=depth].join(".");
        let (noun, declare) = match &read.path[..] {
            [key, fact, ..] if key == FACTS => (
                "fact",
                format!(
                    "declare the `type` of `facts.{fact}` in sayso.toml, as in type = {{ replicas = \"integer\", \"note?\" = \"string\" }}"
                ),
            ),
            path => (
                "argument",
                format!(
                    "declare its type in sayso.toml, as in args.\"{}\" = {{ type = \"string\" }}",
                    path[depth.min(1)..].join(".")
                ),
            ),
        };
        if depth == 0
            && !fields.is_empty()
            && !["args", FACTS, crate::provenance::ORIGIN].contains(&name.as_str())
            || records.is_empty()
        {
            // What is neither an argument nor a fact has a fixed type, which Cedar checks.
            return None;
        } else if fields.iter().any(|field| field.secret) {
            return Some(Problem::error(format!(
                "the argument `{argument}` is secret, so no rule can read it"
            )));
        } else if fields.is_empty() {
            let known: BTreeSet<_> = records.iter().flat_map(|record| record.known.keys()).collect();
            let problem = match depth {
                0 => Problem::error(format!("`context` has no attribute `{name}`")),
                _ if noun == "fact" => Problem::error(format!(
                    "no tool in this rule's scope is known to have a fact `{argument}`"
                )),
                _ => Problem::error(format!("no tool in this rule's scope has an argument `{argument}`")),
            };
            let is_open =
                records.iter().any(|record| record.open) && crate::text::suggest(name, &known).is_none();
            return (complete || depth == 0)
                .then(|| if is_open { problem.help(declare) } else { problem.suggest(name, known) });
        } else if (read.uses_value || depth + 1 < read.path.len())
            && fields.iter().all(|it| *it.shape.item() == Shape::Opaque)
        {
            return Some(
                Problem::error(format!("nothing gives the {noun} `{argument}` one type")).help(declare),
            );
        }
        let inner = fields.iter().filter_map(|field| match field.shape.seen().into_owned() {
            Shape::Record(inner) => Some(inner),
            _ => None,
        });
        level = inner.collect();
    }
    None
}
