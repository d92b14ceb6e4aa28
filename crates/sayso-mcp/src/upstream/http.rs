//! The streamable HTTP transport, toward a server.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Uri, header};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper_util::client::legacy;
use parking_lot::Mutex;
use sayso_core::{World, config::ServerConfig, ledger::Cause, world::expand};
use tokio::time::{sleep, timeout};

use super::{
    client::{CONNECT_TIMEOUT, Client, unreachable},
    link::{Link, Transport},
};
use crate::wire::{
    framing::{Bounded, Envelope, Events, Frame},
    headers,
};

const REOPEN_AFTER: Duration = Duration::from_secs(1);
const LAST_EVENT_ID: HeaderName = HeaderName::from_static("last-event-id");

pub struct Endpoint {
    client: Client,
    uri: Mutex<Uri>,
    headers: HeaderMap,
    session: Mutex<Option<HeaderValue>>,
}

impl Endpoint {
    /// No error quotes the URL or a header, which may hold credentials.
    pub fn new(url: &str, config: &ServerConfig, world: &dyn World) -> Result<Self, String> {
        let uri: Uri =
            expand(url, world)?.parse().map_err(|error| format!("its `url` is not one: {error}"))?;
        if uri.authority().is_some_and(|authority| authority.as_str().contains('@')) {
            return Err("its `url` holds a user name; give the credentials in `headers`".into());
        }
        let mut headers = HeaderMap::new();
        headers.insert(header::ACCEPT, HeaderValue::from_static("application/json, text/event-stream"));
        headers.insert(header::CONTENT_TYPE, headers::JSON);
        for (name, value) in &config.headers {
            let parsed = name.parse::<HeaderName>().ok().zip(expand(value, world)?.parse().ok());
            let (name, value) =
                parsed.ok_or_else(|| format!("the header `{name}` has a character that no header can"))?;
            headers.insert(name, value);
        }
        let client = Client::new(uri.scheme_str() == Some("https"))?;
        Ok(Self { client, uri: Mutex::new(uri), headers, session: Mutex::new(None) })
    }

    /// The same server, outside this session.
    pub fn twin(&self) -> Self {
        Self {
            client: self.client.clone(),
            uri: self.uri.lock().clone().into(),
            headers: self.headers.clone(),
            session: None.into(),
        }
    }

    async fn send(
        &self,
        link: &Link,
        method: Method,
        body: Bytes,
        more: &[(HeaderName, String)],
    ) -> Result<Response<Incoming>, legacy::Error> {
        let response = self.send_once(link, method.clone(), body.clone(), more).await?;
        // Frameworks redirect `/mcp` to `/mcp/` and back. Any other place would be given the credentials.
        let location = response
            .headers()
            .get(header::LOCATION)
            .and_then(|location| location.to_str().ok()?.parse::<Uri>().ok());
        let Some(location) = location.filter(|_| matches!(response.status().as_u16(), 307 | 308)) else {
            return Ok(response);
        };
        let mut parts = self.uri.lock().clone().into_parts();
        let same_host = location.authority().is_none_or(|host| Some(host) == parts.authority.as_ref());
        parts.path_and_query = location.path_and_query().cloned();
        match Uri::from_parts(parts) {
            Ok(uri)
                if same_host
                    && uri.path().trim_end_matches('/') == self.uri.lock().path().trim_end_matches('/') =>
            {
                *self.uri.lock() = uri
            }
            _ => return Ok(response),
        }
        self.send_once(link, method, body, more).await
    }

    fn send_once(
        &self,
        link: &Link,
        method: Method,
        body: Bytes,
        more: &[(HeaderName, String)],
    ) -> legacy::ResponseFuture {
        let mut request = Request::new(Full::new(body));
        (*request.method_mut(), *request.uri_mut()) = (method, self.uri.lock().clone());
        let all = request.headers_mut();
        all.clone_from(&self.headers);
        all.extend(
            link.revision
                .lock()
                .map(|revision| (headers::VERSION, HeaderValue::from_static(revision.as_str()))),
        );
        all.extend(self.session.lock().clone().map(|session| (headers::SESSION, session)));
        all.extend(more.iter().filter_map(|(name, text)| Some((name.clone(), headers::encode(text)?))));
        self.client.request(request)
    }

    pub async fn post_and_forget(&self, link: &Link, message: String) {
        let _ = timeout(CONNECT_TIMEOUT, self.send(link, Method::POST, message.into(), &[])).await;
    }

    pub async fn end_session(&self, link: &Link) {
        if self.session.lock().is_some() {
            let _ =
                timeout(Duration::from_millis(500), self.send(link, Method::DELETE, Bytes::new(), &[])).await;
        }
    }

    /// Reads what the server sends outside any request, for as long as it offers that.
    pub async fn listen(&self, link: &Arc<Link>) {
        let mut opened = false;
        loop {
            match self.send(link, Method::GET, Bytes::new(), &[]).await {
                Ok(response) if response.status().is_success() && is_event_stream(&response) => {
                    opened = true;
                    read_events(link, None, response.into_body(), &mut Events::new(link.max_bytes)).await;
                }
                Ok(response) if opened && is_expiry(response.status()) => {
                    return link.close("it no longer knows the session");
                }
                Ok(_) => return,
                Err(error) if error.is_connect() => return link.close(&unreachable(&error)),
                Err(_) => {}
            }
            sleep(REOPEN_AFTER).await;
        }
    }

    async fn exchange(
        &self,
        link: &Arc<Link>,
        id: u64,
        message: String,
        more: &[(HeaderName, String)],
    ) -> (Cause, String) {
        let in_session = self.session.lock().is_some();
        link.mark_sent(id, true);
        let mut response = match self.send(link, Method::POST, message.into(), more).await {
            Ok(response) => response,
            Err(error) if error.is_connect() => {
                link.close(&unreachable(&error));
                return (Cause::NotSent, "its server cannot be reached".into());
            }
            Err(_) => return (Cause::Disconnected, "its server closed the connection".into()),
        };
        let status = response.status();
        if link.revision.lock().is_none() {
            *self.session.lock() = response.headers().get(headers::SESSION).cloned();
        }
        if !is_event_stream(&response) {
            let Some(body) = read_whole(response.into_body(), link.max_bytes).await else {
                return (Cause::Disconnected, "its server closed the connection".into());
            };
            let answers =
                status.is_success() || matches!(&body, Frame::Whole(bytes) if Envelope::skim(bytes).id == id);
            // The spec says 404, and many servers say 400. Either way it did not take the request.
            if in_session && (status == StatusCode::NOT_FOUND || is_expiry(status) && !answers) {
                link.close("it no longer knows the session");
                return (Cause::NotSent, "its server no longer knows the session".into());
            }
            if answers {
                link.receive(body, Some(id));
            }
            // A timeout or a conflict can come from a proxy that did pass the request on.
            let refused = status.is_redirection() && status != StatusCode::SEE_OTHER
                || status.is_client_error() && !matches!(status.as_u16(), 408 | 409 | 499);
            return (
                if refused { Cause::Rejected } else { Cause::ProtocolError },
                format!("its server answered HTTP {status}"),
            );
        }
        let mut events = Events::new(link.max_bytes);
        loop {
            read_events(link, Some(id), response.into_body(), &mut events).await;
            // A session's server may hang up, and be asked for the rest. That repeats no request.
            let Some(last) = events.last_id.clone().filter(|_| link.is_pending(id) && !link.is_stateless())
            else {
                break;
            };
            sleep(events.retry.unwrap_or(REOPEN_AFTER).max(Duration::from_millis(10))).await;
            events.resume();
            match self.send(link, Method::GET, Bytes::new(), &[(LAST_EVENT_ID, last)]).await {
                Ok(resumed) if resumed.status().is_success() && is_event_stream(&resumed) => {
                    response = resumed
                }
                _ => break,
            }
        }
        (Cause::Disconnected, "its server ended the stream with no answer".into())
    }
}

/// Sends one request and hands the link whatever comes back.
pub fn exchange(
    link: Arc<Link>,
    id: u64,
    message: String,
    headers: Vec<(HeaderName, String)>,
) -> BoxFuture<'static, ()> {
    Box::pin(async move {
        if let Transport::Http(endpoint) = &link.transport {
            let (cause, why) = endpoint.exchange(&link, id, message, &headers).await;
            // If an answer came, the request has already ended and this does nothing.
            link.lose(id, cause, &why);
        }
    })
}

async fn read_whole(mut body: Incoming, limit: usize) -> Option<Frame> {
    let mut whole = Bounded::new(limit);
    while let Some(frame) = body.frame().await {
        whole.push(frame.ok()?.data_ref().map_or(&[], |data| data));
    }
    Some(whole.take())
}

async fn read_events(link: &Arc<Link>, stream: Option<u64>, mut body: Incoming, events: &mut Events) {
    while let Some(Ok(frame)) = body.frame().await {
        let mut input = frame.data_ref().map_or(&[][..], |data| data);
        while let Some(message) = events.next(&mut input) {
            link.receive(message, stream);
            tokio::task::coop::consume_budget().await;
        }
    }
}

fn is_event_stream(response: &Response<Incoming>) -> bool {
    response
        .headers()
        .get(header::CONTENT_TYPE)
        .is_some_and(|kind| kind.as_bytes().starts_with(headers::EVENT_STREAM.as_bytes()))
}

fn is_expiry(status: StatusCode) -> bool {
    matches!(status, StatusCode::NOT_FOUND | StatusCode::BAD_REQUEST)
}
