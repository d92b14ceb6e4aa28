//! A call, as the entities and context that Cedar evaluates.

use std::{collections::BTreeMap, sync::Arc};

use cedar_policy_core::{
    ast::{self, Context, Entity, EntityType, EntityUID, EntityUIDEntry, Value},
    entities::{Entities, NoEntitiesSchema, TCComputation},
    evaluator::Evaluator,
    extensions::Extensions,
};

use super::{
    Rule,
    index::Scope,
    names::{self, uid},
    values::{self, Misfits},
};
use crate::{
    Source, Timestamp,
    config::Effect,
    facts::FACTS,
    parts::Part,
    provenance::{ORIGIN, Provenance, RUN},
    tool::Tool,
};

/// Who would call what: all that is known before there is a call.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    pub caller: &'a str,
    pub roles: &'a [String],
    pub source: Source,
    pub tool: &'a Tool,
    pub effect: Effect,
}

/// Everything that Cedar reads. All of it is in the decision's record.
#[derive(Clone, Copy)]
pub struct Request<'a> {
    pub subject: Subject<'a>,
    pub resources: &'a [String],
    pub parts: &'a [Part],
    pub args: &'a serde_json::Value,
    /// None before they are fetched. A rule that reads them then counts as a permit that holds, or as a
    /// forbid that does not.
    pub facts: Option<&'a serde_json::Value>,
    /// Like the facts, it is not yet there when a call is first looked at.
    pub provenance: Option<&'a Provenance>,
    pub environment: &'a str,
    pub now: Timestamp,
}

/// A person who would approve or reconcile a call.
pub struct Reviewer<'a> {
    pub name: &'a str,
    pub roles: &'a [String],
    pub source: &'a str,
    /// `approve` or `reconcile`
    pub action: &'a str,
    /// The owner needs none, though a rule can forbid them.
    pub needs_permit: bool,
}

impl<'a> Subject<'a> {
    /// The action, then its groups.
    pub(super) fn actions(&self) -> [&'a str; 3] {
        [self.tool.name(), self.tool.server(), self.effect.as_str()]
    }

    pub(super) fn scope(&self, actions: &'a [&'a str], resource: Option<&'a str>) -> Scope<'a> {
        Scope { actions, any_action: true, principal: self.caller, roles: self.roles, resource }
    }

    pub(super) fn stage(&self, resource: &str) -> Result<Stage, String> {
        let [action, groups @ ..] = self.actions();
        let action = entity(&names::ACTION, action, None, groups.map(|group| uid(&names::ACTION, group)));
        Stage::new([self.caller_entity(), action, resource_entity(resource)])
    }

    /// The entities for `reviewer` acting on this caller's call. The caller is there for its roles.
    pub(super) fn review_stage(&self, reviewer: &Reviewer<'_>, resource: &str) -> Result<Stage, String> {
        let roles = reviewer.roles.iter().map(|role| uid(&names::ROLE, role));
        let approver = entity(&names::APPROVER, reviewer.name, Some(("source", reviewer.source)), roles);
        Stage::new([
            approver,
            entity(&names::ACTION, reviewer.action, None, []),
            resource_entity(resource),
            self.caller_entity(),
        ])
    }

    fn caller_entity(&self) -> Entity {
        let roles = self.roles.iter().map(|role| uid(&names::ROLE, role));
        entity(&names::CALLER, self.caller, Some(("source", self.source.as_str())), roles)
    }
}

fn resource_entity(resource: &str) -> Entity {
    entity(&names::RESOURCE, resource, Some(("id", resource)), [])
}

impl<'a> Request<'a> {
    /// The parts of the context that `rules` can read, less `approved`.
    pub(super) fn context(&self, rules: &[&Rule]) -> (Attributes, Misfits<'a>) {
        let (mut context, mut misfits) = (Attributes::new(), Misfits::new());
        let is_read = |key: &str| rules.iter().any(|rule| rule.reads_key(key));
        let tool = self.subject.tool;
        let wanted = |path: &[&str]| {
            rules
                .iter()
                .flat_map(|rule| &rule.reads)
                .any(|read| read.path.iter().zip(path).all(|(a, b)| a == b))
        };
        for (key, fields, value) in
            [("args", tool.args(), Some(self.args)), (FACTS, tool.fact_fields(), self.facts)]
        {
            if let Some(value) = value.filter(|_| is_read(key)) {
                context.insert(key, values::record(fields, value, &wanted, &mut vec![key], &mut misfits));
            }
        }
        // A record that is replayed may be older than a fact. That must not read as "it has none".
        let absent = tool
            .facts()
            .iter()
            .filter(|fact| self.facts.is_some_and(|facts| facts.get(&fact.name).is_none()));
        misfits.extend(absent.map(|fact| vec![FACTS, fact.name.as_str()]));
        // Left out, these make the rules that read them fail, which denies.
        if let Some(known) = self.provenance {
            let origin =
                || Value::record(known.origin.iter().map(|(arg, it)| (arg.as_str(), it.as_str())), None);
            context.extend(is_read(ORIGIN).then(|| (ORIGIN, origin())));
            context.extend(
                is_read(RUN).then(|| values::history(&known.run, tool)).flatten().map(|it| (RUN, it)),
            );
        }
        if is_read("now") {
            // Left out, it makes the rules that read it fail, which denies.
            context.extend(values::datetime(self.now).map(|now| ("now", now)));
        }
        context.insert("environment", self.environment.into());
        context.insert("count", (self.resources.len() as i64).into());
        (context, misfits)
    }
}

pub(super) type Attributes = BTreeMap<&'static str, Value>;

/// The entities of one request: principal, action and resource first.
pub(super) struct Stage {
    uids: Vec<Arc<EntityUID>>,
    entities: Entities,
}

impl Stage {
    fn new<const N: usize>(entities: [Entity; N]) -> Result<Self, String> {
        let uids = entities.iter().map(|entity| Arc::new(entity.uid().clone())).collect();
        // No group has a parent, so there is no closure to compute.
        let closure = TCComputation::AssumeAlreadyComputed;
        let entities =
            Entities::from_entities(entities, None::<&NoEntitiesSchema>, closure, Extensions::none());
        Ok(Self { uids, entities: entities.map_err(|error| error.to_string())? })
    }

    pub fn evaluator(&self, context: &Attributes, approved: bool) -> Evaluator<'_> {
        let context = context.iter().map(|(key, value)| ((*key).into(), value.clone()));
        let context =
            Context::Value(Arc::new(context.chain([("approved".into(), approved.into())]).collect()));
        let [principal, action, resource] =
            [0, 1, 2].map(|at| EntityUIDEntry::Known { euid: self.uids[at].clone(), loc: None });
        let request = ast::Request::new_unchecked(principal, action, resource, Some(context));
        Evaluator::new(request, &self.entities, Extensions::all_available())
    }
}

fn entity(
    kind: &EntityType,
    id: &str,
    attribute: Option<(&str, &str)>,
    parents: impl IntoIterator<Item = EntityUID>,
) -> Entity {
    let attribute = attribute.map(|(name, value)| (name.into(), Value::from(value).into()));
    Entity::new_with_attr_partial_value(
        uid(kind, id),
        attribute,
        [].into(),
        parents.into_iter().collect(),
        [],
    )
}
