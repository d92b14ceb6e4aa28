//! Random delegation trees and task graphs, on the real runtime and store. A failure names its seed.
#![allow(clippy::unwrap_used, reason = "these are tests")]

mod forgetting;
mod graphs;
mod trees;

use std::sync::{Arc, Mutex};

use fastrand::Rng;
use sayso_core::{Bundle, SourceFile, config::Config, tool::ServerDefinition};
use sayso_runtime::{Caller, Executor, Outcome, Permit, Proposal, Runtime};
use serde_json::{Map, Value, json};

const TOOLS: [&str; 3] = ["s.get", "s.got", "s.put"];
const RESOURCES: [&str; 8] = ["a", "a/x", "a/y", "a/y/z", "ab", "b/x", "a/../b/x", "banned"];
const TOOL_PATTERNS: [&str; 6] = ["*", "s.*", "s.g*", "s.get", "s.got", "s.put"];
const RESOURCE_PATTERNS: [&str; 10] =
    ["*", "*", "a/*", "a/y/*", "b/*", "a", "a/x", "a/../b/x", "a/../*", "banned"];

async fn runtime(folder: &tempfile::TempDir) -> Runtime {
    applied(Runtime::open(&folder.path().join("store.db")).await.unwrap(), folder).await
}

async fn applied(runtime: Runtime, folder: &tempfile::TempDir) -> Runtime {
    let config = "policy = 'p'\n[servers.s]\ncommand = 'unused'\n[tools.'s.*']\nresource = '{on}'\ncost = '{cost}'\nrepeatable = true";
    let policy = r#"permit (principal, action, resource); forbid (principal, action, resource == Resource::"banned");"#;
    let schema = json!({ "type": "object", "properties": { "on": { "type": "string" }, "cost": { "type": "integer" } } });
    let tools = TOOLS.map(|tool| (tool[2..].to_owned(), json!({ "name": tool[2..], "inputSchema": schema })));
    let bundle = Bundle {
        root: folder.path().into(),
        config: Config::parse(&SourceFile::new("sayso.toml", config)).unwrap(),
        policy: vec![SourceFile::new("p", policy)],
        servers: [("s".to_owned(), ServerDefinition { tools: tools.into(), ..Default::default() })].into(),
    };
    runtime.apply(0, bundle, "the test").await.unwrap();
    runtime
}

/// Counts what reaches the tool.
#[derive(Clone, Default)]
struct Effects(Arc<Mutex<u64>>);

impl Executor for Effects {
    async fn execute(&mut self, _: Permit) -> Outcome {
        *self.0.lock().unwrap() += 1;
        Outcome::answered(&json!({}))
    }
}

async fn runs(runtime: &Runtime, caller: &Caller, (tool, on): (&str, &str), cost: u64) -> bool {
    let (mut effects, args) = (Effects::default(), json!({ "on": on, "cost": cost }));
    runtime
        .call(caller, &Proposal::new(tool, args.as_object().unwrap().clone()), &mut effects)
        .await
        .unwrap();
    *effects.0.lock().unwrap() == 1
}

fn rights(dice: &mut Rng, most: usize) -> Value {
    let right = |_| (dice.choice(TOOL_PATTERNS).unwrap().to_owned(), json!(dice.choice(RESOURCE_PATTERNS)));
    Value::Object((0..most).map(right).collect::<Map<_, _>>())
}

/// What a set of rights means, written apart from the product's own reading of it.
fn means(rights: &Value, (tool, on): (&str, &str)) -> bool {
    rights.as_object().unwrap().iter().any(|(tools, resources)| {
        let resources = resources.as_str().unwrap();
        let is_under = resources.ends_with("/*")
            && on.strip_prefix(resources.trim_end_matches('*')).is_some_and(|rest| !rest.contains(".."));
        (tools == tool || tools.ends_with('*') && tool.starts_with(tools.trim_end_matches('*')))
            && (resources == "*" || resources == on || is_under)
    })
}

fn any_use(dice: &mut Rng) -> (&'static str, &'static str) {
    (dice.choice(TOOLS).unwrap(), dice.choice(RESOURCES).unwrap())
}
