//! The config and the rules that `init` writes.

use std::path::Path;

use indexmap::IndexMap;
use sayso_core::{
    config::ServerConfig,
    tool::{Fields, ServerDefinition, Shape},
};
use serde_json::Value;

use super::packs::Pack;
use crate::agents::payload::PATHS;

pub const CONFIG: &str =
    "# What sayso governs here. It is in force only once you run `sayso apply`.\npolicy = \"policy.cedar\"\n";
pub const POLICY: &str = include_str!("../../agents/starter.cedar");

fn quoted(text: &str) -> String {
    toml::Value::from(text).to_string()
}

/// A server's table, and one for each tool that it says only reads, that names local files or that its pack knows.
pub fn tables(
    name: &str,
    server: &ServerConfig,
    definition: Option<&ServerDefinition>,
    root: &Path,
) -> String {
    let inline = |map: &IndexMap<String, String>| {
        (!map.is_empty()).then(|| {
            toml::Value::from(toml::Table::from_iter(map.iter().map(|(k, v)| (k.clone(), v.as_str().into()))))
        })
    };
    let keys: [(&str, Option<toml::Value>); 6] = [
        ("command", server.command.as_deref().map(Into::into)),
        ("args", (!server.args.is_empty()).then(|| server.args.clone().into())),
        ("cwd", server.cwd.as_deref().map(Into::into)),
        ("env", inline(&server.env)),
        ("url", server.url.as_deref().map(Into::into)),
        ("headers", inline(&server.headers)),
    ];
    let mut text = format!("\n[servers.{name}]\n");
    text.extend(keys.iter().filter_map(|(key, value)| Some(format!("{key} = {}\n", value.as_ref()?))));
    // Another server's `path` may be no file here at all, and would be sent on respelt.
    let base = server.args.iter().find(|arg| root.join(arg).is_dir()).map(String::as_str);
    let base = base.or(server.args.iter().any(|arg| arg.contains("filesystem")).then_some("."));
    let pack = definition.and_then(Pack::of);
    for (tool, entry) in definition.iter().flat_map(|it| &it.tools).filter(|(tool, _)| !tool.contains('*')) {
        let mut table = toml::Table::new();
        table
            .extend((entry["annotations"]["readOnlyHint"] == true).then(|| ("effect".into(), "read".into())));
        let paths = if server.command.is_some() { paths_of(entry) } else { Vec::new() };
        if !paths.is_empty() {
            table
                .insert("resource".into(), Vec::from_iter(paths.iter().map(|it| format!("{{{it}}}"))).into());
            let typed = |(arg, base): (&&str, &str)| {
                (arg.to_string(), toml::toml! { type = "path" base = base }.into())
            };
            table.insert(
                "args".into(),
                toml::Table::from_iter(paths.iter().zip(base.into_iter().cycle()).map(typed)).into(),
            );
        }
        pack.iter().for_each(|pack| pack.declare(tool, entry, &mut table));
        let args = table.remove("args").and_then(|it| it.try_into::<toml::Table>().ok()).unwrap_or_default();
        let keys = table.iter().map(|(key, value)| format!("{key} = {value}\n"));
        let lines: String =
            keys.chain(args.iter().map(|(arg, value)| format!("args.{arg} = {value}\n"))).collect();
        if !lines.is_empty() {
            text += &format!("\n[tools.{}]\n{lines}", quoted(&format!("{name}.{tool}")));
        }
    }
    text
}

fn paths_of(tool: &Value) -> Vec<&'static str> {
    let args = Fields::of_schema(&tool["inputSchema"]);
    PATHS
        .into_iter()
        .filter(|name| {
            args.known.get(*name).is_some_and(|it| it.required && *it.shape.item() == Shape::String)
        })
        .collect()
}

pub fn rules(server: &str, definition: Option<&ServerDefinition>) -> String {
    let more = definition.and_then(|it| Some(Pack::of(it)?.rules(server, it))).unwrap_or_default();
    format!(
        "\n// The reads of `{server}` pass and its other tools ask, until `sayso allow {server}.TOOL`.\n\
         @id(\"{server}-reads\")\npermit (principal, action in Action::\"{server}\", resource)\nwhen {{ action in Action::\"read\" }};\n\n\
         @id(\"{server}-writes-ask\")\npermit (principal, action in Action::\"{server}\", resource)\nwhen {{ context.approved }};\n{more}"
    )
}
