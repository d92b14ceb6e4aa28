//! What a server says of its tools.

use std::collections::BTreeMap;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::config::{ArgConfig, ArgType, Effect, OneOrMany, ToolConfig};

/// By server. One that was never reached has no entry.
pub type Definitions = BTreeMap<String, ServerDefinition>;

pub const READ_RESOURCE: &str = "resources/read";
pub const GET_PROMPT: &str = "prompts/get";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ServerDefinition {
    /// Each tool's entry in `tools/list`, whole, by its name on that server.
    pub tools: IndexMap<String, Value>,
    /// Text for the model, so it is applied like a description.
    pub instructions: Option<String>,
    pub resources: bool,
    pub prompts: bool,
}

/// Whether two definitions of a tool differ in nothing but words meant for the model.
pub fn same_schema(a: &Value, b: &Value) -> bool {
    ["inputSchema", "outputSchema"].iter().all(|key| same_but_for_prose(&a[key], &b[key]))
}

fn same_but_for_prose(a: &Value, b: &Value) -> bool {
    // A property that is named `title` holds a schema, not a string.
    let matters = |(key, value): &(&String, &Value)| {
        !(matches!(key.as_str(), "description" | "title") && value.is_string())
    };
    match (a, b) {
        (Value::Object(a), Value::Object(b)) => {
            a.iter().filter(matters).count() == b.iter().filter(matters).count()
                && a.iter()
                    .filter(matters)
                    .all(|(key, a)| b.get(key).is_some_and(|b| same_but_for_prose(a, b)))
        }
        (Value::Array(a), Value::Array(b)) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same_but_for_prose(a, b))
        }
        _ => a == b,
    }
}

impl ServerDefinition {
    /// Reading a resource and getting a prompt, as read tools with their default config.
    pub(crate) fn built_in(&self) -> Vec<(&'static str, Value, ToolConfig)> {
        let tool = |name, subject: &str, kind, properties| {
            let config = ToolConfig {
                effect: Some(Effect::Read),
                resource: format!("{{{subject}}}").parse().ok().map(|template| OneOrMany(vec![template])),
                args: [(subject.to_owned(), ArgConfig { kind: Some(kind), ..ArgConfig::default() })].into(),
                ..ToolConfig::default()
            };
            let schema = json!({ "type": "object", "properties": properties, "required": [subject] });
            (name, json!({ "name": name, "inputSchema": schema }), config)
        };
        let prompt = json!({ "name": { "type": "string" }, "arguments": { "type": ["object", "null"] } });
        let read = self
            .resources
            .then(|| tool(READ_RESOURCE, "uri", ArgType::Uri, json!({ "uri": { "type": "string" } })));
        read.into_iter()
            .chain(self.prompts.then(|| tool(GET_PROMPT, "name", ArgType::String, prompt)))
            .collect()
    }
}
