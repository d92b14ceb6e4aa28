//! Words the pipeline's reply for an MCP client.

use sayso_core::{
    Reason, State, Verdict,
    json::Object,
    ledger::{Cause, Outcome},
    tool::READ_RESOURCE,
};
use sayso_runtime::{Reply, StoreError};
use serde_json::{Value, json};

use super::turn::Turn;
use crate::wire::{self, Answer, RpcError, code};

/// Where a result of sayso's own says which action it is, and on what grounds.
const META_KEY: &str = "sayso/action";

pub fn unauthenticated() -> RpcError {
    RpcError::new(code::UNAUTHENTICATED, "this token was revoked; ask for a new one")
}

pub fn unavailable(error: &StoreError) -> RpcError {
    RpcError::new(code::UNAVAILABLE, &error.to_string())
}

pub fn grounds(Reply { id, state, ruling, outcome, expires, .. }: &Reply) -> Object {
    let grounds = [
        ("id", json!(id)),
        ("state", json!(state)),
        ("verdict", json!(ruling.verdict)),
        ("gate", json!(ruling.gate())),
        ("reason", json!(ruling.reason)),
        ("rules", json!(ruling.rules)),
        ("cause", json!(outcome.as_ref().map(|outcome| outcome.cause))),
        ("expires", json!(expires)),
    ];
    grounds
        .into_iter()
        .filter(|(_, value)| !value.is_null())
        .map(|(key, value)| (key.to_owned(), value))
        .collect()
}

/// Only a tool's result can say that it is an error, which is how a model gets to read it.
fn tell_model(turn: &Turn, method: &str, code: i64, text: &str, grounds: Value) -> Answer {
    match method {
        "tools/call" => turn.complete(json!({
            "content": [{ "type": "text", "text": text }], "isError": true, "_meta": { META_KEY: grounds },
        })),
        _ => Err(RpcError::with_data(code, text, grounds)),
    }
}

pub fn word(reply: Result<Reply, StoreError>, turn: &Turn, method: &str) -> Answer {
    let reply = match reply {
        Ok(reply) => reply,
        Err(error) => {
            log::error!("a call was denied because it could not be recorded: {error}");
            let text = format!(
                "Denied: the call could not be recorded, so it was not run. Tell the user that {error}."
            );
            return tell_model(
                turn,
                method,
                code::UNAVAILABLE,
                &text,
                json!({ "verdict": Verdict::Deny, "reason": "store_unavailable" }),
            );
        }
    };
    let text = || format!("{} (sayso action {})", reply.message(), reply.id);
    let error = |code| Err(RpcError::with_data(code, &text(), grounds(&reply).into()));
    let tell = |code| tell_model(turn, method, code, &text(), grounds(&reply).into());
    match (reply.state, &reply.outcome) {
        _ if reply.ruling.reason == Reason::KeyRevoked => Err(unauthenticated()),
        _ if reply.ruling.reason == Reason::UnknownTool => error(code::INVALID_PARAMS),
        // An error for the host: a model that read it would try again.
        (State::Unknown, _) if reply.has_started() => error(code::OUTCOME_UNKNOWN),
        _ if let Some(result) = reply.result() => in_era(result.get(), turn, method),
        (_, Some(Outcome { body: Some(error), .. })) => Err(error_in_era(RpcError::relayed(error.get()), turn)),
        // It worked, and all that is missing is its result.
        (State::Succeeded, None) if reply.has_started() && method == "tools/call" => {
            turn.complete(json!({ "content": [{ "type": "text", "text": text() }], "_meta": { META_KEY: grounds(&reply) } }))
        }
        _ if reply.has_started() => tell(code::UNAVAILABLE),
        _ => tell(code::DENIED),
    }
}

fn in_era(result: &str, turn: &Turn, method: &str) -> Answer {
    let Some((cause, is_typed)) = turn.stateless.then(|| wire::result::classify(result)).flatten() else {
        return Ok(result.to_owned());
    };
    let result = if is_typed { result.to_owned() } else { wire::result::completed(result) };
    if method != READ_RESOURCE || cause != Cause::Answered {
        return Ok(result);
    }
    wire::result::privately_cached(&result)
        .map_err(|error| RpcError::new(code::INTERNAL_ERROR, &error.to_string()))
}

/// The stateless revisions have retired this code.
fn error_in_era(error: RpcError, turn: &Turn) -> RpcError {
    if !(turn.stateless && error.code == code::RESOURCE_NOT_FOUND) {
        return error;
    }
    let data = serde_json::from_str::<Value>(&error.json).map(|error| error["data"].clone());
    RpcError::with_data(code::INVALID_PARAMS, &error.message(), data.unwrap_or_default())
}
