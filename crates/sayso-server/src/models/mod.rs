//! The model boundary: OpenAI's two APIs for text, each request a governed call.

mod relay;
mod traffic;

use std::sync::Arc;

use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode};
use sayso_core::{
    Caller, Reason, Refusal, State,
    grant::Amounts,
    json::JsonError,
    model::{self, Api, Prompt},
    text::{clip, quoted},
    tool::Tool,
};
use sayso_mcp::{
    Gateway,
    door::http::body::{self, Body, Upload},
};
use sayso_runtime::Reply;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use self::{relay::Relay, traffic::Traffic};
use crate::{access::Bearer, refused::Refused};

const ACTION: &str = "sayso-action";

pub struct Boundary {
    gateway: Arc<Gateway>,
    traffic: Traffic,
}

impl Boundary {
    pub fn new(gateway: Arc<Gateway>) -> Self {
        Self { gateway, traffic: Traffic::default() }
    }

    /// `/v1/models`
    pub async fn list(&self, head: &HeaderMap) -> Result<Response<Body>, Refused> {
        let runtime = self.gateway.runtime();
        let caller = Bearer::of(runtime, head).await?.live(runtime).await?.caller(head)?;
        let describe = |name| json!({ "id": name, "object": "model", "created": 0, "owned_by": "sayso" });
        let data = Vec::from_iter(self.shown(&caller).await?.into_iter().map(describe));
        Ok(body::json(StatusCode::OK, json!({ "object": "list", "data": data }).to_string()))
    }

    async fn shown(&self, caller: &Caller) -> Result<Vec<String>, Refused> {
        let applied = self.gateway.runtime().refresh().await?;
        let models =
            applied.tools().filter(|tool| tool.model().is_some() && applied.shows(caller, tool, None));
        Ok(models.map(|tool| tool.own_name().to_owned()).collect())
    }

    pub async fn call(&self, api: Api, request: Request<&mut Upload>) -> Result<Response<Body>, Refused> {
        let ((head, upload), runtime) = (request.into_parts(), self.gateway.runtime());
        let caller = Bearer::of(runtime, &head.headers).await?.caller(&head.headers)?;
        if head.method != Method::POST {
            return Err(Refused::new(StatusCode::METHOD_NOT_ALLOWED, "use POST"));
        }
        let (tool, prompt) = match self.admit(api, &caller, upload.json().await).await? {
            Ok(admitted) => admitted,
            Err((tool, refusal)) => {
                return Ok(stopped(&runtime.refuse(&caller, tool.as_deref(), refusal).await?));
            }
        };
        let (Some(config), (respond, response)) = (tool.model(), oneshot::channel()) else {
            return Err(Refused::not_found("there is no such model"));
        };
        let (cap, place) = match &caller.grant {
            Some(grant) => {
                self.traffic.admit(runtime, (&caller, grant), |left| prompt.cap(config, left)).await?
            }
            None => (prompt.cap(config, &Amounts::new()), None),
        };
        let (proposal, gateway) = (prompt.proposal(tool.own_name(), config, cap), self.gateway.clone());
        self.gateway.spawn(async move {
            let mut relay = Relay::new(&gateway, prompt, respond, place);
            let reply = gateway.runtime().call(&caller, &proposal, &mut relay).await;
            relay.finish(reply).await;
        });
        response.await.map_err(|_| Refused::new(StatusCode::SERVICE_UNAVAILABLE, "sayso is shutting down"))
    }

    /// An inner error is yet to be recorded, with the tool if it names one.
    async fn admit(
        &self,
        api: Api,
        caller: &Caller,
        body: Result<Value, JsonError>,
    ) -> Result<Result<(Arc<Tool>, Prompt), (Option<String>, Refusal)>, Refused> {
        let refuse = |reason, why: String| Ok(Err((None, Refusal::new(reason, why))));
        let body = match body {
            Ok(Value::Object(body)) => body,
            Err(error @ JsonError::TooLarge) => return refuse(Reason::MessageTooLarge, error.to_string()),
            // The parser's own words may quote the prompt, and this is recorded.
            _ => {
                return refuse(
                    Reason::MalformedMessage,
                    "the body must be one JSON object, within sayso's limits".into(),
                );
            }
        };
        let (runtime, name) =
            (self.gateway.runtime(), body.get("model").and_then(Value::as_str).unwrap_or_default());
        let applied = runtime.refresh().await?;
        let Some((tool, config)) =
            applied.tool(&model::tool_name(name)).and_then(|tool| Some((tool, tool.model()?)))
        else {
            let known = Some(quoted(self.shown(caller).await?)).filter(|known| !known.is_empty());
            let help =
                known.map_or("the user can add one under [models]".into(), |known| format!("use {known}"));
            return refuse(Reason::UnknownTool, format!("there is no model `{}`; {help}", clip(name, 60)));
        };
        let prompt = Prompt::new(api, body, config, |text| runtime.store().signer().mac("prompt", text).0);
        Ok(prompt
            .map(|prompt| (tool.clone(), prompt))
            .map_err(|why| (Some(tool.name().into()), Refusal::new(Reason::InvalidArguments, why))))
    }
}

/// For a call that was denied, or waits for a person.
fn stopped(reply: &Reply) -> Response<Body> {
    let status = match reply.ruling.reason {
        Reason::KeyRevoked => StatusCode::UNAUTHORIZED,
        Reason::UnknownTool => StatusCode::NOT_FOUND,
        Reason::MessageTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
        Reason::MalformedMessage | Reason::InvalidArguments => StatusCode::BAD_REQUEST,
        _ => StatusCode::FORBIDDEN,
    };
    let code =
        if reply.state == State::Waiting { State::Waiting.as_str() } else { reply.ruling.reason.as_str() };
    of_action(reply.id, error(status, code, &reply.message()))
}

fn of_action(id: sayso_core::ActionId, mut response: Response<Body>) -> Response<Body> {
    HeaderValue::from_str(&id.to_string()).ok().map(|id| response.headers_mut().insert(ACTION, id));
    response
}

fn error_body(code: &str, message: &str) -> Value {
    json!({ "error": { "message": message, "type": "sayso", "param": null, "code": code } })
}

pub fn error(status: StatusCode, code: &str, message: &str) -> Response<Body> {
    body::json(status, error_body(code, message).to_string())
}
