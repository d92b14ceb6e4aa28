//! The one vocabulary that the tools of every coding agent are mapped to.

use serde_json::{Map, Value, json};

use super::{Definitions, Tool};
use crate::{
    Span,
    config::{ArgConfig, ArgType, Config, Effect, ServerConfig, ToolConfig},
};

pub const SERVER: &str = "agent";
pub const SHELL: &str = "agent.shell";
pub const READ: &str = "agent.read";
pub const WRITE: &str = "agent.write";
pub const FETCH: &str = "agent.fetch";
pub const OTHER: &str = "agent.other";

/// The person may take a while over the host's own prompt, before the tool even starts.
const TIMEOUT: Span = Span::seconds(3600);

type Argument = (&'static str, ArgType);

/// A call is judged by its first argument, which alone is required. A path or an address may be a list of them.
/// `digest` stands for the rest of the host's input, such as what is written: an approval covers it, and evidence does not hold it.
const TOOLS: [(&str, Effect, &str, &[Argument]); 5] = [
    (SHELL, Effect::Write, "Runs a shell command", &[("command", ArgType::Shell), ("cwd", ArgType::Path)]),
    (
        READ,
        Effect::Read,
        "Reads or searches files",
        &[("path", ArgType::Path), ("search", ArgType::String), ("glob", ArgType::String)],
    ),
    (
        WRITE,
        Effect::Write,
        "Makes, changes or deletes files",
        &[("path", ArgType::Path), ("digest", ArgType::String)],
    ),
    (FETCH, Effect::Write, "Fetches an address", &[("url", ArgType::Url)]),
    (
        OTHER,
        Effect::Write,
        "Any other tool",
        &[
            ("name", ArgType::String),
            ("reads", ArgType::Path),
            ("writes", ArgType::Path),
            ("digest", ArgType::String),
        ],
    ),
];

impl Tool {
    pub(crate) fn all_of_agent(config: &Config) -> Vec<Self> {
        let settings = ServerConfig { hosted: true, mode: config.agent.mode, ..ServerConfig::default() };
        let tool = |(name, effect, description, args): (&str, Effect, &str, &[Argument])| {
            let name = &name[SERVER.len() + 1..];
            let properties: Map<_, _> =
                args.iter().map(|(name, _)| ((*name).to_owned(), json!({ "type": "string" }))).collect();
            let schema = json!({ "type": "object", "properties": properties, "required": [args[0].0] });
            let declared = |&(name, kind): &Argument| {
                let base = (kind == ArgType::Path).then(|| ".".to_owned());
                (name.to_owned(), ArgConfig { kind: Some(kind), base, ..ArgConfig::default() })
            };
            let table = ToolConfig {
                effect: Some(effect),
                repeatable: Some(true),
                timeout: Some(TIMEOUT),
                args: args.iter().map(declared).collect(),
                ..ToolConfig::default()
            };
            let definition: Value =
                json!({ "name": name, "description": description, "inputSchema": schema });
            Self::new((config, &Definitions::new()), (SERVER, &settings), name, definition, Some(table))
        };
        TOOLS.map(tool).into()
    }

    pub fn is_agent(&self) -> bool {
        self.server() == SERVER
    }
}
