//! A request that gets an error in place of an action.

use http::{Response, StatusCode};
use sayso_core::{Reason, Refusal, ledger::review};
use sayso_mcp::door::http::body::{self, Body};
use sayso_runtime::StoreError;
use serde::Serialize;
use utoipa::ToSchema;

#[derive(Serialize, ToSchema)]
#[schema(as = Error)]
pub struct Refused {
    #[serde(skip)]
    status: StatusCode,
    /// The cause, and how to fix it.
    error: String,
    /// Its code, where a grant refused it.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<String>)]
    reason: Option<Reason>,
}

impl Refused {
    pub fn new(status: StatusCode, error: impl Into<String>) -> Self {
        Self { status, error: error.into(), reason: None }
    }

    pub fn bad_request(error: impl Into<String>) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }

    pub fn unauthorized(why: &str) -> Self {
        Self::new(StatusCode::UNAUTHORIZED, format!("{why}; `sayso key add` makes one"))
    }

    pub fn forbidden(error: impl Into<String>) -> Self {
        Self::new(StatusCode::FORBIDDEN, error)
    }

    pub fn not_found(error: impl Into<String>) -> Self {
        Self::new(StatusCode::NOT_FOUND, error)
    }

    pub fn into_response(self) -> Response<Body> {
        respond(self.status, &self)
    }

    /// In the shape that OpenAI's clients read.
    pub fn for_model_client(self) -> Response<Body> {
        crate::models::error(self.status, self.reason.map_or("refused", Reason::as_str), &self.error)
    }
}

impl From<Refusal> for Refused {
    fn from(Refusal { reason, message }: Refusal) -> Self {
        let status = match reason {
            Reason::KeyRevoked => StatusCode::UNAUTHORIZED,
            Reason::NotPublished => StatusCode::NOT_FOUND,
            _ => StatusCode::FORBIDDEN,
        };
        Self { status, error: message, reason: Some(reason) }
    }
}

impl From<review::Refused> for Refused {
    fn from(refused: review::Refused) -> Self {
        match refused {
            review::Refused::NotFound(id) => crate::api::no_such_action(id),
            review::Refused::Unauthorized(why) => Self::forbidden(why),
            review::Refused::Conflict(why) => Self::new(StatusCode::CONFLICT, why),
        }
    }
}

impl From<StoreError> for Refused {
    fn from(error: StoreError) -> Self {
        log::error!("a request was refused: {error}");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, format!("nothing was done, because {error}"))
    }
}

pub fn respond(status: StatusCode, value: &impl Serialize) -> Response<Body> {
    // Room for an action with its receipt.
    let mut json = Vec::with_capacity(2048);
    match serde_json::to_writer(&mut json, value) {
        Ok(()) => body::json(status, json),
        Err(_) => body::empty(StatusCode::INTERNAL_SERVER_ERROR),
    }
}
