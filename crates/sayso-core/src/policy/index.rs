//! Finds the rules whose scope can match a request, without looking at the others.

use std::collections::HashMap;

use cedar_policy_core::ast::{EntityReference, PrincipalOrResourceConstraint as Constraint};

use super::Rule;

/// Rule numbers by action, then principal, then resource.
///
/// It compares ids and not types, so it may offer a rule too many. Cedar still checks each scope.
#[derive(Default)]
pub(super) struct Index(Branch<Branch<Branch<Vec<usize>>>>);

#[derive(Default)]
struct Branch<T> {
    any: Option<T>,
    named: HashMap<Box<str>, T>,
}

impl<T: Default> Branch<T> {
    fn entry(&mut self, id: Option<&str>) -> &mut T {
        match id {
            Some(id) => self.named.entry(id.into()).or_default(),
            None => self.any.get_or_insert_default(),
        }
    }

    fn only<'a>(&'a self, ids: impl Iterator<Item = &'a str>) -> impl Iterator<Item = &'a T> {
        ids.filter_map(|id| self.named.get(id))
    }

    fn matching<'a>(&'a self, ids: impl Iterator<Item = &'a str>) -> impl Iterator<Item = &'a T> {
        self.only(ids).chain(&self.any)
    }
}

/// The ids that a request's entities answer to: their own and their groups'.
pub(super) struct Scope<'a> {
    pub actions: &'a [&'a str],
    /// False for approving and reconciling, which only rules that name them govern.
    pub any_action: bool,
    pub principal: &'a str,
    pub roles: &'a [String],
    /// None for every resource.
    pub resource: Option<&'a str>,
}

impl Index {
    pub fn new(rules: &[Rule]) -> Self {
        let mut index = Self::default();
        for (number, rule) in rules.iter().enumerate() {
            let scope = rule.cedar.template();
            let (principal, resource) = (scope.principal_constraint(), scope.resource_constraint());
            let named =
                rule.actions().map(|actions| actions.iter().map(|it| Some(it.eid().as_ref())).collect());
            for action in named.unwrap_or(vec![None]) {
                index
                    .0
                    .entry(action)
                    .entry(id(principal.as_inner()))
                    .entry(id(resource.as_inner()))
                    .push(number);
            }
        }
        index
    }

    /// In the order written, each once.
    pub fn find(&self, scope: &Scope<'_>) -> Vec<usize> {
        let mut found = Vec::new();
        let any = self.0.any.iter().filter(|_| scope.any_action);
        for by_principal in self.0.only(scope.actions.iter().copied()).chain(any) {
            let principals = scope.roles.iter().map(String::as_str).chain([scope.principal]);
            for by_resource in by_principal.matching(principals) {
                match scope.resource {
                    Some(id) => found.extend(by_resource.matching([id].into_iter()).flatten()),
                    None => found.extend(by_resource.named.values().chain(&by_resource.any).flatten()),
                }
            }
        }
        found.sort_unstable();
        found.dedup();
        found
    }
}

fn id(constraint: &Constraint) -> Option<&str> {
    match constraint {
        Constraint::Eq(entity) | Constraint::In(entity) | Constraint::IsIn(_, entity) => match entity {
            EntityReference::EUID(uid) => Some(uid.eid().as_ref()),
            EntityReference::Slot(_) => None,
        },
        Constraint::Any | Constraint::Is(_) => None,
    }
}
