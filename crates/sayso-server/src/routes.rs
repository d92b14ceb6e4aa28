//! Sends each request to its door.

use std::sync::Arc;

use http::{Method, Request, Response, StatusCode};
use hyper::body::Incoming;
use sayso_core::model::Api;
use sayso_inspector::Inspector;
use sayso_mcp::{
    Gateway, Health,
    door::http::{
        Endpoint,
        body::{self, Body, Upload},
    },
};
use serde_json::json;

use crate::{
    access::{self, Bearer},
    api,
    models::Boundary,
    refused::Refused,
    web::Web,
};

pub struct Routes {
    gateway: Arc<Gateway>,
    mcp: Endpoint,
    models: Boundary,
    web: Option<Web>,
    lookups: api::Lookups,
    origins: Vec<String>,
}

impl Routes {
    pub fn new(gateway: Arc<Gateway>, origins: Vec<String>, inspector: Option<Arc<Inspector>>) -> Self {
        Self {
            web: inspector.map(|inspector| Web::new(gateway.runtime().clone(), inspector)),
            mcp: Endpoint::new(gateway.clone()),
            models: Boundary::new(gateway.clone()),
            lookups: Default::default(),
            gateway,
            origins,
        }
    }

    pub async fn handle(&self, request: Request<Incoming>) -> Response<Body> {
        let (head, body) = request.into_parts();
        let mut upload = Upload::new(body);
        let mut response =
            self.route(Request::from_parts(head, &mut upload)).await.unwrap_or_else(Refused::into_response);
        upload.finish(&mut response).await;
        response
    }

    async fn route(&self, request: Request<&mut Upload>) -> Result<Response<Body>, Refused> {
        if access::is_foreign(request.headers(), &self.origins) {
            return Err(Refused::forbidden("this origin is not allowed; `sayso serve --origin` adds one"));
        }
        let path = request.uri().path().trim_matches('/');
        match path.split_once('/').map_or((path, None), |(first, rest)| (first, Some(rest))) {
            ("mcp", only) => {
                let only = only.map(Arc::from);
                self.mcp(request, only).await
            }
            ("v1", Some(rest)) if let Some(&api) = Api::ALL.iter().find(|api| api.as_str() == rest) => {
                Ok(Box::pin(self.models.call(api, request)).await.unwrap_or_else(Refused::for_model_client))
            }
            ("v1", Some("models")) => {
                Ok(self.models.list(request.headers()).await.unwrap_or_else(Refused::for_model_client))
            }
            ("v1", Some("embeddings" | "completions")) | ("chat" | "responses", _) => {
                let why =
                    "sayso serves /v1/chat/completions, /v1/responses and /v1/models; a base URL ends in /v1";
                Ok(Refused::not_found(why).for_model_client())
            }
            ("v1", _) => api::handle(&self.gateway, &self.lookups, request).await,
            ("healthz", None) => Ok(self.health()),
            ("openapi.json", None) if request.method() == Method::GET => Ok(api::document()),
            _ if let Some(web) = self.web.as_ref().filter(|_| Web::has(request.uri().path())) => {
                Ok(Box::pin(web.handle(request)).await)
            }
            _ => Err(Refused::not_found("there is nothing here; see /mcp, /v1 and /openapi.json")),
        }
    }

    async fn mcp(
        &self,
        request: Request<&mut Upload>,
        only: Option<Arc<str>>,
    ) -> Result<Response<Body>, Refused> {
        let runtime = self.gateway.runtime();
        let caller = Bearer::of(runtime, request.headers()).await?.caller(request.headers())?;
        if let Some(server) = only.as_deref()
            && !runtime.applied().config().servers.contains_key(server)
            && !runtime.refresh().await?.config().servers.contains_key(server)
        {
            return Err(Refused::not_found("no server of that name is applied"));
        }
        Ok(self.mcp.handle(request, caller, only).await)
    }

    /// Always 200: one server's outage is no reason to restart the gateway that serves the others.
    fn health(&self) -> Response<Body> {
        let servers = self.gateway.servers().health();
        let status = if servers.values().any(|health| *health == Health::Down) { "degraded" } else { "ok" };
        body::json(StatusCode::OK, json!({ "status": status, "servers": servers }).to_string())
    }
}
