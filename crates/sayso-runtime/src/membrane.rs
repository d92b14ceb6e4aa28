//! Masks whatever goes to a caller, and keeps each run's handles in step with the store.

use std::{collections::HashMap, sync::Arc};

use parking_lot::{Mutex, MutexGuard};
use sayso_core::{
    Caller, Proposal, Ruling,
    config::Effect,
    json,
    ledger::{
        Cause, Ledger, Outcome, Result,
        handles::{self, Extent, RunKey, Unsaved},
        status::Status,
    },
    membrane::{Masking, Masks, Message, Sent, Vault, Withheld},
    tool::Tool,
};
use sayso_store::Durability;
use serde_json::json;

use crate::{Reply, Runtime};

/// Past this many, the run that was used longest ago is dropped from memory, and read again when needed.
const MAX_RUNS: usize = 256;

/// A caller, and the name of one of its runs.
type RunName = (Arc<str>, Arc<str>);

#[derive(Default)]
pub(crate) struct Runs {
    /// Each with when it was last used.
    held: HashMap<RunName, (Arc<Run>, u64)>,
    uses: u64,
}

pub(crate) struct Run {
    caller: Caller,
    key: RunKey,
    vault: Mutex<Vault>,
    /// Held while a transaction stores its values, so that the next one knows whether that succeeded.
    storing: tokio::sync::Mutex<()>,
}

impl Run {
    pub fn vault(&self) -> MutexGuard<'_, Vault> {
        self.vault.lock()
    }
}

impl Runtime {
    /// The caller's run, as this process last saw it.
    pub(crate) fn run_of(&self, caller: &Caller) -> Arc<Run> {
        let Runs { held, uses } = &mut *self.0.runs.lock();
        if held.len() > MAX_RUNS {
            let idle = held.iter().filter(|(_, (run, _))| Arc::strong_count(run) == 1);
            idle.min_by_key(|(_, (_, used))| *used)
                .map(|(name, _)| name.clone())
                .map(|name| held.remove(&name));
        }
        let (run, used) = held.entry((caller.name.clone(), caller.run.clone())).or_insert_with(|| {
            let key = RunKey::of(caller);
            let vault = Vault::new(self.store().signer().mac("handles", key.as_bytes())).into();
            (Arc::new(Run { caller: caller.clone(), key, vault, storing: Default::default() }), 0)
        });
        (*uses, *used) = (*uses + 1, *uses);
        run.clone()
    }

    /// Takes in what other processes have masked in it.
    pub(crate) async fn refresh_run(&self, run: &Run) -> Result<()> {
        loop {
            let since = Extent::of(&run.vault());
            let news = self.store().read(|tables| handles::news(tables, &run.key, since)).await?;
            if news.is_none_or(|news| news.tell(&mut run.vault())) {
                return Ok(());
            }
        }
    }

    /// Writes a transition, and with it whatever the run has learnt. No handle leaves before that.
    pub(crate) async fn write_with<T: Send + 'static>(
        &self,
        run: Option<&Arc<Run>>,
        transition: impl FnOnce(&mut dyn Ledger) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let mut turn = None;
        if let Some(run) = run {
            let learnt = run.vault().learnt();
            if !run.vault().has_saved(learnt) {
                turn = Some((run.storing.lock().await, run)).filter(|_| !run.vault().has_saved(learnt));
            }
        }
        let unsaved = turn.as_ref().map(|&(_, run)| Unsaved::of(&run.vault()).map(|it| (it, run.clone())));
        let unsaved = unsaved.transpose()?;
        let written = self.store().write(Durability::Written, move |ledger| {
            let stored = unsaved.map(|(unsaved, run)| unsaved.store(ledger, &run.caller, &run.key));
            Ok((stored.transpose()?, transition(ledger)?))
        });
        let (stored, value) = written.await?.value;
        if let Some((stored, (_, run))) = stored.zip(turn.as_ref()) {
            stored.confirm(&mut run.vault());
        }
        Ok(value)
    }

    /// Runs `mask` on the run as it now stands, and stores what that learns.
    async fn with_masking<T>(
        &self,
        caller: &Caller,
        (masks, proposal, tool): (&Masks, Option<&Proposal>, Option<&Tool>),
        mask: impl FnOnce(&mut Masking<'_>) -> T,
    ) -> Result<T> {
        let run = self.run_of(caller);
        self.refresh_run(&run).await?;
        let (masked, is_saved) = {
            let vault = &mut *run.vault();
            (
                mask(&mut Masking { masks, sent: Sent::new(proposal, tool), vault }),
                vault.has_saved(vault.learnt()),
            )
        };
        if !is_saved {
            self.write_with(Some(&run), |_| Ok(())).await?;
        }
        Ok(masked)
    }

    /// For a reply whose call has just run. `unmasked` is what its handles stood for. What this learns is
    /// stored with the outcome.
    pub(crate) async fn mask_answer(
        &self,
        run: &Run,
        (proposal, tool): (&Proposal, &Tool),
        unmasked: &[(String, String)],
        reply: &mut Reply,
    ) {
        let refreshed = self.refresh_run(run).await.map_err(|_| Withheld::NoStore);
        let vault = &mut *run.vault();
        // The run may have been erased meanwhile.
        let unmaskable = refreshed.and_then(|()| vault.learn_all(unmasked)).err();
        let withheld = unmaskable.and_then(|why| reply.outcome.take().map(|it| withheld(&it, tool, why)));
        let sent = Sent::new(Some(proposal), Some(tool));
        reply.mask(&mut Masking { masks: tool.masks(), sent, vault }, Some(tool), proposal);
        reply.outcome = withheld.or(reply.outcome.take());
    }

    /// For a door: masks any other message of a server's, such as progress, before the caller gets it.
    /// `proposal` is the call that it belongs to. None if it is fit to show as it is.
    pub async fn mask(
        &self,
        caller: &Caller,
        server: &str,
        proposal: Option<&Proposal>,
        json: &str,
    ) -> std::result::Result<Option<String>, Withheld> {
        let applied = self.applied();
        let Some(masks) = applied.masks_of(server) else { return Ok(None) };
        let tool = proposal.and_then(|proposal| proposal.tool.find(&applied)).map(|tool| &**tool);
        let masked =
            self.with_masking(caller, (masks, proposal, tool), |masking| masking.mask(json, Message::Other));
        masked.await.unwrap_or(Err(Withheld::NoStore))
    }

    /// For a reply whose call did not run just now.
    pub(crate) async fn mask_reply(
        &self,
        caller: &Caller,
        proposal: &Proposal,
        mut reply: Reply,
    ) -> Result<Reply> {
        let applied = self.applied();
        if applied.has_membrane() {
            let (tool, none) = (proposal.tool.find(&applied).map(|tool| &**tool), Masks::default());
            let masks = tool.map_or(&none, Tool::masks);
            self.with_masking(caller, (masks, Some(proposal), tool), |masking| {
                reply.mask(masking, tool, proposal)
            })
            .await?;
        }
        Ok(reply)
    }

    /// Makes a status fit for its own caller. Returns whether its decision's leaf is, as a receipt shows that.
    pub async fn mask_status(&self, status: &mut Status) -> Result<bool> {
        let (applied, none, decision) = (self.applied(), Masks::default(), &mut status.decision);
        if !applied.has_membrane() {
            return Ok(true);
        }
        let tool = applied.tool(decision.tool()).map(|tool| &**tool);
        let caller =
            Caller::local(decision.caller()).in_run(decision.leaf.run.as_deref().unwrap_or_default());
        let sent = Proposal::new(
            decision.tool(),
            tool.map(|tool| tool.as_sent(&decision.args())).unwrap_or_default(),
        );
        let mask = |masking: &mut Masking<'_>| {
            let notes = status.reviews.iter_mut().flat_map(|review| &mut review.note);
            for text in notes.chain([decision.inputs.message.to_mut()]) {
                mask_text(masking, text);
            }
            // With its tool gone, nothing says which of its fields to mask.
            status.outcome = status
                .outcome
                .take()
                .zip(tool)
                .map(|(it, tool)| mask_outcome(masking, &it, tool, true).unwrap_or(it));
            decision
                .leaf
                .rules
                .iter_mut()
                .flatten()
                .fold(true, |is_fit, rule| is_fit & !mask_text(masking, rule))
        };
        self.with_masking(&caller, (tool.map_or(&none, Tool::masks), Some(&sent), tool), mask).await
    }
}

impl Reply {
    fn mask(&mut self, masking: &mut Masking<'_>, tool: Option<&Tool>, proposal: &Proposal) {
        let Ruling { rules, message, .. } = &mut self.ruling;
        mask_text(masking, message);
        // A rule's id can name a resource, and a receipt cannot be altered.
        if rules.iter_mut().fold(false, |any, rule| any | mask_text(masking, rule)) {
            self.record = None;
        }
        let masked = |(outcome, tool)| {
            mask_outcome(masking, &outcome, tool, proposal.via.is_none()).unwrap_or(outcome)
        };
        self.outcome = self.outcome.take().zip(tool).map(masked);
    }
}

/// Returns whether it changed.
fn mask_text(masking: &mut Masking<'_>, text: &mut String) -> bool {
    let masked = match text.is_empty() {
        true => Ok(None),
        false => masking.mask(&json!(text).to_string(), Message::Data),
    };
    let masked = masked.map(|json| json.map(|json| serde_json::from_str(&json).unwrap_or_default()));
    masked
        .unwrap_or_else(|why| Some(format!("This is withheld, because {why}.")))
        .map(|masked| *text = masked)
        .is_some()
}

/// None if it is fit to show as it is. `is_own` is false for a method that only stands in for the tool.
fn mask_outcome(masking: &mut Masking<'_>, outcome: &Outcome, tool: &Tool, is_own: bool) -> Option<Outcome> {
    let Some(body) = &outcome.body else {
        let mut note = outcome.note.clone();
        return mask_text(masking, &mut note).then(|| Outcome::without_answer(outcome.cause, note));
    };
    let message = match outcome.cause {
        // It is the host's own, in any shape.
        _ if tool.is_hosted() => return None,
        Cause::Answered if is_own => Message::Result,
        _ => Message::Other,
    };
    let masked = masking.mask(body.get(), message).transpose()?;
    let masked = masked.map(json::Text::Made);
    Some(
        masked
            .map_or_else(|why| withheld(outcome, tool, why), |body| Outcome::with_body(outcome.cause, body)),
    )
}

fn withheld(outcome: &Outcome, tool: &Tool, why: Withheld) -> Outcome {
    log::warn!("an answer of `{}` was withheld, because {why}", tool.name());
    if outcome.result().is_none() || tool.is_built_in() {
        return Outcome::without_answer(outcome.cause, format!("its answer is withheld, because {why}"));
    }
    let ended = match (outcome.cause, tool.effect()) {
        (Cause::Answered, Effect::Write) => "The call succeeded, so do not repeat it. Its",
        (Cause::Answered, Effect::Read) => "The call's",
        _ => "The call failed, and its",
    };
    let text = format!("{ended} answer is withheld, because {why}. Tell the user.");
    let body = json!({ "content": [{ "type": "text", "text": text }], "isError": true });
    Outcome { cause: outcome.cause, ..Outcome::answered(&body) }
}
