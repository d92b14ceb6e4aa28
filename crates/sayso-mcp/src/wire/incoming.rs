//! What a client sends. It is parsed once, strictly, and never forwarded as it came.

use sayso_core::{
    Reason, Refusal,
    json::{self, JsonError, Object},
};
use serde_json::Value;

use super::{
    Answer, RpcError, code,
    framing::{Envelope, Frame},
};

pub enum Incoming {
    Request(Request),
    Notification {
        method: String,
        params: Object,
    },
    /// To a request that a server made through the gateway.
    Response {
        id: Value,
        answer: Answer,
    },
    Rejected(Rejection),
}

pub struct Request {
    pub id: Value,
    pub method: String,
    pub params: Object,
}

/// A message that cannot be admitted. It is recorded, and gets one error.
pub struct Rejection {
    pub id: Value,
    /// Its method, if it has one.
    pub named: Option<String>,
    pub code: i64,
    pub refusal: Refusal,
    pub data: Object,
}

impl Rejection {
    fn new(envelope: Envelope, code: i64, reason: Reason, message: impl Into<String>) -> Self {
        Self {
            id: envelope.id,
            named: envelope.method,
            code,
            refusal: Refusal::new(reason, message),
            data: Object::new(),
        }
    }
}

impl Request {
    pub fn reject(&self, code: i64, message: impl Into<String>) -> Rejection {
        let reason =
            if code == code::METHOD_NOT_FOUND { Reason::UnknownMethod } else { Reason::MalformedMessage };
        Rejection::new(
            Envelope { id: self.id.clone(), method: Some(self.method.clone()) },
            code,
            reason,
            message,
        )
    }

    /// A member of `params`, or null.
    pub fn param(&self, name: &str) -> &Value {
        self.params.get(name).unwrap_or(&Value::Null)
    }

    pub fn text_param(&self, name: &str) -> Result<&str, Box<Rejection>> {
        let missing =
            || self.reject(code::INVALID_PARAMS, format!("`{}` needs a string `{name}`", self.method)).into();
        self.param(name).as_str().ok_or_else(missing)
    }
}

impl Incoming {
    pub fn parse(frame: Frame) -> Self {
        let bytes = match frame {
            Frame::Whole(bytes) => bytes,
            Frame::Oversized(envelope) => {
                let message = JsonError::TooLarge.to_string();
                return Self::Rejected(Rejection::new(
                    envelope,
                    code::INVALID_REQUEST,
                    Reason::MessageTooLarge,
                    message,
                ));
            }
        };
        let reject = |code, reason, message: &str| {
            Self::Rejected(Rejection::new(Envelope::skim(&bytes), code, reason, message))
        };
        let invalid = |message| reject(code::INVALID_REQUEST, Reason::MalformedMessage, message);
        let mut message = match json::parse(&bytes) {
            Ok(Value::Object(message)) => message,
            Ok(Value::Array(_)) => {
                let message = "batches are not accepted; send each message by itself";
                return reject(code::INVALID_REQUEST, Reason::BatchRefused, message);
            }
            Ok(_) => return invalid("a message must be a JSON object"),
            Err(error @ JsonError::Syntax(_)) => {
                return reject(code::PARSE_ERROR, Reason::MalformedMessage, &error.to_string());
            }
            Err(error @ JsonError::TooLarge) => {
                return reject(code::INVALID_REQUEST, Reason::MessageTooLarge, &error.to_string());
            }
            Err(error) => return invalid(&error.to_string()),
        };
        if message.get("jsonrpc").is_some_and(|version| version != "2.0") {
            return invalid("`jsonrpc` must be \"2.0\"");
        }
        let mut take = |key| message.swap_remove(key).unwrap_or_default();
        let (id, method) = (take("id"), take("method"));
        let params = match take("params") {
            Value::Object(params) => params,
            Value::Null => Object::new(),
            _ => return invalid("`params` must be an object"),
        };
        match (id, method) {
            (Value::Null, Value::String(method)) if method.starts_with("notifications/") => {
                Self::Notification { method, params }
            }
            (id @ (Value::String(_) | Value::Number(_)), Value::String(method)) => {
                Self::Request(Request { id, method, params })
            }
            (_, Value::String(_)) => invalid("a request needs an `id` that is a string or a number"),
            (id, Value::Null) => match (take("result"), take("error")) {
                (Value::Null, Value::Null) => invalid("a message needs a `method`, a `result` or an `error`"),
                (result, Value::Null) => Self::Response { id, answer: Ok(result.to_string()) },
                (_, error) => Self::Response { id, answer: Err(RpcError::relayed(&error.to_string())) },
            },
            _ => invalid("`method` must be a string"),
        }
    }
}
