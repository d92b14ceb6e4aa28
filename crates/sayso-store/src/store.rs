//! The handle that callers share.

use std::{
    sync::Arc,
    thread::{self, JoinHandle},
};

use parking_lot::Mutex;
use sayso_core::ledger::{Ledger, Result, StoreError};
use sayso_evidence::{Frontier, SignedCheckpoint, Signer};
use tokio::sync::oneshot;

use crate::{Ambient, Batch, Connection, Durability, Queue, Tables, Writer, audit, queue::Work};

/// A transition's result, once its transaction has committed.
pub struct Written<T> {
    pub value: T,
    pub batch: Arc<Batch>,
}

/// Closing it, or dropping the last clone, syncs what is not yet synced.
#[derive(Clone)]
pub struct Store(Arc<Handle>);

struct Handle {
    queue: Arc<Queue>,
    reader: Mutex<Box<dyn Connection>>,
    signer: Arc<Signer>,
    ambient: Arc<dyn Ambient>,
    thread: Mutex<Option<JoinHandle<()>>>,
}

impl Store {
    /// A store whose writer has a thread of its own.
    pub fn start(writer: Writer, reader: Box<dyn Connection>) -> Result<Self> {
        let (store, queue) = Self::new(writer, reader, true);
        let thread = thread::Builder::new().name("sayso-writer".into()).spawn(move || queue.run());
        *store.0.thread.lock() = Some(thread.map_err(|error| StoreError::Unusable(error.to_string()))?);
        Ok(store)
    }

    /// A store that commits only when its queue is stepped, so that a simulation orders everything.
    pub fn by_hand(writer: Writer, reader: Box<dyn Connection>) -> (Self, Arc<Queue>) {
        Self::new(writer, reader, false)
    }

    fn new(writer: Writer, reader: Box<dyn Connection>, has_thread: bool) -> (Self, Arc<Queue>) {
        let (signer, ambient) = (writer.signer().clone(), writer.ambient().clone());
        let queue = Arc::new(Queue::new(writer, has_thread));
        (
            Self(Arc::new(Handle {
                queue: queue.clone(),
                reader: Mutex::new(reader),
                signer,
                ambient,
                thread: Mutex::new(None),
            })),
            queue,
        )
    }

    pub fn signer(&self) -> &Signer {
        &self.0.signer
    }

    pub fn ambient(&self) -> &dyn Ambient {
        &*self.0.ambient
    }

    /// For a transition to take with it.
    pub fn shared_ambient(&self) -> Arc<dyn Ambient> {
        self.0.ambient.clone()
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
        self.0
            .queue
            .push(Box::new(Transition { transition: Some(transition), value: None, reply }), durability);
        let mut queued = Queued(Some(self.0.queue.clone()));
        async move {
            // Every other task that is ready gets to join the batch first.
            tokio::task::yield_now().await;
            queued.0.take().inspect(|queue| queue.nudge());
            drop(queued);
            answer.await.unwrap_or_else(|_| Err(StoreError::Unusable("it is closed".into())))
        }
    }

    /// Runs `read` on one snapshot. It sees every write that has resolved, in any process.
    pub async fn read<T>(&self, read: impl FnOnce(&dyn Tables) -> Result<T>) -> Result<T> {
        audit::snapshot(&mut **self.0.reader.lock(), read)
    }

    /// Syncs and signs all that is in the log, and returns the checkpoint.
    pub async fn checkpoint(&self) -> Result<SignedCheckpoint> {
        // A process can die between writing a commit and syncing it. Changing something makes this
        // commit sync, and that one with it, before any signature leaves the store.
        let touch = |ledger: &mut dyn Ledger| {
            let nonce = ledger.random().to_string();
            ledger.put("synced", Some(nonce));
            Ok(())
        };
        self.write(Durability::Synced, touch).await?;
        let signer = self.signer();
        let stored = self.read(|tables| audit::last_checkpoint(tables, signer.public())).await?;
        Ok(stored.unwrap_or_else(|| signer.sign(0, Frontier::default().root())))
    }

    /// See [`Connection::scrub`].
    pub fn scrub(&self) -> Result<bool> {
        self.0.reader.lock().scrub()
    }

    /// See [`Connection::trim`].
    pub fn trim(&self) {
        self.0.reader.lock().trim();
    }

    /// Commits what is queued, syncs, and refuses all later writes.
    pub fn close(&self) {
        self.0.close();
    }
}

impl Handle {
    fn close(&self) {
        self.queue.close();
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

/// Sees that a write is committed even if nobody waits for it.
struct Queued(Option<Arc<Queue>>);

impl Drop for Queued {
    fn drop(&mut self) {
        self.0.iter().for_each(|queue| queue.wake());
    }
}

struct Transition<T, F> {
    transition: Option<F>,
    value: Option<T>,
    reply: oneshot::Sender<Result<Written<T>>>,
}

impl<T: Send, F: FnOnce(&mut dyn Ledger) -> Result<T> + Send> Work for Transition<T, F> {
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
