//! Agreeing on a revision with a server, and learning what it offers.

use std::{collections::HashSet, sync::Arc};

use sayso_core::{config::Revision, tool::ServerDefinition};
use serde_json::{Value, json};

use super::Link;
use crate::wire::{self, RpcError, code};

const NEWEST_WITH_SESSIONS: Revision = Revision::V2025_11_25;
pub const STATELESS: Revision = Revision::V2026_07_28;
const MAX_LISTED: usize = 20_000;
const MAX_PAGES: usize = 10_000;

/// A server's answer to `initialize` or `server/discover`.
pub struct Greeting(Value);

impl Greeting {
    pub fn capability(&self, name: &str) -> &Value {
        &self.0["capabilities"][name]
    }
}

/// `initialize` comes first: some older servers end or fall silent on any other opening, and a
/// server that takes both can do more in a session, such as ask its client mid-call.
pub async fn greet(link: &Arc<Link>, pinned: Option<Revision>) -> Result<Greeting, String> {
    let revision = pinned.unwrap_or(NEWEST_WITH_SESSIONS);
    let first = if revision.is_stateless() {
        discover(link, revision).await
    } else {
        initialize(link, revision).await
    };
    match first {
        Err(error) if pinned.is_none() && !link.is_closed() => {
            discover(link, STATELESS).await.map_err(|_| error)
        }
        first => first,
    }
    .map_err(|error| format!("its handshake failed: {}", error.message()))
}

async fn initialize(link: &Arc<Link>, offered: Revision) -> Result<Greeting, RpcError> {
    // The same for every client, since a server's tools can depend on them. Roots are left out:
    // they would let a client widen what a server that every caller shares may touch.
    let capabilities = json!({ "elicitation": { "form": {}, "url": {} }, "sampling": {} });
    let params = json!({ "protocolVersion": offered, "capabilities": capabilities, "clientInfo": wire::implementation() });
    let result = link.ask("initialize", params).await?;
    let agreed = result["protocolVersion"].as_str().and_then(|version| version.parse().ok());
    *link.revision.lock() = Some(agreed.unwrap_or(offered).min(NEWEST_WITH_SESSIONS));
    link.post(wire::notification("notifications/initialized", &Value::Null)).await;
    Ok(Greeting(result))
}

pub async fn discover(link: &Arc<Link>, revision: Revision) -> Result<Greeting, RpcError> {
    *link.revision.lock() = Some(revision);
    let result = link.ask("server/discover", Value::Null).await?;
    match result["supportedVersions"].as_array() {
        Some(versions) if versions.contains(&revision.as_str().into()) => Ok(Greeting(result)),
        _ => Err(RpcError::new(code::UNSUPPORTED_VERSION, &format!("it does not speak {revision}"))),
    }
}

pub async fn definition(link: &Arc<Link>, greeting: &Greeting) -> Result<ServerDefinition, String> {
    let listed = match list_all(link, "tools/list", "tools").await {
        Ok(listed) => listed,
        // It is asked in any case, since some servers that have tools do not declare them.
        Err(error) if greeting.capability("tools").is_null() && error.code != code::UNAVAILABLE => Vec::new(),
        Err(error) => return Err(format!("it did not list its tools: {}", error.message())),
    };
    Ok(ServerDefinition {
        tools: listed
            .into_iter()
            .filter_map(|tool| Some((tool["name"].as_str()?.to_owned(), tool)))
            .collect(),
        instructions: greeting.0["instructions"].as_str().map(str::to_owned),
        resources: !greeting.capability("resources").is_null(),
        prompts: !greeting.capability("prompts").is_null(),
    })
}

/// Every page of a list.
pub async fn list_all(link: &Arc<Link>, method: &str, key: &str) -> Result<Vec<Value>, RpcError> {
    let (mut items, mut cursors, mut params) = (Vec::new(), HashSet::new(), Value::Null);
    loop {
        let mut page = link.ask(method, params).await?;
        items.extend(page.get_mut(key).and_then(Value::as_array_mut).map(std::mem::take).unwrap_or_default());
        let Some(cursor) = page["nextCursor"].as_str().filter(|cursor| !cursor.is_empty()) else {
            return Ok(items);
        };
        if !cursors.insert(cursor.to_owned()) || cursors.len() > MAX_PAGES || items.len() > MAX_LISTED {
            let why = format!("its list goes round in a circle, or past {MAX_LISTED} entries");
            return Err(RpcError::new(code::INTERNAL_ERROR, &why));
        }
        params = json!({ "cursor": cursor });
    }
}
