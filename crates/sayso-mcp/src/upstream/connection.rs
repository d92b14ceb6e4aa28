//! A server after its handshake, as the calls of different clients need it.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use serde_json::{Value, json};
use tokio::{sync::OnceCell, time::timeout};

use super::{
    Link, Subscriptions,
    handshake::{self, Greeting},
    link::{OnNotice, Transport},
};
use crate::wire::LOG_LEVELS;

const ANSWER_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Connection {
    pub link: Arc<Link>,
    pub greeting: Greeting,
    on_notice: OnNotice,
    /// For stateless clients, where an HTTP server speaks both eras.
    twin: OnceCell<Option<Arc<Link>>>,
    log_level: AtomicUsize,
}

impl Connection {
    /// A revision that is `pinned` in the config is used for every client.
    pub(super) fn new(link: Arc<Link>, greeting: Greeting, on_notice: OnNotice, pinned: bool) -> Self {
        Self {
            link,
            greeting,
            on_notice,
            twin: OnceCell::new_with(pinned.then_some(None)),
            log_level: LOG_LEVELS.len().into(),
        }
    }

    /// The link of the client's own era, if the server has one: then nothing needs translating.
    pub async fn link_for(&self, stateless: bool) -> &Arc<Link> {
        let (Transport::Http(endpoint), true) =
            (&self.link.transport, stateless && !self.link.is_stateless())
        else {
            return &self.link;
        };
        let probe = || async {
            let twin =
                Link::new(Transport::Http(endpoint.twin()), self.link.max_bytes, self.on_notice.clone());
            timeout(ANSWER_TIMEOUT, handshake::discover(&twin, handshake::STATELESS)).await.ok()?.ok()?;
            let (first, second) = (self.link.clone(), twin.clone());
            tokio::spawn(async move {
                let lists_only = Subscriptions::default();
                tokio::select! {
                    _ = first.closed() => {}
                    why = second.closed() => first.close(why),
                    () = lists_only.follow(&second) => {}
                }
            });
            Some(twin)
        };
        self.twin.get_or_init(probe).await.as_ref().unwrap_or(&self.link)
    }

    /// A session has one level, so it is the lowest that any client wants; the gateway filters for each.
    pub async fn want_logs(&self, level: usize) {
        if !self.greeting.capability("logging").is_null()
            && self.log_level.fetch_min(level, Ordering::Relaxed) > level
        {
            let _ = timeout(
                ANSWER_TIMEOUT,
                self.link.ask("logging/setLevel", json!({ "level": LOG_LEVELS[level] })),
            )
            .await;
        }
    }

    /// After a call has timed out: a server that answers nothing at all is restarted.
    pub fn check_alive(&self) {
        let link = self.link.clone();
        tokio::spawn(async move {
            let method = if link.is_stateless() { "server/discover" } else { "ping" };
            if timeout(ANSWER_TIMEOUT, link.ask(method, Value::Null)).await.is_err() {
                link.close("it stopped answering");
            }
        });
    }
}
