//! Holds the indexed, partial evaluation to plain Cedar on the whole policy.
#![allow(clippy::unwrap_used)]

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use cedar_policy_core::{
    ast::{Context, EntityUID, EntityUIDEntry, Request},
    authorizer::{Authorizer, Decision},
    entities::{EntityJsonParser, NoEntitiesSchema, TCComputation},
    extensions::Extensions,
    parser::parse_policyset,
};
use proptest::{collection::vec, prelude::*, sample::select, test_runner::RngSeed};
use sayso_core::{
    Applied, Bundle, Caller, Handles, Offer, Proposal, SourceFile, Timestamp, Verdict, World, admit,
    config::Config, facts::Findings, tool::ServerDefinition,
};
use serde_json::{Value, json};

const CONFIG: &str = r#"
    policy = "policy.cedar"
    environment = "production"
    servers.s.command = "unused"
    callers.ann.roles = ["staff"]
    callers.staff.roles = []
    tools."s.*".resource = "{ids}"
    tools."s.get".effect = "read"
"#;

struct Nowhere;

impl World for Nowhere {
    fn var(&self, _: &str) -> Option<String> {
        None
    }

    fn resolve(&self, path: &Path) -> std::io::Result<PathBuf> {
        Ok(path.into())
    }
}

fn applied(policy: &str) -> Arc<Applied> {
    let properties =
        json!({ "ids": { "type": "array", "items": { "type": "string" } }, "n": { "type": "integer" } });
    let tool = |name: &str| {
        (name.to_owned(), json!({ "inputSchema": { "type": "object", "properties": properties } }))
    };
    let server = ServerDefinition { tools: [tool("get"), tool("put")].into(), ..ServerDefinition::default() };
    let bundle = Bundle {
        root: "/".into(),
        config: Config::parse(&SourceFile::new("sayso.toml", CONFIG)).unwrap(),
        policy: vec![SourceFile::new("policy.cedar", policy)],
        servers: [("s".to_owned(), server)].into(),
    };
    Arc::new(Applied::new(1, bundle).unwrap())
}

/// The contract, word for word, on Cedar's own authorizer.
fn by_the_contract(policy: &str, caller: &str, tool: &str, args: &Value) -> Verdict {
    let (rules, ids) = (parse_policyset(policy).unwrap(), args["ids"].as_array().unwrap());
    let uid = |kind: &str, id: &str| json!({ "type": kind, "id": id });
    let one = |id: &Value| {
        let id = id.as_str().unwrap();
        let roles = Vec::from_iter((caller == "ann").then(|| uid("Role", "staff")));
        let groups = [uid("Action", "s"), uid("Action", if tool == "s.get" { "read" } else { "write" })];
        let entities = json!([
            { "uid": uid("Caller", caller), "attrs": { "source": "local" }, "parents": roles },
            { "uid": uid("Action", tool), "attrs": {}, "parents": groups },
            { "uid": uid("Resource", id), "attrs": { "id": id }, "parents": [] },
        ]);
        let parser = EntityJsonParser::new(
            None::<&NoEntitiesSchema>,
            Extensions::all_available(),
            TCComputation::ComputeNow,
        );
        let entities = parser.from_json_value(entities).unwrap();
        let allows = |approved: bool| {
            let context = json!({ "args": args, "approved": approved, "count": ids.len(), "environment": "production" });
            let entry =
                |kind, id| EntityUIDEntry::known(EntityUID::with_eid_and_type(kind, id).unwrap(), None);
            let context = Some(Context::from_json_value(context).unwrap());
            let request = Request::new_unchecked(
                entry("Caller", caller),
                entry("Action", tool),
                entry("Resource", id),
                context,
            );
            let response = Authorizer::new().is_authorized(request, &rules, &entities);
            response.diagnostics.errors.is_empty().then_some(response.decision == Decision::Allow)
        };
        match allows(false) {
            Some(true) => Verdict::Allow,
            Some(false) if allows(true) == Some(true) => Verdict::Ask,
            _ => Verdict::Deny,
        }
    };
    ids.iter().map(one).max().unwrap()
}

fn rule() -> impl Strategy<Value = String> {
    let principals = [
        "",
        "",
        "== Caller::\"ann\"",
        "in Role::\"staff\"",
        "== Role::\"staff\"",
        "in Caller::\"staff\"",
        "is Caller",
    ];
    let actions = [
        "",
        "== Action::\"s.put\"",
        "in Action::\"s\"",
        "in Action::\"read\"",
        "== Action::\"s\"",
        "in [Action::\"write\", Action::\"s.put\"]",
    ];
    let resources =
        ["", "", "", "== Resource::\"a\"", "in Resource::\"b\"", "is Resource in Resource::\"c\""];
    let tests = [
        "true",
        "context.approved",
        "!context.approved",
        "context.args.n > 1",
        "context.args has n && context.args.n < 2",
        "context.args.ids.contains(\"b\")",
        "(if context.approved then context else context).args has n",
        "context.count > 1",
        "context.environment == \"production\"",
        "resource.id like \"a*\"",
        "principal.source == \"key\"",
        "action in Action::\"write\"",
    ];
    let condition = (
        select(vec!["when", "when", "unless"]),
        select(tests.to_vec()),
        select(vec!["&&", "||"]),
        select(tests.to_vec()),
    )
        .prop_map(|(keyword, a, operator, b)| format!("{keyword} {{ ({a}) {operator} ({b}) }}"));
    let effect = select(vec!["permit", "permit", "forbid"]);
    (
        effect,
        select(principals.to_vec()),
        select(actions.to_vec()),
        select(resources.to_vec()),
        vec(condition, 0..2),
    )
        .prop_map(|(effect, p, a, r, conditions)| {
            format!("{effect} (principal {p}, action {a}, resource {r}) {};\n", conditions.concat())
        })
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 600, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn the_index_changes_no_verdict_and_no_allowed_tool_is_hidden(
        rules in vec(rule(), 1..7),
        ids in proptest::sample::subsequence(vec!["a", "b", "c"], 1..=3),
        n in proptest::option::weighted(0.8, 0..4i64),
    ) {
        let (policy, mut args) = (rules.concat(), json!({ "ids": ids }));
        if let Some(n) = n {
            args["n"] = json!(n);
        }
        let applied = applied(&policy);
        for (name, tool) in [("ann", "s.get"), ("ann", "s.put"), ("staff", "s.get"), ("bob", "s.put")] {
            let (caller, proposal) = (Caller::local(name), Proposal::new(tool, args.as_object().unwrap().clone()));
            let verdict = admit(&applied, &caller, &proposal, (Offer::AsApplied, Handles::Of(None, &[])), &Nowhere, Timestamp(0))
                .map_or(Verdict::Deny, |call| call.decide(Findings::default(), None, Timestamp(0)).ruling().verdict);
            prop_assert_eq!(verdict, by_the_contract(&policy, name, tool, &args), "{} calls {}", name, tool);
            for resource in [None, Some(ids[0])] {
                prop_assert!(verdict == Verdict::Deny || applied.shows(&caller, applied.tool(tool).unwrap(), resource));
            }
        }
    }
}
