//! Derives allow, ask or deny from Cedar's answers.

use cedar_policy_core::{ast::SlotEnv, evaluator::Evaluator};

use super::{
    Policy, Request, Reviewer, Rule,
    index::Scope,
    names,
    request::{Attributes, Stage},
    values::Misfits,
};
use crate::{
    facts::FACTS,
    provenance::{ORIGIN, RUN},
};

/// What policy says of a call.
pub enum Judgement<'p> {
    /// By these permits.
    Allow(Vec<&'p Rule>),
    /// These rules turn on whether a person approves.
    Ask(Vec<&'p Rule>),
    /// It asks since part of it cannot be known, and by these rules if there are any.
    Unsure { why: String, rules: Vec<&'p Rule> },
    /// `resource` is the position of the first resource, or part, that is denied.
    Deny { resource: usize, cause: Denial<'p> },
}

pub enum Denial<'p> {
    Forbidden(Vec<&'p Rule>),
    /// No permit holds. These would apply, but for their conditions.
    NoPermit(Vec<&'p Rule>),
    /// Cedar would skip a rule that fails, and it might be the one that forbids this call.
    Failed {
        rule: Option<&'p Rule>,
        error: String,
    },
    /// The rule reads a value that Cedar cannot hold exactly, at this dotted path from `context`.
    Misfit {
        rule: &'p Rule,
        path: String,
    },
}

impl Policy {
    /// One request for each resource; the strictest verdict wins.
    pub fn judge(&self, request: &Request<'_>) -> Judgement<'_> {
        let actions = request.subject.actions();
        let (mut permits, mut asking) = (Vec::new(), Vec::new());
        let candidates = |resource| self.index.find(&request.subject.scope(&actions, Some(resource)));
        let per_resource: Vec<_> = request.resources.iter().map(|resource| candidates(resource)).collect();
        let (context, misfits) = request.context(&self.numbered(per_resource.concat()));
        for (at, (resource, numbers)) in request.resources.iter().zip(per_resource).enumerate() {
            let stage = request.subject.stage(resource).map_err(|error| Denial::Failed { rule: None, error });
            match stage.and_then(|stage| {
                self.judge_one(&stage, &numbers, &context, (&misfits, request.facts.is_some()))
            }) {
                Ok(Allowed::Outright(rules)) => permits.extend(rules),
                Ok(Allowed::IfApproved(rules)) => asking.extend(rules),
                Err(cause) => return Judgement::Deny { resource: at, cause },
            }
        }
        self.conclude(permits, asking)
    }

    pub(super) fn conclude(&self, permits: Vec<usize>, asking: Vec<usize>) -> Judgement<'_> {
        match (asking.is_empty(), permits.is_empty()) {
            (false, _) => Judgement::Ask(self.numbered(asking)),
            (true, false) => Judgement::Allow(self.numbered(permits)),
            (true, true) => Judgement::Deny { resource: 0, cause: Denial::NoPermit(Vec::new()) },
        }
    }

    /// The permits that hold with or without an approval, and whether a permit needs one. None if the request is forbidden.
    pub(super) fn permits(
        &self,
        stage: &Stage,
        numbers: &[usize],
        context: &Attributes,
        misfits: &Misfits<'_>,
    ) -> Option<(Vec<&Rule>, bool)> {
        let [alone, approved] = [false, true]
            .map(|approved| self.holding(&stage.evaluator(context, approved), numbers, (misfits, true)).ok());
        let (alone, approved) = (alone?, approved.filter(|it| it.forbids.is_empty())?);
        let asks = alone.permits.is_empty() && !approved.permits.is_empty();
        Some((self.numbered(if asks { approved.permits } else { alone.permits }), asks))
    }

    /// Whether a person may act on this call: by the permits that say so, for each of its resources.
    pub fn judge_review(
        &self,
        reviewer: &Reviewer<'_>,
        request: &Request<'_>,
    ) -> Result<Vec<&Rule>, Denial<'_>> {
        let (actions, subject, mut permits) = ([reviewer.action], request.subject, Vec::new());
        let scope = |resource| Scope {
            actions: &actions,
            any_action: false,
            principal: reviewer.name,
            roles: reviewer.roles,
            resource,
        };
        let (mut context, misfits) = request.context(&self.numbered(self.index.find(&scope(None))));
        context.insert("tool", subject.tool.name().into());
        context.insert("source", subject.source.as_str().into());
        context.insert("caller", names::uid(&names::CALLER, subject.caller).into());
        for resource in request.resources {
            let stage = subject
                .review_stage(reviewer, resource)
                .map_err(|error| Denial::Failed { rule: None, error })?;
            let holding = self.holding(
                &stage.evaluator(&context, false),
                &self.index.find(&scope(Some(resource))),
                (&misfits, true),
            )?;
            match (&holding.forbids[..], &holding.permits[..]) {
                ([_, ..], _) => return Err(Denial::Forbidden(self.numbered(holding.forbids))),
                ([], []) if reviewer.needs_permit => return Err(Denial::NoPermit(Vec::new())),
                ([], _) => permits.extend(holding.permits),
            }
        }
        Ok(self.numbered(permits))
    }

    pub(super) fn judge_one(
        &self,
        stage: &Stage,
        candidates: &[usize],
        context: &Attributes,
        known: Known<'_>,
    ) -> Result<Allowed, Denial<'_>> {
        let evaluator = stage.evaluator(context, false);
        let unapproved = self.holding(&evaluator, candidates, known)?;
        if unapproved.allows() {
            return Ok(Allowed::Outright(unapproved.permits));
        }
        let approved = if candidates.iter().any(|&number| self.rules[number].reads_key("approved")) {
            self.holding(&stage.evaluator(context, true), candidates, known)?
        } else {
            unapproved.clone()
        };
        if approved.allows() {
            let needed = approved.permits.into_iter().filter(|_| unapproved.permits.is_empty());
            return Ok(Allowed::IfApproved(needed.chain(unapproved.forbids.iter().copied()).collect()));
        }
        // Only what a person could not lift is the cause.
        if !approved.forbids.is_empty() {
            return Err(Denial::Forbidden(self.numbered(approved.forbids)));
        }
        let near = candidates.iter().map(|&number| &self.rules[number]);
        Err(Denial::NoPermit(near.filter(|rule| rule.is_permit() && in_scope(&evaluator, rule)).collect()))
    }

    fn holding(
        &self,
        evaluator: &Evaluator<'_>,
        candidates: &[usize],
        (misfits, has_facts): Known<'_>,
    ) -> Result<Holding, Denial<'_>> {
        let mut holding = Holding::default();
        for &number in candidates {
            let rule = &self.rules[number];
            if !has_facts && [FACTS, ORIGIN, RUN].iter().any(|key| rule.reads_key(key)) {
                holding.permits.extend((rule.is_permit() && in_scope(evaluator, rule)).then_some(number));
                continue;
            }
            let misfit = misfits.iter().find(|path| rule.reads.iter().any(|read| read.depends_on(path)));
            if let Some(path) = misfit.filter(|_| in_scope(evaluator, rule)) {
                return Err(Denial::Misfit { rule, path: path.join(".") });
            }
            match evaluator.evaluate(&rule.cedar) {
                Ok(true) if rule.is_permit() => holding.permits.push(number),
                Ok(true) => holding.forbids.push(number),
                Ok(false) => {}
                Err(error) => return Err(Denial::Failed { rule: Some(rule), error: error.to_string() }),
            }
        }
        Ok(holding)
    }
}

/// The values that do not fit, and whether the facts are in.
type Known<'a> = (&'a Misfits<'a>, bool);

pub(super) enum Allowed {
    Outright(Vec<usize>),
    IfApproved(Vec<usize>),
}

/// The numbers of the rules that hold.
#[derive(Clone, Default)]
struct Holding {
    permits: Vec<usize>,
    forbids: Vec<usize>,
}

impl Holding {
    fn allows(&self) -> bool {
        self.forbids.is_empty() && !self.permits.is_empty()
    }
}

fn in_scope(evaluator: &Evaluator<'_>, rule: &Rule) -> bool {
    let scope = rule.cedar.template();
    let parts = [
        scope.principal_constraint().as_expr(),
        scope.action_constraint().as_expr(),
        scope.resource_constraint().as_expr(),
    ];
    parts
        .iter()
        .all(|part| evaluator.interpret(part, &SlotEnv::new()).is_ok_and(|value| value == true.into()))
}
