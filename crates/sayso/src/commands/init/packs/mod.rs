//! Declarations and rules for the servers that many people run. A server is known by its tools, whatever starts it.

use sayso_core::tool::{Fields, ServerDefinition};
use serde::Deserialize;
use toml::{Table, Value};

const PACKS: [&str; 4] = [
    include_str!("filesystem.toml"),
    include_str!("git.toml"),
    include_str!("fetch.toml"),
    include_str!("github.toml"),
];

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Pack {
    recognised_by: Vec<String>,
    /// Arguments that every tool of the server has.
    #[serde(default)]
    takes: Vec<String>,
    tables: Vec<Keys>,
    rules: Vec<Rule>,
}

/// They go to those of `tools`, or of all, that have each of their `args`. For a `resource` those must be required.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Keys {
    tools: Option<Vec<String>>,
    keys: Table,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Rule {
    name: String,
    about: String,
    tools: Vec<String>,
    effect: Option<String>,
    when: Option<String>,
}

impl Pack {
    pub fn of(server: &ServerDefinition) -> Option<Self> {
        PACKS.iter().filter_map(|text| toml::from_str::<Self>(text).ok()).find(|pack| {
            pack.recognised_by.iter().all(|tool| server.tools.contains_key(tool))
                && pack
                    .takes
                    .iter()
                    .all(|arg| server.tools.values().all(|entry| fields(entry).known.contains_key(arg)))
        })
    }

    /// Adds to a tool's table. What is known of an argument already, such as its `base`, stays.
    pub fn declare(&self, tool: &str, entry: &serde_json::Value, table: &mut Table) {
        let has = fields(entry);
        let fits = |Keys { tools, keys }: &&Keys| {
            let mut args = keys.get("args").and_then(Value::as_table).into_iter().flat_map(Table::keys);
            tools.as_ref().is_none_or(|all| all.iter().any(|it| it == tool))
                && args.all(|arg| {
                    has.known.get(arg).is_some_and(|it| it.required || !keys.contains_key("resource"))
                })
        };
        for (key, value) in self.tables.iter().filter(fits).flat_map(|it| &it.keys) {
            match table.get_mut(key).filter(|_| key == "args") {
                Some(known) => fill(known, value),
                None => drop(table.insert(key.clone(), value.clone())),
            }
        }
    }

    /// Each names only the tools that this version of the server has.
    pub fn rules(&self, name: &str, server: &ServerDefinition) -> String {
        let text = |rule: &Rule| {
            let present = rule.tools.iter().filter(|tool| server.tools.contains_key(*tool));
            let actions = Some(Vec::from_iter(present.map(|tool| format!("Action::\"{name}.{tool}\""))))
                .filter(|it| !it.is_empty())?;
            let actions = if actions.len() > 2 {
                format!("\n  {}\n", actions.join(",\n  "))
            } else {
                actions.join(", ")
            };
            let (effect, when) = (
                rule.effect.as_deref().unwrap_or("permit"),
                rule.when.as_ref().map_or(String::new(), |it| format!("\nwhen {{ {it} }}")),
            );
            Some(format!(
                "\n// {}\n@id(\"{name}-{}\")\n{effect} (principal, action in [{actions}], resource){when};\n",
                rule.about, rule.name
            ))
        };
        self.rules.iter().filter_map(text).collect()
    }
}

fn fields(entry: &serde_json::Value) -> Fields {
    Fields::of_schema(&entry["inputSchema"])
}

fn fill(known: &mut Value, more: &Value) {
    let (Some(known), Some(more)) = (known.as_table_mut(), more.as_table()) else { return };
    more.iter().for_each(|(key, value)| fill(known.entry(key).or_insert_with(|| value.clone()), value));
}
