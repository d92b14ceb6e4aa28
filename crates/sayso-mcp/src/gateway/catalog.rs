//! Which tools there are: what is applied, less what the servers no longer agree with.

use std::{
    collections::{HashMap, HashSet},
    sync::{Arc, Weak},
    time::Duration,
};

use futures_util::future::join_all;
use sayso_core::{
    Applied, Caller, Offer,
    text::quoted,
    tool::{GET_PROMPT, READ_RESOURCE, Tool, same_schema},
};
use sayso_evidence::Hash;
use sayso_runtime::ApplyError;
use serde_json::{Value, json};

use super::{Gateway, Session, turn::Turn};
use crate::{
    upstream::{Live, Server, Status},
    wire::Answer,
};

/// How long a list waits for a server that is starting. After that it shows what was applied, and
/// the client is told if that turns out to be wrong.
const LIST_PATIENCE: Duration = Duration::from_secs(3);

/// By server, the last first contact that the rules refused: its applied version and definitions.
pub(super) type FirstContacts = tokio::sync::Mutex<HashMap<String, (u64, Weak<Live>)>>;
pub(super) type Warned = HashSet<String>;

/// How a running server stands to the applied `tool`, which it would call `name`.
pub(super) fn offer(live: &Live, name: &str, tool: Option<&Tool>) -> Offer {
    match (tool, live.definition.tools.get(name)) {
        (Some(tool), _) if tool.is_built_in() => Offer::AsApplied,
        (Some(tool), Some(offered)) if same_schema(tool.definition(), offered) => Offer::AsApplied,
        (_, Some(_)) => Offer::Unapplied,
        (None, None) if name == READ_RESOURCE && live.definition.resources => Offer::Unapplied,
        (None, None) if name == GET_PROMPT && live.definition.prompts => Offer::Unapplied,
        (_, None) => Offer::Gone,
    }
}

impl Gateway {
    /// What is in force, with its servers started. If the store cannot say, what was.
    pub(super) async fn latest(&self) -> Arc<Applied> {
        let applied = self.runtime.refresh().await.unwrap_or_else(|_| self.runtime.applied());
        self.servers.follow(&applied);
        applied
    }

    /// The same, once the session's servers have had a moment to start.
    pub(super) async fn settled(&self, session: &Session) -> Arc<Applied> {
        self.latest().await;
        let settle = |server: Arc<Server>| async move {
            server.settled(LIST_PATIENCE).await;
            self.first_contact(&server).await;
        };
        join_all(self.servers.all(session.only()).into_iter().map(settle)).await;
        self.runtime.applied()
    }

    pub(super) async fn list_tools(&self, turn: &Turn) -> Answer {
        let applied = self.settled(&turn.session).await;
        let tools = self.tools(&applied, &turn.session);
        turn.session.state.lock().listed = Some(digest(&tools));
        turn.complete_list(json!({ "tools": tools }))
    }

    /// The tools that a caller could be allowed, each with the definition to show, for a door that is not MCP.
    pub async fn tools_for(&self, caller: &Caller) -> Vec<(Arc<Tool>, Value)> {
        let applied = self.settled(&Session::for_one_request(caller.clone(), None)).await;
        let shown = self.shown(&applied, caller).filter(|tool| caller.is_host || !tool.is_hosted());
        shown.map(|tool| (tool.clone(), tool.exposed(&applied))).collect()
    }

    fn shown<'a>(&'a self, applied: &'a Applied, caller: &'a Caller) -> impl Iterator<Item = &'a Arc<Tool>> {
        applied.tools().filter(move |tool| {
            let live = self.servers.get(tool.server()).and_then(|server| server.last_live());
            tool.model().is_none()
                && live.is_none_or(|live| offer(&live, tool.own_name(), Some(tool)) == Offer::AsApplied)
                && applied.shows(caller, tool, None)
        })
    }

    /// The tools that a session is shown, with their applied words.
    pub(super) fn tools(&self, applied: &Applied, session: &Session) -> Value {
        let expose = |tool: &Arc<Tool>| {
            let name = applied.exposed_name(session.only(), tool.server(), tool.own_name());
            applied.exposed_tool(session.only(), &name).filter(|exposed| Arc::ptr_eq(exposed, tool))?;
            let mut definition = tool.exposed(applied);
            definition["name"] = name.into();
            Some(definition)
        };
        self.shown(applied, &session.caller).filter_map(expose).collect()
    }

    /// Applies the tools of a server that was never reached before, if the rules validate against them.
    pub(super) async fn first_contact(&self, server: &Server) {
        let Status::Up(live) = server.status() else { return };
        if !self.runtime.applied().is_unreached(&server.name) {
            return;
        }
        let mut refused = self.first_contacts.lock().await;
        loop {
            let applied = self.latest().await;
            let attempt = (applied.version(), Arc::downgrade(&live));
            let tried = refused
                .get(&server.name)
                .is_some_and(|last| last.0 == attempt.0 && last.1.ptr_eq(&attempt.1));
            let replaced =
                self.servers.get(&server.name).is_none_or(|current| !std::ptr::eq(&*current, server));
            if tried || replaced || !applied.is_unreached(&server.name) {
                return;
            }
            let mut bundle = applied.bundle().clone();
            bundle.servers.insert(server.name.clone(), live.definition.clone());
            match self
                .runtime
                .apply(applied.version(), bundle, &format!("first contact with {}", server.name))
                .await
            {
                Err(ApplyError::Overtaken) => continue,
                Ok(_) => log::info!("applied the tools of `{}` at first contact", server.name),
                Err(error) => {
                    log::error!(
                        "the tools of `{}` are withheld; fix this and run `sayso apply`: {error}",
                        server.name
                    );
                    refused.insert(server.name.clone(), attempt);
                }
            }
            return self.servers.follow(&self.runtime.applied());
        }
    }

    pub(super) fn warn_of_withheld(&self, warned: &mut Warned) {
        let applied = self.runtime.applied();
        for server in self.servers.all(None).iter().filter(|server| !applied.is_unreached(&server.name)) {
            let Status::Up(live) = server.status() else { continue };
            let withheld = live.definition.tools.keys().filter_map(|name| {
                let full = format!("{}.{name}", server.name);
                let unapplied =
                    offer(&live, name, applied.tool(&full).map(|tool| &**tool)) == Offer::Unapplied;
                (unapplied && warned.insert(full.clone())).then_some(full)
            });
            let withheld = quoted(withheld);
            if !withheld.is_empty() {
                log::warn!("new or changed tools are withheld until you run `sayso apply`: {withheld}");
            }
        }
    }
}

pub(super) fn digest(tools: &Value) -> Hash {
    Hash::of(&[tools.to_string().as_bytes()])
}
