//! The definition of a tool that runs in a host program.

use serde::Deserialize;
use serde_json::{Value, json};

use super::check_schema;
use crate::{json::Object, text::clip};

const MAX_NAME: usize = 128;

/// Whether it is a read, and all else about it, comes from the applied config.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct Hosted {
    pub description: Option<String>,
    pub input_schema: Object,
    pub output_schema: Option<Object>,
}

impl Hosted {
    /// For the tool `server.tool`: its server, its own name, and its entry in a list of tools.
    pub fn define(self, name: &str) -> Result<(&str, &str, Value), String> {
        let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
        let (server, own) = name
            .split_once('.')
            .filter(|(_, own)| !own.is_empty() && name.len() <= MAX_NAME && name.bytes().all(plain))
            .ok_or_else(|| {
                format!("`{}` is not SERVER.TOOL in letters, digits, `_` and `-`", clip(name, 80))
            })?;
        let mut definition = json!({ "name": own, "description": self.description.unwrap_or_default() });
        for (key, schema) in [("inputSchema", Some(self.input_schema)), ("outputSchema", self.output_schema)]
        {
            let Some(schema) = schema else { continue };
            definition[key] = schema.into();
            check_schema(&definition[key]).map_err(|why| format!("`{key}` is invalid: {why}"))?;
        }
        Ok((server, own, definition))
    }
}
