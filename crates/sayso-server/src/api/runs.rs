//! What only a host program can tell its run.

use std::collections::BTreeMap;

use http::StatusCode;
use sayso_core::{Caller, STANDING_RUN, json::scalar_text, ledger::memory::MAX_VALUE_BYTES};
use serde::Deserialize;
use serde_json::{Value, json};
use utoipa::ToSchema;

use super::{Call, Handled};
use crate::refused::{Refused, respond};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Prompt {
    /// A person's own turn, and never a model's or a document's words.
    text: String,
}

/// What a child is told is its parent's words, not the user's.
fn top_level_host(call: &Call<'_>) -> Result<Caller, Refused> {
    let host = Some(call.bearer.host(&call.head.headers)?).filter(|host| host.grant.is_none());
    host.ok_or_else(|| Refused::forbidden("only the host itself may say this, and not under a grant"))
}

/// Give the run the user's words
///
/// For a day, a target that is a whole token of them has the origin `user`.
#[utoipa::path(
    post,
    path = "/v1/prompts",
    request_body = Prompt,
    responses(
        (status = 200, description = "Kept, as digests"),
        (status = "4XX", description = "A bad request, or not a host's own token", body = Refused),
    ),
)]
pub(super) async fn prompt(mut call: Call<'_>) -> Handled {
    let host = top_level_host(&call)?;
    let Prompt { text } = call.body().await?;
    call.runtime().prompt(&host, &text, false).await?;
    Ok(respond(StatusCode::OK, &json!({})))
}

/// Set values of the run, each once
#[utoipa::path(
    post,
    path = "/v1/values",
    request_body = Object,
    responses(
        (status = 200, description = "Set, or already so"),
        (status = 409, description = "One is set to something else", body = Refused),
        (status = "4XX", description = "A bad request, or not a host's own token", body = Refused),
    ),
)]
pub(super) async fn bind(mut call: Call<'_>) -> Handled {
    let host = top_level_host(&call)?;
    let values: BTreeMap<String, Value> = call.body().await?;
    if &*host.run == STANDING_RUN {
        return Err(Refused::bad_request(
            "the standing run is shared by all who use this caller; name a run with Sayso-Run",
        ));
    }
    if !values
        .iter()
        .all(|(name, value)| scalar_text(value).is_some_and(|it| name.len() + it.len() <= MAX_VALUE_BYTES))
    {
        return Err(Refused::bad_request(format!(
            "each value must be a string, number or boolean of up to {MAX_VALUE_BYTES} bytes"
        )));
    }
    call.runtime().bind(&host, values).await?.map_err(|why| Refused::new(StatusCode::CONFLICT, why))?;
    Ok(respond(StatusCode::OK, &json!({})))
}
