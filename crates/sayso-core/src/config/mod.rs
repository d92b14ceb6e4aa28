//! `sayso.toml`. These types are also how an applied config is stored, so a field keeps its meaning.

mod budgets;
mod check;
mod facts;
mod models;
pub(crate) mod toml_file;
mod tools;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

pub use self::{
    budgets::{Amount, Budget, Over, Per, Quantity},
    facts::{Expect, FactConfig, FactType},
    models::{CapField, MODEL_SERVER, ModelConfig, Price},
    tools::{
        ApprovalConfig, ArgConfig, ArgType, Effect, Idempotency, Mask, OneOrMany, Probe, ToolConfig, covers,
    },
};
use crate::{Problems, SourceFile, Span};

/// Names that policy gives another meaning, so no server may have them.
pub const RESERVED_SERVERS: [&str; 5] = ["read", "write", "approve", "reconcile", "agent"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Config {
    /// A file, or a folder of `.cedar` files.
    pub policy: String,
    /// The policy's tests.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tests: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub environment: Option<String>,
    /// A command to run when a call waits for a person. An empty list turns notices off.
    #[serde(default, skip_serializing_if = "is_default")]
    pub notify: Option<Vec<String>>,
    /// How long an MCP call is held open for a person.
    #[serde(default, skip_serializing_if = "is_default")]
    pub hold: Option<Span>,
    /// How many of one caller's calls may wait for a person.
    #[serde(default, skip_serializing_if = "is_default")]
    pub max_waiting: Option<u32>,
    /// Where a person can approve; `{id}` stands for the action.
    #[serde(default, skip_serializing_if = "is_default")]
    pub approval_url: Option<String>,
    /// What confines a workload's command workers. By default, whichever of the two this system has.
    #[serde(default, skip_serializing_if = "is_default")]
    pub sandbox: Option<Sandbox>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub agent: AgentConfig,
    #[serde(default, skip_serializing_if = "is_default")]
    pub servers: IndexMap<String, ServerConfig>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub models: IndexMap<String, ModelConfig>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub callers: IndexMap<String, CallerConfig>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub approvers: IndexMap<String, ApproverConfig>,
    /// By a tool's name, or by a pattern with `*`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tools: IndexMap<String, ToolConfig>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub budgets: IndexMap<String, Budget>,
    /// Regular expressions for `mask_patterns`, by the kind of handle that each makes.
    #[serde(default, skip_serializing_if = "is_default")]
    pub patterns: IndexMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct ServerConfig {
    #[serde(skip_serializing_if = "is_default")]
    pub command: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub args: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub env: IndexMap<String, String>,
    #[serde(skip_serializing_if = "is_default")]
    pub cwd: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub url: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub headers: IndexMap<String, String>,
    /// Its tools run in the calling program, which registers them.
    #[serde(skip_serializing_if = "is_default")]
    pub hosted: bool,
    /// For a hosted server: a command that declares its tools, so that `check` and `apply` know them.
    #[serde(skip_serializing_if = "is_default")]
    pub describe: Vec<String>,
    /// The MCP revision to speak, where the one that sayso would pick does not suit.
    #[serde(skip_serializing_if = "is_default")]
    pub protocol: Option<Revision>,
    #[serde(skip_serializing_if = "is_default")]
    pub max_result_bytes: Option<usize>,
    #[serde(skip_serializing_if = "is_default")]
    pub timeout: Option<Span>,
    #[serde(skip_serializing_if = "is_default")]
    pub environment: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub mode: Option<Mode>,
}

/// For the tools of coding agents.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct AgentConfig {
    pub mode: Option<Mode>,
}

crate::codes! {
    pub enum Mode {
        Enforce = "enforce",
        /// Record what policy would have stopped, and let it through.
        Observe = "observe",
    }
}

crate::codes! {
    pub enum Sandbox {
        Bubblewrap = "bubblewrap",
        Landlock = "landlock",
        Off = "off",
    }
}

crate::codes! {
    /// A revision of the Model Context Protocol, oldest first.
    pub enum Revision {
        V2024_11_05 = "2024-11-05",
        V2025_03_26 = "2025-03-26",
        V2025_06_18 = "2025-06-18",
        V2025_11_25 = "2025-11-25",
        V2026_07_28 = "2026-07-28",
    }
}

impl Revision {
    /// Whether each request stands alone, with no `initialize` and no session.
    pub fn is_stateless(self) -> bool {
        self >= Self::V2026_07_28
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct CallerConfig {
    pub roles: Vec<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub hold: Option<Span>,
    #[serde(skip_serializing_if = "is_default")]
    pub max_waiting: Option<u32>,
    /// The approver whom a form in this caller's MCP client is trusted to reach.
    #[serde(skip_serializing_if = "is_default")]
    pub form_approver: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct ApproverConfig {
    pub roles: Vec<String>,
}

/// In place of a value that evidence must not hold.
pub(crate) const LEFT_OUT: &str = "…";

impl Config {
    /// Reads a config and checks all that can be checked without the servers.
    pub fn parse(file: &SourceFile) -> Result<Self, Problems> {
        let config: Self = toml_file::parse(file)?;
        Problems::check(check::problems(&config, file))?;
        Ok(config)
    }

    /// The config as evidence holds it: without the values that credentials are put in.
    pub fn redacted(&self) -> Self {
        let mut config = self.clone();
        for server in config.servers.values_mut() {
            let values = server.env.values_mut().chain(server.headers.values_mut());
            let values = values.chain(server.describe.iter_mut().skip(1));
            values.chain(&mut server.args).chain(&mut server.url).for_each(|value| *value = LEFT_OUT.into());
        }
        for model in config.models.values_mut() {
            let values = model.headers.values_mut().chain(&mut model.key).chain([&mut model.url]);
            values.for_each(|value| *value = LEFT_OUT.into());
        }
        for fact in config.tools.values_mut().flat_map(|table| table.facts.values_mut()) {
            fact.headers.values_mut().for_each(|value| *value = LEFT_OUT.into());
            fact.url = fact.url.take().and_then(|_| LEFT_OUT.parse().ok());
        }
        config.notify.iter_mut().flatten().skip(1).for_each(|value| *value = LEFT_OUT.into());
        config
    }

    /// What stands before the dot in a tool's name.
    pub fn groups(&self) -> impl Iterator<Item = &str> {
        let models = (!self.models.is_empty()).then_some(MODEL_SERVER);
        self.servers.keys().map(String::as_str).chain(models).chain([crate::tool::agent::SERVER])
    }

    /// Some clients give up on a call after five seconds.
    pub fn hold_for(&self, caller: &str) -> Span {
        self.callers.get(caller).and_then(|own| own.hold).or(self.hold).unwrap_or(Span::seconds(4))
    }

    pub fn max_waiting_for(&self, caller: &str) -> u32 {
        self.callers.get(caller).and_then(|own| own.max_waiting).or(self.max_waiting).unwrap_or(100)
    }

    /// Every role that somebody has.
    pub(crate) fn roles(&self) -> impl Iterator<Item = &String> {
        let of_callers = self.callers.values().flat_map(|caller| &caller.roles);
        of_callers.chain(self.approvers.values().flat_map(|approver| &approver.roles))
    }

    pub fn roles_of(&self, caller: &str) -> &[String] {
        self.callers.get(caller).map_or(&[], |member| &member.roles)
    }
}

impl ServerConfig {
    /// Whether a connection made for one can go on serving the other.
    pub fn connects_like(&self, other: &Self) -> bool {
        let connection =
            |server: &Self| Self { timeout: None, environment: None, mode: None, ..server.clone() };
        connection(self) == connection(other)
    }
}

pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
