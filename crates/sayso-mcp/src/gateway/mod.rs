//! Answers a client's messages. Whatever reaches a server goes through the pipeline first.

mod calls;
mod catalog;
mod forward;
mod greeting;
mod holding;
mod insistent;
mod listener;
mod lookups;
mod parking;
mod replies;
mod resources;
mod session;
mod tasks;
mod turn;

use std::{sync::Arc, time::Duration};

use sayso_core::{Proposal, Reason, Refusal, text::clip};
use sayso_runtime::Runtime;
use serde_json::{Value, json};
use tokio::time::timeout;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use self::lookups::HostRead;
use self::turn::Turn;
pub(crate) use self::{
    session::Session,
    turn::{MAX_UNREAD, Out, Sink, unsupported_version},
};
use crate::{
    Servers,
    upstream::Web,
    wire::{
        self, Answer, code,
        incoming::{Incoming, Rejection, Request},
    },
};

/// How often the store is asked whether another process has applied something. Decisions never
/// wait for this: it is for starting new servers and telling clients.
const POLL: Duration = Duration::from_millis(200);

pub struct Gateway {
    runtime: Runtime,
    servers: Servers,
    web: Web,
    first_contacts: catalog::FirstContacts,
    resources: resources::Directory,
    parked: parking::Parked,
    held: tasks::Tasks,
    /// The requests under way.
    tasks: TaskTracker,
    closing: CancellationToken,
}

/// An answer, or a refusal that is yet to be recorded.
type Handled = Result<Answer, Box<Rejection>>;

impl Gateway {
    /// Starts the applied servers, keeping any of `servers` that already run.
    pub fn start(runtime: Runtime, servers: Servers) -> Arc<Self> {
        servers.follow(&runtime.applied());
        let gateway = Arc::new(Self {
            runtime,
            servers,
            web: Web::default(),
            first_contacts: Default::default(),
            resources: Default::default(),
            parked: Default::default(),
            held: Default::default(),
            tasks: TaskTracker::new(),
            closing: CancellationToken::new(),
        });
        let watcher = gateway.clone();
        tokio::spawn(
            gateway
                .closing
                .clone()
                .run_until_cancelled_owned(async move { tokio::join!(watcher.watch(), watcher.probe()) }),
        );
        gateway
    }

    pub fn runtime(&self) -> &Runtime {
        &self.runtime
    }

    pub fn servers(&self) -> &Servers {
        &self.servers
    }

    pub fn web(&self) -> &Web {
        &self.web
    }

    /// For another door's call: it goes on if its client leaves, and a shutdown waits for it.
    pub fn spawn(&self, call: impl Future<Output = ()> + Send + 'static) {
        self.tasks.spawn(call);
    }

    /// For a wait that must not hold up the shutdown.
    pub async fn until_closing(&self, wait: impl Future) {
        self.closing.run_until_cancelled(wait).await;
    }

    /// Lets the calls under way finish until `grace` does, then stops the servers.
    pub async fn shut_down(&self, grace: impl Future<Output = ()>) {
        self.closing.cancel();
        self.tasks.close();
        tokio::select! {
            () = self.tasks.wait() => {}
            () = grace => {}
        }
        self.servers.stop().await;
        // The calls that were cut short have their outcomes to record.
        let _ = timeout(Duration::from_secs(1), self.tasks.wait()).await;
    }

    async fn watch(&self) {
        let (mut notices, mut poll) = (self.servers.notices.subscribe(), tokio::time::interval(POLL));
        poll.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        let mut warned = catalog::Warned::default();
        loop {
            let status_changed = tokio::select! {
                _ = poll.tick() => false,
                notice = notices.recv() => match notice {
                    Ok(crate::upstream::Notice::Message { .. }) => continue,
                    _ => true,
                },
            };
            if let Ok(applied) = self.runtime.refresh().await {
                self.servers.follow(&applied);
            }
            if status_changed {
                for server in self.servers.all(None) {
                    self.first_contact(&server).await;
                }
                self.warn_of_withheld(&mut warned);
            }
        }
    }

    /// Takes one message. Whatever answers it goes to `sink`, and `guard` is dropped after that.
    pub(crate) fn receive(
        self: &Arc<Self>,
        session: &Arc<Session>,
        message: Incoming,
        sink: Sink,
        guard: impl Send + 'static,
    ) {
        // What a later message may depend on happens here, in order. The rest is a task of its own.
        let begun = match message {
            Incoming::Notification { method, params } if method == "notifications/cancelled" => {
                return session.cancel(params.get("requestId").unwrap_or(&Value::Null));
            }
            Incoming::Notification { .. } => return,
            Incoming::Response { id, answer } => return session.answered(&id, answer),
            Incoming::Rejected(rejection) => Err((Box::new(rejection), sink)),
            Incoming::Request(request) => {
                greeting::remember(session, &request);
                Turn::begin(session, &request, sink.clone())
                    .map(|turn| (turn, request))
                    .map_err(|rejection| (rejection, sink))
            }
        };
        let (gateway, session) = (self.clone(), session.clone());
        self.tasks.spawn(async move {
            match begun {
                Ok((turn, request)) => gateway.serve(turn, request).await,
                Err((rejection, sink)) => {
                    let id = rejection.id.clone();
                    turn::send_answer(&sink, &id, &gateway.reject(&session, *rejection).await).await;
                }
            }
            drop(guard);
        });
    }

    async fn serve(self: &Arc<Self>, mut turn: Turn, request: Request) {
        if let Some(waiting) = self.parked.claim(&turn, &request) {
            return waiting.resume(turn, request);
        }
        let handled = match request.method.as_str() {
            "tools/call" => self.call_tool(&mut turn, request).await,
            // The writer checks the key of a call. Everything else is checked here.
            _ => match self.runtime.is_live(&turn.session.caller).await {
                Ok(true) => Box::pin(self.serve_other(&mut turn, request)).await,
                Ok(false) => Ok(Err(replies::unauthenticated())),
                Err(error) => Ok(Err(replies::unavailable(&error))),
            },
        };
        let answer = match handled {
            Ok(answer) => answer,
            Err(rejection) => self.reject(&turn.session, *rejection).await,
        };
        turn.answer(answer).await;
    }

    async fn serve_other(self: &Arc<Self>, turn: &mut Turn, request: Request) -> Handled {
        match (request.method.as_str(), turn.stateless) {
            ("initialize", false) | ("server/discover", true) => Ok(self.greet(turn).await),
            ("ping", false) => Ok(turn.complete(json!({}))),
            ("logging/setLevel", false) => match wire::log_level(request.param("level")) {
                Some(_) => Ok(turn.complete(json!({}))),
                None => Err(request.reject(code::INVALID_PARAMS, "`level` is not a log level").into()),
            },
            ("tools/list", _) => Ok(self.list_tools(turn).await),
            ("resources/list" | "resources/templates/list" | "prompts/list", _) => {
                Ok(self.list(turn, &request.method).await)
            }
            ("resources/read" | "prompts/get" | "completion/complete", _)
            | ("resources/subscribe", false) => self.read(turn, request).await,
            ("resources/unsubscribe", false) => {
                let uri = request.text_param("uri")?;
                turn.session.state.lock().subscribed.retain(|(_, held), _| held != uri);
                Ok(turn.complete(json!({})))
            }
            ("tasks/get" | "tasks/update" | "tasks/cancel", true) => self.serve_task(turn, &request).await,
            ("subscriptions/listen", true) => Ok(self.listen_statelessly(turn, &request).await),
            (method, _) => {
                let message = format!("sayso has no method `{}` in this revision of MCP", clip(method, 80));
                Err(request.reject(code::METHOD_NOT_FOUND, message).into())
            }
        }
    }

    /// A server's own words, fit for this session. None if they must be withheld.
    async fn masked(
        &self,
        session: &Session,
        server: &str,
        call: Option<&Proposal>,
        value: Value,
    ) -> Option<Value> {
        if !self.runtime.applied().has_membrane() {
            return Some(value);
        }
        let masked = self.runtime.mask(&session.caller, server, call, &value.to_string()).await.ok()?;
        masked.map_or(Some(value), |json| serde_json::from_str(&json).ok())
    }

    /// Records a refusal, and words its one error.
    async fn reject(&self, session: &Session, rejection: Rejection) -> Answer {
        let Rejection { named, code, refusal, mut data, .. } = rejection;
        let message = refusal.message.clone();
        match self.runtime.refuse(&session.caller, named.as_deref(), refusal).await {
            Ok(stopped) if stopped.ruling.reason == Reason::KeyRevoked => {
                return Err(replies::unauthenticated());
            }
            Ok(stopped) => data.extend(replies::grounds(&stopped)),
            Err(error) => log::error!("a refused message was not recorded: {error}"),
        }
        Err(wire::RpcError::with_data(code, &message, data.into()))
    }
}

/// For a request that names something which no server has.
fn not_found(request: &Request, code: i64, message: String) -> Box<Rejection> {
    Box::new(Rejection { refusal: Refusal::new(Reason::UnknownTool, message), ..request.reject(code, "") })
}
