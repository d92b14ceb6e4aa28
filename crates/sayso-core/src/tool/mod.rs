//! A tool as sayso governs it: the server's definition joined with the user's config.

mod admit;
pub mod agent;
mod charges;
mod check;
mod definition;
mod exposed;
pub(crate) mod fingerprint;
mod hosted;
mod json_schema;
mod shape;
pub(crate) mod types;
mod values;

use std::sync::OnceLock;

use serde_json::Value;

pub use self::{
    admit::{Admitted, MAX_RESOURCES},
    charges::{Charge, MAX_AMOUNT},
    definition::{Definitions, GET_PROMPT, READ_RESOURCE, ServerDefinition, same_schema},
    hosted::Hosted,
    shape::{Field, Fields, Shape},
    types::{Site, remove_float_noise},
};
pub(crate) use self::{check::config_problems, values::Values};
use crate::{
    Span, Template,
    config::{
        ArgConfig, ArgType, Budget, Config, Effect, Expect, MODEL_SERVER, Mode, ModelConfig, OneOrMany,
        ServerConfig, ToolConfig, covers,
    },
    facts::Fact,
    membrane::Masks,
};

const DEFAULT_TIMEOUT: Span = Span::seconds(300);

pub struct Tool {
    /// `server.tool`
    name: String,
    server_len: usize,
    definition: Value,
    config: ToolConfig,
    args: Fields,
    /// The argument that its calls' parts come from.
    split: Option<String>,
    /// The server's or the config's, for a tool with no template of its own.
    environment: String,
    mode: Mode,
    is_built_in: bool,
    is_hosted: bool,
    model: Option<ModelConfig>,
    /// Those that it is charged to, by name.
    budgets: Vec<(String, Budget)>,
    facts: Vec<Fact>,
    /// The facts as rules see them: what is declared, and what the rules' use of the rest implies.
    pub(crate) fact_fields: Fields,
    /// `context.origin` and `context.run` as its rules see them. Empty if no rule reads either.
    pub(crate) provenance_fields: Fields,
    masks: Masks,
    /// Compiled on first use, so that start-up does not pay for tools that are never called.
    validator: OnceLock<Result<jsonschema::Validator, String>>,
}

impl Tool {
    /// All the tools of one server.
    pub(crate) fn all_of(config: &Config, server: &str, definitions: &Definitions) -> Vec<Self> {
        let Some((settings, definition)) = config.servers.get(server).zip(definitions.get(server)) else {
            return Vec::new();
        };
        let new = |name: &str, definition, defaults| {
            Self::new((config, definitions), (server, settings), name, definition, defaults)
        };
        let listed =
            definition.tools.iter().filter(|(name, _)| ![READ_RESOURCE, GET_PROMPT].contains(&name.as_str()));
        let listed = listed.map(|(name, tool)| new(name, tool.clone(), None));
        listed
            .chain(definition.built_in().into_iter().map(|(name, tool, table)| new(name, tool, Some(table))))
            .collect()
    }

    /// One for each model. No `[tools]` table applies to it, and `[budgets]` do.
    pub(crate) fn all_models(config: &Config) -> Vec<Self> {
        let bare = Config {
            environment: config.environment.clone(),
            budgets: config.budgets.clone(),
            ..Config::default()
        };
        let of_model = |(name, model): (&String, &ModelConfig)| {
            let (server, definition) =
                ((MODEL_SERVER, &ServerConfig::default()), crate::model::definition(name, model));
            Self {
                config: ToolConfig {
                    effect: Some(Effect::Read),
                    timeout: model.timeout,
                    ..ToolConfig::default()
                },
                model: Some(model.clone()),
                ..Self::new((&bare, &Definitions::new()), server, name, definition, None)
            }
        };
        config.models.iter().map(of_model).collect()
    }

    /// Stands for a tool that is no longer applied, so that its calls can still be rejected or reconciled.
    pub(crate) fn gone(name: &str) -> Self {
        let (server, name) = name.split_once('.').unwrap_or((name, ""));
        Self::new(
            (&Config::default(), &Definitions::new()),
            (server, &ServerConfig::default()),
            name,
            Value::Null,
            None,
        )
    }

    fn new(
        (config, definitions): (&Config, &Definitions),
        (server, settings): (&str, &ServerConfig),
        name: &str,
        definition: Value,
        built_in: Option<ToolConfig>,
    ) -> Self {
        let name = format!("{server}.{name}");
        let is_built_in = built_in.is_some() && server != agent::SERVER;
        let mut merged = built_in.unwrap_or_default();
        let is_meant = |pattern: &str| server != agent::SERVER || pattern.starts_with("agent.");
        for (pattern, table) in config.tables_for(&name).into_iter().filter(|(pattern, _)| is_meant(pattern))
        {
            // A pattern is written with the server's own tools in mind. What it masks in text holds for any text.
            match is_built_in && pattern != name {
                true => merged.mask_patterns.extend(table.mask_patterns.clone()),
                false => merged.overlay(table),
            }
        }
        merged.timeout = merged.timeout.or(settings.timeout);
        let mut args = Fields::of_schema(&definition["inputSchema"]);
        for (path, arg) in &merged.args {
            args.declare(&args.split_path(path), arg);
        }
        let budgets = config.budgets.iter().filter(|(_, budget)| {
            budget.tools.0.iter().any(|pattern| {
                *pattern == name || !is_built_in && is_meant(pattern) && covers(pattern, &name)
            })
        });
        let facts: Vec<_> =
            merged.facts.iter().map(|(name, fact)| Fact::new(name, fact, definitions)).collect();
        let known =
            facts.iter().map(|fact| (fact.name.clone(), Field::new(fact.shape.clone(), true))).collect();
        let is_split = |(_, field): &(&String, &Field)| match field.shape.item() {
            Shape::Declared(ArgType::Shell | ArgType::Sql, _) => true,
            _ => server == agent::SERVER && field.required,
        };
        let split = args.known.iter().find(is_split).map(|(name, _)| name.clone());
        let whole = split.as_ref().and_then(|name| format!("{{{name}}}").parse().ok());
        merged.resource = merged.resource.take().or(whole.map(|template| OneOrMany(vec![template])));
        Self {
            split,
            provenance_fields: Fields::default(),
            facts,
            fact_fields: Fields { known, open: false },
            masks: Masks::new(&merged.mask, &merged.mask_patterns, &config.patterns),
            server_len: server.len(),
            environment: settings
                .environment
                .as_ref()
                .or(config.environment.as_ref())
                .map_or("default", |it| it)
                .into(),
            mode: settings.mode.unwrap_or(Mode::Enforce),
            is_hosted: settings.hosted,
            model: None,
            budgets: budgets.map(|(name, budget)| (name.clone(), budget.clone())).collect(),
            config: merged,
            validator: OnceLock::new(),
            name,
            definition,
            args,
            is_built_in,
        }
    }

    /// `server.tool`: its name in policy, config, API and log.
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn server(&self) -> &str {
        &self.name[..self.server_len]
    }

    /// Its name on its server.
    pub fn own_name(&self) -> &str {
        &self.name[self.server_len + 1..]
    }

    /// The applied entry of `tools/list`.
    pub fn definition(&self) -> &Value {
        &self.definition
    }

    /// Every table that covers it, merged.
    pub fn config(&self) -> &ToolConfig {
        &self.config
    }

    pub fn args(&self) -> &Fields {
        &self.args
    }

    pub fn effect(&self) -> Effect {
        self.config.effect.unwrap_or(Effect::Write)
    }

    /// Each that a call to it can have. A command or a statement decides for itself.
    pub(crate) fn effects(&self) -> &'static [Effect] {
        match (self.split(), self.effect()) {
            (Some((_, ArgType::Shell | ArgType::Sql, _)), _) => Effect::ALL,
            (_, Effect::Read) => &[Effect::Read],
            (_, Effect::Write) => &[Effect::Write],
        }
    }

    /// The actions that a call to it can be `in`.
    pub(crate) fn groups(&self) -> impl Iterator<Item = &str> {
        [self.server()].into_iter().chain(self.effects().iter().map(|effect| effect.as_str()))
    }

    /// The argument that its calls' [parts](crate::parts) come from.
    pub(crate) fn split(&self) -> Option<(&str, ArgType, &ArgConfig)> {
        let name = self.split.as_ref()?;
        let Shape::Declared(kind, config) = self.args.known.get(name)?.shape.item() else { return None };
        Some((name, *kind, config))
    }

    pub fn mode(&self) -> Mode {
        self.mode
    }

    /// How long its server may stay silent on a call.
    pub fn timeout(&self) -> Span {
        self.config.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    /// Whether it stands for `resources/read` or `prompts/get`, and so is in no tool list.
    pub fn is_built_in(&self) -> bool {
        self.is_built_in
    }

    /// Whether it runs in the calling program.
    pub fn is_hosted(&self) -> bool {
        self.is_hosted
    }

    /// If it stands for a model, and so is reached only through the model boundary.
    pub fn model(&self) -> Option<&ModelConfig> {
        self.model.as_ref()
    }

    /// Whether one person's approval is all that stands between a call that asks and its running.
    pub fn needs_only_one_yes(&self) -> bool {
        self.config.approval.count() == 1 && self.budgets.is_empty() && !self.has_locks()
    }

    pub(crate) fn budgets(&self) -> &[(String, Budget)] {
        &self.budgets
    }

    pub(crate) fn facts(&self) -> &[Fact] {
        &self.facts
    }

    pub(crate) fn fact_fields(&self) -> &Fields {
        &self.fact_fields
    }

    pub fn masks(&self) -> &Masks {
        &self.masks
    }

    /// A read takes none, though a pattern may give it some.
    pub(crate) fn locks(&self) -> &[Template] {
        self.config
            .lock
            .as_ref()
            .filter(|_| self.effects().contains(&Effect::Write))
            .map_or(&[], |locks| &locks.0)
    }

    pub fn has_locks(&self) -> bool {
        !self.locks().is_empty()
    }

    /// The paths of the facts that a call must make claims about.
    pub(crate) fn required_claims(&self) -> &[String] {
        if let Some(Expect::Required(facts)) = &self.config.expect { facts } else { &[] }
    }

    /// Its environment, if that is the same for every call and every process.
    pub(crate) fn fixed_environment(&self) -> Option<&str> {
        Some(self.environment.as_str())
            .filter(|name| self.config.environment.is_none() && !name.contains("${"))
    }

    fn validator(&self) -> Result<&jsonschema::Validator, &str> {
        self.validator
            .get_or_init(|| compile(&self.definition["inputSchema"]))
            .as_ref()
            .map_err(String::as_str)
    }
}

fn compile(schema: &Value) -> Result<jsonschema::Validator, String> {
    let schema = if schema.is_null() { &Value::Bool(true) } else { schema };
    jsonschema::options().should_validate_formats(false).build(schema).map_err(|error| error.to_string())
}

/// Whether a tool with this input schema could be called.
pub fn check_schema(schema: &Value) -> Result<(), String> {
    compile(schema).map(drop)
}

impl std::fmt::Debug for Tool {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.name)
    }
}
