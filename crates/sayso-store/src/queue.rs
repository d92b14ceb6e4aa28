//! Group commit: whatever has queued is one transaction. There is no timer, so a lone call commits
//! at once and batches grow with the load.

use std::{
    collections::VecDeque,
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};
use sayso_core::ledger::{Ledger, Result, StoreError};

use crate::{Batch, Durability, Writer};

/// How long a write waits for another process's lock before it is refused.
const LOCK_PATIENCE: Duration = Duration::from_secs(5);
/// How long records stay unsynced once no more are coming.
const IDLE: Duration = Duration::from_millis(250);
const MAX_BATCH: usize = 1024;
const MAX_QUEUED: usize = 65_536;
/// A caller commits on its own thread only after this many lone, quick commits in a row.
const CALM: u32 = 8;
const QUICK: Duration = Duration::from_millis(2);

pub(crate) trait Work: Send {
    fn run(&mut self, ledger: &mut dyn Ledger) -> Result<()>;
    fn finish(self: Box<Self>, batch: Result<Arc<Batch>>);
}

struct Job {
    work: Box<dyn Work>,
    durability: Durability,
    deadline: Instant,
}

/// The queue of transitions, and the writer that commits them.
pub struct Queue {
    writer: Mutex<Writer>,
    state: Mutex<State>,
    wake: Condvar,
}

struct State {
    jobs: VecDeque<Job>,
    closed: bool,
    /// Whether [`Queue::run`] has a thread, rather than a simulation stepping it.
    has_thread: bool,
    /// Whether that thread waits with no timeout, having seen everything synced.
    asleep: bool,
    /// When the log's unsynced records were last added to.
    unsynced: Option<Instant>,
    /// Lone, quick commits in a row.
    calm: u32,
}

impl Queue {
    pub(crate) fn new(writer: Writer, has_thread: bool) -> Self {
        let state = State {
            jobs: VecDeque::new(),
            closed: false,
            has_thread,
            asleep: false,
            unsynced: None,
            calm: CALM,
        };
        Self { writer: Mutex::new(writer), state: Mutex::new(state), wake: Condvar::new() }
    }

    /// Nothing happens to it before [`nudge`](Self::nudge) or [`wake`](Self::wake).
    pub(crate) fn push(&self, work: Box<dyn Work>, durability: Durability) {
        let mut state = self.state.lock();
        if state.jobs.len() >= MAX_QUEUED {
            work.finish(Err(StoreError::Busy));
        } else if !state.closed {
            state.jobs.push_back(Job { work, durability, deadline: Instant::now() + LOCK_PATIENCE });
        }
    }

    /// Gets the queue committed. Handing a commit to a sleeping thread and being woken in turn costs
    /// about as much as a fast disk's sync, so a caller that is alone commits for itself. Under load,
    /// on a slow disk, or behind another process's lock, that would hold up its thread's other work.
    pub(crate) fn nudge(&self) {
        let state = self.state.lock();
        let is_alone = state.has_thread && state.jobs.len() == 1 && state.calm >= CALM;
        drop(state);
        if let Some(mut writer) = self.writer.try_lock().filter(|_| is_alone) {
            self.commit(&mut writer, 1);
        }
        self.wake();
    }

    pub(crate) fn wake(&self) {
        let state = self.state.lock();
        if !state.jobs.is_empty() || state.asleep && state.unsynced.is_some() {
            drop(state);
            self.wake.notify_one();
        }
    }

    pub(crate) fn close(&self) {
        self.state.lock().closed = true;
        self.wake.notify_one();
    }

    pub fn waiting(&self) -> usize {
        self.state.lock().jobs.len()
    }

    /// Commits up to `limit` transitions together, or with none syncs the log. False if it was locked.
    pub fn step(&self, limit: usize) -> bool {
        self.commit(&mut self.writer.lock(), limit)
    }

    fn commit(&self, writer: &mut Writer, limit: usize) -> bool {
        let mut jobs: Vec<Job> = {
            let mut state = self.state.lock();
            let count = state.jobs.len().min(limit);
            state.jobs.drain(..count).collect()
        };
        let (began, durability) =
            (Instant::now(), jobs.iter().map(|job| job.durability).max().unwrap_or(Durability::Synced));
        let result =
            writer.transact(durability, |ledger| jobs.iter_mut().try_for_each(|job| job.work.run(ledger)));
        let locked = result.as_ref().is_err_and(|error| *error == StoreError::Locked);

        let (now, mut state) = (Instant::now(), self.state.lock());
        state.unsynced = writer.has_unsynced().then_some(now);
        if locked || jobs.len() > 1 || now - began > QUICK {
            state.calm = 0;
        } else {
            state.calm = state.calm.saturating_add(1);
        }
        if locked {
            jobs.into_iter().rev().for_each(|job| state.jobs.push_front(job));
            while let Some(job) = state.jobs.pop_front_if(|job| job.deadline <= now) {
                job.work.finish(Err(StoreError::Locked));
            }
        } else {
            drop(state);
            let result = result.map(Arc::new);
            jobs.into_iter().for_each(|job| job.work.finish(result.clone()));
        }
        !locked
    }

    /// The writer's thread.
    pub(crate) fn run(&self) {
        let mut pause = Duration::ZERO;
        while self.wait_for_work() {
            pause = if self.step(MAX_BATCH) {
                Duration::ZERO
            } else {
                (pause + Duration::from_micros(40)).min(Duration::from_millis(1))
            };
            thread::sleep(pause);
        }
        // If another process holds the lock, it is writing, and will sign for these records too.
        let mut writer = self.writer.lock();
        if writer.has_unsynced() {
            self.commit(&mut writer, 0);
        }
    }

    /// False once the store is closed and the queue is empty.
    fn wait_for_work(&self) -> bool {
        let mut state = self.state.lock();
        while state.jobs.is_empty() && !state.closed {
            match state.unsynced {
                Some(since) if since.elapsed() >= IDLE => return true,
                // Callers that commit for themselves need not wake it while it waits so.
                Some(since) => {
                    self.wake.wait_until(&mut state, since + IDLE);
                }
                None => {
                    state.asleep = true;
                    self.wake.wait(&mut state);
                    state.asleep = false;
                }
            }
        }
        !state.jobs.is_empty()
    }
}
