//! Executes a permit on a model's provider. The end of the answer is held back until the call is settled.

use std::time::Duration;

use futures_util::stream;
use http::{Response, StatusCode, header};
use http_body_util::{BodyExt, Limited};
use hyper::body::Incoming;
use sayso_core::{
    ActionId, State,
    config::ModelConfig,
    json,
    ledger::{Cause, Result},
    model::{Api, Prompt, Used},
    text::clip,
    world::expand,
};
use sayso_mcp::{
    Events, Frame, Gateway,
    door::http::body::{self, Body},
};
use sayso_runtime::{Executor, Outcome, Permit, Reply};
use serde_json::Value;
use tokio::{
    sync::{mpsc, oneshot},
    time::timeout,
};

use super::{error, error_body, of_action, stopped, traffic::Place};
use crate::refused::Refused;

const MAX_ERROR: usize = 64 << 10;
const DONE: &[u8] = b"[DONE]";
const LAST_EVENTS: [&str; 3] = ["response.completed", "response.incomplete", "response.failed"];
/// How long a client has to take the last event.
const PARTING: Duration = Duration::from_secs(10);

type Lost = (Cause, String);

pub(super) struct Relay<'a> {
    gateway: &'a Gateway,
    api: Api,
    prompt: Option<Prompt>,
    place: Option<Place>,
    client: Client,
    /// The provider's credentials, which its errors sometimes quote.
    secrets: Vec<String>,
}

enum Client {
    /// With the response, once that is known.
    Waiting(oneshot::Sender<Response<Body>>, Option<Response<Body>>),
    /// With the last event, once that has come.
    Streaming(mpsc::Sender<String>, Option<String>),
}

impl Executor for Relay<'_> {
    async fn execute(&mut self, permit: Permit) -> Outcome {
        self.place.iter_mut().for_each(Place::has_reserved);
        let (cause, note, used) = match self.forward(&permit).await {
            Ok((cause, used)) => (cause, String::new(), used),
            Err((cause, why)) => (cause, why, None),
        };
        Outcome { used, ..Outcome::without_answer(cause, note) }
    }
}

impl<'a> Relay<'a> {
    pub fn new(
        gateway: &'a Gateway,
        prompt: Prompt,
        respond: oneshot::Sender<Response<Body>>,
        place: Option<Place>,
    ) -> Self {
        let client = Client::Waiting(respond, None);
        Self { gateway, api: prompt.api(), prompt: Some(prompt), place, client, secrets: Vec::new() }
    }

    async fn forward(&mut self, permit: &Permit) -> std::result::Result<(Cause, Option<Used>), Lost> {
        let (tool, not_sent) = (permit.call().tool(), |why| (Cause::NotSent, why));
        let (prompt, model) =
            self.prompt.take().zip(tool.model()).ok_or(not_sent("it is no model".into()))?;
        let (streams, wants_usage, patience) =
            (prompt.streams(), prompt.wants_usage(), tool.timeout().duration());
        let (url, name, headers) = self.address(model, tool.own_name()).map_err(not_sent)?;
        let request = prompt.into_body(permit.call(), &name).to_string();
        let response =
            within(patience, self.gateway.web().send(&url, &headers, Some(request.into()))).await??;
        let is_stream = response
            .headers()
            .get(header::CONTENT_TYPE)
            .is_some_and(|it| it.as_bytes().starts_with(b"text/event-stream"));
        if !response.status().is_success() {
            return Ok(self.refused(response).await);
        }
        if streams && is_stream {
            return self.stream(permit.id(), response.into_body(), (model, patience), wants_usage).await;
        }
        let whole = within(patience, Limited::new(response.into_body(), json::MAX_BYTES).collect()).await?;
        let bytes = whole
            .map_err(|_| (Cause::Disconnected, "its answer did not arrive whole, or is over 16 MiB".into()))?
            .to_bytes();
        let answer: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if streams || !(answer["choices"].is_array() || answer["output"].is_array()) {
            return Err((Cause::ProtocolError, "its provider's answer is malformed".into()));
        }
        let is_plain = answer["error"].is_null();
        self.hold(body::json(
            StatusCode::OK,
            if is_plain { bytes } else { self.without_secrets(&answer.to_string()).into() },
        ));
        Ok((Cause::Answered, Used::reported(&answer, model)))
    }

    /// The URL, the provider's name for the model, and the headers.
    #[expect(clippy::type_complexity, reason = "it is taken apart at once")]
    fn address(
        &mut self,
        model: &ModelConfig,
        name: &str,
    ) -> std::result::Result<(String, String, Vec<(String, String)>), String> {
        let expand = |text: &str| expand(text, self.gateway.runtime().world());
        let mut headers = Vec::new();
        let key = model.key.iter().map(|key| ("authorization", "Bearer ", key));
        for (header, scheme, value) in
            key.chain(model.headers.iter().map(|(name, value)| (name.as_str(), "", value)))
        {
            let value = expand(value)?;

            headers.push((header.to_owned(), format!("{scheme}{value}")));
        }
        let base = expand(&model.url)?;
        let (base, query) = base.split_at(base.find('?').unwrap_or(base.len()));
        let values = headers.iter().map(|(_, value)| value.as_str()).chain(query.split('&'));
        let secrets = values.filter_map(|value| value.rsplit([' ', '=']).find(|part| !part.is_empty()));
        self.secrets.extend(secrets.filter(|secret| secret.len() >= 6).map(str::to_owned));
        Ok((
            format!("{}/{}{query}", base.trim_end_matches('/'), self.api),
            expand(model.name.as_deref().unwrap_or(name))?,
            headers,
        ))
    }

    fn hold(&mut self, response: Response<Body>) {
        if let Client::Waiting(_, held) = &mut self.client {
            *held = Some(response);
        }
    }

    fn without_secrets(&self, text: &str) -> String {
        self.secrets.iter().fold(text.to_owned(), |text, secret| text.replace(secret, "[key]"))
    }

    /// A provider does not bill for an error. A timeout on the way to it says nothing of what it did.
    async fn refused(&mut self, response: Response<Incoming>) -> (Cause, Option<Used>) {
        let (head, body) = response.into_parts();
        let body =
            timeout(PARTING, Limited::new(body, MAX_ERROR).collect()).await.ok().and_then(|body| body.ok());
        let said: Value =
            body.and_then(|body| serde_json::from_slice(&body.to_bytes()).ok()).unwrap_or_default();
        let text = |name: &str| {
            said["error"][name].as_str().map(|text| clip(&self.without_secrets(text), 1000).into_owned())
        };
        let status = head.status.as_u16();
        let mut response = match status {
            // Its words are about the key, and often quote a part of it.
            300..=399 | 401 | 403 | 407 => {
                let why = format!(
                    "the provider answered {status}; the user must check the model's `url` and `key`"
                );
                let mut response = error(StatusCode::BAD_GATEWAY, "provider_refused", &why);
                response.headers_mut().insert("x-should-retry", header::HeaderValue::from_static("false"));
                response
            }
            _ => {
                let message = text("message").unwrap_or(format!("the provider answered {status}"));
                let mut passed = error_body(&text("code").unwrap_or("provider_error".into()), &message);
                passed["error"]["type"] = "provider".into();
                body::json(head.status, passed.to_string())
            }
        };
        response
            .headers_mut()
            .extend(head.headers.get(header::RETRY_AFTER).map(|wait| (header::RETRY_AFTER, wait.clone())));
        self.hold(response);
        if matches!(status, 408 | 504 | 524) {
            (Cause::Timeout, None)
        } else {
            (Cause::Rejected, Some(Used::default()))
        }
    }

    async fn stream(
        &mut self,
        id: ActionId,
        mut body: Incoming,
        (model, patience): (&ModelConfig, Duration),
        wants_usage: bool,
    ) -> std::result::Result<(Cause, Option<Used>), Lost> {
        let (sender, mut receiver) = mpsc::channel(64);
        if let Client::Waiting(respond, _) =
            std::mem::replace(&mut self.client, Client::Streaming(sender.clone(), None))
        {
            let _ = respond.send(of_action(
                id,
                body::event_stream(stream::poll_fn(move |context| receiver.poll_recv(context))),
            ));
        }
        let (mut events, mut used) = (Events::new(json::MAX_BYTES), None);
        let malformed = || (Cause::ProtocolError, "its provider's stream is malformed".to_owned());
        while let Some(Ok(piece)) = within(patience, body.frame()).await? {
            let mut input = piece.data_ref().map_or(&[][..], |data| data);
            while let Some(event) = events.next(&mut input) {
                let Frame::Whole(data) = event else { return Err(malformed()) };
                let event: Value = if data == DONE {
                    Value::Null
                } else {
                    serde_json::from_slice(&data).map_err(|_| malformed())?
                };
                used = Used::reported(&event, model).or(used);
                let kind = event["type"]
                    .as_str()
                    .filter(|kind| self.api == Api::Responses && !kind.contains(['\r', '\n']));
                let mut text = kind.map_or(String::new(), |kind| format!("event: {kind}\n"))
                    + &format!("data: {}\n\n", String::from_utf8_lossy(&data));
                if !(event["error"].is_null() && event["response"]["error"].is_null())
                    || kind == Some("error")
                {
                    text = self.without_secrets(&text);
                }
                if data == DONE || kind.is_some_and(|kind| LAST_EVENTS.contains(&kind)) {
                    self.client = Client::Streaming(sender, Some(text));
                    return Ok((Cause::Answered, used));
                }
                let is_only_usage =
                    event["usage"].is_object() && event["choices"].as_array().is_some_and(Vec::is_empty);
                if wants_usage || !is_only_usage {
                    within(patience, sender.send(text))
                        .await?
                        .map_err(|_| (Cause::Cancelled, "the client left".to_owned()))?;
                }
            }
        }
        Err((Cause::Disconnected, "its provider's stream was cut short".into()))
    }

    /// Gives the client the rest, now that the outcome is recorded.
    pub async fn finish(self, reply: Result<Reply>) {
        drop(self.place);
        // A note means that there is no answer, or that its outcome could not be recorded.
        let fault = |reply: &Reply| {
            reply.outcome.as_ref().filter(|it| !it.note.is_empty()).map(|it| (it.cause, reply.message()))
        };
        match (self.client, reply) {
            (Client::Waiting(respond, held), reply) => drop(respond.send(match reply {
                Err(error) => Refused::from(error).for_model_client(),
                Ok(reply) => match (fault(&reply), held) {
                    (Some((Cause::Timeout, why)), _) => {
                        of_action(reply.id, error(StatusCode::GATEWAY_TIMEOUT, Cause::Timeout.as_str(), &why))
                    }
                    (Some((cause, why)), _) => {
                        of_action(reply.id, error(StatusCode::BAD_GATEWAY, cause.as_str(), &why))
                    }
                    (None, Some(held)) => of_action(reply.id, held),
                    (None, None) => stopped(&reply),
                },
            })),
            (Client::Streaming(sender, last), reply) => {
                let reply = reply.ok();
                let last = last
                    .filter(|_| reply.as_ref().is_some_and(|reply| reply.state == State::Succeeded))
                    .unwrap_or_else(|| {
                        let (cause, why) =
                            reply.as_ref().and_then(fault).unwrap_or((Cause::Disconnected, String::new()));
                        let mut event = error_body(cause.as_str(), &why);
                        event["type"] = "error".into();
                        format!(
                            "{}data: {event}\n\n",
                            if self.api == Api::Responses { "event: error\n" } else { "" }
                        )
                    });
                let _ = timeout(PARTING, sender.send(last)).await;
            }
        }
    }
}

async fn within<T>(patience: Duration, wait: impl Future<Output = T>) -> std::result::Result<T, Lost> {
    timeout(patience, wait).await.map_err(|_| (Cause::Timeout, format!("nothing moved for {patience:?}")))
}
