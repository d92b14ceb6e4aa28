//! `/v1`. The OpenAPI document is generated from these handlers and their types.

mod actions;
mod grants;
mod hosted;
mod lookups;
mod reviews;
mod runs;
mod shapes;

use std::{
    sync::{Arc, LazyLock},
    time::Duration,
};

use http::{HeaderValue, Method, Request, Response, StatusCode, header, request::Parts};
use sayso_core::{ActionId, GrantId, json::JsonError, text::clip};
use sayso_mcp::{
    Gateway,
    door::http::body::{self, Body, Upload},
};
use sayso_runtime::Runtime;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use utoipa::{
    OpenApi,
    openapi::security::{Http, HttpAuthScheme, SecurityScheme},
};

pub use self::lookups::Lookups;
use crate::{access::Bearer, refused::Refused};

const MAX_WAIT: u64 = 300;

type Handled = Result<Response<Body>, Refused>;

#[derive(OpenApi)]
#[openapi(
    info(title = "sayso", description = "An agent proposes; sayso decides, records, and runs it at most once.", license(name = "Apache-2.0")),
    security(("token" = [])),
    paths(
        actions::propose, actions::show, actions::tools,
        reviews::list, reviews::approve, reviews::reject, reviews::revoke, reviews::reconcile,
        grants::delegate, grants::show, grants::revoke, grants::collect, grants::context, grants::publish, grants::spend,
        hosted::register, hosted::report, lookups::report, runs::prompt, runs::bind,
    )
)]
struct Document;

pub fn document() -> Response<Body> {
    static TEXT: LazyLock<String> = LazyLock::new(|| {
        let mut document = Document::openapi();
        document
            .components
            .get_or_insert_default()
            .add_security_scheme("token", SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer)));
        document.to_pretty_json().unwrap_or_default()
    });
    body::json(StatusCode::OK, TEXT.clone())
}

/// One request to the API, from a known token.
struct Call<'a> {
    gateway: &'a Arc<Gateway>,
    lookups: &'a Lookups,
    bearer: Bearer,
    head: Parts,
    upload: &'a mut Upload,
}

pub async fn handle(gateway: &Arc<Gateway>, lookups: &Lookups, request: Request<&mut Upload>) -> Handled {
    let ((head, upload), runtime) = (request.into_parts(), gateway.runtime());
    let (mut bearer, uri) = (Bearer::of(runtime, &head.headers).await?, head.uri.clone());
    let steps: Vec<&str> = uri.path().trim_matches('/').splitn(5, '/').skip(1).collect();
    let method = match steps[..] {
        ["actions"] | ["actions", _, "approve" | "reject" | "revoke" | "reconcile" | "outcome"] => {
            Method::POST
        }
        ["grants" | "artifacts" | "spend" | "prompts" | "values"]
        | ["grants", _, "revoke"]
        | ["lookups", _] => Method::POST,
        ["actions" | "grants", _]
        | ["grants", _, "artifact"]
        | ["tools" | "approvals" | "context" | "openapi.json"] => Method::GET,
        ["tools", _] => Method::PUT,
        _ => return Err(Refused::not_found("there is nothing here; /openapi.json lists what there is")),
    };
    if head.method != method {
        let mut response =
            Refused::new(StatusCode::METHOD_NOT_ALLOWED, format!("use {method}")).into_response();
        response
            .headers_mut()
            .extend(HeaderValue::from_str(method.as_str()).map(|method| (header::ALLOW, method)));
        return Ok(response);
    }
    // The others check that in the transaction which records them.
    if !matches!(steps[..], ["actions" | "artifacts" | "spend"] | ["lookups", _]) {
        bearer = bearer.live(runtime).await?;
    }
    let call = Call { gateway, lookups, bearer, head, upload };
    match steps[..] {
        ["actions"] => actions::propose(call).await,
        _ => Box::pin(handle_other(call, &steps)).await,
    }
}

async fn handle_other(call: Call<'_>, steps: &[&str]) -> Handled {
    let id = |text: &str| text.parse::<ActionId>().map_err(Refused::not_found);
    let own = call.bearer.own_caller().and_then(|caller| Some(caller.grant?.id));
    let grant = |text: &str| {
        own.filter(|_| text == "self").map_or_else(|| text.parse::<GrantId>().map_err(Refused::not_found), Ok)
    };
    match *steps {
        ["grants"] => grants::delegate(call).await,
        ["grants", "self"] => grants::show(call, None).await,
        ["grants", named] => grants::show(call, Some(grant(named)?)).await,
        ["grants", named, "revoke"] => grants::revoke(call, grant(named)?).await,
        ["grants", named, _] => grants::collect(call, grant(named)?).await,
        ["context"] => grants::context(call).await,
        ["artifacts"] => grants::publish(call).await,
        ["spend"] => grants::spend(call).await,
        ["actions", action] => actions::show(call, id(action)?).await,
        ["actions", action, "approve"] => reviews::approve(call, id(action)?).await,
        ["actions", action, "reject"] => reviews::reject(call, id(action)?).await,
        ["actions", action, "revoke"] => reviews::revoke(call, id(action)?).await,
        ["actions", action, "reconcile"] => reviews::reconcile(call, id(action)?).await,
        ["actions", action, _] => hosted::report(call, id(action)?).await,
        ["lookups", id] => lookups::report(call, id).await,
        ["tools", name] => hosted::register(call, name).await,
        ["prompts"] => runs::prompt(call).await,
        ["values"] => runs::bind(call).await,
        ["tools"] => actions::tools(call).await,
        ["approvals"] => reviews::list(call).await,
        _ => Ok(document()),
    }
}

impl Call<'_> {
    fn runtime(&self) -> &Runtime {
        self.gateway.runtime()
    }

    /// The body, of which none is the same as `{}`.
    async fn body<T: DeserializeOwned>(&mut self) -> Result<T, Refused> {
        let value =
            self.upload.json().await.map_err(|error| Refused::new(status_of(&error), error.to_string()))?;
        shaped(value).map_err(Refused::bad_request)
    }

    /// `?wait=SECONDS`
    fn wait(&self) -> Result<Duration, Refused> {
        let given = self
            .head
            .uri
            .query()
            .and_then(|query| query.split('&').find_map(|pair| pair.strip_prefix("wait=")));
        let seconds = given.map_or(Some(0), |text| text.parse().ok()).filter(|seconds| *seconds <= MAX_WAIT);
        seconds
            .map(Duration::from_secs)
            .ok_or_else(|| Refused::bad_request(format!("`wait` must be 0 to {MAX_WAIT} whole seconds")))
    }
}

pub fn shaped<T: DeserializeOwned>(value: Value) -> Result<T, String> {
    match value {
        Value::Null | Value::Object(_) => {
            serde_path_to_error::deserialize(if value.is_null() { json!({}) } else { value }).map_err(
                |error| {
                    // serde quotes a value of the wrong type, which may hold a secret, and this is recorded.
                    let (said, path) = (error.inner().to_string(), error.path().to_string());
                    let path = clip(&path, 80);
                    let fault = match said.rsplit_once(", expected ") {
                        Some((_, expected)) if said.starts_with("invalid") => {
                            format!("`{path}` has the wrong type, and should be {expected}")
                        }
                        _ if path == "." || said.starts_with("unknown field") => {
                            clip(&said, 200).into_owned()
                        }
                        _ => format!("`{path}`: {}", clip(&said, 200)),
                    };
                    format!("the body is not as /openapi.json gives it: {fault}")
                },
            )
        }
        _ => Err("the body must be a JSON object".into()),
    }
}

fn status_of(error: &JsonError) -> StatusCode {
    if *error == JsonError::TooLarge { StatusCode::PAYLOAD_TOO_LARGE } else { StatusCode::BAD_REQUEST }
}

pub fn no_such_action(id: ActionId) -> Refused {
    Refused::not_found(format!("there is no action {id} that this token may see"))
}
