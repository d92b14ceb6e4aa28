//! Policy: plain Cedar, indexed by scope, failing closed.

mod index;
mod inference;
mod judge;
mod names;
mod offer;
mod outlook;
mod parts;
mod reads;
mod request;
mod rule;
mod schema;
mod simple;
mod spelling;
pub(crate) mod validate;
mod values;

use std::collections::BTreeSet;

use self::index::Index;
pub(crate) use self::simple::literal;
pub use self::{
    judge::{Denial, Judgement},
    outlook::Outlook,
    request::{Request, Reviewer, Subject},
    rule::Rule,
    schema::schema_text,
    simple::SimpleCase,
};
use crate::{
    Problems, SourceFile,
    provenance::{ORIGIN, RUN},
    tool::agent,
};

pub struct Policy {
    rules: Vec<Rule>,
    index: Index,
    /// The arguments whose origins some rule reads.
    traced: BTreeSet<String>,
    reads_origin: bool,
    reads_run: bool,
}

impl Policy {
    /// Checks the syntax only. [`Applied::problems`](crate::Applied::problems) holds it against the tools.
    pub fn parse(files: &[SourceFile]) -> Result<Self, Problems> {
        let rules = rule::parse(files)?;
        let traced = rules
            .iter()
            .flat_map(|rule| rule.paths_under(ORIGIN))
            .filter_map(|path| path.first().cloned())
            .collect();
        let [reads_origin, reads_run] = [ORIGIN, RUN].map(|key| rules.iter().any(|rule| rule.reads_key(key)));
        Ok(Self { index: Index::new(&rules), rules, traced, reads_origin, reads_run })
    }

    pub(crate) fn traced(&self) -> &BTreeSet<String> {
        &self.traced
    }

    pub(crate) fn reads_provenance(&self) -> bool {
        self.reads_origin || self.reads_run
    }

    pub(crate) fn reads_run(&self) -> bool {
        self.reads_run
    }

    pub fn rules(&self) -> &[Rule] {
        &self.rules
    }

    /// Whether some rule names a coding agent's tools.
    pub fn names_agent(&self) -> bool {
        let rules = self.rules.iter().filter(|rule| rule.text().contains("\"agent"));
        rules
            .flat_map(|rule| spelling::entities_in(rule, &names::ACTION))
            .any(|(name, _)| name.split('.').next() == Some(agent::SERVER))
    }

    /// The callers that some forbid names, each once.
    pub fn forbidden_callers(&self) -> BTreeSet<&str> {
        let forbids = self.rules.iter().filter(|rule| !rule.is_permit());
        forbids.flat_map(|rule| spelling::entities_in(rule, &names::CALLER)).map(|(name, _)| name).collect()
    }

    /// The rules with these numbers, in the order written, each once.
    fn numbered(&self, mut numbers: Vec<usize>) -> Vec<&Rule> {
        numbers.sort_unstable();
        numbers.dedup();
        numbers.into_iter().map(|number| &self.rules[number]).collect()
    }
}
