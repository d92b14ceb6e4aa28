//! `initialize` and `server/discover`.

use std::sync::Arc;

use sayso_core::config::Revision;
use serde_json::{Value, json};

use super::{
    Gateway, Session,
    turn::{Turn, supported_versions},
};
use crate::wire::{self, Answer, incoming::Request};

const NEWEST_WITH_SESSIONS: Revision = Revision::V2025_11_25;

/// Notes what a request settles for the rest of its session.
pub fn remember(session: &Session, request: &Request) {
    match request.method.as_str() {
        "initialize" => {
            let asked = request.param("protocolVersion").as_str().and_then(|version| version.parse().ok());
            let mut state = session.state.lock();
            state.revision = Some(asked.unwrap_or(NEWEST_WITH_SESSIONS).min(NEWEST_WITH_SESSIONS));
            state.capabilities = Arc::new(request.param("capabilities").clone());
        }
        "logging/setLevel" if let Some(level) = wire::log_level(request.param("level")) => {
            session.state.lock().log_level = Some(level);
        }
        _ => {}
    }
}

impl Gateway {
    /// From what is applied, so that it waits for no server.
    pub(super) async fn greet(&self, turn: &Turn) -> Answer {
        let (applied, session) = (self.latest().await, &turn.session);
        let servers = self.servers.all(session.only());
        let definitions = || servers.iter().map(|server| applied.bundle().servers.get(&server.name));

        // A server that was never reached may turn out to have anything.
        let mut capabilities = json!({ "tools": { "listChanged": true }, "logging": {} });
        if definitions().any(|known| known.is_none_or(|server| server.resources)) {
            (capabilities["resources"], capabilities["completions"]) =
                (json!({ "subscribe": true, "listChanged": true }), json!({}));
        }
        if definitions().any(|known| known.is_none_or(|server| server.prompts)) {
            (capabilities["prompts"], capabilities["completions"]) =
                (json!({ "listChanged": true }), json!({}));
        }
        let mut result = json!({ "capabilities": capabilities });

        let instructions = servers.iter().zip(definitions()).filter_map(|(server, known)| {
            let text = known?.instructions.as_deref()?;
            applied
                .tools()
                .find(|tool| tool.server() == server.name && applied.shows(&session.caller, tool, None))?;
            Some(if servers.len() == 1 { text.to_owned() } else { format!("# {}\n{text}", server.name) })
        });
        let instructions = instructions.collect::<Vec<_>>().join("\n\n");
        if !instructions.is_empty() {
            result["instructions"] = instructions.into();
        }
        if turn.stateless {
            result["capabilities"]["extensions"] = json!({ super::tasks::EXTENSION: {} });
            result["supportedVersions"] = supported_versions();
        } else {
            result["protocolVersion"] = Value::from(session.state.lock().revision.map(Revision::as_str));
            result["serverInfo"] = wire::implementation();
        }
        turn.complete_list(result)
    }
}
