//! JSONPath (RFC 9535) over a tool's result.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json_path::JsonPath;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Selector {
    text: String,
    path: JsonPath,
}

impl Selector {
    /// `$` is the result's `structuredContent`, else its one text block parsed as JSON, else that text.
    pub fn select(&self, result: &Value) -> Vec<Value> {
        let text = match result["content"].as_array().map(Vec::as_slice) {
            Some([block]) => block["text"].as_str(),
            _ => None,
        };
        let from_text = || text.map(|text| serde_json::from_str(text).unwrap_or_else(|_| text.into()));
        let root =
            result.get("structuredContent").filter(|value| !value.is_null()).cloned().or_else(from_text);
        root.map_or(Vec::new(), |root| self.path.query(&root).into_iter().cloned().collect())
    }
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let path = JsonPath::parse(text)
            .map_err(|error| format!("`{text}` is not a JSONPath such as $.status: {error}"))?;
        Ok(Self { text: text.to_owned(), path })
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

crate::as_text!(Selector);
