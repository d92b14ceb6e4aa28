//! The door for browsers: signing in, the Inspector's pages, and the inbox's acts.

mod download;
mod sessions;

use std::{sync::Arc, time::Instant};

use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, header};
use http_body_util::{Either, Full};
use hyper::body::Bytes;
use sayso_core::{
    State,
    ledger::{
        keys::{self, Key, KeyKind},
        review::{Act, Review},
    },
};
use sayso_evidence::Hash;
use sayso_inspector::{ASSETS, Inspector, SHELL, Visit, sign_in_page};
use sayso_mcp::door::http::body::{Body, Upload};
use sayso_runtime::Runtime;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::Semaphore;

use self::sessions::{PROOF, Sessions};
use crate::{
    api,
    refused::{Refused, respond},
};

const HTML: &str = "text/html; charset=utf-8";
const EXPORT: &str = "/evidence/export";
/// An open page asks again after so many times as long as it took to make: in 1 to 10 seconds.
const THRIFT: u32 = 1000;
const MAX_EXPORTS: usize = 2;
const GUARDS: [(&str, &str); 7] = [
    (
        "content-security-policy",
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; form-action 'none'; \
         frame-ancestors 'none'; base-uri 'none'; require-trusted-types-for 'script'; trusted-types page",
    ),
    ("x-frame-options", "DENY"),
    ("x-content-type-options", "nosniff"),
    ("referrer-policy", "same-origin"),
    ("cross-origin-opener-policy", "same-origin"),
    ("cross-origin-resource-policy", "same-origin"),
    ("cache-control", "no-store"),
];

type Handled = Result<Response<Body>, Refused>;

pub struct Web {
    runtime: Runtime,
    inspector: Arc<Inspector>,
    sessions: Sessions,
    /// Pages are made one at a time, so that they never take more than one core from the calls.
    turn: Semaphore,
    exports: Arc<Semaphore>,
}

#[derive(Deserialize)]
struct Acted {
    act: Act,
    #[serde(default)]
    note: String,
    shown: String,
}

impl Web {
    pub fn new(runtime: Runtime, inspector: Arc<Inspector>) -> Self {
        let (turn, exports) = (Semaphore::new(1), Arc::new(Semaphore::new(MAX_EXPORTS)));
        Self { sessions: Sessions::new(&runtime), runtime, inspector, turn, exports }
    }

    pub fn has(path: &str) -> bool {
        Inspector::has_page(path)
            || matches!(path, "/sign-in" | "/sign-out")
            || ASSETS.iter().any(|it| it.0 == path)
    }

    pub async fn handle(&self, request: Request<&mut Upload>) -> Response<Body> {
        let mut response = self.route(request).await.unwrap_or_else(Refused::into_response);
        let guards =
            GUARDS.map(|(name, value)| (HeaderName::from_static(name), HeaderValue::from_static(value)));
        response.headers_mut().extend(guards);
        response
    }

    async fn route(&self, request: Request<&mut Upload>) -> Handled {
        let (request, upload) = request.into_parts();
        let (path, head, now) = (request.uri.path(), &request.headers, self.runtime.now());
        let query = request.uri.query().unwrap_or_default();
        // Another site cannot add this header without asking first, and is never told yes.
        let is_scripted =
            head.contains_key(PROOF) && head.get("sec-fetch-site").is_none_or(|it| it == "same-origin");
        match (&request.method, is_scripted) {
            (&Method::GET, _) if let Some((_, kind, text)) = ASSETS.iter().find(|it| it.0 == path) => {
                Ok(page(StatusCode::OK, kind, *text))
            }
            (&Method::GET, _) if path == EXPORT => {
                self.signed_in(self.sessions.redeem(head, query, now)).await?.ok_or_else(signed_out)?;
                let place = self.exports.clone().try_acquire_owned();
                let busy = |_| {
                    Refused::new(
                        StatusCode::TOO_MANY_REQUESTS,
                        "Other exports are under way. Try again when they end.",
                    )
                };
                Ok(download::export(self.inspector.clone(), place.map_err(busy)?))
            }
            (&Method::GET | &Method::HEAD, false) => Ok(page(StatusCode::OK, HTML, SHELL)),
            (&Method::GET, true) => match self.signed_in(self.sessions.key_of(head, now)).await? {
                Some(key) => self.show(key, path, query, head).await,
                None => Ok(page(StatusCode::UNAUTHORIZED, HTML, sign_in_page())),
            },
            (&Method::POST, true) => {
                let body = upload.json().await.map_err(|error| Refused::bad_request(error.to_string()))?;
                self.post(path, head, body).await
            }
            _ => Err(Refused::forbidden("this is only for the Inspector's own pages; programs use /v1")),
        }
    }

    /// A session ends with its key.
    async fn signed_in(&self, key: Option<Hash>) -> Result<Option<Key>, Refused> {
        let Some(digest) = key else { return Ok(None) };
        Ok(self.runtime.live_key(digest).await?)
    }

    async fn show(&self, key: Key, path: &str, query: &str, head: &HeaderMap) -> Handled {
        let (inspector, _turn) = (self.inspector.clone(), self.turn.acquire().await);
        let visit = Visit {
            path: path.into(),
            query: query.into(),
            approver: key.approver(),
            name: key.name,
            applied: self.runtime.refresh().await?,
            now: self.runtime.now(),
            seen: head.get("sayso-seen").and_then(|tag| Some(tag.to_str().ok()?.into())),
        };
        let made =
            tokio::task::spawn_blocking(move || (Instant::now(), inspector.page(&visit), Instant::now()))
                .await;
        let (began, made, ended) =
            made.map_err(|error| Refused::new(StatusCode::SERVICE_UNAVAILABLE, error.to_string()))?;
        let mut response = page(StatusCode::from_u16(made.status).unwrap_or_default(), HTML, made.html);
        set(&mut response, "sayso-tag", &made.tag);
        set(
            &mut response,
            "sayso-wait",
            &((ended - began) * THRIFT).as_millis().clamp(1000, 10_000).to_string(),
        );
        Ok(response)
    }

    async fn post(&self, path: &str, head: &HeaderMap, body: Value) -> Handled {
        if path == "/sign-in" {
            return self.sign_in(head, body["token"].as_str().unwrap_or_default().trim()).await;
        }
        let now = self.runtime.now();
        let key = self.signed_in(self.sessions.key_of(head, now)).await?.ok_or_else(signed_out)?;
        match path {
            "/sign-out" => self.sessions.close(head, now),
            "/evidence/verify" => self.inspector.start_verifying(now),
            EXPORT if key.kind != KeyKind::Viewer => {
                return Err(Refused::forbidden("An export takes a viewer's token."));
            }
            EXPORT => {
                let ticket = self.sessions.give_ticket(&self.runtime, head);
                return Ok(respond(StatusCode::OK, &json!({ "download": format!("{EXPORT}?{ticket}") })));
            }
            _ => return self.act(&key, path.strip_prefix("/inbox/").unwrap_or(path), body).await,
        }
        Ok(respond(StatusCode::OK, &json!({})))
    }

    async fn sign_in(&self, head: &HeaderMap, token: &str) -> Handled {
        let key = self.runtime.live_key(keys::digest(token)).await?;
        let key =
            key.ok_or_else(|| Refused::new(StatusCode::UNAUTHORIZED, "This token is unknown or revoked."))?;
        if key.caller().is_some() {
            return Err(Refused::forbidden(
                "This is a caller's token. Sign in with an approver's or a viewer's.",
            ));
        }
        let is_https =
            head.get(header::ORIGIN).is_some_and(|origin| origin.as_bytes().starts_with(b"https:"));
        let (cookie, proof) = self.sessions.open(&self.runtime, key.digest, is_https);
        let mut response = respond(StatusCode::OK, &json!({ "proof": proof }));
        set(&mut response, "set-cookie", &cookie);
        Ok(response)
    }

    async fn act(&self, key: &Key, id: &str, body: Value) -> Handled {
        let (id, Acted { act, note, shown }) =
            (id.parse().map_err(Refused::not_found)?, api::shaped(body).map_err(Refused::bad_request)?);
        let review =
            Review { id, act, note: Some(note).filter(|note| !note.trim().is_empty()), shown: Some(shown) };
        let Some(approver) = key.approver() else {
            return Err(self.runtime.refuse_review(&key.name, key.kind.as_str(), review).await?.into());
        };
        let message = match self.runtime.review(&approver, review).await?? {
            State::Approved => "Approved. It runs when the agent's call claims it.",
            State::Waiting => "Approved by you. It needs another approver.",
            State::Rejected => "Rejected. The agent will be told.",
            State::Revoked => "Revoked.",
            State::Succeeded => "Recorded: it happened, and will not run again.",
            _ => "Recorded: it did not happen.",
        };
        Ok(respond(StatusCode::OK, &json!({ "message": message })))
    }
}

fn signed_out() -> Refused {
    Refused::new(StatusCode::UNAUTHORIZED, "You are signed out, and nothing was done.")
}

fn page(status: StatusCode, kind: &str, text: impl Into<Bytes>) -> Response<Body> {
    let mut response = Response::new(Either::Left(Full::new(text.into())));
    *response.status_mut() = status;
    set(&mut response, "content-type", kind);
    response
}

fn set(response: &mut Response<Body>, name: &'static str, value: &str) {
    response
        .headers_mut()
        .extend(HeaderValue::from_str(value).map(|value| (HeaderName::from_static(name), value)));
}
