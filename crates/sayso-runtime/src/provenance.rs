//! Traces a call's values, and teaches its run what the user said and what its calls found.

use std::collections::BTreeMap;

use sayso_core::{
    ActionId, Admission, Applied, Caller, Proposal, Recalled, STANDING_RUN,
    ledger::{
        Cause, Outcome, RecordedDecision, Result,
        memory::{self, Memory},
    },
    provenance::{Lesson, Origin, Provenance, Spellings},
    tool::MAX_RESOURCES,
};
use sayso_store::Durability;
use serde_json::Value;

use crate::{Runtime, membrane::Run};

impl Runtime {
    pub(crate) fn memory(&self, caller: &Caller) -> Memory {
        Memory::new(caller, |key| self.store().signer().mac("origins", key))
    }

    /// `fresh` are the values that the call's own facts vouch for.
    pub(crate) async fn recall(
        &self,
        applied: &Applied,
        caller: &Caller,
        admission: &Admission,
        fresh: &[String],
    ) -> Result<Recalled> {
        let (call, memory) = (admission.call(), self.memory(caller).for_tool(admission.call().tool()));
        let traced = applied.traced(call.tool(), call.args(), &|| self.world().var("HOME"));
        let spellings = traced.iter().take(MAX_RESOURCES).map(|it| &it.spellings);
        let (run, origins) =
            self.store().read(|tables| memory.recall(tables, spellings, fresh, self.now())).await?;
        let provenance = Provenance::new(applied, call.tool(), &traced, &origins, run);
        let targets = traced
            .into_iter()
            .filter(|it| it.is_target())
            .take(MAX_RESOURCES)
            .filter_map(|it| it.spellings.whole.into_iter().next());
        Ok(Recalled { provenance, targets: targets.collect(), memory })
    }

    /// The values that stand where a handle should, and that the user typed.
    pub(crate) async fn typed(
        &self,
        applied: &Applied,
        caller: &Caller,
        proposal: &Proposal,
        run: &Run,
    ) -> Result<Vec<String>> {
        let mut given = proposal
            .tool
            .find(applied)
            .map_or(Vec::new(), |tool| tool.in_place_of_handles(&proposal.args, &run.vault()));
        given.truncate(MAX_RESOURCES);
        if given.is_empty() {
            return Ok(given);
        }
        // As it is: an identifier in another case may be another one.
        let spellings: Vec<_> =
            given.iter().map(|it| Spellings { whole: vec![it.clone()], pairs: Vec::new() }).collect();
        let (_, origins) = self
            .store()
            .read(|tables| self.memory(caller).recall(tables, spellings.iter(), &[], self.now()))
            .await?;
        Ok(given
            .into_iter()
            .zip(origins)
            .filter(|(_, origin)| *origin == Origin::User)
            .map(|it| it.0)
            .collect())
    }

    /// For a hosted call that has ended: its run's memory, and what it adds to that.
    pub(crate) async fn lesson_of(
        &self,
        id: ActionId,
        outcome: &Outcome,
    ) -> Result<Option<(Memory, Lesson)>> {
        let applied = self.applied();
        if !applied.has_provenance() || outcome.cause != Cause::Answered {
            return Ok(None);
        }
        let call = self.store().read(|tables| RecordedDecision::find(tables, id)).await?;
        Ok(call.and_then(|call| {
            let caller = Caller::local(call.caller()).in_run(call.leaf.run.as_deref()?);
            Some((
                self.memory(&caller),
                applied.tool(call.tool())?.lesson(&call.args(), outcome.result().map(|it| it.get())),
            ))
        }))
    }

    /// Takes the words of the person whom the caller works for. Only a host program may give them, and only for a
    /// human's own turn. A coding agent's gateway is in its standing run, so a hook gives them to that `too`.
    pub async fn prompt(&self, caller: &Caller, words: &str, standing_too: bool) -> Result<()> {
        let applied = self.refresh().await?;
        let standing = caller.clone().in_run(STANDING_RUN);
        let runs = [caller]
            .into_iter()
            .chain(standing_too.then_some(&standing))
            .filter(|_| applied.has_provenance() || applied.has_membrane());
        let (memories, caller, words): (Vec<_>, _, _) =
            (runs.map(|it| self.memory(it)).collect(), caller.clone(), words.to_owned());
        let written = self.store().write(Durability::Synced, move |ledger| {
            memories.iter().try_for_each(|memory| memory.hear(ledger, &words))?;
            memory::record_prompt(ledger, &caller)
        });
        written.await.map(drop)
    }

    /// Sets values of the caller's run, each once. The error says why none was set.
    pub async fn bind(
        &self,
        caller: &Caller,
        values: BTreeMap<String, Value>,
    ) -> Result<std::result::Result<(), String>> {
        let caller = caller.clone();
        Ok(self
            .store()
            .write(Durability::Synced, move |ledger| memory::bind(ledger, &caller, values))
            .await?
            .value)
    }
}
