//! `sayso.toml`. These types are also how an applied config is stored, so a field keeps its meaning.

mod check;
pub(crate) mod toml_file;
mod tools;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

pub use self::tools::{ArgConfig, ArgType, Effect, OneOrMany, ToolConfig, covers};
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
    #[serde(default, skip_serializing_if = "is_default")]
    pub servers: IndexMap<String, ServerConfig>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub callers: IndexMap<String, Member>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub approvers: IndexMap<String, Member>,
    /// By a tool's name, or by a pattern with `*`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub tools: IndexMap<String, ToolConfig>,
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

crate::codes! {
    pub enum Mode {
        Enforce = "enforce",
        /// Record what policy would have stopped, and let it through.
        Observe = "observe",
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
pub struct Member {
    pub roles: Vec<String>,
}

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
            values.chain(&mut server.args).chain(&mut server.url).for_each(|value| *value = "…".into());
        }
        config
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
