//! What is in force: config, policy and tool definitions, as one version.

use std::{
    collections::HashMap,
    path::PathBuf,
    sync::{Arc, OnceLock},
};

use indexmap::IndexMap;
use sayso_evidence::Hash;
use serde::{Deserialize, Serialize};

use crate::{
    Caller, Problem, Problems, SourceFile, World,
    config::{Config, Mask, Mode, ToolConfig},
    membrane::Masks,
    policy::{self, Policy, Subject},
    tool::{self, Definitions, Site, Tool},
};

/// The longest tool name that the common model APIs take.
const MAX_EXPOSED: usize = 64;

/// All that `sayso apply` records, and all that a decision depends on beside its own record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Bundle {
    /// The config's folder, which relative paths start from.
    pub root: PathBuf,
    pub config: Config,
    pub policy: Vec<SourceFile>,
    pub servers: Definitions,
}

/// A bundle, ready to decide with.
pub struct Applied {
    version: u64,
    bundle: Bundle,
    policy: Policy,
    tools: IndexMap<String, Arc<Tool>>,
    /// A coding agent's tools are always there. They are among `tools` only if the files name them, since
    /// every rule for any action would otherwise have to fit them too.
    agent: OnceLock<Vec<Arc<Tool>>>,
    /// By server, the patterns of all its tools. Empty if nothing at all is masked.
    membrane: HashMap<String, Masks>,
    has_provenance: bool,
    /// The hosted servers whose tools are all known, as in a draft just after `describe`.
    described: Vec<String>,
    /// By the names that MCP clients see: alone, then beside other servers.
    exposed: HashMap<Option<String>, HashMap<String, Option<Arc<Tool>>>>,
}

impl Applied {
    /// Version 0 is a bundle that is not in force, such as one being checked.
    pub fn new(version: u64, bundle: Bundle) -> Result<Self, Problems> {
        let policy = Policy::parse(&bundle.policy)?;
        let tools =
            bundle.config.servers.keys().flat_map(|name| Tool::all_of(&bundle.config, name, &bundle.servers));
        let budgeted = bundle.config.budgets.values().flat_map(|budget| &budget.tools.0);
        let names_agent = policy.names_agent()
            || bundle.config.tools.keys().chain(budgeted).any(|it| it.starts_with("agent."));
        let tools: IndexMap<_, _> = tools
            .chain(if names_agent { Tool::all_of_agent(&bundle.config) } else { Vec::new() })
            .chain(Tool::all_models(&bundle.config))
            .map(|tool| (tool.name().to_owned(), Arc::new(policy.complete(tool))))
            .collect();
        let of_server = |server: &String| {
            let own = tools.values().filter(|tool| tool.server() == server);
            let names: Vec<_> = own.flat_map(|tool| tool.config().mask_patterns.clone()).collect();
            (server.clone(), Masks::new(&Mask::new(), &names, &bundle.config.patterns))
        };
        let has_membrane = bundle.config.tools.values().any(ToolConfig::masks_anything);
        let membrane = bundle.config.servers.keys().filter(|_| has_membrane).map(of_server).collect();
        let has_provenance =
            policy.reads_provenance() || bundle.config.tools.values().any(ToolConfig::has_provenance);
        let mut applied = Self {
            has_provenance,
            version,
            bundle,
            policy,
            tools,
            agent: OnceLock::new(),
            membrane,
            described: Vec::new(),
            exposed: HashMap::new(),
        };
        for tool in applied
            .tools
            .values()
            .filter(|tool| !tool.is_built_in() && !tool.is_hosted() && tool.model().is_none())
        {
            for only in [None, Some(tool.server())] {
                let name = applied.exposed_name(only, tool.server(), tool.own_name());
                // A name that two tools would share reaches neither.
                let names = applied.exposed.entry(only.map(str::to_owned)).or_default();
                names.entry(name).and_modify(|taken| *taken = None).or_insert_with(|| Some(tool.clone()));
            }
        }
        Ok(applied)
    }

    /// Everything that must be right before it is put in force. `config` is that file, if at hand.
    pub fn problems(&self, config: Option<&SourceFile>) -> Vec<Problem> {
        let mut problems = tool::config_problems(self, config);
        problems.extend(self.policy_problems());
        problems
    }

    pub fn policy_problems(&self) -> Vec<Problem> {
        policy::validate::problems(self)
    }

    pub fn with_version(self, version: u64) -> Self {
        Self { version, ..self }
    }

    pub fn with_described(self, described: Vec<String>) -> Self {
        Self { described, ..self }
    }

    pub fn version(&self) -> u64 {
        self.version
    }

    pub fn bundle(&self) -> &Bundle {
        &self.bundle
    }

    pub fn config(&self) -> &Config {
        &self.bundle.config
    }

    pub fn policy(&self) -> &Policy {
        &self.policy
    }

    pub fn tools(&self) -> impl Iterator<Item = &Arc<Tool>> {
        self.tools.values()
    }

    /// Whether anything is masked. If so, every message to a caller is searched for its run's values.
    pub fn has_membrane(&self) -> bool {
        !self.membrane.is_empty()
    }

    /// Whether any rule or tool has to do with origins or with a run's history. If not, no call pays for them.
    pub fn has_provenance(&self) -> bool {
        self.has_provenance
    }

    /// For a server's messages that are not a tool's result. None if nothing at all is masked.
    pub fn masks_of(&self, server: &str) -> Option<&Masks> {
        self.membrane.get(server).or(self.membrane.values().next())
    }

    /// By `server.tool`.
    pub fn tool(&self, name: &str) -> Option<&Arc<Tool>> {
        self.tools.get(name).or_else(|| {
            name.starts_with("agent.").then(|| self.agent_tools().find(|tool| tool.name() == name))?
        })
    }

    pub fn agent_tools(&self) -> impl Iterator<Item = &Arc<Tool>> {
        let make = || {
            Tool::all_of_agent(self.config())
                .into_iter()
                .map(|tool| Arc::new(self.policy.complete(tool)))
                .collect()
        };
        self.agent.get_or_init(make).iter()
    }

    pub fn site<'a>(&'a self, world: &'a dyn World) -> Site<'a> {
        Site { world, root: &self.bundle.root, policy: &self.config().policy }
    }

    /// The servers whose tools are not all known: those never reached, and hosted ones, whose host
    /// can always register more.
    pub fn unreached(&self) -> impl Iterator<Item = &str> {
        let servers = self.config().servers.iter();
        servers
            .filter(|(name, it)| it.hosted || !self.bundle.servers.contains_key(*name))
            .filter(|(name, _)| !self.described.contains(name))
            .map(|(name, _)| name.as_str())
    }

    /// Whether this is such a server, or could be a tool that one of them is yet to show.
    pub fn is_unreached(&self, name: &str) -> bool {
        let server = name.split_once('.').map_or(name, |(server, _)| server);
        self.tool(name).is_none() && self.unreached().any(|unreached| unreached == server)
    }

    /// The servers on which policy is recorded and not enforced.
    pub fn observed(&self) -> impl Iterator<Item = &str> {
        let servers = self.config().servers.iter().map(|(name, server)| (name.as_str(), server.mode));
        let all = servers.chain([(tool::agent::SERVER, self.config().agent.mode)]);
        all.filter(|(_, mode)| *mode == Some(Mode::Observe)).map(|(name, _)| name)
    }

    pub fn subject<'a>(&'a self, caller: &'a Caller, tool: &'a Tool) -> Subject<'a> {
        Subject {
            caller: &caller.name,
            roles: self.config().roles_of(&caller.name),
            source: caller.source,
            tool,
            effect: tool.effect(),
        }
    }

    /// Whether the caller is shown the tool, or one resource of it.
    pub fn shows(&self, caller: &Caller, tool: &Tool, resource: Option<&str>) -> bool {
        caller.grant.as_ref().is_none_or(|grant| grant.shows(tool.name(), resource))
            && (tool.mode() == Mode::Observe
                || self.policy.could_allow(&self.subject(caller, tool), resource))
    }

    /// The one server that a door exposes, if it is one: the one it asked for, or the only one there is.
    pub fn sole_server<'a>(&'a self, only: Option<&'a str>) -> Option<&'a str> {
        let mut servers =
            self.config().servers.iter().filter(|(_, server)| !server.hosted).map(|(name, _)| name.as_str());
        only.or(servers.next().filter(|_| servers.next().is_none()))
    }

    /// A tool's name for an MCP client of a door that exposes `only` that server, or all.
    pub fn exposed_name(&self, only: Option<&str>, server: &str, name: &str) -> String {
        let full =
            if self.sole_server(only).is_some() { name.to_owned() } else { format!("{server}__{name}") };
        if full.len() <= MAX_EXPOSED {
            return full;
        }
        let digest = hex::encode(&Hash::of(&[full.as_bytes()]).0[..6]);
        format!("{}_{digest}", &full[..full.floor_char_boundary(MAX_EXPOSED - digest.len() - 1)])
    }

    pub fn exposed_tool(&self, only: Option<&str>, name: &str) -> Option<&Arc<Tool>> {
        self.exposed.get(&only.map(str::to_owned))?.get(name)?.as_ref()
    }
}
