//! Grants: authority that is handed down, and only ever narrows. What they have used, and whether they have
//! ended, is [shared state](crate::ledger::grants).

mod limits;
mod returns;
mod rights;

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

pub use self::{
    limits::{Amounts, Limits, Meter, seconds},
    returns::{ArtifactType, MAX_ARTIFACT_BYTES, number},
    rights::Rights,
};
use crate::{
    GrantId, Reason, Refusal, Span, Timestamp, check_name, config::is_default, json::Object, text::clip,
};

/// Each call is charged to every ancestor.
pub const MAX_DEPTH: u32 = 256;
const MAX_NAMED: usize = 10_000;
const MAX_INPUTS: usize = 256;
const DEFAULT_CHILDREN: u32 = 100;
const DEFAULT_TTL: Span = Span::seconds(3600);

/// What a delegator asks for.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Terms {
    /// Its artifact goes by this name in its parent's context.
    pub name: Option<String>,
    pub exercise: Rights,
    pub delegate: Rights,
    pub depth: Option<u32>,
    pub children: Option<u32>,
    pub budget: Limits,
    pub ttl: Option<Span>,
    pub returns: Option<ArtifactType>,
    /// The only children of its parent's that may be given its artifact.
    pub visible_to: Option<BTreeSet<String>>,
    /// Context that the delegator writes itself.
    pub inputs: Object,
    /// Of the parent's context: what it cannot do without, and what it gets if it is there.
    pub needs: Vec<String>,
    pub wants: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Grant {
    pub id: GrantId,
    pub name: String,
    pub parent: Option<GrantId>,
    pub exercise: Rights,
    pub delegate: Rights,
    /// How many generations may follow it.
    pub depth: u32,
    /// A child that has finished does not free its slot.
    pub children: u32,
    pub budget: Limits,
    pub expires: Timestamp,
    #[serde(default, skip_serializing_if = "is_default")]
    pub returns: Option<ArtifactType>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub visible_to: Option<BTreeSet<String>>,
    /// The attempt that it is for, or that an ancestor is.
    #[serde(default, skip_serializing_if = "is_default")]
    pub work: Option<Work>,
    /// Whether it is no child, but the parent itself at work on one task.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_reuse: bool,
    /// The child whose labels are its holder's: itself, unless it is no child. None if they are the run's.
    #[serde(default, skip_serializing_if = "is_default")]
    pub labelled: Option<GrantId>,
}

/// One attempt at a workload's task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Work {
    pub root: GrantId,
    pub task: String,
    pub attempt: GrantId,
    /// From 1.
    pub number: u32,
}

crate::codes! {
    pub enum GrantState {
        Live = "live",
        /// It has returned its artifact, or its task or its run is over.
        Finished = "finished",
        Revoked = "revoked",
        Expired = "expired",
    }
}

impl Terms {
    pub fn check(&self) -> Result<(), String> {
        let names = self.needs.iter().chain(&self.wants).chain(self.visible_to.iter().flatten());
        if self.depth > Some(MAX_DEPTH) {
            return Err(format!("`depth` can be at most {MAX_DEPTH}"));
        }
        if self.inputs.len() > MAX_INPUTS || names.clone().count() > MAX_NAMED {
            return Err(format!("a grant can have {MAX_INPUTS} inputs, and can name {MAX_NAMED} artifacts"));
        }
        names.chain(&self.name).chain(self.inputs.keys()).try_for_each(|name| check_name(name).map(drop))?;
        self.returns.as_ref().map_or(Ok(()), ArtifactType::check)
    }
}

impl Grant {
    /// One that narrows only policy.
    pub fn root(id: GrantId, terms: &Terms, now: Timestamp) -> Self {
        Self {
            id,
            name: terms.name.clone().unwrap_or_else(|| id.to_string()),
            parent: None,
            exercise: terms.exercise.clone(),
            delegate: terms.delegate.clone(),
            depth: terms.depth.unwrap_or(1).min(MAX_DEPTH),
            children: terms.children.unwrap_or(DEFAULT_CHILDREN),
            budget: terms.budget.clone(),
            expires: now + terms.ttl.unwrap_or(DEFAULT_TTL),
            returns: terms.returns.clone(),
            visible_to: terms.visible_to.clone(),
            work: None,
            is_reuse: false,
            labelled: None,
        }
    }

    /// Rights beyond this one's are refused. All that has a size is clamped.
    pub fn child(&self, id: GrantId, terms: &Terms, now: Timestamp) -> Result<Self, Refusal> {
        self.check_child(terms)?;
        Ok(Self {
            parent: Some(self.id),
            work: self.work.clone(),
            depth: terms.depth.unwrap_or(u32::MAX).min(self.depth - 1),
            children: terms.children.unwrap_or(u32::MAX).min(self.children),
            budget: terms.budget.within(&self.budget),
            expires: terms.ttl.map_or(self.expires, |ttl| self.expires.min(now + ttl)),
            ..Self::root(id, terms, now)
        })
    }

    /// This one itself, for one task: with its own rights, and no power to pass them on.
    pub fn reused(&self, id: GrantId, terms: &Terms, now: Timestamp) -> Self {
        Self {
            parent: Some(self.id),
            exercise: self.exercise.clone(),
            delegate: self.delegate.clone(),
            depth: 0,
            children: 0,
            budget: terms.budget.within(&self.budget),
            expires: terms.ttl.map_or(self.expires, |ttl| self.expires.min(now + ttl)),
            is_reuse: true,
            ..Self::root(id, terms, now)
        }
    }

    pub fn check_child(&self, terms: &Terms) -> Result<(), Refusal> {
        if self.depth == 0 {
            return Err(Refusal::new(
                Reason::CeilingReached,
                "this grant's depth is used up, so it can have no children",
            ));
        }
        if let Some((tool, resource)) =
            terms.exercise.beyond(&self.delegate).or(terms.delegate.beyond(&self.delegate))
        {
            let why = format!("the parent may not delegate {}", right(tool, resource));
            return Err(Refusal::new(Reason::ChildExceedsParent, why));
        }
        match self.withheld_from_itself(terms).zip(terms.returns.as_ref().and_then(ArtifactType::open_field))
        {
            Some((right, field)) => Err(Refusal::new(
                Reason::SchemaViolation,
                format!(
                    "the child could use {right}, which its parent may not, and `{}` could carry that back. Make it a boolean, a list of values or a bounded number, or else set `free_text`",
                    clip(field, 80)
                ),
            )),
            None => Ok(()),
        }
    }

    /// A right among `terms` that this one may pass on and not use.
    pub fn withheld_from_itself(&self, terms: &Terms) -> Option<String> {
        let beyond = terms.exercise.beyond(&self.exercise).or(terms.delegate.beyond(&self.exercise));
        beyond.map(|(tool, resource)| right(tool, resource))
    }

    /// The message quotes no resource, since that may be a masked value.
    pub fn check_use(&self, tool: &str, resource: &str) -> Result<(), Refusal> {
        let (reason, why) = if self.exercise.covers(tool, resource) {
            return Ok(());
        } else if self.delegate.covers(tool, resource) {
            (Reason::DelegateOnly, "this grant may hand that to a child, and may not use it itself")
        } else if self.exercise.has_tool(tool) || !self.exercise.has_resource(resource) {
            (Reason::ResourceNotGranted, "this grant does not cover that resource")
        } else {
            (Reason::ActionNotGranted, "this grant does not cover that tool")
        };
        Err(Refusal::new(reason, why))
    }

    /// Whether its holder is shown the tool, or one resource of it.
    pub fn shows(&self, tool: &str, resource: Option<&str>) -> bool {
        resource.map_or_else(|| self.exercise.has_tool(tool), |resource| self.exercise.covers(tool, resource))
    }

    /// Whether a workload's worker holds it. Its name is then the task's.
    pub fn is_attempt(&self) -> bool {
        self.work.as_ref().is_some_and(|work| work.attempt == self.id)
    }
}

fn right(tool: &str, resource: &str) -> String {
    format!("`{}` on `{}`", clip(tool, 80), clip(resource, 80))
}
