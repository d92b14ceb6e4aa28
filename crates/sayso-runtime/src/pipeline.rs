//! admit → gather → decide → commit → execute → settle

use std::sync::Arc;

use sayso_core::{
    ActionId, Applied, Caller, Decision, Handles, Offer, Proposal, Reason, Refusal, Ruling, Span, State,
    Verdict, admit,
    ledger::{
        self, Cause, Committed, Ending, Outcome, Repeated, Result, Stopped, StoreError, Ticket,
        memory::Memory,
    },
    provenance::Lesson,
};
use sayso_store::{Durability, Written};

use crate::{Executor, Permit, Reply, Runtime, Waiting, inquiry::Inquiry, membrane::Run, upkeep::Unreported};

/// Each round means that yet another version was applied within one decision, or that yet another
/// call took its lock first, or took its key and never left.
const MAX_ROUNDS: usize = 64;
/// A permit that is this old may have been given up for unknown, as after the process was paused.
const STALE_PERMIT: Span = Span::seconds(12);

#[expect(clippy::large_enum_variant, reason = "returned once and never stored")]
enum Round {
    Done(Box<Reply>),
    Cleared(Box<Reply>, Permit, Unreported),
    Await(ActionId),
    Again,
}

impl Runtime {
    /// Takes one proposal through the whole pipeline. On an error nothing ran. A call that needs a
    /// person returns at once: make it again when it is [approved](Self::wait_while).
    ///
    /// If the future is dropped while the call runs, its outcome is recorded as cancelled.
    pub async fn call(
        &self,
        caller: &Caller,
        proposal: &Proposal,
        executor: &mut impl Executor,
    ) -> Result<Reply> {
        let mut inquiry = Inquiry::new(self);
        for _ in 0..MAX_ROUNDS {
            let applied = self.applied();
            let tool = proposal.tool.find(&applied);
            let is_hosted = tool.is_some_and(|tool| tool.is_hosted());
            let offer =
                if is_hosted { Offer::AsApplied } else { executor.offer(&applied, &proposal.tool).await };
            // The wait may have ended in its server's first contact.
            if tool.is_none() && self.refresh().await?.version() != applied.version() {
                continue;
            }
            let run = applied.has_membrane().then(|| self.run_of(caller));
            let decision = self
                .decide((&applied, offer), caller, proposal, &mut inquiry, run.as_deref(), executor)
                .await?;
            let memory = decision.memory().cloned();
            let (decided, round) = (self.now(), self.commit(decision).await?);
            inquiry.places.clear();
            match round {
                Round::Done(reply) => return self.mask_reply(caller, proposal, *reply).await,
                Round::Cleared(reply, permit, unreported) if is_hosted => {
                    let reply = self.mask_reply(caller, proposal, *reply).await?;
                    unreported.dismiss();
                    return Ok(Reply { permit: Some(permit), ..reply });
                }
                Round::Cleared(mut reply, permit, mut unreported) => {
                    let (tool, unmasked) =
                        (permit.call().tool().clone(), run.as_ref().map(|_| permit.call().unmasked()));
                    let given =
                        if tool.teaches() { permit.call().args().clone() } else { serde_json::Value::Null };
                    // Before it runs, for its progress. If this fails, so does masking its answer.
                    let _ = run
                        .as_ref()
                        .zip(unmasked.as_ref())
                        .map(|(run, values)| run.vault().learn_all(values));
                    let outcome = if self.now() < decided + STALE_PERMIT {
                        unreported.ending = Ending::unattended(Cause::Cancelled);
                        executor.execute(permit).await
                    } else {
                        Outcome::without_answer(Cause::NotSent, "too long had passed since it was decided")
                    };
                    let unseen = executor.caller_has_left();
                    let ending = Ending {
                        cause: outcome.cause,
                        kept: (unseen || unreported.is_single).then(|| outcome.clone()),
                        unseen,
                        used: outcome.used,
                    };
                    let memory =
                        memory.filter(|_| outcome.cause == Cause::Answered && proposal.via.is_none());
                    let lesson =
                        memory.map(|it| (it, tool.lesson(&given, outcome.result().map(|it| it.get()))));
                    reply.outcome = Some(outcome);
                    if let Some((run, unmasked)) = run.as_ref().zip(unmasked) {
                        self.mask_answer(run, (proposal, &tool), &unmasked, &mut reply).await;
                    }
                    self.settle(unreported, (ending, lesson), run.as_ref(), &mut reply).await;
                    if tool.has_locks() {
                        self.0.released.notify_waiters();
                    }
                    return Ok(*reply);
                }
                Round::Await(id) => drop(self.wait_while(id, State::Running).await?),
                Round::Again => {}
            }
        }
        Err(StoreError::Busy)
    }

    async fn decide(
        &self,
        (applied, offer): (&Arc<Applied>, Offer),
        caller: &Caller,
        proposal: &Proposal,
        inquiry: &mut Inquiry<'_>,
        run: Option<&Run>,
        executor: &mut impl Executor,
    ) -> Result<Decision> {
        let mut typed = Vec::new();
        if let Some(run) = run {
            self.refresh_run(run).await?;
            typed = self.typed(applied, caller, proposal, run).await?;
        }
        let admitted = admit(
            applied,
            caller,
            proposal,
            (offer, Handles::Of(run.map(Run::vault).as_deref(), &typed)),
            self.world(),
            self.now(),
        );
        let mut admission = match admitted {
            Ok(admission) => admission,
            Err(refused) => return Ok(*refused),
        };
        inquiry.findings.reset();
        let mut locks = None;
        if admission.needs_state(self.now()) {
            locks = Box::pin(inquiry.gather(&admission, run, executor)).await?;
            run.inspect(|run| admission.note_masking(&inquiry.findings, &mut run.vault()));
        }
        if applied.has_provenance() {
            admission.recall(self.recall(applied, caller, &admission, &inquiry.findings.vouched).await?);
        }
        Ok(admission.decide(inquiry.findings.clone(), locks, self.now()))
    }

    /// Records a message that was refused before it became a proposal. `named` is its tool or method.
    pub async fn refuse(&self, caller: &Caller, named: Option<&str>, refusal: Refusal) -> Result<Reply> {
        for _ in 0..MAX_ROUNDS {
            if let Round::Done(reply) = self
                .commit(Decision::refuse(&self.applied(), caller, named, refusal.clone(), self.now()))
                .await?
            {
                return Ok(*reply);
            }
        }
        Err(StoreError::Busy)
    }

    /// Returns once the decision is synced.
    async fn commit(&self, decision: Decision) -> Result<Round> {
        let (caller, tool) = (decision.caller().clone(), decision.call().map(|call| call.tool().clone()));
        let is_repeatable = tool.as_ref().is_some_and(|tool| tool.config().repeatable == Some(true));
        let is_keyed = decision.call().is_some_and(|call| call.is_keyed());
        let (process, workload) = (self.0.process.clone(), self.0.workload.clone());
        // The guard is made inside the transaction. If that lands and reports failure, or nobody is
        // waiting any more, dropping it is what says that the call was never sent.
        let transition = move |ledger: &mut dyn ledger::Ledger| {
            let (committed, seq) = ledger::commit(ledger, decision, &process)?;
            let unreported = if let Committed::Cleared(cleared) = &committed {
                Some(Unreported::new(&workload, cleared))
            } else {
                None
            };
            Ok((committed, seq, unreported))
        };
        let Written { value: (committed, seq, unreported), batch } =
            self.store().write(Durability::Synced, transition).await?;
        let reply = |id, state, ruling: Ruling| Reply {
            id,
            state,
            ruling,
            outcome: None,
            expires: None,
            permit: None,
            is_keyed,
            is_repeatable,
            record: Some((batch, seq)),
        };
        Ok(match (committed, unreported) {
            (Committed::Cleared(cleared), Some(mut unreported)) => {
                unreported.is_recorded = true;
                if let Ruling { verdict: verdict @ (Verdict::Ask | Verdict::Deny), reason, .. } =
                    cleared.ruling()
                {
                    log::warn!(
                        "OBSERVE MODE: {} runs, though its verdict is {verdict} ({reason})",
                        cleared.ticket().id
                    );
                }
                Round::Cleared(
                    reply(cleared.ticket().id, State::Running, cleared.ruling().clone()).into(),
                    Permit(cleared),
                    unreported,
                )
            }
            (Committed::Stopped(Stopped { id, state, ruling, expires, is_new_request }), _) => {
                if let Some(digest) = caller.key.filter(|_| ruling.reason == Reason::KeyRevoked) {
                    self.0.known_keys.lock().remove(&digest);
                }
                if let Some((tell, tool)) = self.0.on_waiting.get().filter(|_| is_new_request).zip(tool) {
                    tell(self, Waiting { id, caller: &caller.name, tool: tool.name() });
                }
                Round::Done(Reply { expires, ..reply(id, state, ruling) }.into())
            }
            (Committed::Repeated(Repeated { id, state, ruling, outcome }), _) => {
                Round::Done(Reply { outcome, ..reply(id, state, ruling) }.into())
            }
            (Committed::Await(id), _) => Round::Await(id),
            (Committed::Stale | Committed::Cleared(_), _) => self.refresh().await.map(|_| Round::Again)?,
        })
    }

    /// The result is released only once its outcome, and its handles, are written.
    async fn settle(
        &self,
        mut unreported: Unreported,
        (ending, lesson): (Ending, Option<(Memory, Lesson)>),
        run: Option<&Arc<Run>>,
        reply: &mut Reply,
    ) {
        let ticket = unreported.ticket;
        // If the write fails, upkeep tries it again, and by then the caller has been told less.
        unreported.ending = Ending { unseen: true, ..ending.clone() };
        let settle = move |ledger: &mut dyn ledger::Ledger| {
            lesson.iter().try_for_each(|(memory, lesson)| memory.learn(ledger, lesson))?;
            ledger::settle(ledger, ticket, ending)
        };
        match self.write_with(run, settle).await {
            Ok(state) => {
                unreported.dismiss();
                reply.state = state;
            }
            // The caller must not know more than the log does.
            Err(error) => {
                let told = Outcome::without_answer(
                    Cause::Disconnected,
                    format!("its outcome was not recorded: {error}"),
                );
                reply.state = told.cause.state(ticket.effect);
                let answer = reply.outcome.replace(told).filter(|_| run.is_none());
                unreported.ending.kept = unreported.ending.kept.take().or(answer);
            }
        }
    }

    /// Settles a call that was given up for unknown, and has been answered after all.
    pub async fn settle_late(&self, ticket: Ticket, outcome: Outcome) -> Result<State> {
        let ending = Ending::of(outcome, true);
        self.write_with(None, move |ledger| ledger::settle(ledger, ticket, ending)).await
    }
}
