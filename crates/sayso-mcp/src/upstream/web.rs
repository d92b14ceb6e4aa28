//! Plain HTTP requests: a GET for a fact, and a POST to a model.

use std::sync::OnceLock;

use bytes::Bytes;
use http::{HeaderName, Method, Request, Response, StatusCode, Uri, header};
use http_body_util::{BodyExt, Full, Limited};
use hyper::body::Incoming;
use hyper_util::client::legacy;
use sayso_core::{
    json,
    ledger::{Cause, Outcome},
};
use serde_json::json;

use super::client::{Client, unreachable};
use crate::wire::headers;

/// A client for plain HTTP and one for TLS, each made when first needed.
#[derive(Default)]
pub struct Web([OnceLock<Result<Client, String>>; 2]);

impl Web {
    /// The answer as a tool would give it. No error quotes the URL, a header or the body.
    pub async fn get(&self, url: &str, headers: &[(String, String)]) -> Outcome {
        self.try_get(url, headers)
            .await
            .unwrap_or_else(|why| Outcome::without_answer(Cause::ProtocolError, why))
    }

    /// A GET, or with JSON a POST. An error says whether the request may have left, and quotes nothing of it.
    pub async fn send(
        &self,
        url: &str,
        more: &[(String, String)],
        json: Option<Bytes>,
    ) -> Result<Response<Incoming>, (Cause, String)> {
        let (client, request) = self.prepare(url, more, json).map_err(|why| (Cause::NotSent, why))?;
        let lost = |error: legacy::Error| {
            (if error.is_connect() { Cause::NotSent } else { Cause::Disconnected }, unreachable(&error))
        };
        client.request(request).await.map_err(lost)
    }

    fn prepare(
        &self,
        url: &str,
        more: &[(String, String)],
        json: Option<Bytes>,
    ) -> Result<(&Client, Request<Full<Bytes>>), String> {
        let uri: Uri = url.parse().map_err(|error| format!("its `url` is not one: {error}"))?;
        if uri.authority().is_some_and(|authority| authority.as_str().contains('@')) {
            return Err("its `url` holds a user name; give the credentials in `headers`".into());
        }
        let is_tls = uri.scheme_str() == Some("https");
        let client = self.0[usize::from(is_tls)].get_or_init(|| Client::new(is_tls)).as_ref()?;
        let method = if json.is_some() { Method::POST } else { Method::GET };
        let mut request = Request::new(Full::new(json.clone().unwrap_or_default()));
        (*request.uri_mut(), *request.method_mut()) = (uri, method);
        let all = request.headers_mut();
        all.extend(json.map(|_| (header::CONTENT_TYPE, headers::JSON)));
        all.insert(header::ACCEPT, headers::JSON);
        all.insert(header::USER_AGENT, header::HeaderValue::from_static("sayso"));
        // So that nothing on the way answers from a cache.
        all.insert(header::CACHE_CONTROL, header::HeaderValue::from_static("no-cache"));
        for (name, value) in more {
            let parsed = name.parse::<HeaderName>().ok().zip(value.parse().ok());
            let (name, value) =
                parsed.ok_or_else(|| format!("the header `{name}` has a character that no header can"))?;
            all.insert(name, value);
        }
        Ok((client, request))
    }

    async fn try_get(&self, url: &str, more: &[(String, String)]) -> Result<Outcome, String> {
        let (head, body) = self.send(url, more, None).await.map_err(|(_, why)| why)?.into_parts();
        match head.status {
            StatusCode::OK => {}
            StatusCode::NOT_FOUND | StatusCode::GONE => {
                return Ok(Outcome::without_answer(Cause::ToolError, ""));
            }
            status => return Err(format!("it answered HTTP {}", status.as_u16())),
        }
        let body = Limited::new(body, json::MAX_BYTES).collect().await;
        let body = body.map_err(|_| "its answer did not arrive whole, or is over 16 MiB")?.to_bytes();
        let is_text = head
            .headers
            .get(header::CONTENT_TYPE)
            .is_some_and(|kind| kind.as_bytes().starts_with(b"text/plain"));
        let text = || str::from_utf8(&body).ok().filter(|_| is_text).map(|text| text.trim().into());
        let value =
            json::parse(&body).ok().or_else(text).ok_or("its answer is neither JSON nor plain text")?;
        Ok(Outcome::answered(&json!({ "structuredContent": value })))
    }
}
