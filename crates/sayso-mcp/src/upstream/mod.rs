//! The servers behind the gateway.

mod client;
mod connection;
mod exchange;
mod handshake;
mod http;
mod link;
pub(crate) mod process;
mod server;
mod stdio;
mod subscriptions;
mod web;

use std::{path::Path, sync::Arc, time::Duration};

use futures_util::future::join_all;
use indexmap::IndexMap;
use parking_lot::Mutex;
use sayso_core::{Applied, config::Config, tool::ServerDefinition};
use serde_json::Value;
use tokio::sync::broadcast;
use tokio_util::{sync::CancellationToken, task::TaskTracker};

pub use self::web::Web;
pub(crate) use self::{
    connection::Connection,
    exchange::Exchange,
    handshake::list_all,
    link::{Event, LOOKUP, Link, Outgoing, Peer},
    server::{Live, Server, Status},
    subscriptions::{Subscription, Subscriptions},
};

/// Something that belongs to no call.
#[derive(Clone)]
pub(crate) enum Notice {
    /// A server's status, or what is applied, has changed.
    Status,
    Message {
        server: Arc<str>,
        method: Arc<str>,
        params: Arc<Value>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Health {
    Starting,
    Up,
    Down,
}

/// A set of servers, each started, watched and restarted by itself.
pub struct Servers {
    only: Option<String>,
    running: Mutex<Running>,
    pub(crate) notices: broadcast::Sender<Notice>,
    stop: CancellationToken,
    tasks: TaskTracker,
}

#[derive(Default)]
struct Running {
    version: u64,
    servers: IndexMap<String, Arc<Server>>,
}

impl Servers {
    /// With `only`, no other server is ever started.
    pub fn new(only: Option<String>) -> Self {
        let notices = broadcast::Sender::new(256);
        Self {
            only,
            running: Mutex::default(),
            notices,
            stop: CancellationToken::new(),
            tasks: TaskTracker::new(),
        }
    }

    /// Runs the servers of a config. One whose connection is unchanged is left running.
    pub fn start(&self, root: &Path, config: &Config) {
        self.replace(&mut self.running.lock(), root, config);
    }

    /// The same for an applied version, unless a later one has been followed.
    pub(crate) fn follow(&self, applied: &Applied) {
        let mut running = self.running.lock();
        if applied.version() > running.version {
            running.version = applied.version();
            self.replace(&mut running, &applied.bundle().root, applied.config());
            let _ = self.notices.send(Notice::Status);
        }
    }

    fn replace(&self, running: &mut Running, root: &Path, config: &Config) {
        let mut old = std::mem::take(&mut running.servers);
        for (name, config) in config
            .servers
            .iter()
            .filter(|(name, it)| !it.hosted && self.only.as_ref().is_none_or(|only| only == *name))
        {
            let unchanged = old
                .get(name)
                .is_some_and(|server| server.root == root && server.config.connects_like(config));
            let start = || {
                Server::start(
                    name,
                    config.clone(),
                    root.into(),
                    self.notices.clone(),
                    self.stop.child_token(),
                    &self.tasks,
                )
            };
            running.servers.insert(
                name.clone(),
                unchanged.then(|| old.swap_remove(name)).flatten().unwrap_or_else(start),
            );
        }
        for server in old.into_values() {
            tokio::spawn(retire(server));
        }
    }

    pub(crate) fn get(&self, name: &str) -> Option<Arc<Server>> {
        self.running.lock().servers.get(name).cloned()
    }

    /// In the config's order.
    pub(crate) fn all(&self, only: Option<&str>) -> Vec<Arc<Server>> {
        self.running
            .lock()
            .servers
            .values()
            .filter(|server| only.is_none_or(|only| only == server.name))
            .cloned()
            .collect()
    }

    /// What each server offers, or why it could not be asked within `patience`.
    pub async fn definitions(&self, patience: Duration) -> Vec<(String, Result<ServerDefinition, String>)> {
        let ask = |server: Arc<Server>| async move {
            let definition = match server.settled(patience).await {
                Status::Up(live) => Ok(live.definition.clone()),
                Status::Down(why) => Err(why.to_string()),
                Status::Starting => Err(format!("it did not answer within {patience:?}")),
            };
            (server.name.clone(), definition)
        };
        join_all(self.all(None).into_iter().map(ask)).await
    }

    pub fn health(&self) -> IndexMap<String, Health> {
        let health = |server: Arc<Server>| match server.status() {
            Status::Starting => (server.name.clone(), Health::Starting),
            Status::Up(_) => (server.name.clone(), Health::Up),
            Status::Down(_) => (server.name.clone(), Health::Down),
        };
        self.all(None).into_iter().map(health).collect()
    }

    /// Returns once every process is gone.
    pub async fn stop(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }
}

/// A server that a new config has replaced first finishes its calls, each within its own timeout.
async fn retire(server: Arc<Server>) {
    loop {
        tokio::time::sleep(Duration::from_millis(100)).await;
        if !matches!(server.status(), Status::Up(live) if live.connection.link.has_calls()) {
            return server.stop.cancel();
        }
    }
}
