//! The HTTP headers that mirror a stateless request's body.

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{HeaderName, HeaderValue};
use serde_json::Value;

pub const VERSION: HeaderName = HeaderName::from_static("mcp-protocol-version");
pub const SESSION: HeaderName = HeaderName::from_static("mcp-session-id");
pub const METHOD: HeaderName = HeaderName::from_static("mcp-method");
pub const NAME: HeaderName = HeaderName::from_static("mcp-name");

pub const JSON: HeaderValue = HeaderValue::from_static("application/json");
pub const EVENT_STREAM: HeaderValue = HeaderValue::from_static("text/event-stream");

/// The member of `params` that `Mcp-Name` mirrors.
pub fn named_param(method: &str) -> Option<&'static str> {
    match method {
        "tools/call" | "prompts/get" => Some("name"),
        "resources/read" => Some("uri"),
        _ => None,
    }
}

/// Any text, as a value that cannot break out of its header.
pub fn encode(text: &str) -> Option<HeaderValue> {
    let is_plain = text.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        && text.trim() == text
        && wrapped(text).is_none();
    if is_plain {
        text.parse().ok()
    } else {
        format!("=?base64?{}?=", BASE64_STANDARD.encode(text)).parse().ok()
    }
}

pub fn decode(value: &HeaderValue) -> Option<String> {
    let text = value.to_str().ok()?;
    wrapped(text)
        .map_or(Some(text.to_owned()), |base64| String::from_utf8(BASE64_STANDARD.decode(base64).ok()?).ok())
}

fn wrapped(text: &str) -> Option<&str> {
    text.strip_prefix("=?base64?")?.strip_suffix("?=")
}

/// The `Mcp-Param-*` headers that a tool's schema asks for, with their texts.
pub fn params(schema: &Value, args: &Value) -> Vec<(HeaderName, String)> {
    let mut found = Vec::new();
    for (name, value) in args.as_object().into_iter().flatten() {
        let property = &schema["properties"][name];
        let header =
            property["x-mcp-header"].as_str().and_then(|name| format!("mcp-param-{name}").parse().ok());
        match (header, value) {
            (Some(header), Value::String(text)) => found.push((header, text.clone())),
            (Some(header), Value::Number(_) | Value::Bool(_)) => found.push((header, value.to_string())),
            (_, Value::Object(_)) => found.extend(params(property, value)),
            _ => {}
        }
    }
    found
}
