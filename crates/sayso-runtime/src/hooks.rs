//! The door for a coding agent's hooks. Its tools are hosted: the agent runs them, once a hook has let it.

use sayso_core::{
    ActionId, Approver, ApproverSource, Caller, Proposal, State,
    ledger::{
        Cause, Outcome, RecordedDecision, Result,
        hooks::{self, Begun},
        review::{self, Act},
    },
    provenance::Origin,
};
use sayso_store::{Durability, Tables};

use crate::{Executor, Permit, Reply, Runtime};

struct Host;

impl Executor for Host {
    async fn execute(&mut self, _: Permit) -> Outcome {
        Outcome::without_answer(Cause::NotSent, "a hook runs nothing")
    }
}

impl Runtime {
    /// Decides a call. `call` is what the hook after it will know it by. If the host `can_ask` its user, and that
    /// person alone is enough, a call that waits is left to them, and the second result is true.
    pub async fn before_tool(
        &self,
        caller: &Caller,
        proposal: &Proposal,
        call: &str,
        can_ask: bool,
    ) -> Result<(Reply, bool)> {
        let (reply, applied) = (self.call(caller, proposal, &mut Host).await?, self.applied());
        let named = applied.config().callers.get(&*caller.name).and_then(|it| it.form_approver.clone());
        let user = Approver {
            name: named.unwrap_or(Approver::OWNER.into()),
            source: ApproverSource::Form,
            key: None,
        };
        // Nothing is decided again once the host has its yes, so nothing may be left to charge or to take.
        let tool = proposal
            .tool
            .find(&applied)
            .filter(|tool| can_ask && reply.state == State::Waiting && tool.needs_only_one_yes());
        let may_approve = |tables: &dyn Tables| {
            review::may(
                tables,
                &applied,
                &user,
                Act::Approve,
                &RecordedDecision::at(tables, reply.id.seq())?,
                self.now(),
            )
        };
        let begun = match (&reply.permit, tool) {
            (Some(permit), _) => Begun::Running(permit.ticket()),
            (None, Some(tool)) if self.store().read(may_approve).await? => {
                Begun::Asked(reply.id, tool.effect(), user)
            }
            _ => return Ok((reply, false)),
        };
        let (caller, call, is_left) = (caller.clone(), call.to_owned(), reply.permit.is_none());
        self.store()
            .write(Durability::Written, move |ledger| hooks::begin(ledger, &caller, &call, &begun))
            .await?;
        Ok((reply, is_left))
    }

    /// Returns the action if it ran on a yes at the host's prompt.
    pub async fn after_tool(&self, caller: &Caller, call: &str, cause: Cause) -> Result<Option<ActionId>> {
        let (applied, memory, caller, call) =
            (self.applied(), self.memory(caller), caller.clone(), call.to_owned());
        let written = self.store().write(Durability::Synced, move |ledger| {
            let Some((id, is_approved)) = hooks::end(ledger, &applied, (&caller, &call), cause)? else {
                return Ok(None);
            };
            let call =
                applied.has_provenance().then(|| RecordedDecision::at(ledger, id.seq())).transpose()?;
            if let Some((tool, args)) = call.and_then(|call| Some((applied.tool(call.tool())?, call.args())))
            {
                let traced = if is_approved { applied.traced(tool, &args, &|| None) } else { Vec::new() };
                memory.note(
                    ledger,
                    traced.iter().filter(|it| it.is_target()).flat_map(|it| it.spellings.whole.first()),
                    Origin::Approved,
                )?;
                (cause == Cause::Answered)
                    .then(|| memory.learn(ledger, &tool.lesson(&args, None)))
                    .transpose()?;
            }
            Ok(is_approved.then_some(id))
        });
        Ok(written.await?.value)
    }
}
