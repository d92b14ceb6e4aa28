//! A client of sayso's own HTTP API, for the worker that runs in this process. It has a token like any other.

use std::time::Duration;

use bytes::Bytes;
use http::{Request, header};
use http_body_util::{BodyExt, Full};
use hyper_util::{
    client::legacy::{Client, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};
use sayso_core::ledger::runs::Setback;
use serde_json::Value;

use super::Site;

/// Well within the time that the server keeps a connection, so that no write goes out on one that is closing.
const IDLE: Duration = Duration::from_secs(30);

pub(super) struct Endpoint {
    client: Client<HttpConnector, Full<Bytes>>,
    port: u16,
    /// Whether a provider's errors are logged.
    pub shows_output: bool,
}

pub(super) struct Answer {
    pub status: u16,
    pub retry_after: Option<Duration>,
    /// That of a model's call.
    pub action: Option<String>,
    pub body: Value,
}

impl Endpoint {
    pub fn new(&Site { port, shows_output, .. }: &Site) -> Self {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        let client = Client::builder(TokioExecutor::new())
            .pool_idle_timeout(IDLE)
            .pool_timer(TokioTimer::new())
            .build(connector);
        Self { client, port, shows_output }
    }

    /// A GET, or with a body a POST, to a path under `/v1`.
    pub async fn send(&self, token: &str, path: &str, body: Option<&Value>) -> Result<Answer, Setback> {
        let send = async {
            let request = Request::builder()
                .method(if body.is_some() { "POST" } else { "GET" })
                .uri(format!("http://127.0.0.1:{}/v1/{path}", self.port))
                .header(header::AUTHORIZATION, format!("Bearer {token}"))
                .body(body.map_or_else(Full::default, |body| body.to_string().into()));
            let (head, body) = self.client.request(request.ok()?).await.ok()?.into_parts();
            let seconds =
                head.headers.get(header::RETRY_AFTER).and_then(|wait| wait.to_str().ok()?.parse().ok());
            Some(Answer {
                status: head.status.as_u16(),
                retry_after: seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds).ok()),
                action: head.headers.get("sayso-action").and_then(|id| Some(id.to_str().ok()?.to_owned())),
                body: serde_json::from_slice(&body.collect().await.ok()?.to_bytes()).ok()?,
            })
        };
        send.await.ok_or_else(|| Setback::new("disconnected", "its worker lost its connection to sayso"))
    }
}
