//! A set of tools and resources.

use std::collections::BTreeMap;

use percent_encoding::percent_decode_str;
use serde::{Deserialize, Serialize};

use crate::{Applied, Problem, config::OneOrMany, text::clip};

/// Holding one set against another takes their product.
const MAX_RIGHTS: usize = 256;
const MAX_PATTERN: usize = 4096;

/// For each tool, the resources. A tool is a name, or ends in `*`. A resource is exact, `prefix/*` or `*`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "BTreeMap<String, OneOrMany<String>>")]
pub struct Rights(BTreeMap<String, Vec<String>>);

impl TryFrom<BTreeMap<String, OneOrMany<String>>> for Rights {
    type Error = String;

    fn try_from(table: BTreeMap<String, OneOrMany<String>>) -> Result<Self, String> {
        let rights = Self(table.into_iter().map(|(tool, resources)| (tool, resources.0)).collect());
        if rights.pairs().count().max(rights.0.len()) > MAX_RIGHTS {
            return Err(format!("a set of rights can name {MAX_RIGHTS} resources; use `prefix/*`"));
        }
        for (tool, resource) in rights.pairs() {
            if tool.len() > MAX_PATTERN || tool.strip_suffix('*').unwrap_or(tool).contains('*') {
                return Err(format!(
                    "`{}` is no tool's name, and `*` can stand only at the end",
                    clip(tool, 80)
                ));
            }
            let is_pattern = resource != "*" && resource.strip_suffix("/*").unwrap_or(resource).contains('*');
            if resource.len() > MAX_PATTERN || is_pattern {
                return Err(format!(
                    "the resource `{}` must be exact, `prefix/*` or `*`",
                    clip(resource, 80)
                ));
            }
        }
        Ok(rights)
    }
}

impl Rights {
    pub fn pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0
            .iter()
            .flat_map(|(tool, resources)| resources.iter().map(move |it| (tool.as_str(), it.as_str())))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Either may be a pattern itself, and then all that it stands for must be covered.
    pub fn covers(&self, tool: &str, resource: &str) -> bool {
        self.pairs()
            .any(|(tools, resources)| covers_tool(tools, tool) && covers_resource(resources, resource))
    }

    pub fn has_tool(&self, tool: &str) -> bool {
        self.pairs().any(|(tools, _)| covers_tool(tools, tool))
    }

    pub(super) fn has_resource(&self, resource: &str) -> bool {
        self.pairs().any(|(_, resources)| covers_resource(resources, resource))
    }

    /// The first of these that `other` does not cover.
    pub fn beyond(&self, other: &Self) -> Option<(&str, &str)> {
        self.pairs().find(|(tool, resource)| !other.covers(tool, resource))
    }

    /// A right to a tool that there is not does no harm, but it is a mistake.
    pub fn unknown_tool(&self, applied: &Applied) -> Option<Problem> {
        let names = || applied.tools().map(|tool| tool.name());
        let is_known = |tool: &str| {
            tool == "*"
                || applied.tool(tool).is_some()
                || applied.is_unreached(tool)
                || names().any(|it| covers_tool(tool, it))
        };
        let tool = self.0.keys().find(|tool| !is_known(tool))?;
        Some(Problem::error(format!("no applied tool matches `{}`", clip(tool, 80))).suggest(tool, names()))
    }

    pub(crate) fn add_tool(&mut self, tool: String) {
        self.0.insert(tool, vec!["*".into()]);
    }
}

fn covers_tool(pattern: &str, tool: &str) -> bool {
    pattern.strip_suffix('*').map_or(pattern == tool, |prefix| tool.starts_with(prefix))
}

/// A tool may well resolve `data/../secret`, however it is spelt, so that is not under `data/*`.
fn covers_resource(pattern: &str, resource: &str) -> bool {
    let climbs =
        |rest: &str| percent_decode_str(rest).decode_utf8_lossy().split(['/', '\\']).any(|it| it == "..");
    match pattern.strip_suffix('*') {
        None => pattern == resource,
        Some("") => true,
        Some(prefix) => resource.strip_prefix(prefix).is_some_and(|rest| !climbs(rest)),
    }
}
