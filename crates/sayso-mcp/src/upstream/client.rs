//! The HTTP client, for servers and for facts. It follows no redirect and uses no proxy.

use std::{error::Error, time::Duration};

use bytes::Bytes;
use http::Request;
use http_body_util::Full;
use hyper_rustls::{HttpsConnector, HttpsConnectorBuilder};
use hyper_util::{
    client::legacy::{self, connect::HttpConnector},
    rt::{TokioExecutor, TokioTimer},
};

pub const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Shorter than common servers keep a connection. If one closed it just as a write went out,
/// nobody could tell whether that write ran.
const IDLE_CONNECTION: Duration = Duration::from_millis(1500);

#[derive(Clone)]
pub enum Client {
    Plain(legacy::Client<HttpConnector, Full<Bytes>>),
    Tls(legacy::Client<HttpsConnector<HttpConnector>, Full<Bytes>>),
}

impl Client {
    pub fn new(is_tls: bool) -> Result<Self, String> {
        let mut connector = HttpConnector::new();
        connector.set_nodelay(true);
        connector.set_connect_timeout(Some(CONNECT_TIMEOUT));
        let mut builder = legacy::Client::builder(TokioExecutor::new());
        builder.pool_idle_timeout(IDLE_CONNECTION).pool_timer(TokioTimer::new());
        if !is_tls {
            return Ok(Self::Plain(builder.build(connector)));
        }
        connector.enforce_http(false);
        let tls = HttpsConnectorBuilder::new()
            .with_provider_and_native_roots(rustls::crypto::aws_lc_rs::default_provider())
            .map_err(|error| format!("no root certificates: {error}"))?;
        Ok(Self::Tls(builder.build(tls.https_only().enable_http1().wrap_connector(connector))))
    }

    pub fn request(&self, request: Request<Full<Bytes>>) -> legacy::ResponseFuture {
        match self {
            Self::Plain(client) => client.request(request),
            Self::Tls(client) => client.request(request),
        }
    }
}

pub fn unreachable(error: &legacy::Error) -> String {
    let root = std::iter::successors(error.source(), |&error| error.source()).last();
    format!("it cannot be reached: {}", root.map_or(error.to_string(), ToString::to_string))
}
