//! What approvers do. Who they are comes from their token, and never from the body.

use http::StatusCode;
use sayso_core::{
    ActionId,
    ledger::{
        Briefing,
        review::{Act, Review},
    },
};
use serde::{Deserialize, Serialize};
use utoipa::{IntoResponses, ToSchema};

use super::{Call, Handled, actions::as_it_stands, shapes::Action};
use crate::refused::{Refused, respond};

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Note {
    /// Recorded. With a rejection, the agent is shown it.
    note: Option<String>,
}

#[derive(Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
struct Finding {
    /// Whether the write took effect.
    happened: bool,
    note: Option<String>,
}

#[derive(IntoResponses)]
#[expect(dead_code, reason = "it only describes the responses")]
enum Reviewed<'a> {
    /// Done
    #[response(status = 200)]
    Done(Box<Action<'a>>),
    /// Not an approver's token, or policy does not let them. The attempt is recorded
    #[response(status = 403)]
    Unauthorized(Refused),
    /// It is not in a state for this. The error says who decided
    #[response(status = 409)]
    Conflict(Refused),
    /// A bad request or token
    #[response(status = "4XX")]
    Other(Refused),
}

/// Approve a waiting call
///
/// This runs nothing: the caller's held call, or the same call made again, claims the approval.
#[utoipa::path(post, path = "/v1/actions/{id}/approve", params(("id" = String, Path)), request_body = Option<Note>, responses(Reviewed))]
pub(super) async fn approve(call: Call<'_>, id: ActionId) -> Handled {
    act(call, id, Act::Approve).await
}

/// Reject a waiting call
#[utoipa::path(post, path = "/v1/actions/{id}/reject", params(("id" = String, Path)), request_body = Option<Note>, responses(Reviewed))]
pub(super) async fn reject(call: Call<'_>, id: ActionId) -> Handled {
    act(call, id, Act::Reject).await
}

/// Take back an approval that is not yet claimed
#[utoipa::path(post, path = "/v1/actions/{id}/revoke", params(("id" = String, Path)), request_body = Option<Note>, responses(Reviewed))]
pub(super) async fn revoke(call: Call<'_>, id: ActionId) -> Handled {
    act(call, id, Act::Revoke).await
}

/// Say whether a write of unknown outcome happened
#[utoipa::path(post, path = "/v1/actions/{id}/reconcile", params(("id" = String, Path)), request_body = Finding, responses(Reviewed))]
pub(super) async fn reconcile(call: Call<'_>, id: ActionId) -> Handled {
    act(call, id, Act::Happened).await
}

async fn act(mut call: Call<'_>, id: ActionId, act: Act) -> Handled {
    let reviewed = match call.bearer.approver() {
        Some(approver) => {
            let (act, note) = match act {
                Act::Happened => call.body().await.map(|Finding { happened, note }| {
                    (if happened { act } else { Act::DidNotHappen }, note)
                })?,
                _ => (act, call.body::<Note>().await?.note),
            };
            call.runtime().review(&approver, Review { id, act, note, shown: None }).await?
        }
        None => {
            let (name, kind) = call.bearer.described();
            Err(call.runtime().refuse_review(name, kind, Review { id, act, note: None, shown: None }).await?)
        }
    };
    reviewed?;
    as_it_stands(&call, id).await
}

#[derive(Serialize, ToSchema)]
struct Approvals {
    /// Oldest first, each as the `call` of an action.
    #[schema(value_type = Vec<Object>)]
    actions: Vec<Briefing>,
}

/// List the actions that are waiting, approved or unknown
///
/// For an approver, those that they could act on; for a viewer, all.
#[utoipa::path(
    get,
    path = "/v1/approvals",
    responses((status = 200, description = "Up to 500", body = Approvals), (status = "4XX", description = "Refused", body = Refused)),
)]
pub(super) async fn list(call: Call<'_>) -> Handled {
    if call.bearer.own_caller().is_some() {
        return Err(Refused::forbidden("this needs an approver's or a viewer's token"));
    }
    let actions = call.runtime().open_actions(call.bearer.approver().as_ref(), |_| false).await?;
    Ok(respond(StatusCode::OK, &Approvals { actions }))
}
