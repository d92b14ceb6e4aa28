//! Tools that run in the calling program.

use http::StatusCode;
use sayso_core::{
    ActionId,
    json::Object,
    ledger::{Cause, Outcome},
    tool::Hosted,
};
use sayso_runtime::ApplyError;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::{Call, Handled, actions::as_it_stands, no_such_action, shapes::Action};
use crate::refused::{Refused, respond};

/// Whether it is a read, and all else about it, comes from the applied config.
#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[expect(dead_code, reason = "it only describes `Hosted`, whose crate knows nothing of OpenAPI")]
struct Definition {
    description: Option<String>,
    /// The JSON Schema of its arguments.
    #[schema(value_type = Object)]
    input_schema: Object,
    /// That of its result, which gives a fact its type.
    #[schema(value_type = Option<Object>)]
    output_schema: Option<Object>,
}

#[derive(Serialize, ToSchema)]
struct Registered {
    /// The applied version that holds it.
    version: u64,
}

/// Register a hosted tool, in force at once
#[utoipa::path(
    put,
    path = "/v1/tools/{name}",
    params(("name" = String, Path, description = "`server.tool`, of a server with `hosted = true`")),
    request_body = Definition,
    responses(
        (status = 200, description = "Registered, or already so", body = Registered),
        (status = 422, description = "The name, the schema or a rule on it is wrong", body = Refused),
        (status = "4XX", description = "A bad request, or not a host's token", body = Refused),
    ),
)]
pub(super) async fn register(mut call: Call<'_>, name: &str) -> Handled {
    let host = call.bearer.host(&call.head.headers)?;
    let tool: Hosted = call.body().await?;
    match call.runtime().register(&host, name, tool).await {
        Ok(version) => Ok(respond(StatusCode::OK, &Registered { version })),
        Err(ApplyError::Store(error)) => Err(error.into()),
        Err(error) => Err(Refused::new(StatusCode::UNPROCESSABLE_ENTITY, error.to_string())),
    }
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct Report {
    pub state: Ended,
    /// Kept for a repeat, if the permit says `keep`. It is never evidence.
    #[serde(default, deserialize_with = "present")]
    #[schema(value_type = Value, required = false)]
    pub result: Option<Value>,
}

/// A result of null is still a result.
fn present<'de, D: Deserializer<'de>>(value: D) -> Result<Option<Value>, D::Error> {
    Value::deserialize(value).map(Some)
}

impl Report {
    pub fn outcome(self) -> Outcome {
        let (cause, note) = match self.state {
            Ended::Succeeded => (Cause::Answered, "its host kept no result"),
            Ended::Failed => (Cause::ToolError, "its host kept no result"),
            Ended::Unknown => (Cause::Raised, "the tool raised an error"),
            Ended::NotRun => (Cause::NotSent, "its host did not run it"),
        };
        match self.result.filter(|_| matches!(cause, Cause::Answered | Cause::ToolError)) {
            Some(result) => Outcome { cause, ..Outcome::answered(&result) },
            None => Outcome::without_answer(cause, note),
        }
    }
}

/// `unknown` is for an error that says nothing of the tool's effect; `not_run` gives back all that the permit spent.
#[derive(Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub(super) enum Ended {
    Succeeded,
    Failed,
    Unknown,
    NotRun,
}

/// Report how a hosted tool's call ended
///
/// A report after the permit's deadline still settles it.
#[utoipa::path(
    post,
    path = "/v1/actions/{id}/outcome",
    params(("id" = String, Path)),
    request_body = Report,
    responses(
        (status = 200, description = "Recorded", body = Action),
        (status = 409, description = "It awaits no outcome", body = Refused),
        (status = "4XX", description = "A bad request, or not its host's token", body = Refused),
    ),
)]
pub(super) async fn report(mut call: Call<'_>, id: ActionId) -> Handled {
    let host = call.bearer.host(&call.head.headers)?;
    let outcome = call.body::<Report>().await?.outcome();
    if call.runtime().report(&host, id, outcome).await?.is_some() {
        return as_it_stands(&call, id).await;
    }
    let own = call.runtime().status(id).await?.filter(|status| status.decision.caller() == &*host.name);
    let state = own.ok_or_else(|| no_such_action(id))?.state;
    Err(Refused::new(
        StatusCode::CONFLICT,
        format!("{id} awaits no outcome from its host; its state is `{state}`"),
    ))
}
