//! What the libraries log, and what servers print, on its way to stderr.
//!
//! A thread does the writing: many MCP clients never read that pipe, and once it is full a write
//! would stop every call. What does not fit in the queue is dropped.

use std::{
    collections::VecDeque,
    sync::{
        OnceLock,
        atomic::{AtomicBool, Ordering},
        mpsc::{self, SyncSender},
    },
    time::Duration,
};

use log::{Level, LevelFilter, Log, Metadata, Record};
use parking_lot::Mutex;

use super::{DIM, PLAIN, RED, YELLOW, aside, paint};

const MAX_QUEUED: usize = 1024;
const MAX_HELD: usize = 200;
const MAX_SHOWN: usize = 8;

static NOTICES: Notices =
    Notices { queue: OnceLock::new(), serving: AtomicBool::new(false), held: Mutex::new(VecDeque::new()) };

struct Notices {
    queue: OnceLock<SyncSender<Job>>,
    serving: AtomicBool,
    /// Until a gateway serves, a server's output matters only if that server fails.
    held: Mutex<VecDeque<String>>,
}

enum Job {
    Write(String),
    Flush(SyncSender<()>),
}

pub fn start() {
    let level = std::env::var("SAYSO_LOG").ok().and_then(|level| level.parse().ok());
    log::set_max_level(level.unwrap_or(LevelFilter::Info));
    let _ = log::set_logger(&NOTICES);
}

/// From now on, servers' output and outages are shown as they come.
pub fn serving() {
    NOTICES.serving.store(true, Ordering::Relaxed);
    let held = std::mem::take(&mut *NOTICES.held.lock());
    held.iter().for_each(|line| NOTICES.send(paint(DIM, line)));
}

/// The last lines that a server printed.
pub fn show_output_of(server: &str) {
    let (mut held, prefix) = (NOTICES.held.lock(), format!("[{server}] "));
    let own: Vec<_> = held.iter().filter(|line| line.starts_with(&prefix)).collect();
    own[own.len().saturating_sub(MAX_SHOWN)..].iter().for_each(|line| aside(&paint(DIM, line)));
    held.retain(|line| !line.starts_with(&prefix));
}

/// Gives what is queued a moment to be written.
pub fn finish() {
    let (flushed, wait) = mpsc::sync_channel(1);
    if NOTICES.queue.get().is_some_and(|queue| queue.try_send(Job::Flush(flushed)).is_ok()) {
        let _ = wait.recv_timeout(Duration::from_millis(200));
    }
}

impl Notices {
    fn send(&self, line: String) {
        let queue = self.queue.get_or_init(|| {
            let (queue, jobs) = mpsc::sync_channel(MAX_QUEUED);
            std::thread::spawn(move || {
                for job in jobs {
                    match job {
                        Job::Write(line) => aside(&line),
                        Job::Flush(flushed) => drop(flushed.send(())),
                    }
                }
            });
            queue
        });
        let _ = queue.try_send(Job::Write(line));
    }
}

impl Log for Notices {
    fn enabled(&self, metadata: &Metadata<'_>) -> bool {
        matches!(metadata.target(), "server" | "outage") || metadata.target().starts_with("sayso")
    }

    fn log(&self, record: &Record<'_>) {
        if !self.enabled(record.metadata()) {
            return;
        }
        let text = record.args().to_string();
        let label = match (record.target(), self.serving.load(Ordering::Relaxed), record.level()) {
            ("outage", false, _) => return,
            ("server", false, _) => {
                let mut held = self.held.lock();
                held.push_back(text);
                let excess = held.len().saturating_sub(MAX_HELD);
                return drop(held.drain(..excess));
            }
            ("server", true, _) => return self.send(paint(DIM, &text)),
            (_, _, Level::Error) => paint(RED.bold(), "sayso: error:"),
            (_, _, Level::Warn) => paint(YELLOW.bold(), "sayso: warning:"),
            _ => paint(DIM, "sayso:"),
        };
        self.send(format!("{label} {}", paint(PLAIN, &text)));
    }

    fn flush(&self) {}
}
