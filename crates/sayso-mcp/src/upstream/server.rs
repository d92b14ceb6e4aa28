//! Keeps one server running, and knows what it offers now.

use std::{path::PathBuf, sync::Arc, time::Duration};

use parking_lot::Mutex;
use sayso_core::{config::ServerConfig, tool::ServerDefinition};
use sayso_runtime::Machine;
use tokio::{
    sync::{Notify, broadcast, watch},
    time::{Instant, sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{
    Connection, Link, Notice, Subscriptions, handshake,
    http::Endpoint,
    link::{NOT_A_MESSAGE, OnNotice, Transport},
    process::Process,
    stdio,
};

const DEFAULT_MAX_RESULT: usize = 64 << 20;
/// A launcher such as `npx` may first have to download the server.
const START_TIMEOUT: Duration = Duration::from_secs(60);
const FIRST_RETRY: Duration = Duration::from_millis(50);
const LAST_RETRY: Duration = Duration::from_secs(30);
/// An HTTP server can be replaced with no sign of it.
const RECHECK: Duration = Duration::from_secs(30);

#[derive(Clone)]
pub enum Status {
    /// Connecting, or listing its tools again.
    Starting,
    Up(Arc<Live>),
    /// Why, for the operator.
    Down(Arc<str>),
}

/// A server that has answered.
pub struct Live {
    pub definition: ServerDefinition,
    pub connection: Arc<Connection>,
}

pub struct Server {
    pub name: String,
    pub(super) config: ServerConfig,
    pub(super) root: PathBuf,
    pub subscriptions: Arc<Subscriptions>,
    status: watch::Sender<Status>,
    last_live: Mutex<Option<Arc<Live>>>,
    notices: broadcast::Sender<Notice>,
    /// A call is waiting, so the pause before the next attempt is cut short.
    wanted: Notify,
    pub(super) stop: CancellationToken,
}

impl Server {
    pub(super) fn start(
        name: &str,
        config: ServerConfig,
        root: PathBuf,
        notices: broadcast::Sender<Notice>,
        stop: CancellationToken,
        tasks: &TaskTracker,
    ) -> Arc<Self> {
        let (status, wanted) = (watch::Sender::new(Status::Starting), Notify::new());
        let server = Arc::new(Self {
            name: name.to_owned(),
            config,
            root,
            subscriptions: Arc::default(),
            status,
            last_live: Mutex::default(),
            notices,
            wanted,
            stop,
        });
        tasks.spawn(server.clone().supervise(tasks.clone()));
        server
    }

    pub fn status(&self) -> Status {
        self.status.borrow().clone()
    }

    /// What it offered when it last answered, so that an outage does not change the tool list.
    pub fn last_live(&self) -> Option<Arc<Live>> {
        self.last_live.lock().clone()
    }

    /// Waits for it to have started, or to have failed to.
    pub async fn settled(&self, patience: Duration) -> Status {
        let _ =
            timeout(patience, self.status.subscribe().wait_for(|status| !matches!(status, Status::Starting)))
                .await;
        self.status()
    }

    /// The running server, after one more attempt if it is down.
    pub async fn ready(&self, patience: Duration) -> Option<Arc<Live>> {
        let usable = |status: &Status| match status {
            Status::Up(live) if !live.connection.link.is_closed() => Some(live.clone()),
            _ => None,
        };
        if let Some(live) = usable(&self.status.borrow()) {
            return Some(live);
        }
        let (mut status, mut attempted) = (self.status.subscribe(), false);
        let wait = async {
            loop {
                match &*status.borrow_and_update() {
                    now if let Some(live) = usable(now) => return Some(live),
                    Status::Starting => attempted = true,
                    Status::Down(_) if attempted || self.stop.is_cancelled() => return None,
                    // The watch may skip `Starting`, but the next `Down` can only follow an attempt.
                    Status::Down(_) => attempted = true,
                    Status::Up(_) => {}
                }
                self.wanted.notify_one();
                status.changed().await.ok()?;
            }
        };
        timeout(patience, wait).await.ok().flatten()
    }

    fn set(&self, status: Status) {
        if let Status::Up(live) = &status {
            *self.last_live.lock() = Some(live.clone());
        }
        self.status.send_replace(status);
        let _ = self.notices.send(Notice::Status);
    }

    async fn supervise(self: Arc<Self>, tasks: TaskTracker) {
        let (mut pause, mut reported) = (FIRST_RETRY, String::new());
        loop {
            let began = Instant::now();
            let why = self.run(&tasks).await;
            self.set(Status::Down(why.as_str().into()));
            if self.stop.is_cancelled() {
                return;
            }
            if began.elapsed() > LAST_RETRY {
                (pause, reported) = (FIRST_RETRY, String::new());
            }
            if reported != why {
                log::warn!(target: "outage", "the server `{}` is down: {why}", self.name);
            }
            let paused = async {
                sleep(FIRST_RETRY).await;
                let _ = timeout(pause, self.wanted.notified()).await;
            };
            if self.stop.run_until_cancelled(paused).await.is_none() {
                return;
            }
            (pause, reported) = ((pause * 4).min(LAST_RETRY), why);
            self.set(Status::Starting);
        }
    }

    /// One life of the server. Returns why it ended.
    async fn run(&self, tasks: &TaskTracker) -> String {
        let tools_changed = Arc::new(Notify::new());
        let on_notice: OnNotice = {
            let (server, notices, tools_changed) =
                (Arc::<str>::from(self.name.as_str()), self.notices.clone(), tools_changed.clone());
            Arc::new(move |method, params| match method {
                "notifications/tools/list_changed" => tools_changed.notify_one(),
                NOT_A_MESSAGE => {
                    log::info!(target: "server", "[{server}] ignored, since it is not a whole message: {params}")
                }
                _ => drop(notices.send(Notice::Message {
                    server: server.clone(),
                    method: method.into(),
                    params: params.into(),
                })),
            })
        };
        let link = match self.open(on_notice.clone(), tasks) {
            Ok(link) => link,
            Err(why) => return why,
        };
        let why = tokio::select! {
            biased;
            why = link.closed() => why.to_owned(),
            () = self.stop.cancelled() => "it was stopped".to_owned(),
            Err(why) = self.serve(&link, on_notice, &tools_changed) => why,
        };
        link.close(&why);
        if let (Transport::Http(endpoint), true) = (&link.transport, self.stop.is_cancelled()) {
            link.lose_all("the gateway stopped");
            endpoint.end_session(&link).await;
        }
        link.closed().await.to_owned()
    }

    fn open(&self, on_notice: OnNotice, tasks: &TaskTracker) -> Result<Arc<Link>, String> {
        let max_bytes = self.config.max_result_bytes.unwrap_or(DEFAULT_MAX_RESULT);
        match (&self.config.command, &self.config.url) {
            (Some(command), _) => {
                let process = Process::start(command, &self.config, &self.root, &Machine)?;
                let (link, work) = stdio::attach(self.name.clone(), process, max_bytes, on_notice);
                tasks.spawn(work);
                Ok(link)
            }
            (None, Some(url)) => Ok(Link::new(
                Transport::Http(Endpoint::new(url, &self.config, &Machine)?),
                max_bytes,
                on_notice,
            )),
            (None, None) => Err("it has neither `command` nor `url`".into()),
        }
    }

    async fn serve(
        &self,
        link: &Arc<Link>,
        on_notice: OnNotice,
        tools_changed: &Notify,
    ) -> Result<(), String> {
        let silent = |what: &str| format!("it did not {what} within {} seconds", START_TIMEOUT.as_secs());
        let greeting = timeout(START_TIMEOUT, handshake::greet(link, self.config.protocol)).await;
        let greeting = greeting.map_err(|_| silent("answer its handshake"))??;
        let connection =
            Arc::new(Connection::new(link.clone(), greeting, on_notice, self.config.protocol.is_some()));
        let list = async {
            loop {
                let definition =
                    timeout(START_TIMEOUT, handshake::definition(link, &connection.greeting)).await;
                let definition = definition.map_err(|_| silent("list its tools"))??;
                self.set(Status::Up(Arc::new(Live { definition, connection: connection.clone() })));
                // So that a server which announces changes without end still gets calls.
                sleep(FIRST_RETRY / 5).await;
                tokio::select! {
                    () = tools_changed.notified() => self.set(Status::Starting),
                    () = sleep(RECHECK), if matches!(link.transport, Transport::Http(_)) => {}
                }
            }
        };
        tokio::select! {
            biased;
            () = self.subscriptions.follow(link) => Ok(()),
            failed = list => failed,
        }
    }
}
