//! The handle that callers share, and the group commit behind it.

use std::{
    collections::VecDeque,
    sync::Arc,
    thread::{self, JoinHandle},
    time::{Duration, Instant},
};

use parking_lot::{Condvar, Mutex};
use sayso_core::ledger::{Ledger, Result, StoreError};
use sayso_evidence::{SignedCheckpoint, Signer};
use tokio::sync::oneshot;

use crate::{Ambient, Batch, Connection, Durability, Tables, Writer, audit};

/// How long a write waits for another process's lock before it is refused.
const LOCK_PATIENCE: Duration = Duration::from_secs(5);
/// How long records stay unsynced once no more are coming.
const IDLE: Duration = Duration::from_millis(250);
const MAX_BATCH: usize = 1024;
const MAX_QUEUED: usize = 65_536;

/// A transition's result, once its transaction has committed.
pub struct Written<T> {
    pub value: T,
    pub batch: Arc<Batch>,
}

/// Closing it, or dropping the last clone, syncs what is not yet synced.
#[derive(Clone)]
pub struct Store(Arc<Handle>);

struct Handle {
    shared: Arc<Shared>,
    reader: Mutex<Box<dyn Connection>>,
    signer: Arc<Signer>,
    ambient: Arc<dyn Ambient>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

struct Shared {
    writer: Mutex<Writer>,
    queue: Mutex<Queue>,
    wake: Condvar,
}

#[derive(Default)]
struct Queue {
    jobs: VecDeque<Job>,
    closed: bool,
}

impl Store {
    /// A store whose writer has a thread of its own.
    pub fn start(writer: Writer, reader: Box<dyn Connection>) -> Result<Self> {
        let (store, pump) = Self::by_hand(writer, reader);
        let thread = thread::Builder::new().name("sayso-writer".into()).spawn(move || pump.run());
        *store.0.thread.lock() = Some(thread.map_err(|error| StoreError::Unusable(error.to_string()))?);
        Ok(store)
    }

    /// A store that commits only when its [`Pump`] is stepped, so that a simulation orders everything.
    pub fn by_hand(writer: Writer, reader: Box<dyn Connection>) -> (Self, Pump) {
        let (signer, ambient) = (writer.signer().clone(), writer.ambient().clone());
        let shared =
            Arc::new(Shared { writer: Mutex::new(writer), queue: Mutex::default(), wake: Condvar::new() });
        let handle = Handle {
            shared: shared.clone(),
            reader: Mutex::new(reader),
            signer,
            ambient,
            thread: Mutex::new(None),
        };
        (Self(Arc::new(handle)), Pump(shared))
    }

    pub fn signer(&self) -> &Signer {
        &self.0.signer
    }

    pub fn ambient(&self) -> &dyn Ambient {
        &*self.0.ambient
    }

    /// Queues a transition at once; dropping the future does not take it back. When the future
    /// resolves, its transaction has committed. An error does not prove that it did not.
    pub fn write<T, F>(
        &self,
        durability: Durability,
        transition: F,
    ) -> impl Future<Output = Result<Written<T>>> + use<T, F>
    where
        T: Send + 'static,
        F: FnOnce(&mut dyn Ledger) -> Result<T> + Send + 'static,
    {
        let (reply, answer) = oneshot::channel();
        let work = Box::new(Work { transition: Some(transition), value: None, reply });
        let job = Job { work, durability, deadline: Instant::now() + LOCK_PATIENCE };
        let mut queue = self.0.shared.queue.lock();
        if queue.jobs.len() >= MAX_QUEUED {
            job.work.finish(Err(StoreError::Busy));
        } else if !queue.closed {
            queue.jobs.push_back(job);
            drop(queue);
            self.0.shared.wake.notify_one();
        }
        async { answer.await.unwrap_or_else(|_| Err(StoreError::Unusable("it is closed".into()))) }
    }

    /// Runs `read` on one snapshot. It sees every write that has resolved, in any process.
    pub async fn read<T>(&self, read: impl FnOnce(&dyn Tables) -> Result<T>) -> Result<T> {
        audit::snapshot(&mut **self.0.reader.lock(), read)
    }

    /// Syncs and signs all that is in the log, and returns the checkpoint.
    pub async fn checkpoint(&self) -> Result<SignedCheckpoint> {
        // A process can die between writing a commit and syncing it. Changing something makes this
        // commit sync, and that one with it, before any signature leaves the store.
        self.write(Durability::Synced, |ledger| {
            let nonce = ledger.random().to_string();
            ledger.put("synced", Some(nonce));
            Ok(())
        })
        .await?;
        let signer = self.signer();
        let stored = self.read(|tables| audit::last_checkpoint(tables, signer.public())).await?;
        Ok(stored.unwrap_or_else(|| signer.sign(0, sayso_evidence::Frontier::default().root())))
    }

    /// Commits what is queued, syncs, and refuses all later writes.
    pub fn close(&self) {
        self.0.close();
    }
}

impl Handle {
    fn close(&self) {
        self.shared.queue.lock().closed = true;
        self.shared.wake.notify_one();
        if let Some(thread) = self.thread.lock().take() {
            let _ = thread.join();
        }
    }
}

impl Drop for Handle {
    fn drop(&mut self) {
        self.close();
    }
}

/// Drives a store's writer.
pub struct Pump(Arc<Shared>);

impl Pump {
    /// Commits up to `limit` of the queued transitions together. False if the store was locked.
    pub fn step(&self, limit: usize) -> bool {
        let mut writer = self.0.writer.lock();
        let mut jobs: Vec<Job> = {
            let mut queue = self.0.queue.lock();
            let count = queue.jobs.len().min(limit);
            queue.jobs.drain(..count).collect()
        };
        // With nothing to do, it syncs what is left.
        let durability = jobs.iter().map(|job| job.durability).max().unwrap_or(Durability::Synced);
        let result =
            writer.transact(durability, |ledger| jobs.iter_mut().try_for_each(|job| job.work.run(ledger)));
        drop(writer);
        if result.as_ref().is_err_and(|error| *error == StoreError::Locked) {
            self.put_back(jobs);
            return false;
        }
        let result = result.map(Arc::new);
        jobs.into_iter().for_each(|job| job.work.finish(result.clone()));
        true
    }

    pub fn queued(&self) -> usize {
        self.0.queue.lock().jobs.len()
    }

    fn put_back(&self, jobs: Vec<Job>) {
        let (now, mut queue) = (Instant::now(), self.0.queue.lock());
        jobs.into_iter().rev().for_each(|job| queue.jobs.push_front(job));
        while let Some(job) = queue.jobs.pop_front_if(|job| job.deadline <= now) {
            job.work.finish(Err(StoreError::Locked));
        }
    }

    /// There is no timer: a lone call commits at once, and batches grow with the load.
    fn run(self) {
        let mut pause = Duration::ZERO;
        loop {
            let unsynced = self.0.writer.lock().has_unsynced();
            let mut queue = self.0.queue.lock();
            if queue.jobs.is_empty() && !queue.closed {
                if !unsynced {
                    self.0.wake.wait(&mut queue);
                    continue;
                }
                self.0.wake.wait_for(&mut queue, IDLE);
            }
            let last = queue.closed && queue.jobs.is_empty();
            drop(queue);
            if last && !unsynced {
                return;
            }
            // If another process holds the lock at the end, it is writing, and will sign for ours.
            match self.step(MAX_BATCH) {
                _ if last => return,
                true => pause = Duration::ZERO,
                false => {
                    pause = (pause + Duration::from_micros(40)).min(Duration::from_millis(1));
                    thread::sleep(pause);
                }
            }
        }
    }
}

struct Job {
    work: Box<dyn Run>,
    durability: Durability,
    deadline: Instant,
}

trait Run: Send {
    fn run(&mut self, ledger: &mut dyn Ledger) -> Result<()>;
    fn finish(self: Box<Self>, batch: Result<Arc<Batch>>);
}

struct Work<T, F> {
    transition: Option<F>,
    value: Option<T>,
    reply: oneshot::Sender<Result<Written<T>>>,
}

impl<T: Send, F: FnOnce(&mut dyn Ledger) -> Result<T> + Send> Run for Work<T, F> {
    fn run(&mut self, ledger: &mut dyn Ledger) -> Result<()> {
        self.value = self.transition.take().map(|transition| transition(ledger)).transpose()?;
        Ok(())
    }

    fn finish(self: Box<Self>, batch: Result<Arc<Batch>>) {
        // The record stands even if its caller has left.
        let _ = match (batch, self.value) {
            (Ok(batch), Some(value)) => self.reply.send(Ok(Written { value, batch })),
            (Err(error), _) => self.reply.send(Err(error)),
            (Ok(_), None) => Ok(()),
        };
    }
}
