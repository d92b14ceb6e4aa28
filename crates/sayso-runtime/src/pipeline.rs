//! admit → decide → commit → execute → settle

use sayso_core::{
    ActionId, Caller, Decision, Proposal, Reason, Refusal, Ruling, State,
    config::Effect,
    decide,
    ledger::{self, Cause, Committed, Result, Stopped, StoreError},
};
use sayso_store::{Durability, Store};

use crate::{Executor, Outcome, Permit, Runtime};

/// Each round means that yet another version was applied within one decision.
const MAX_ROUNDS: usize = 16;

#[derive(Debug)]
pub enum Reply {
    /// Denied, or in need of a person. Nothing ran.
    Stopped(Stopped),
    Ran(Ran),
}

#[derive(Debug)]
pub struct Ran {
    pub id: ActionId,
    /// Anything but an allow means that the server is only observed.
    pub ruling: Ruling,
    pub state: State,
    pub outcome: Outcome,
}

impl Runtime {
    /// Takes one proposal through the whole pipeline. On an error nothing ran.
    ///
    /// If the future is dropped while the call runs, its outcome is recorded as cancelled.
    pub async fn call(
        &self,
        caller: &Caller,
        proposal: &Proposal,
        executor: &mut impl Executor,
    ) -> Result<Reply> {
        for _ in 0..MAX_ROUNDS {
            let mut applied = self.applied();
            let offer = executor.offer(&applied, &proposal.tool).await;
            if proposal.tool.find(&applied).is_none() {
                // The wait may have ended in its server's first contact.
                let latest = self.refresh().await?;
                if std::mem::replace(&mut applied, latest).version() != applied.version() {
                    continue;
                }
            }
            let decision =
                decide(&applied, caller, proposal, offer, self.world(), self.store().ambient().now());
            match self.commit(decision).await? {
                Committed::Cleared(cleared) => {
                    return Ok(Reply::Ran(self.run(Permit(cleared), executor).await));
                }
                Committed::Stopped(stopped) => return Ok(Reply::Stopped(stopped)),
                Committed::Stale => {}
            }
        }
        Err(StoreError::Busy)
    }

    /// Records a message that was refused before it became a proposal. `named` is its tool or method.
    pub async fn refuse(&self, caller: &Caller, named: Option<&str>, refusal: Refusal) -> Result<Stopped> {
        for _ in 0..MAX_ROUNDS {
            let decision = Decision::refuse(
                &self.applied(),
                caller,
                named,
                refusal.clone(),
                self.store().ambient().now(),
            );
            if let Committed::Stopped(stopped) = self.commit(decision).await? {
                return Ok(stopped);
            }
        }
        Err(StoreError::Busy)
    }

    /// Returns once the decision is synced.
    async fn commit(&self, decision: Decision) -> Result<Committed> {
        let key = decision.caller().key;
        let committed =
            self.store().write(Durability::Synced, |ledger| ledger::commit(ledger, decision)).await?.value;
        match (&committed, key) {
            (Committed::Stale, _) => drop(self.refresh().await?),
            (Committed::Stopped(stopped), Some(digest)) if stopped.ruling.reason == Reason::KeyRevoked => {
                self.0.known_keys.lock().remove(&digest);
            }
            (Committed::Stopped(_) | Committed::Cleared(_), _) => {}
        }
        Ok(committed)
    }

    async fn run(&self, permit: Permit, executor: &mut impl Executor) -> Ran {
        let (id, ruling, effect) = (permit.id(), permit.0.ruling().clone(), permit.call().tool().effect());
        let mut running = Running { store: self.store(), id, effect, settled: false };
        let outcome = executor.execute(permit).await;
        match running.settle(outcome.cause).await {
            Ok(state) => Ran { id, ruling, state, outcome },
            // The caller must not know more than the log does.
            Err(error) => {
                let outcome = Outcome::without_answer(
                    Cause::Disconnected,
                    format!("its outcome was not recorded: {error}"),
                );
                Ran { id, ruling, state: outcome.cause.state(effect), outcome }
            }
        }
    }
}

/// A call between its permit and its outcome.
struct Running<'a> {
    store: &'a Store,
    id: ActionId,
    effect: Effect,
    settled: bool,
}

impl Running<'_> {
    fn settle(&mut self, cause: Cause) -> impl Future<Output = Result<State>> + use<> {
        self.settled = true;
        let (id, effect) = (self.id, self.effect);
        let written =
            self.store.write(Durability::Written, move |ledger| ledger::settle(ledger, id, effect, cause));
        async { Ok(written.await?.value) }
    }
}

impl Drop for Running<'_> {
    fn drop(&mut self) {
        if !self.settled {
            // The write is queued whether or not anyone waits for it.
            drop(self.settle(Cause::Cancelled));
        }
    }
}
