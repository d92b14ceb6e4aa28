//! JSON-RPC, and how MCP frames it.

pub mod framing;
pub mod headers;
pub mod incoming;
pub mod result;

use serde_json::{Value, json};

pub mod code {
    pub const PARSE_ERROR: i64 = -32700;
    pub const INVALID_REQUEST: i64 = -32600;
    pub const METHOD_NOT_FOUND: i64 = -32601;
    pub const INVALID_PARAMS: i64 = -32602;
    pub const INTERNAL_ERROR: i64 = -32603;
    /// Until 2025-11-25.
    pub const RESOURCE_NOT_FOUND: i64 = -32002;
    pub const HEADER_MISMATCH: i64 = -32020;
    pub const MISSING_CAPABILITY: i64 = -32021;
    pub const UNSUPPORTED_VERSION: i64 = -32022;
    pub const URL_ELICITATION_REQUIRED: i64 = -32042;

    // sayso's own. MCP wants them outside JSON-RPC's range, so they are HTTP's numbers.
    pub const UNAUTHENTICATED: i64 = 401;
    pub const DENIED: i64 = 403;
    pub const OUTCOME_UNKNOWN: i64 = 502;
    pub const UNAVAILABLE: i64 = 503;
}

/// The `_meta` keys of the stateless revisions.
pub mod meta {
    pub const PREFIX: &str = "io.modelcontextprotocol/";
    pub const VERSION: &str = "io.modelcontextprotocol/protocolVersion";
    pub const CAPABILITIES: &str = "io.modelcontextprotocol/clientCapabilities";
    pub const CLIENT_INFO: &str = "io.modelcontextprotocol/clientInfo";
    pub const SERVER_INFO: &str = "io.modelcontextprotocol/serverInfo";
    pub const LOG_LEVEL: &str = "io.modelcontextprotocol/logLevel";
    pub const SUBSCRIPTION: &str = "io.modelcontextprotocol/subscriptionId";
}

/// From the most talkative.
pub const LOG_LEVELS: [&str; 8] =
    ["debug", "info", "notice", "warning", "error", "critical", "alert", "emergency"];

pub fn log_level(name: &Value) -> Option<usize> {
    LOG_LEVELS.iter().position(|level| name == level)
}

pub fn implementation() -> Value {
    json!({ "name": "sayso", "version": env!("CARGO_PKG_VERSION") })
}

/// A JSON-RPC error object.
#[derive(Clone, Debug)]
pub struct RpcError {
    pub code: i64,
    pub json: String,
}

impl RpcError {
    pub fn new(code: i64, message: &str) -> Self {
        Self { code, json: json!({ "code": code, "message": message }).to_string() }
    }

    pub fn with_data(code: i64, message: &str, data: Value) -> Self {
        Self { code, json: json!({ "code": code, "message": message, "data": data }).to_string() }
    }

    /// A peer's error, kept as it came.
    pub fn relayed(json: &str) -> Self {
        let code = serde_json::from_str::<Value>(json).ok().and_then(|error| error["code"].as_i64());
        code.map_or_else(
            || Self::new(code::INTERNAL_ERROR, json),
            |code| Self { code, json: json.to_owned() },
        )
    }

    pub fn message(&self) -> String {
        let error: Value = serde_json::from_str(&self.json).unwrap_or_default();
        sayso_core::text::clip(error["message"].as_str().unwrap_or_default(), 1000).into_owned()
    }
}

/// A result's JSON, or an error.
pub type Answer = Result<String, RpcError>;

pub fn request(id: u64, method: &str, params: &str) -> String {
    one_line(format!(r#"{{"jsonrpc":"2.0","id":{id},"method":{},"params":{params}}}"#, Value::from(method)))
}

pub fn notification(method: &str, params: &Value) -> String {
    match params {
        Value::Null => json!({ "jsonrpc": "2.0", "method": method }).to_string(),
        _ => json!({ "jsonrpc": "2.0", "method": method, "params": params }).to_string(),
    }
}

pub fn response(id: &Value, answer: &Answer) -> String {
    let (key, body) = match answer {
        Ok(result) => (r#","result":"#, result),
        Err(error) => (r#","error":"#, &error.json),
    };
    one_line([r#"{"jsonrpc":"2.0","id":"#, &id.to_string(), key, body, "}"].concat())
}

/// In valid JSON a line break can only be white space, and both stdio and SSE end a message at one.
fn one_line(json: String) -> String {
    if memchr::memchr2(b'\n', b'\r', json.as_bytes()).is_some() {
        json.replace(['\n', '\r'], " ")
    } else {
        json
    }
}
