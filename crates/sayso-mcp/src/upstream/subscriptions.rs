//! Keeps a server telling the gateway of changes, across its restarts.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use sayso_core::ledger::Cause;
use serde_json::json;
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};

use super::{Event, Link, Outgoing, link::Transport};

const PATIENCE: Duration = Duration::from_secs(5);

/// The resources that any client has subscribed to.
#[derive(Default)]
pub struct Subscriptions {
    /// With the number of subscribers to each.
    wanted: watch::Sender<BTreeMap<String, usize>>,
    in_effect: watch::Sender<BTreeSet<String>>,
}

/// One client's hold on a subscription.
pub struct Subscription {
    all: Arc<Subscriptions>,
    uri: String,
}

impl Subscriptions {
    /// Returns once the server has taken it, or None if it has not.
    pub async fn add(self: &Arc<Self>, uri: &str) -> Option<Subscription> {
        self.wanted.send_modify(|wanted| *wanted.entry(uri.to_owned()).or_default() += 1);
        let subscription = Subscription { all: self.clone(), uri: uri.to_owned() };
        let mut in_effect = self.in_effect.subscribe();
        timeout(PATIENCE, in_effect.wait_for(|uris| uris.contains(uri))).await.ok().map(|_| subscription)
    }

    /// Never returns.
    pub async fn follow(&self, link: &Arc<Link>) {
        self.in_effect.send_replace(BTreeSet::new());
        match &link.transport {
            _ if link.is_stateless() => self.listen(link).await,
            Transport::Http(endpoint) => drop(tokio::join!(endpoint.listen(link), self.subscribe(link))),
            Transport::Stdio(_) => self.subscribe(link).await,
        }
        std::future::pending().await
    }

    async fn subscribe(&self, link: &Arc<Link>) {
        let mut wanted = self.wanted.subscribe();
        loop {
            let uris: BTreeSet<String> = wanted.borrow_and_update().keys().cloned().collect();
            let mut in_effect = self.in_effect.borrow().clone();
            for uri in &in_effect ^ &uris {
                let adding = !in_effect.remove(&uri);
                let method = if adding { "resources/subscribe" } else { "resources/unsubscribe" };
                if matches!(timeout(PATIENCE, link.ask(method, json!({ "uri": uri }))).await, Ok(Ok(_)))
                    && adding
                {
                    in_effect.insert(uri);
                }
            }
            self.in_effect.send_replace(in_effect);
            let _ = wanted.changed().await;
        }
    }

    /// Holds one `subscriptions/listen` open, and opens another when what is wanted changes.
    async fn listen(&self, link: &Arc<Link>) {
        let mut wanted = self.wanted.subscribe();
        loop {
            let uris: BTreeSet<String> = wanted.borrow_and_update().keys().cloned().collect();
            let filter = json!({
                "toolsListChanged": true, "promptsListChanged": true, "resourcesListChanged": true,
                "resourceSubscriptions": uris,
            });
            let params = [("notifications".to_owned(), filter)].into_iter().collect();
            let mut exchange =
                link.request(Outgoing { method: "subscriptions/listen", params, ..Outgoing::default() });
            loop {
                tokio::select! {
                    _ = wanted.changed() => {
                        exchange.cancel(Cause::Cancelled, "it is being replaced");
                        break;
                    }
                    event = exchange.next() => match event {
                        Event::Notification { .. } | Event::Request { .. } => drop(self.in_effect.send_replace(uris.clone())),
                        Event::Error(_) | Event::Lost(Cause::Rejected, _) => return,
                        Event::Result(_) | Event::Lost(..) => break sleep(Duration::from_secs(1)).await,
                    },
                }
            }
        }
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        self.all.wanted.send_modify(|wanted| {
            wanted.entry(self.uri.clone()).and_modify(|count| *count -= 1);
            wanted.retain(|_, count| *count > 0);
        });
    }
}
