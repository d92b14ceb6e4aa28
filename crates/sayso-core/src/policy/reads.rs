//! Which parts of the context an expression can depend on.

use cedar_policy_core::{
    ast::{Expr, ExprKind, Var},
    parser::Loc,
};

/// One use of `context`, such as `context.args.amount` or `context.args has amount`.
#[derive(Debug)]
pub(super) struct Read {
    /// The attributes after `context`.
    pub path: Vec<String>,
    /// Whether it uses the value there, rather than only asking if there is one.
    pub uses_value: bool,
    pub loc: Option<Loc>,
}

impl Read {
    /// Whether it can depend on this key of the context.
    pub fn touches(&self, key: &str) -> bool {
        self.path.first().is_none_or(|first| first == key)
    }

    /// Whether it can depend on the value at `path`.
    pub fn depends_on(&self, path: &[&str]) -> bool {
        self.path.iter().zip(path).all(|(a, b)| a == b) && (self.uses_value || self.path.len() > path.len())
    }
}

/// A record that is passed on whole, as in `(if a then context.args else b).x`, counts as all read.
pub(super) fn of(expr: &Expr) -> Vec<Read> {
    let mut reads = Vec::new();
    let mut pending = vec![expr];
    while let Some(expr) = pending.pop() {
        match access(expr) {
            Some((Var::Context, read)) => reads.push(read),
            _ => pending.extend(children(expr)),
        }
    }
    reads
}

/// The variable and the path, if `expr` is only attribute accesses and at most a final `has`.
pub(super) fn access(expr: &Expr) -> Option<(Var, Read)> {
    let (mut base, asked): (_, Vec<_>) = match expr.expr_kind() {
        ExprKind::HasAttr { expr, attr } => (&**expr, vec![attr]),
        ExprKind::ExtHasAttr { expr, attrs } => (&**expr, attrs.iter().collect()),
        _ => (expr, Vec::new()),
    };
    let uses_value = asked.is_empty();
    let mut path: Vec<String> = asked.iter().rev().map(|attr| attr.to_string()).collect();
    while let ExprKind::GetAttr { expr, attr } = base.expr_kind() {
        path.push(attr.to_string());
        base = expr;
    }
    let ExprKind::Var(var) = base.expr_kind() else { return None };
    path.reverse();
    Some((*var, Read { path, uses_value, loc: expr.source_loc().cloned() }))
}

/// From the last to the first.
pub(super) fn children(expr: &Expr) -> Vec<&Expr> {
    match expr.expr_kind() {
        ExprKind::Lit(_) | ExprKind::Var(_) | ExprKind::Slot(_) | ExprKind::Unknown(_) => Vec::new(),
        ExprKind::If { test_expr, then_expr, else_expr } => vec![else_expr, then_expr, test_expr],
        ExprKind::And { left, right }
        | ExprKind::Or { left, right }
        | ExprKind::BinaryApp { arg1: left, arg2: right, .. } => vec![right, left],
        ExprKind::UnaryApp { arg: expr, .. }
        | ExprKind::GetAttr { expr, .. }
        | ExprKind::HasAttr { expr, .. }
        | ExprKind::ExtHasAttr { expr, .. }
        | ExprKind::Like { expr, .. }
        | ExprKind::Is { expr, .. } => vec![expr],
        ExprKind::ExtensionFunctionApp { args: items, .. } | ExprKind::Set(items) => items.iter().collect(),
        ExprKind::Record(fields) => fields.values().collect(),
    }
}
