//! Words the pipeline's reply for an MCP client.

use sayso_core::{
    Reason, State, Verdict,
    json::Object,
    ledger::{Cause, Stopped},
    tool::READ_RESOURCE,
};
use sayso_runtime::{Ran, Reply, StoreError};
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

pub fn grounds(Stopped { id, ruling }: &Stopped) -> Object {
    let grounds = [
        ("id", json!(id)),
        ("verdict", json!(ruling.verdict)),
        ("gate", json!(ruling.gate())),
        ("reason", json!(ruling.reason)),
        ("rules", json!(ruling.rules)),
    ];
    grounds.into_iter().map(|(key, value)| (key.to_owned(), value)).collect()
}

/// `is_typed` says whether a server's result has a `resultType` already.
pub fn word(reply: Result<Reply, StoreError>, turn: &Turn, method: &str, is_typed: bool) -> Answer {
    // Only a tool's result can say that it is an error, which is how a model gets to read it.
    let tell_model = |code, text: &str, grounds: Value| match method {
        "tools/call" => turn.complete(json!({
            "content": [{ "type": "text", "text": text }], "isError": true, "_meta": { META_KEY: grounds },
        })),
        _ => Err(RpcError::with_data(code, text, grounds)),
    };
    let Ran { id, ruling, state, outcome } = match reply {
        Ok(Reply::Ran(ran)) => ran,
        Ok(Reply::Stopped(stopped)) => {
            let Stopped { id, ruling } = &stopped;
            let ending = if ruling.verdict == Verdict::Ask { " It was not run. Tell the user." } else { "" };
            let text = format!("{}{ending} (sayso action {id})", ruling.message);
            return match ruling.reason {
                Reason::KeyRevoked => Err(unauthenticated()),
                Reason::UnknownTool => {
                    Err(RpcError::with_data(code::INVALID_PARAMS, &text, grounds(&stopped).into()))
                }
                _ => tell_model(code::DENIED, &text, grounds(&stopped).into()),
            };
        }
        Err(error) => {
            log::error!("a call was denied because it could not be recorded: {error}");
            let text = format!(
                "Denied: the call could not be recorded, so it was not run. Tell the user that {error}."
            );
            return tell_model(
                code::UNAVAILABLE,
                &text,
                json!({ "verdict": Verdict::Deny, "reason": "store_unavailable" }),
            );
        }
    };
    if ruling.verdict != Verdict::Allow {
        log::warn!("OBSERVE MODE: {id} ran, though policy says {} ({})", ruling.verdict, ruling.reason);
    }
    let grounds = || json!({ "id": id, "state": state, "reason": outcome.cause });
    match (outcome.cause, &outcome.body) {
        // An error for the host: a model that read it would try again.
        (_, body) if state == State::Unknown => {
            let why = body.as_ref().map_or(outcome.note.clone(), |error| {
                format!("its server failed: {}", RpcError::relayed(error.get()).message())
            });
            let text = format!(
                "The outcome of this call is unknown: {why}. It may have taken effect. Do not repeat it. (sayso action {id})"
            );
            Err(RpcError::with_data(code::OUTCOME_UNKNOWN, &text, grounds()))
        }
        (Cause::Answered | Cause::ToolError | Cause::InputRequired, Some(result)) => {
            let result = if turn.stateless && !is_typed {
                wire::result::completed(result.get())
            } else {
                result.get().to_owned()
            };
            if !(turn.stateless && method == READ_RESOURCE && outcome.cause == Cause::Answered) {
                return Ok(result);
            }
            wire::result::privately_cached(&result)
                .map_err(|error| RpcError::new(code::INTERNAL_ERROR, &error.to_string()))
        }
        (_, Some(error)) => Err(in_era(RpcError::relayed(error.get()), turn)),
        (Cause::NotSent, None) => {
            let text = format!(
                "The call was not sent: {}. Nothing happened, so it is safe to try later. (sayso action {id})",
                outcome.note
            );
            tell_model(code::UNAVAILABLE, &text, grounds())
        }
        (_, None) => tell_model(
            code::UNAVAILABLE,
            &format!("The call failed: {}. (sayso action {id})", outcome.note),
            grounds(),
        ),
    }
}

/// The stateless revisions have retired this code.
fn in_era(error: RpcError, turn: &Turn) -> RpcError {
    if !(turn.stateless && error.code == code::RESOURCE_NOT_FOUND) {
        return error;
    }
    let data = serde_json::from_str::<Value>(&error.json).map(|error| error["data"].clone());
    RpcError::with_data(code::INVALID_PARAMS, &error.message(), data.unwrap_or_default())
}
