//! Lists resources and prompts, and finds the server that one belongs to.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures_util::future::join_all;
use parking_lot::Mutex;
use sayso_core::{
    Applied,
    tool::{GET_PROMPT, READ_RESOURCE, Tool},
};
use serde_json::{Value, json};
use wildmatch::WildMatchPattern;

use super::{Gateway, Session, turn::Turn};
use crate::{
    upstream::{Server, Status, list_all},
    wire::Answer,
};

const LIST_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct List {
    method: &'static str,
    key: &'static str,
    /// The member that names an entry.
    name: &'static str,
    tool: &'static str,
}

const RESOURCES: List = List { method: "resources/list", key: "resources", name: "uri", tool: READ_RESOURCE };
const TEMPLATES: List = List {
    method: "resources/templates/list",
    key: "resourceTemplates",
    name: "uriTemplate",
    tool: READ_RESOURCE,
};
const PROMPTS: List = List { method: "prompts/list", key: "prompts", name: "name", tool: GET_PROMPT };

/// The URIs and templates that each server last listed. A URI does not say whose it is.
#[derive(Default)]
pub(super) struct Directory(Mutex<HashMap<(String, List), Vec<String>>>);

impl Gateway {
    /// The entries that the caller could be allowed, from every server that answers.
    pub(super) async fn list(&self, turn: &Turn, method: &str) -> Answer {
        let (session, applied) = (&turn.session, self.settled(&turn.session).await);
        let list = [RESOURCES, TEMPLATES].into_iter().find(|list| list.method == method).unwrap_or(PROMPTS);
        let mut servers = self.offering(&applied, session, list.tool);
        servers.retain(|(_, tool)| applied.shows(&session.caller, tool, None));
        let fetched = join_all(servers.iter().map(|(server, _)| self.fetch(server, list))).await;
        let mut shown = Vec::new();
        for ((server, tool), entries) in servers.iter().zip(fetched) {
            let mut own = Vec::new();
            for mut entry in entries {
                let Some(name) = entry[list.name].as_str().map(str::to_owned) else { continue };
                if list != TEMPLATES
                    && !applied.shows(
                        &session.caller,
                        tool,
                        Some(name.as_str()).filter(|_| is_own_resource(tool)),
                    )
                {
                    continue;
                }
                if list == PROMPTS && applied.sole_server(session.only()).is_none() {
                    entry["name"] = format!("{}__{name}", server.name).into();
                }
                own.push(entry);
            }
            // As one message, so that a long list costs one look at the store.
            if let Some(Value::Array(masked)) = self.masked(session, &server.name, None, own.into()).await {
                shown.extend(masked);
            }
        }
        turn.complete_list(json!({ list.key: shown }))
    }

    /// The server, and the prompt's name there.
    pub(super) async fn prompt_owner(
        &self,
        session: &Session,
        name: &str,
    ) -> Result<(String, String), String> {
        let applied = self.latest().await;
        let owner =
            applied.sole_server(session.only()).map(|server| (server, name)).or(name.split_once("__"));
        owner.map(|(server, name)| (server.into(), name.into())).ok_or("is no server's prompt".into())
    }

    /// The server, and the URI there.
    pub(super) async fn resource_owner(
        &self,
        session: &Session,
        uri: &str,
    ) -> Result<(String, String), String> {
        let mut applied = self.latest().await;
        if let Some(server) = applied.sole_server(session.only()) {
            return Ok((server.into(), uri.into()));
        }
        if applied.unreached().next().is_some() {
            applied = self.settled(session).await;
        }
        let servers: Vec<_> =
            self.offering(&applied, session, READ_RESOURCE).into_iter().map(|(server, _)| server).collect();
        let mut owners =
            if servers.len() == 1 { servers.iter().collect() } else { self.listing(&servers, uri) };
        if owners.is_empty() {
            self.settled(session).await;
            join_all(
                servers
                    .iter()
                    .flat_map(|server| [self.fetch(server, RESOURCES), self.fetch(server, TEMPLATES)]),
            )
            .await;
            owners = self.listing(&servers, uri);
        }
        match owners[..] {
            [owner] => Ok((owner.name.clone(), uri.into())),
            [] => Err("is no server's resource".into()),
            _ => Err("is listed by several servers; connect to one of them alone".into()),
        }
    }

    fn offering(&self, applied: &Applied, session: &Session, tool: &str) -> Vec<(Arc<Server>, Arc<Tool>)> {
        let with_tool = |server: Arc<Server>| {
            applied.tool(&format!("{}.{tool}", server.name)).map(|tool| (server, tool.clone()))
        };
        self.servers.all(session.only()).into_iter().filter_map(with_tool).collect()
    }

    /// The servers that list a URI, or failing that a template for it.
    fn listing<'a>(&self, servers: &'a [Arc<Server>], uri: &str) -> Vec<&'a Arc<Server>> {
        let directory = self.resources.0.lock();
        let having = |list, matches: &dyn Fn(&String) -> bool| -> Vec<_> {
            let lists = |server: &&Arc<Server>| {
                directory.get(&(server.name.clone(), list)).is_some_and(|all| all.iter().any(matches))
            };
            servers.iter().filter(lists).collect()
        };
        let exact = having(RESOURCES, &|listed| listed == uri);
        if exact.is_empty() { having(TEMPLATES, &|template| fits(template, uri)) } else { exact }
    }

    async fn fetch(&self, server: &Server, list: List) -> Vec<Value> {
        let Status::Up(live) = server.status() else { return Vec::new() };
        let listed =
            tokio::time::timeout(LIST_TIMEOUT, list_all(&live.connection.link, list.method, list.key)).await;
        let Ok(Ok(entries)) = listed else { return Vec::new() };
        let names = entries.iter().filter_map(|entry| Some(entry[list.name].as_str()?.to_owned()));
        self.resources.0.lock().insert((server.name.clone(), list), names.collect());
        entries
    }
}

/// Whether policy's resource is still the URI or the prompt's name, as it is by default.
pub(super) fn is_own_resource(tool: &Tool) -> bool {
    matches!(tool.config().resource.as_ref().map(|templates| &templates.0[..]), Some([template]) if template.whole().is_some_and(|path| path.len() == 1))
}

/// Loosely, with any text for each variable. It only chooses a server; policy judges the URI itself.
fn fits(template: &str, uri: &str) -> bool {
    let literals: Vec<_> = template.split(['{', '}']).step_by(2).collect();
    WildMatchPattern::<'\0', '\u{1}'>::new(&literals.join("\0")).matches(uri)
}
