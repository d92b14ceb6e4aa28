//! The little that the gateway needs to know of a result, read without building it.

use indexmap::IndexMap;
use sayso_core::ledger::Cause;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::code;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Flags<'a> {
    #[serde(borrow)]
    is_error: Option<&'a RawValue>,
    #[serde(borrow)]
    result_type: Option<&'a RawValue>,
}

/// How a result ended its call, and whether it has a `resultType`. None if it is no result at all.
pub fn classify(result: &str) -> Option<(Cause, bool)> {
    let flags: Flags<'_> = serde_json::from_str(result).ok().filter(|_| result.starts_with('{'))?;
    let cause = match (flags.result_type.map(RawValue::get), flags.is_error.map(RawValue::get)) {
        (Some(r#""input_required""#), _) => Cause::InputRequired,
        (Some(r#""complete""#) | None, Some("true")) => Cause::ToolError,
        (Some(r#""complete""#) | None, _) => Cause::Answered,
        // Such as a task, which the gateway never offers to take.
        (Some(_), _) => return None,
    };
    Some((cause, flags.result_type.is_some()))
}

/// Whether an error says that the server never started on the request.
pub fn cause_of_error(code: i64) -> Cause {
    match code {
        code::PARSE_ERROR
        | code::INVALID_REQUEST
        | code::METHOD_NOT_FOUND
        | code::INVALID_PARAMS
        | code::RESOURCE_NOT_FOUND
        | code::HEADER_MISMATCH
        | code::UNSUPPORTED_VERSION => Cause::Rejected,
        code::MISSING_CAPABILITY | code::URL_ELICITATION_REQUIRED => Cause::ClientNotReady,
        _ => Cause::ProtocolError,
    }
}

/// Adds the `resultType` that a stateless client requires to an object that has none.
pub fn completed(result: &str) -> String {
    let members = result.get(1..).unwrap_or("}").trim_start();
    [r#"{"resultType":"complete""#, if members.starts_with('}') { "" } else { "," }, members].concat()
}

/// What policy lets one caller read, no shared cache may give to another.
pub fn privately_cached(result: &str) -> serde_json::Result<String> {
    let mut members: IndexMap<String, &RawValue> = serde_json::from_str(result)?;
    members.entry("ttlMs".into()).or_insert(serde_json::from_str("0")?);
    members.insert("cacheScope".into(), serde_json::from_str(r#""private""#)?);
    serde_json::to_string(&members)
}
