//! What policy can say before a call's arguments are known.

use cedar_policy_core::{
    ast::{Expr, ExprKind, SlotEnv, UnaryOp, Var},
    evaluator::Evaluator,
};

use super::{Policy, Rule, Subject, reads, request::Attributes};

/// The rules that hold, or may, for some call.
#[derive(Default)]
pub struct Outlook<'p> {
    pub may_permit: bool,
    pub sure_forbids: Vec<&'p Rule>,
    pub possible_forbids: Vec<&'p Rule>,
}

impl Policy {
    /// False only if every call by this caller to this tool, on `resource` if given, is denied.
    pub fn could_allow(&self, subject: &Subject<'_>, resource: Option<&str>) -> bool {
        subject.tool.effects().iter().flat_map(|&effect| [(effect, true), (effect, false)]).any(
            |(effect, approved)| {
                let outlook = self.outlook(&Subject { effect, ..*subject }, resource, approved);
                outlook.may_permit && outlook.sure_forbids.is_empty()
            },
        )
    }

    pub fn outlook(&self, subject: &Subject<'_>, resource: Option<&str>, approved: bool) -> Outlook<'_> {
        let mut outlook = Outlook::default();
        let resource = resource.or(subject.tool.config().resource.is_none().then(|| subject.tool.server()));
        let Ok(stage) = subject.stage(resource.unwrap_or_default()) else { return outlook };
        let context =
            Attributes::from_iter(subject.tool.fixed_environment().map(|name| ("environment", name.into())));
        let known = Known {
            evaluator: stage.evaluator(&context, approved),
            context: &context,
            resource: resource.is_some(),
        };
        for rule in self.numbered(self.index.find(&subject.scope(&subject.actions(), resource))) {
            if rule.is_permit() && outlook.may_permit {
                continue;
            }
            match (known.truth(rule.cedar.condition_ref()), rule.is_permit()) {
                (Some(false), _) => {}
                (_, true) => outlook.may_permit = true,
                (Some(true), false) => outlook.sure_forbids.push(rule),
                (None, false) => outlook.possible_forbids.push(rule),
            }
        }
        outlook
    }
}

struct Known<'a> {
    evaluator: Evaluator<'a>,
    context: &'a Attributes,
    resource: bool,
}

impl Known<'_> {
    /// Three-valued logic: `None` where it depends on what is not known.
    fn truth(&self, expr: &Expr) -> Option<bool> {
        let either = |decisive: bool, left, right| match (self.truth(left), self.truth(right)) {
            (Some(value), _) | (_, Some(value)) if value == decisive => Some(decisive),
            (Some(_), Some(_)) => Some(!decisive),
            _ => None,
        };
        match expr.expr_kind() {
            ExprKind::And { left, right } => either(false, left, right),
            ExprKind::Or { left, right } => either(true, left, right),
            ExprKind::UnaryApp { op: UnaryOp::Not, arg } => self.truth(arg).map(|value| !value),
            ExprKind::If { test_expr, then_expr, else_expr } => {
                self.truth(if self.truth(test_expr)? { then_expr } else { else_expr })
            }
            _ if self.covers(expr) => {
                Some(self.evaluator.interpret(expr, &SlotEnv::new()).ok()? == true.into())
            }
            _ => None,
        }
    }

    fn covers(&self, expr: &Expr) -> bool {
        let is_known = |key: &String| key == "approved" || self.context.contains_key(key.as_str());
        let is_resource = |expr: &Expr| matches!(expr.expr_kind(), ExprKind::Var(Var::Resource));
        reads::of(expr).iter().all(|read| read.path.first().is_some_and(is_known))
            && (self.resource || !expr.subexpressions().any(is_resource))
    }
}
