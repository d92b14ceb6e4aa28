//! What an agent asks for.

use std::sync::Arc;

use serde_json::Value;

use crate::{Applied, json::Object, tool::Tool};

/// All of it is untrusted.
#[derive(Clone, Debug)]
pub struct Proposal {
    pub tool: ToolRef,
    pub args: Object,
    /// The MCP method, where it only stands in for the tool: subscribing to a resource is judged as
    /// reading it.
    pub via: Option<&'static str>,
    /// The agent's own words. They are recorded and shown to people, and no rule reads them.
    pub justification: Option<String>,
    /// Claims about the world, for the call to run only if they hold.
    pub expect: Vec<Value>,
    /// An idempotency key.
    pub key: Option<String>,
    pub step: Option<Step>,
}

/// A place in the caller's program that may be run again, such as a node of a graph.
#[derive(Clone, Debug)]
pub struct Step {
    pub name: String,
    /// Another for each time that it is run.
    pub execution: String,
}

#[derive(Clone, Debug)]
pub enum ToolRef {
    /// `server.tool`
    Named(String),
    /// As an MCP client sees it, on a door that exposes `only` one server, or all.
    Exposed { only: Option<Arc<str>>, name: String },
}

impl Proposal {
    pub fn new(tool: &str, args: Object) -> Self {
        Self::of(ToolRef::Named(tool.to_owned()), args)
    }

    pub fn of(tool: ToolRef, args: Object) -> Self {
        Self { tool, args, via: None, justification: None, expect: Vec::new(), key: None, step: None }
    }
}

impl ToolRef {
    pub fn find<'a>(&self, applied: &'a Applied) -> Option<&'a Arc<Tool>> {
        match self {
            Self::Named(name) => applied.tool(name),
            Self::Exposed { only, name } => applied.exposed_tool(only.as_deref(), name),
        }
    }

    /// The `server.tool` that it would be.
    pub fn full_name(&self, applied: &Applied) -> String {
        match self {
            Self::Named(name) => name.clone(),
            Self::Exposed { only, name } => {
                match (applied.sole_server(only.as_deref()), name.split_once("__")) {
                    (Some(server), _) => format!("{server}.{name}"),
                    (None, Some((server, tool))) => format!("{server}.{tool}"),
                    (None, None) => name.clone(),
                }
            }
        }
    }
}
