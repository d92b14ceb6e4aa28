//! Gives a type to each part of a fact that has none, from how the rules use it.
//!
//! Cedar's `==` is merely false for values of two types. With a type, a fact that turns out to be of
//! another one denies the call, where it would have slipped past a forbid.

use cedar_policy_core::ast::{BinaryOp, Expr, ExprKind, Literal, UnaryOp, Var};

use super::{Policy, Rule, reads, rule::REVIEW_ACTIONS};
use crate::{
    facts::FACTS,
    provenance::{self, RUN},
    tool::{Field, Fields, Shape, Tool},
};

impl Policy {
    /// Gives the tool the types of its facts and of its run's values.
    pub(crate) fn complete(&self, tool: Tool) -> Tool {
        let mut tool = self.type_facts(tool);
        if self.reads_provenance() {
            let (mut uses, mut values) = (Vec::new(), Fields::default());
            let names: Vec<_> = tool.groups().chain([tool.name()]).collect();
            let applies = |rule: &&Rule| {
                rule.reads_key(RUN)
                    && rule
                        .actions()
                        .is_none_or(|all| all.iter().any(|it| names.contains(&it.eid().as_ref())))
            };
            for rule in self.rules.iter().filter(applies) {
                uses.extend(rule.reads.iter().map(|read| (read.path.clone(), Shape::String)));
            }
            self.rules
                .iter()
                .filter(applies)
                .flat_map(|rule| rule.cedar.non_scope_constraints())
                .for_each(|body| visit(body, Some(Shape::Bool), &tool, &mut uses));
            for (path, shape) in uses {
                if let [key, part, name] = &path[..]
                    && key == RUN
                    && part == "values"
                {
                    values.known.insert(name.clone(), Field::new(shape, true));
                }
            }
            tool.provenance_fields = provenance::fields(&tool, values);
        }
        tool
    }

    fn type_facts(&self, mut tool: Tool) -> Tool {
        if tool.facts().is_empty() {
            return tool;
        }
        let names: Vec<_> = tool.groups().chain([tool.name()]).collect();
        let applies = |rule: &&Rule| {
            let named = |name: &str| names.contains(&name) || REVIEW_ACTIONS.contains(&name);
            rule.reads_key(FACTS)
                && rule.actions().is_none_or(|all| all.iter().any(|it| named(it.eid().as_ref())))
        };
        let mut fields = tool.fact_fields().clone();
        for rule in self.rules.iter().filter(applies) {
            // Nothing could show that a name behind `has` is misspelt, so that takes a declared type.
            let is_tested = |path: &[String]| {
                rule.reads.iter().any(|read| {
                    !read.uses_value
                        && read.path.len() > 2
                        && path.starts_with(&read.path)
                        && find(&tool.fact_fields, &read.path[1..]).is_none()
                })
            };
            let mut uses = Vec::new();
            rule.cedar
                .non_scope_constraints()
                .into_iter()
                .for_each(|body| visit(body, Some(Shape::Bool), &tool, &mut uses));
            uses.into_iter()
                .filter(|(path, _)| path[0] == FACTS && !is_tested(path))
                .for_each(|(path, shape)| give(&mut fields, &path[1..], shape));
        }
        tool.fact_fields = fields;
        tool
    }
}

/// Notes each read of a fact whose type follows from its place. `expected` is the type of `expr`, if known.
fn visit(expr: &Expr, expected: Option<Shape>, tool: &Tool, uses: &mut Vec<(Vec<String>, Shape)>) {
    if let Some((var, read)) = reads::access(expr) {
        let is_fact = var == Var::Context
            && read.uses_value
            && read.path.first().is_some_and(|key| key == FACTS || key == RUN);
        return uses.extend(expected.filter(|_| is_fact).map(|shape| (read.path, shape)));
    }
    let of = |expr: &Expr| type_of(expr, tool);
    let item = |set: Shape| if let Shape::Set(item) = set { Some(*item) } else { None };
    let all = |shape: Shape| vec![Some(shape); reads::children(expr).len()];
    // In the order of `reads::children`, which is from the last to the first.
    let types = match expr.expr_kind() {
        ExprKind::And { .. } | ExprKind::Or { .. } | ExprKind::UnaryApp { op: UnaryOp::Not, .. } => {
            all(Shape::Bool)
        }
        ExprKind::UnaryApp { op: UnaryOp::Neg, .. } => all(Shape::Long),
        ExprKind::Like { .. } => all(Shape::String),
        ExprKind::If { .. } => vec![expected.clone(), expected, Some(Shape::Bool)],
        ExprKind::BinaryApp { op, arg1, arg2 } => match op {
            BinaryOp::Less | BinaryOp::LessEq | BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul => {
                all(Shape::Long)
            }
            BinaryOp::Eq | BinaryOp::ContainsAll | BinaryOp::ContainsAny => vec![of(arg1), of(arg2)],
            BinaryOp::Contains => {
                vec![of(arg1).and_then(item), of(arg2).map(|one| Shape::Set(Box::new(one)))]
            }
            BinaryOp::In | BinaryOp::GetTag | BinaryOp::HasTag => Vec::new(),
        },
        ExprKind::ExtensionFunctionApp { fn_name, .. } if fn_name.to_string().contains("Than") => {
            all(Shape::Decimal)
        }
        _ => Vec::new(),
    };
    let types = types.into_iter().chain(std::iter::repeat(None));
    reads::children(expr)
        .into_iter()
        .zip(types)
        .for_each(|(child, expected)| visit(child, expected, tool, uses));
}

fn type_of(expr: &Expr, tool: &Tool) -> Option<Shape> {
    let shape = match (reads::access(expr), expr.expr_kind()) {
        (Some((Var::Context, read)), _) => match read.path.split_first()? {
            (key, path) if key == "args" => find(tool.args(), path)?,
            (key, path) if key == FACTS => find(tool.fact_fields(), path)?,
            (key, []) if key == "count" => Shape::Long,
            (key, []) if ["environment", "tool", "source"].contains(&key.as_str()) => Shape::String,
            _ => return None,
        },
        (Some((_, read)), _) if read.path.len() == 1 => Shape::String,
        (_, ExprKind::Lit(Literal::Bool(_))) => Shape::Bool,
        (_, ExprKind::Lit(Literal::String(_))) => Shape::String,
        (
            _,
            ExprKind::Lit(Literal::Long(_))
            | ExprKind::BinaryApp { op: BinaryOp::Add | BinaryOp::Sub | BinaryOp::Mul, .. },
        ) => Shape::Long,
        (_, ExprKind::ExtensionFunctionApp { fn_name, .. }) if fn_name.to_string() == "decimal" => {
            Shape::Decimal
        }
        (_, ExprKind::Set(items)) => Shape::Set(Box::new(type_of(items.first()?, tool)?)),
        _ => return None,
    };
    Some(shape).filter(|shape| *shape.item() != Shape::Opaque)
}

fn find(fields: &Fields, path: &[String]) -> Option<Shape> {
    let (name, rest) = path.split_first()?;
    match (fields.known.get(name)?.shape.seen().into_owned(), rest) {
        (shape, []) => Some(shape),
        (Shape::Record(inner), _) => find(&inner, rest),
        _ => None,
    }
}

/// Never changes a type that is already given, nor adds to a record that is known to have no more.
fn give(fields: &mut Fields, path: &[String], shape: Shape) {
    let Some((name, rest)) = path.split_first() else { return };
    if fields.open {
        fields.known.entry(name.clone()).or_insert(Field::new(Shape::Opaque, true));
    }
    let Some(Field { shape: given, .. }) = fields.known.get_mut(name) else { return };
    if rest.is_empty() && *given.item() == Shape::Opaque {
        *given = shape;
    } else if !rest.is_empty() {
        if *given == Shape::Opaque {
            *given = Shape::Record(Fields { open: true, ..Fields::default() });
        }
        if let Shape::Record(inner) = given {
            give(inner, rest, shape);
        }
    }
}
