//! Masks whatever goes to a caller, and keeps each run's handles in step with the store.

use std::{collections::HashMap, sync::Arc};

use parking_lot::{Mutex, MutexGuard};
use sayso_core::{
    Caller, Proposal, Ruling,
    config::Effect,
    ledger::{
        Cause, Ledger, Outcome, Result,
        handles::{self, RunKey, Stored},
        status::Status,
    },
    membrane::{Masking, Masks, Message, Sent, Vault, Withheld},
    tool::Tool,
};
use sayso_store::{Durability, Written};
use serde_json::{json, value::RawValue};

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
}

impl Run {
    pub fn vault(&self) -> MutexGuard<'_, Vault> {
        self.vault.lock()
    }

    fn store(&self, ledger: &mut dyn Ledger) -> Result<Stored> {
        handles::store(ledger, &self.caller, &self.key, &mut self.vault())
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
            (Arc::new(Run { caller: caller.clone(), key, vault }), 0)
        });
        (*uses, *used) = (*uses + 1, *uses);
        run.clone()
    }

    /// Takes in what other processes have masked in it.
    pub(crate) async fn refresh_run(&self, run: &Run) -> Result<()> {
        self.store().read(|tables| handles::refresh(tables, &run.key, &mut run.vault())).await
    }

    /// Writes a transition, and with it whatever the run has learnt. No handle leaves before that.
    pub(crate) async fn write_with<T: Send + 'static>(
        &self,
        run: Option<&Arc<Run>>,
        transition: impl FnOnce(&mut dyn Ledger) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let run = run.filter(|run| run.vault().has_unsaved());
        let own = run.cloned();
        let written = self.store().write(Durability::Written, move |ledger| {
            Ok((own.map(|run| run.store(ledger)).transpose()?, transition(ledger)?))
        });
        let (stored, value) = match written.await {
            Ok(Written { value: (stored, value), .. }) => (stored, Ok(value)),
            Err(error) => (None, Err(error)),
        };
        run.inspect(|run| handles::confirm(&mut run.vault(), stored));
        value
    }

    /// Runs `mask` on the run as it now stands, and stores what that learns.
    async fn with_masking<T>(
        &self,
        caller: &Caller,
        (masks, proposal): (&Masks, Option<&Proposal>),
        mask: impl FnOnce(&mut Masking<'_>) -> T,
    ) -> Result<T> {
        let run = self.run_of(caller);
        self.refresh_run(&run).await?;
        let masked = mask(&mut Masking { masks, sent: Sent::new(proposal), vault: &mut run.vault() });
        if run.vault().has_unsaved() {
            self.write_with(Some(&run), |_| Ok(())).await?;
        }
        Ok(masked)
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
        let masked =
            self.with_masking(caller, (masks, proposal), |masking| masking.mask(json, Message::Other));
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
            self.with_masking(caller, (masks, Some(proposal)), |masking| reply.mask(masking, tool, proposal))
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
        self.with_masking(&caller, (tool.map_or(&none, Tool::masks), Some(&sent)), mask).await
    }
}

impl Reply {
    pub(crate) fn mask(&mut self, masking: &mut Masking<'_>, tool: Option<&Tool>, proposal: &Proposal) {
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
    let masked = masked.and_then(|json| RawValue::from_string(json).map_err(|_| Withheld::Unreadable));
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
