//! Reading a request's body within the limits, and making responses.

use std::{convert::Infallible, time::Duration};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use http::{HeaderValue, Response, StatusCode, header};
use http_body_util::{BodyExt, Either, Full, StreamBody, combinators::UnsyncBoxBody};
use hyper::body::{self, Body as _, Incoming};
use sayso_core::json::{self, JsonError};
use serde_json::Value;
use tokio::{sync::mpsc, time::timeout};

use crate::{
    gateway::Out,
    wire::{
        framing::{Bounded, Frame},
        headers,
    },
};

pub type Body = Either<Full<Bytes>, UnsyncBoxBody<Bytes, Infallible>>;

const UPLOAD_TIMEOUT: Duration = Duration::from_secs(30);
const DISCARD_TIMEOUT: Duration = Duration::from_secs(1);
const KEEP_ALIVE: Duration = Duration::from_secs(15);

/// A request's body, until it has been read to its end.
pub struct Upload(Option<Incoming>);

impl Upload {
    pub fn new(body: Incoming) -> Self {
        Self(Some(body).filter(|body| !body.is_end_stream()))
    }

    /// None if it does not arrive whole and in time. An oversized one is read and not kept, so that the
    /// client gets its refusal rather than a broken connection.
    pub(crate) async fn frame(&mut self) -> Option<Frame> {
        let announced_fits =
            self.0.as_ref().is_none_or(|body| body.size_hint().lower() <= json::MAX_BYTES as u64);
        let mut whole = if announced_fits { Bounded::new(json::MAX_BYTES) } else { Bounded::oversized() };
        self.read(UPLOAD_TIMEOUT, |piece| whole.push(piece)).await.map(|()| whole.take())
    }

    /// The same, parsed strictly. An empty body is null.
    pub async fn json(&mut self) -> Result<Value, JsonError> {
        match self.frame().await {
            Some(Frame::Whole(bytes)) if bytes.trim_ascii().is_empty() => Ok(Value::Null),
            Some(Frame::Whole(bytes)) => json::parse(&bytes),
            Some(Frame::Oversized(_)) => Err(JsonError::TooLarge),
            None => Err(JsonError::Refused("it did not arrive whole".into())),
        }
    }

    /// With a body left unread, hyper closes the connection and does not say so. The client's next
    /// request, which may be a write, would then be lost on it. So the rest is read, or the client is told.
    pub async fn finish(mut self, response: &mut Response<Body>) {
        if self.0.is_some() && self.read(DISCARD_TIMEOUT, |_| ()).await.is_none() {
            response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
    }

    async fn read(&mut self, patience: Duration, mut take: impl FnMut(&[u8])) -> Option<()> {
        let Some(body) = &mut self.0 else { return Some(()) };
        let read = async {
            while let Some(piece) = body.frame().await {
                take(piece.ok()?.data_ref().map_or(&[], |data| data));
            }
            Some(())
        };
        timeout(patience, read).await.ok()??;
        self.0 = None;
        Some(())
    }
}

pub fn empty(status: StatusCode) -> Response<Body> {
    let mut response = Response::new(Either::Left(Full::default()));
    *response.status_mut() = status;
    response
}

pub fn json(status: StatusCode, json: impl Into<Bytes>) -> Response<Body> {
    let mut response = empty(status).map(|_| Either::Left(Full::new(json.into())));
    response.headers_mut().insert(header::CONTENT_TYPE, headers::JSON);
    if status == StatusCode::UNAUTHORIZED {
        response.headers_mut().insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
    }
    response
}

/// Server-sent events, up to the request's answer or the last sender.
pub(super) fn events(first: Option<Out>, outbox: mpsc::Receiver<Out>) -> Response<Body> {
    let events = stream::unfold(Some((first, outbox)), |state| async {
        let (first, mut outbox) = state?;
        let next = if first.is_some() { Ok(first) } else { timeout(KEEP_ALIVE, outbox.recv()).await };
        let (text, goes_on) = match next {
            Ok(out) => {
                out.map(|out| (["event: message\ndata: ", &out.json, "\n\n"].concat(), out.ends.is_none()))?
            }
            Err(_) => (":\n\n".to_owned(), true),
        };
        Some((text, goes_on.then_some((None, outbox))))
    });
    event_stream(events)
}

/// `events` are whole ones, already framed.
pub fn event_stream(events: impl Stream<Item = String> + Send + 'static) -> Response<Body> {
    let events = events.map(|text| Ok(body::Frame::data(Bytes::from(text))));
    let mut response = Response::new(Either::Right(StreamBody::new(events).boxed_unsync()));
    response.headers_mut().insert(header::CONTENT_TYPE, headers::EVENT_STREAM);
    response.headers_mut().insert(header::CACHE_CONTROL, HeaderValue::from_static("no-store"));
    response.headers_mut().insert("x-accel-buffering", HeaderValue::from_static("no"));
    response
}
