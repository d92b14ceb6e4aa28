//! Keeps this process's lease, finds what dead ones left, and reports the outcomes that nobody could.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use sayso_core::ledger::{self, Cause, Cleared, Ending, Process, Result, Ticket, probes, upkeep};
use sayso_store::Durability;

use crate::{Executor, Permit, Runtime};

const PACE: Duration = Duration::from_millis(500);

/// The calls that this process still has to report on.
#[derive(Default)]
pub(crate) struct Workload {
    under_way: AtomicUsize,
    backlog: Mutex<Vec<(Ticket, Ending)>>,
}

/// A call between its decision and its recorded outcome. Dropped, it leaves `ending` to upkeep.
pub(crate) struct Unreported {
    workload: Arc<Workload>,
    pub ticket: Ticket,
    pub ending: Ending,
    pub is_single: bool,
    /// Whether its decision is known to be in the log.
    pub is_recorded: bool,
    dismissed: bool,
}

impl Unreported {
    pub fn new(workload: &Arc<Workload>, cleared: &Cleared) -> Self {
        workload.under_way.fetch_add(1, Ordering::Relaxed);
        let (ticket, ending) = (cleared.ticket(), Ending::unattended(Cause::NotSent));
        Self {
            workload: workload.clone(),
            ticket,
            ending,
            is_single: cleared.is_single(),
            is_recorded: false,
            dismissed: false,
        }
    }

    pub fn dismiss(mut self) {
        self.dismissed = true;
    }
}

impl Drop for Unreported {
    fn drop(&mut self) {
        // Settling a tracked call does nothing unless it is running, so that is safe when in doubt.
        if !self.dismissed && (self.ticket.is_tracked() || self.is_recorded) {
            self.workload.backlog.lock().push((self.ticket, self.ending.clone()));
        }
        self.workload.under_way.fetch_sub(1, Ordering::Relaxed);
    }
}

/// Keeps this process's lease renewed until it is dropped.
pub struct AtWork(Arc<Workload>);

impl Drop for AtWork {
    fn drop(&mut self) {
        self.0.under_way.fetch_sub(1, Ordering::Relaxed);
    }
}

impl Runtime {
    /// For work that is no call, and that others must be able to take over should this process die.
    pub fn at_work(&self) -> (Arc<Process>, AtWork) {
        self.0.workload.under_way.fetch_add(1, Ordering::Relaxed);
        (self.0.process.clone(), AtWork(self.0.workload.clone()))
    }

    pub(crate) async fn start_upkeep(&self) {
        // What a process left that is known to be dead is unknown before the first call. A locked
        // store is not waited for here.
        let _ = tokio::time::timeout(PACE, self.tend()).await;
        let runtime = Arc::downgrade(&self.0);
        tokio::spawn(async move {
            loop {
                tokio::time::sleep(PACE).await;
                let Some(runtime) = runtime.upgrade().map(Self) else { return };
                if let Err(error) = runtime.tend().await {
                    log::debug!("upkeep will be tried again: {error}");
                }
            }
        });
    }

    /// One round of upkeep. It writes only if something is due.
    pub async fn tend(&self) -> Result<()> {
        let (workload, ambient) = (&self.0.workload, self.store().shared_ambient());
        let backlog = std::mem::take(&mut *workload.backlog.lock());
        let working = (workload.under_way.load(Ordering::Relaxed) > 0).then(|| self.0.process.clone());
        let has_ended = move |process: &Process| ambient.has_ended(process);
        let is_needed = |tables: &dyn sayso_store::Tables| {
            upkeep::is_needed(tables, self.now(), working.as_deref(), &has_ended)
        };
        if backlog.is_empty() && !self.store().read(is_needed).await? {
            return Ok(());
        }
        let endings = backlog.clone();
        let written = self.store().write(Durability::Written, move |ledger| {
            endings
                .into_iter()
                .try_for_each(|(ticket, ending)| ledger::settle(ledger, ticket, ending).map(drop))?;
            upkeep::tend(ledger, working.as_deref(), &has_ended)
        });
        written.await.map(drop).inspect_err(|_| {
            workload.backlog.lock().extend(backlog.into_iter().filter(|(it, _)| it.is_tracked()))
        })
    }

    /// Reports what is left, syncs, and refuses all later calls.
    pub async fn close(&self) {
        if !self.0.workload.backlog.lock().is_empty() {
            let _ = self.tend().await;
        }
        self.store().close();
    }

    /// The probes whose time has come.
    pub async fn due_probes(&self) -> Result<Vec<probes::Due>> {
        let applied = self.applied();
        self.store().read(|tables| probes::due(tables, &applied, self.world(), self.now())).await
    }

    /// Runs one, if no other process has. Returns whether it showed that the write happened.
    pub async fn probe(&self, due: probes::Due, executor: &mut impl Executor) -> Result<bool> {
        let (tool, condition) =
            (sayso_core::ToolRef::Named(due.call().tool().name().to_owned()), due.condition.clone());
        if executor.offer(&self.applied(), &tool).await != sayso_core::Offer::AsApplied {
            return Ok(false);
        }
        let Some(cleared) =
            self.store().write(Durability::Synced, |ledger| probes::begin(ledger, due)).await?.value
        else {
            return Ok(false);
        };
        let id = cleared.ticket().id;
        let happened = condition.holds(&executor.execute(Permit(cleared)).await);
        if happened {
            self.store().write(Durability::Synced, move |ledger| probes::confirm(ledger, id)).await?;
        }
        Ok(happened)
    }
}
