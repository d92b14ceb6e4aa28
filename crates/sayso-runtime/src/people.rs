//! What people do to actions, and waiting for them to.

use std::time::Duration;

use sayso_core::{
    ActionId, Approver, ApproverSource, Caller, Proposal, State,
    ledger::{
        Briefing, RecordedDecision, Result,
        halts::{self, Halt, Scope},
        review::{self, Refused, Review},
        status::{self, Status},
    },
};
use sayso_store::{Durability, Tables};

use crate::{Reply, Runtime};

/// The person may act through any process, so the store is asked. An open action is one look-up.
const POLL: Duration = Duration::from_millis(15);
const MAX_CONSIDERED: usize = 10_000;
const MAX_LISTED: usize = 500;

/// A call that has just begun to wait for a person. It holds nothing that an agent wrote.
pub struct Waiting<'a> {
    pub id: ActionId,
    pub caller: &'a str,
    pub tool: &'a str,
}

pub(crate) type OnWaiting = Box<dyn Fn(&Runtime, Waiting<'_>) + Send + Sync>;

impl Runtime {
    /// Sets who is told of each new request for approval. Only the first call counts.
    pub fn on_waiting(&self, tell: impl Fn(&Self, Waiting<'_>) + Send + Sync + 'static) {
        let _ = self.0.on_waiting.set(Box::new(tell));
    }

    /// Approves, rejects, revokes or reconciles, and returns the action's new state. It runs nothing.
    pub async fn review(
        &self,
        approver: &Approver,
        review: Review,
    ) -> Result<std::result::Result<State, Refused>> {
        loop {
            let (applied, approver, review) = (self.refresh().await?, approver.clone(), review.clone());
            let written = self.store().write(Durability::Synced, move |ledger| {
                review::review(ledger, &applied, &approver, &review)
            });
            if let Some(result) = written.await?.value {
                return Ok(result);
            }
        }
    }

    /// Records that the holder of a token that is no approver's tried to. `kind` says whose it is.
    pub async fn refuse_review(&self, name: &str, kind: &str, review: Review) -> Result<Refused> {
        let why = format!("this is a {kind}'s token, and only an approver's will do");
        self.record_refusal(name.to_owned(), ApproverSource::Key, review, why).await
    }

    /// Records that someone tried to with no token and no terminal.
    pub async fn refuse_stranger(&self, review: Review) -> Result<Refused> {
        let why = "with no approver's token, this takes a terminal".to_owned();
        self.record_refusal("(unidentified)".into(), ApproverSource::Local, review, why).await
    }

    async fn record_refusal(
        &self,
        name: String,
        source: ApproverSource,
        review: Review,
        why: String,
    ) -> Result<Refused> {
        let written = self.store().write(Durability::Synced, move |ledger| {
            review::record_refusal(ledger, &name, source, &review, why)
        });
        Ok(written.await?.value)
    }

    /// With real values. Its own caller may see it only after [`mask_status`](Self::mask_status).
    pub async fn status(&self, id: ActionId) -> Result<Option<Status>> {
        self.store().read(|tables| status::of(tables, id, self.now())).await
    }

    pub async fn state(&self, id: ActionId) -> Result<Option<State>> {
        self.store().read(|tables| status::state(tables, id, self.now())).await
    }

    /// For a held call whose request has ended in some other way than by its own claim. It is not
    /// decided again: by now it might not ask at all.
    pub async fn overtaken(&self, caller: &Caller, proposal: &Proposal, waiting: Reply) -> Result<Reply> {
        match self.status(waiting.id).await? {
            Some(status) => self.mask_reply(caller, proposal, waiting.overtaken(&status)).await,
            None => Ok(waiting),
        }
    }

    /// What to show a person before they act on it.
    pub async fn briefing(&self, id: ActionId) -> Result<Option<Briefing>> {
        let applied = self.refresh().await?;
        self.store().read(|tables| Briefing::of(tables, &applied, id, self.now())).await
    }

    /// The same for the oldest actions that are waiting, approved or unknown. With an approver, only
    /// those that they could act on. Those in `except` are passed over.
    pub async fn open_actions(
        &self,
        approver: Option<&Approver>,
        except: impl Fn(ActionId) -> bool,
    ) -> Result<Vec<Briefing>> {
        let mut found = Vec::new();
        for id in self.store().read(|tables| status::open(tables, self.now(), MAX_CONSIDERED)).await? {
            if found.len() < MAX_LISTED && !except(id) && self.concerns(approver, id).await? {
                found.extend(self.briefing(id).await?);
            }
            tokio::task::coop::consume_budget().await;
        }
        Ok(found)
    }

    /// Whether this approver, if it is one, could act on the action.
    pub async fn concerns(&self, approver: Option<&Approver>, id: ActionId) -> Result<bool> {
        let (Some(approver), applied) = (approver, self.refresh().await?) else { return Ok(true) };
        let concerns = |tables: &dyn Tables| match RecordedDecision::find(tables, id)? {
            Some(first) => review::concerns(tables, &applied, approver, &first, self.now()),
            None => Ok(false),
        };
        self.store().read(concerns).await
    }

    /// Returns the action's state once it is not `state`. Waiting and running both end by themselves.
    pub async fn wait_while(&self, id: ActionId, state: State) -> Result<Option<State>> {
        loop {
            match self.state(id).await? {
                Some(now) if now == state => self.store().ambient().sleep(POLL).await,
                other => return Ok(other),
            }
        }
    }

    /// In force in every process from its next decision. Returns all the halts.
    pub async fn halt(&self, halt: Halt, by: &str) -> Result<Vec<Halt>> {
        let by = by.to_owned();
        Ok(self.store().write(Durability::Synced, move |ledger| halts::halt(ledger, halt, &by)).await?.value)
    }

    /// Lifts the halt with this scope, or with none every halt. Returns how many that was, and the rest.
    pub async fn resume(&self, scope: Option<Scope>, by: &str) -> Result<(usize, Vec<Halt>)> {
        let by = by.to_owned();
        Ok(self
            .store()
            .write(Durability::Synced, move |ledger| halts::resume(ledger, scope.as_ref(), &by))
            .await?
            .value)
    }
}
