//! Asks a host program for its tools, with the command that its server's `describe` names.

use std::{collections::HashMap, process::Stdio, time::Duration};

use indexmap::IndexMap;
use sayso_core::{
    Problem,
    config::ServerConfig,
    text::clip,
    tool::{Definitions, Hosted, ServerDefinition},
};
use sayso_runtime::Machine;
use tokio::time::timeout;

use crate::{
    failure::{Failure, Result},
    project::Files,
};

/// Names the file that the command writes. Its output would not do, since any import may print.
const VARIABLE: &str = "SAYSO_DESCRIBE";
/// A framework can take many seconds to import.
const LEAST_PATIENCE: Duration = Duration::from_secs(60);

/// The tools of each server that has `describe`. Unlike a server that is down, a command that fails is an error:
/// it is the project's own code, and a check that passed without it would have checked nothing.
pub async fn hosted_tools(files: &Files, patience: Duration) -> Result<Definitions> {
    let (mut found, mut by_command) = (Definitions::new(), HashMap::new());
    for (server, config) in files.config.servers.iter().filter(|(_, it)| !it.describe.is_empty()) {
        let failed = |why| {
            let problem = Problem::error(format!("`describe` of the server `{server}` failed: {why}"));
            let help = "it must run the code that declares the tools, with the Python that has sayso installed and the variables under `env`";
            Failure::Refused(vec![problem.help(help)])
        };
        if !by_command.contains_key(&config.describe) {
            let declared = run(files, config, patience.max(LEAST_PATIENCE)).await.map_err(failed)?;
            by_command.insert(&config.describe, declared);
        }
        let none = || failed(format!("it declares no tool `{server}.…`"));
        let definition = by_command.get_mut(&config.describe).and_then(|declared| declared.remove(server));
        found.insert(server.clone(), definition.ok_or_else(none)?);
    }
    Ok(found)
}

async fn run(
    files: &Files,
    server: &ServerConfig,
    patience: Duration,
) -> std::result::Result<Definitions, String> {
    let (words, file) =
        (&server.describe, tempfile::NamedTempFile::new().map_err(|error| error.to_string())?);
    let mut command = sayso_mcp::prepare(&words[0], &words[1..], server, &files.root, &Machine)?;
    command.env(VARIABLE, file.path());
    let ended = timeout(patience, command.stdin(Stdio::null()).kill_on_drop(true).output()).await;
    let output = ended
        .map_err(|_| format!("it did not end within {} seconds", patience.as_secs()))?
        .map_err(|error| format!("`{}` cannot be started: {error}", words[0]))?;
    if !output.status.success() {
        let said = String::from_utf8_lossy(&output.stderr);
        return Err(format!(
            "{}: {}",
            output.status,
            clip(said.lines().next_back().unwrap_or_default(), 400)
        ));
    }
    let mut servers = Definitions::new();
    for declared in serde_json::Deserializer::from_reader(std::io::BufReader::new(file)).into_iter() {
        let declared: IndexMap<String, Hosted> =
            declared.map_err(|error| format!("in ${VARIABLE}: {error}"))?;
        for (name, tool) in declared {
            let (server, own, definition) = tool.define(&name)?;
            let entry: &mut ServerDefinition = servers.entry(server.to_owned()).or_default();
            entry.tools.insert(own.to_owned(), definition);
        }
    }
    Ok(servers)
}
