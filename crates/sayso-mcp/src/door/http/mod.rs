//! The gateway as a streamable HTTP endpoint. Whoever mounts it has already checked the origin and
//! said who is calling.

pub mod body;
mod mirrors;
mod sessions;

use std::sync::Arc;

use http::{HeaderMap, HeaderValue, Method, Request, Response, StatusCode, header};
use sayso_core::{Caller, Reason};
use serde_json::Value;
use tokio::sync::mpsc;

use self::{
    body::{Body, Upload},
    sessions::Sessions,
};
use crate::{
    Gateway,
    gateway::{MAX_UNREAD, Out, Session},
    wire::{self, RpcError, code, headers, incoming::Incoming},
};

pub struct Endpoint {
    gateway: Arc<Gateway>,
    sessions: Sessions,
}

impl Endpoint {
    pub fn new(gateway: Arc<Gateway>) -> Self {
        Self { gateway, sessions: Sessions::default() }
    }

    /// `only` is the one server to expose, if not all.
    pub async fn handle(
        &self,
        request: Request<&mut Upload>,
        caller: Caller,
        only: Option<Arc<str>>,
    ) -> Response<Body> {
        let (head, upload) = request.into_parts();
        let id = head.headers.get(headers::SESSION).filter(|_| !mirrors::is_stateless(&head.headers));
        let session = match id.map(|id| self.sessions.find(id, &caller, only.as_deref())) {
            Some(None) => {
                return refusal(
                    StatusCode::NOT_FOUND,
                    "this session has ended; send `initialize` to start another",
                );
            }
            found => found.flatten(),
        };
        if head.method != Method::POST
            && let Some(refused) = self.refuse_revoked(&caller).await
        {
            return refused;
        }
        match (head.method, session.zip(id)) {
            (Method::POST, session) => {
                self.post(&head.headers, upload, session.map(|(session, _)| session), caller, only).await
            }
            (Method::GET, Some((session, id))) => {
                let (sink, outbox) = mpsc::channel(MAX_UNREAD);
                self.sessions.set_listener(id, tokio::spawn(self.gateway.clone().listen(session, sink)));
                body::events(None, outbox)
            }
            (Method::DELETE, Some((_, id))) => {
                self.sessions.end(id);
                body::empty(StatusCode::OK)
            }
            _ => {
                let mut response = refusal(
                    StatusCode::METHOD_NOT_ALLOWED,
                    "send messages with POST; GET and DELETE need a session",
                );
                response.headers_mut().insert(header::ALLOW, HeaderValue::from_static("POST"));
                response
            }
        }
    }

    /// For what is not a request. The gateway checks the key of each request itself.
    async fn refuse_revoked(&self, caller: &Caller) -> Option<Response<Body>> {
        match self.gateway.runtime().is_live(caller).await {
            Ok(true) => None,
            Ok(false) => Some(refusal(StatusCode::UNAUTHORIZED, "this token was revoked; ask for a new one")),
            Err(error) => Some(refusal(StatusCode::SERVICE_UNAVAILABLE, &error.to_string())),
        }
    }

    async fn post(
        &self,
        head: &HeaderMap,
        upload: &mut Upload,
        session: Option<Arc<Session>>,
        caller: Caller,
        only: Option<Arc<str>>,
    ) -> Response<Body> {
        let Some(frame) = upload.frame().await else {
            return refusal(StatusCode::REQUEST_TIMEOUT, "the request's body did not arrive whole");
        };
        let message = match Incoming::parse(frame) {
            Incoming::Request(request) => {
                match mirrors::check(head, &request, &self.gateway, only.as_deref()) {
                    Ok(()) => Incoming::Request(request),
                    Err(rejection) => Incoming::Rejected(*rejection),
                }
            }
            other => other,
        };
        if matches!(message, Incoming::Notification { .. } | Incoming::Response { .. })
            && let Some(refused) = self.refuse_revoked(&caller).await
        {
            return refused;
        }
        let stateless = mirrors::is_stateless(head);
        let opens =
            !stateless && matches!(&message, Incoming::Request(request) if request.method == "initialize");
        // A client that skips `initialize` or forgets its session is served one request at a time.
        let session = match session {
            _ if opens => Session::open(caller, only, false),
            Some(session) => session,
            None => Session::for_one_request(caller, only),
        };
        let rejected = match &message {
            Incoming::Rejected(rejection) if rejection.refusal.reason == Reason::MessageTooLarge => {
                Some(StatusCode::PAYLOAD_TOO_LARGE)
            }
            Incoming::Rejected(_) => Some(StatusCode::BAD_REQUEST),
            _ => None,
        };
        let (sink, mut outbox) = mpsc::channel(MAX_UNREAD);
        self.gateway.receive(&session, message, sink, ());

        // The status depends on the answer, so a stream begins only if something comes before that.
        match outbox.recv().await {
            None => body::empty(StatusCode::ACCEPTED),
            Some(first @ Out { ends: None, .. }) => body::events(Some(first), outbox),
            Some(Out { json, ends: Some(error) }) => {
                let mut response = body::json(
                    error.map_or(StatusCode::OK, |code| status_of(code, stateless, rejected)),
                    json,
                );
                if opens && error.is_none() {
                    let id = self.sessions.add(session, self.gateway.runtime().store().ambient().random());
                    response.headers_mut().extend(id.map(|id| (headers::SESSION, id)));
                }
                response
            }
        }
    }
}

fn status_of(error: i64, stateless: bool, rejected: Option<StatusCode>) -> StatusCode {
    match (error, rejected) {
        (code::UNAUTHENTICATED, _) => StatusCode::UNAUTHORIZED,
        (_, Some(status)) => status,
        (code::HEADER_MISMATCH | code::MISSING_CAPABILITY | code::UNSUPPORTED_VERSION, _) => {
            StatusCode::BAD_REQUEST
        }
        (code::INVALID_PARAMS, _) if stateless => StatusCode::BAD_REQUEST,
        (code::METHOD_NOT_FOUND, _) if stateless => StatusCode::NOT_FOUND,
        _ => StatusCode::OK,
    }
}

fn refusal(status: StatusCode, message: &str) -> Response<Body> {
    body::json(status, wire::response(&Value::Null, &Err(RpcError::new(code::INVALID_REQUEST, message))))
}
