//! Sends each request to its door.

use std::sync::Arc;

use http::{HeaderMap, Request, Response, StatusCode};
use hyper::body::Incoming;
use sayso_core::ledger::keys::Key;
use sayso_mcp::{
    Gateway, Health,
    door::http::{
        Endpoint,
        body::{self, Body},
    },
};
use sayso_runtime::StoreError;
use serde_json::json;

use crate::access;

pub struct Routes {
    gateway: Arc<Gateway>,
    mcp: Endpoint,
    origins: Vec<String>,
}

/// A request that reaches no door.
pub struct Refused(pub StatusCode, pub String);

impl From<StoreError> for Refused {
    fn from(error: StoreError) -> Self {
        Self(StatusCode::SERVICE_UNAVAILABLE, error.to_string())
    }
}

impl Routes {
    pub fn new(gateway: Arc<Gateway>, origins: Vec<String>) -> Self {
        Self { mcp: Endpoint::new(gateway.clone()), gateway, origins }
    }

    pub async fn handle(&self, request: Request<Incoming>) -> Response<Body> {
        self.route(request).await.unwrap_or_else(|Refused(status, error)| {
            body::json(status, json!({ "error": error }).to_string())
        })
    }

    async fn route(&self, request: Request<Incoming>) -> Result<Response<Body>, Refused> {
        if access::is_foreign(request.headers(), &self.origins) {
            return Err(Refused(
                StatusCode::FORBIDDEN,
                "this origin is not allowed; `sayso serve --origin` adds one".into(),
            ));
        }
        let path = request.uri().path().trim_matches('/');
        match path.split_once('/').map_or((path, None), |(first, rest)| (first, Some(rest))) {
            ("healthz", None) => Ok(self.health()),
            ("mcp", only) => {
                let only = only.map(Arc::from);
                self.mcp(request, only).await
            }
            _ => {
                Err(Refused(StatusCode::NOT_FOUND, "there is nothing here; the MCP endpoint is /mcp".into()))
            }
        }
    }

    async fn mcp(
        &self,
        request: Request<Incoming>,
        only: Option<Arc<str>>,
    ) -> Result<Response<Body>, Refused> {
        let key = self.identify(request.headers()).await?;
        let caller = key.caller().ok_or_else(|| {
            Refused(
                StatusCode::FORBIDDEN,
                "this token is not a caller's; make one with `sayso key add --caller NAME`".into(),
            )
        })?;
        let runtime = self.gateway.runtime();
        if let Some(server) = only.as_deref()
            && !runtime.applied().config().servers.contains_key(server)
            && !runtime.refresh().await?.config().servers.contains_key(server)
        {
            return Err(Refused(StatusCode::NOT_FOUND, "no server of that name is applied".into()));
        }
        Ok(self.mcp.handle(request, caller, only).await)
    }

    async fn identify(&self, head: &HeaderMap) -> Result<Key, Refused> {
        let unauthorized =
            |why: &str| Refused(StatusCode::UNAUTHORIZED, format!("{why}; `sayso key add` makes one"));
        let token =
            access::bearer_token(head).ok_or_else(|| unauthorized("send `Authorization: Bearer TOKEN`"))?;
        self.gateway
            .runtime()
            .identify(token)
            .await?
            .ok_or_else(|| unauthorized("this token is unknown or revoked"))
    }

    /// Always 200: one server's outage is no reason to restart the gateway that serves the others.
    fn health(&self) -> Response<Body> {
        let servers = self.gateway.servers().health();
        let status = if servers.values().any(|health| *health == Health::Down) { "degraded" } else { "ok" };
        body::json(StatusCode::OK, json!({ "status": status, "servers": servers }).to_string())
    }
}
