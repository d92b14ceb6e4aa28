//! What the API answers with.

use sayso_core::{
    ActionId, Gate, Reason, State, Timestamp, Verdict,
    ledger::{Briefing, Cause, Outcome, status::Status},
};
use sayso_evidence::Receipt;
use sayso_runtime::Reply;
use serde::Serialize;
use serde_json::value::RawValue;
use utoipa::{
    ToSchema,
    openapi::{Object, ObjectBuilder, Type},
};

/// One proposal, and what became of it.
#[derive(Serialize, ToSchema)]
pub struct Action<'a> {
    #[schema(value_type = String, example = "act_00c7x2k")]
    id: ActionId,
    #[schema(schema_with = verdicts, required)]
    verdict: &'a str,
    #[schema(schema_with = states, required)]
    state: State,
    #[schema(schema_with = gates, required)]
    gate: &'a str,
    #[schema(schema_with = reasons, required)]
    reason: &'a str,
    /// The ids of the rules that decided.
    rules: &'a [String],
    /// For the agent: what happened, and what it may do next.
    message: String,
    /// The tool's result. Later it is there only while it is kept for a repeat.
    #[schema(value_type = Value)]
    result: Option<&'a sayso_core::json::Text>,
    /// Why a call that started did not succeed.
    #[serde(skip_serializing_if = "Option::is_none")]
    cause: Option<&'a str>,
    /// When its request for approval, or its approval, lapses.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>, format = DateTime)]
    expires: Option<Timestamp>,
    #[serde(skip_serializing_if = "Option::is_none")]
    permit: Option<Permit<'a>>,
    /// For an approver or a viewer: the whole call, and why it asks.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Object>)]
    call: Option<Briefing>,
    /// Proves that the log holds its decision. `sayso verify` checks it.
    #[schema(value_type = Option<Object>)]
    receipt: Option<Receipt>,
}

/// For a hosted tool, once: run it with these arguments, then report its outcome.
#[derive(Serialize, ToSchema)]
struct Permit<'a> {
    #[schema(value_type = Object)]
    args: &'a RawValue,
    /// With no outcome by then, it is unknown.
    #[schema(value_type = String, format = DateTime)]
    deadline: Timestamp,
    /// Whether a repeat could be given its result, so that the report should have it.
    keep: bool,
}

impl<'a> Action<'a> {
    pub fn of_reply(reply: &'a Reply) -> Self {
        Self {
            id: reply.id,
            verdict: reply.ruling.verdict.as_str(),
            state: reply.state,
            gate: reply.ruling.gate().as_str(),
            reason: reply.ruling.reason.as_str(),
            rules: &reply.ruling.rules,
            message: reply.message(),
            result: reply.result(),
            cause: reply
                .outcome
                .as_ref()
                .map(|outcome| outcome.cause)
                .filter(|cause| *cause != Cause::Answered)
                .map(Cause::as_str),
            expires: reply.expires,
            permit: reply.permit.as_ref().map(|permit| Permit {
                args: permit.call().args_json(),
                deadline: permit.deadline(),
                keep: permit.wants_result(),
            }),
            call: None,
            receipt: reply.receipt(),
        }
    }

    /// With `call` it is for a person, who is not shown the result.
    pub fn of_status(status: &'a Status, call: Option<Briefing>, receipt: Option<Receipt>) -> Self {
        let (leaf, text) =
            (&status.decision.leaf, |field: &'a Option<String>| field.as_deref().unwrap_or_default());
        let message = match (status.state, status.rejection()) {
            (_, Some(rejection)) => rejection.message,
            (State::Approved, _) => {
                "It is approved, and runs when the call is made again with exactly the same arguments.".into()
            }
            (State::Denied | State::Waiting, _) => status.decision.inputs.message.to_string(),
            _ => String::new(),
        };
        Self {
            id: status.id,
            verdict: text(&leaf.verdict),
            state: status.state,
            gate: text(&leaf.gate),
            reason: text(&leaf.reason),
            rules: leaf.rules.as_deref().unwrap_or_default(),
            message,
            result: status.outcome.as_ref().filter(|_| call.is_none()).and_then(Outcome::result),
            cause: status.cause.as_deref().filter(|_| matches!(status.state, State::Failed | State::Unknown)),
            expires: status.request.as_ref().map(|request| request.expires),
            permit: None,
            call,
            receipt,
        }
    }
}

fn one_of<T: ToString>(codes: &[T]) -> Object {
    ObjectBuilder::new().schema_type(Type::String).enum_values(Some(codes.iter().map(T::to_string))).build()
}

fn verdicts() -> Object {
    one_of(Verdict::ALL)
}

fn states() -> Object {
    one_of(State::ALL)
}

fn gates() -> Object {
    one_of(Gate::ALL)
}

fn reasons() -> Object {
    one_of(Reason::ALL)
}
