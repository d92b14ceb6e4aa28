//! Tools that run in the calling program. This half of the pipeline trusts that program to run each
//! permit once, with the permit's arguments, and to report truly.

use sayso_core::{
    ActionId, Caller, Problem, Problems, State,
    ledger::{self, Outcome, Result},
    tool::Hosted,
};
use sayso_store::Durability;

use crate::{ApplyError, Runtime};

impl Runtime {
    /// Puts a hosted tool's definition in force at once, if the rules validate against it. Returns
    /// the version in force.
    pub async fn register(
        &self,
        host: &Caller,
        name: &str,
        tool: Hosted,
    ) -> std::result::Result<u64, ApplyError> {
        let invalid = |message: String| ApplyError::Invalid(Problems::from(Problem::error(message)));
        let (server, own, definition) = tool.define(name).map_err(invalid)?;
        loop {
            let applied = self.refresh().await?;
            if !applied.config().servers.get(server).is_some_and(|server| server.hosted) {
                return Err(invalid(format!(
                    "`{server}` is not a hosted server; apply a config with `hosted = true` under [servers.{server}]"
                )));
            }
            let mut bundle = applied.bundle().clone();
            bundle
                .servers
                .entry(server.to_owned())
                .or_default()
                .tools
                .insert(own.to_owned(), definition.clone());
            if bundle == *applied.bundle() {
                return Ok(applied.version());
            }
            match self
                .apply(applied.version(), bundle, &format!("the host {}, registering {name}", host.name))
                .await
            {
                Err(ApplyError::Overtaken) => {}
                result => return result.map(|_| applied.version() + 1),
            }
        }
    }

    /// None if this caller has no such call awaiting an outcome.
    pub async fn report(&self, host: &Caller, id: ActionId, outcome: Outcome) -> Result<Option<State>> {
        let (host, lesson) = (host.clone(), self.lesson_of(id, &outcome).await?);
        let written = self.store().write(Durability::Written, move |ledger| {
            let state = ledger::report(ledger, &host, id, outcome)?;
            lesson
                .iter()
                .filter(|_| state.is_some())
                .try_for_each(|(memory, lesson)| memory.learn(ledger, lesson))?;
            Ok(state)
        });
        Ok(written.await?.value)
    }
}
