//! A request to a server, from its sending to its answer.

use std::{sync::Arc, time::Duration};

use futures_util::future::BoxFuture;
use sayso_core::ledger::Cause;
use serde_json::json;
use tokio::sync::mpsc;

use super::{Event, Link};
use crate::wire;

pub struct Exchange {
    link: Arc<Link>,
    id: u64,
    events: mpsc::Receiver<Event>,
    /// Over HTTP, what sends the request and reads its response.
    driver: Option<BoxFuture<'static, ()>>,
    ended: bool,
}

impl Exchange {
    pub(super) fn new(
        link: Arc<Link>,
        id: u64,
        events: mpsc::Receiver<Event>,
        driver: Option<BoxFuture<'static, ()>>,
    ) -> Self {
        Self { link, id, events, driver, ended: false }
    }

    /// Safe to drop and call again.
    pub async fn next(&mut self) -> Event {
        let event = loop {
            let Some(driver) = &mut self.driver else { break self.events.recv().await };
            tokio::select! {
                biased;
                () = driver => self.driver = None,
                event = self.events.recv() => break event,
            }
        };
        let event = event.unwrap_or_else(|| Event::Lost(Cause::Disconnected, "it has already ended".into()));
        self.ended = matches!(event, Event::Result(_) | Event::Error(_) | Event::Lost(..));
        event
    }

    /// Asks the server to stop. Returns whether an answer can still come; if not, the next event says so.
    pub fn cancel(&mut self, cause: Cause, why: &str) -> bool {
        // With no session to send a notification in, closing the stream is the only way to say it.
        if !self.link.was_sent(self.id) || self.driver.is_some() && self.link.is_stateless() {
            self.give_up(cause, why);
            return false;
        }
        self.link.post_soon(wire::notification(
            "notifications/cancelled",
            &json!({ "requestId": self.id, "reason": why }),
        ));
        true
    }

    /// Stops waiting. The next event is the last.
    pub fn give_up(&mut self, cause: Cause, why: &str) {
        self.driver = None;
        self.link.abandon(self.id, cause, why);
    }
}

impl Drop for Exchange {
    fn drop(&mut self) {
        if !self.ended {
            self.give_up(Cause::Cancelled, "");
        } else if let Some(driver) = self.driver.take() {
            // The end of the stream is all but here, and reading it keeps the connection for reuse.
            tokio::spawn(tokio::time::timeout(Duration::from_secs(1), driver));
        }
    }
}
