//! What a host sends its hook, in sayso's one vocabulary.

use std::path::Path;

use sayso_core::{
    Proposal, STANDING_RUN, check_name,
    ledger::Cause,
    parts::{patched_files, quote},
    tool::agent,
};
use sayso_evidence::Hash;
use serde_json::{Value, json};

use super::Host;

#[derive(Clone, Copy, PartialEq)]
pub enum Event {
    Prompt,
    Before,
    After,
    /// One that sayso has no part in.
    Other,
}

pub struct Payload(Value);

/// The first of these that an input has, as text that is not empty.
fn text<'a>(input: &'a Value, keys: &[&str]) -> Option<&'a str> {
    keys.iter().filter_map(|key| input[key].as_str()).find(|text| !text.is_empty())
}

/// The usual names of an argument that is a file.
pub const PATHS: [&str; 14] = [
    "destination",
    "repo_path",
    "file_path",
    "path",
    "notebook_path",
    "absolute_path",
    "target_file",
    "dir_path",
    "file_paths",
    "paths",
    "include",
    "local_path",
    "scriptPath",
    "source",
];

impl Payload {
    pub fn parse(bytes: &[u8]) -> Result<Self, String> {
        match serde_json::from_str(String::from_utf8_lossy(bytes).trim_start_matches('\u{feff}')) {
            Ok(value @ Value::Object(_)) => Ok(Self(value)),
            Ok(_) => Err("its input is not a JSON object".into()),
            Err(error) => Err(format!("its input is not JSON ({error})")),
        }
    }

    /// Cursor runs Claude Code's hooks too.
    pub fn is_cursors(&self) -> bool {
        self.0.get("cursor_version").is_some()
    }

    /// One that names a tool and is not known to come after it is judged.
    pub fn event(&self) -> Event {
        let name = self.0["hook_event_name"].as_str().unwrap_or_default().to_lowercase();
        match name.as_str() {
            "userpromptsubmit" | "beforeagent" | "beforesubmitprompt" => Event::Prompt,
            "posttooluse" | "posttoolusefailure" | "aftertool" => Event::After,
            ""
            | "pretooluse"
            | "beforetool"
            | "beforeshellexecution"
            | "beforereadfile"
            | "beforemcpexecution" => Event::Before,
            _ if name.starts_with("after") || self.0.get("tool_name").is_none() => Event::Other,
            _ => Event::Before,
        }
    }

    /// Empty for a sub-agent's prompt, and for one that the host wrote itself, which starts with a tag.
    pub fn users_words(&self) -> &str {
        text(&self.0, &["prompt"])
            .filter(|it| self.0["agent_id"].is_null() && !it.trim_start().starts_with('<'))
            .unwrap_or_default()
    }

    /// The host's session.
    pub fn run(&self) -> String {
        match text(&self.0, &["session_id", "conversation_id"]) {
            Some(id) => check_name(id).unwrap_or_else(|_| digest(&id.into())),
            None => STANDING_RUN.into(),
        }
    }

    /// The same before and after a call. Gemini gives it no id.
    pub fn call(&self) -> String {
        text(&self.0, &["tool_use_id"])
            .map_or_else(|| digest(&json!([self.0["tool_name"], self.0["tool_input"]])), str::to_owned)
    }

    pub fn cause(&self) -> Cause {
        let (input, response) = (&self.0, &self.0["tool_response"]);
        let has_exited = |text: &str| {
            text.lines().any(|line| line.strip_prefix("Exit Code: ").is_some_and(|code| code != "0"))
        };
        let has_failed = text(input, &["hook_event_name"]).is_some_and(|name| name.ends_with("Failure"))
            || !response["error"].is_null()
            || input["tool_name"] == "run_shell_command"
                && text(response, &["llmContent"]).is_some_and(has_exited);
        match (input["is_interrupt"] == true, has_failed) {
            (true, _) => Cause::Cancelled,
            (_, true) => Cause::ToolError,
            _ => Cause::Answered,
        }
    }

    /// For an MCP tool: the client's name for its server, if the host says, and its own.
    pub fn mcp_tool(&self, host: Host) -> Option<(Option<&str>, &str)> {
        let (name, context) = (self.0["tool_name"].as_str()?, &self.0["mcp_context"]);
        match host {
            Host::Gemini => Some((Some(context["server_name"].as_str()?), context["tool_name"].as_str()?)),
            Host::Cursor if self.0["hook_event_name"] == "beforeMCPExecution" => {
                Some((self.0["mcp_server_name"].as_str(), name))
            }
            Host::Cursor => Some((None, name.strip_prefix("MCP:")?)),
            Host::Claude | Host::Codex => {
                name.strip_prefix("mcp__")?.split_once("__").map(|(server, tool)| (Some(server), tool))
            }
        }
    }

    /// `root` is the project, for a host that does not say where it is.
    pub fn proposal(&self, root: &Path) -> Result<Proposal, String> {
        let (name, input) = match self.0["hook_event_name"].as_str() {
            Some("beforeShellExecution") => ("Shell", self.0.clone()),
            Some("beforeReadFile") => ("Read", json!({ "file_path": self.0["file_path"] })),
            _ => {
                let input = &self.0["tool_input"];
                let inner = input.as_str().and_then(|text| serde_json::from_str(text).ok());
                (
                    text(&self.0, &["tool_name"]).ok_or("its input names no tool")?,
                    inner.unwrap_or(input.clone()),
                )
            }
        };
        let base =
            root.join(text(&self.0, &["cwd"]).or(self.0["workspace_roots"][0].as_str()).unwrap_or_default());
        let absolute = |path: &str| {
            if path.starts_with("~/") {
                path.to_owned()
            } else {
                base.join(path).to_string_lossy().into_owned()
            }
        };
        let listed = PATHS
            .iter()
            .flat_map(|key| input[key].as_array().map_or(std::slice::from_ref(&input[key]), |it| it));
        let mut paths: Vec<_> =
            listed.filter_map(Value::as_str).filter(|it| !it.is_empty()).map(absolute).collect();
        let (tool, args) = match name {
            "Bash" | "Shell" | "shell" | "local_shell" | "exec_command" | "run_shell_command"
            | "PowerShell" | "Monitor"
                if name != "Monitor" || input["ws"].is_null() || !input["command"].is_null() =>
            {
                let words = input["command"]
                    .as_array()
                    .map(|words| Vec::from_iter(words.iter().filter_map(Value::as_str).map(quote)).join(" "));
                let command = words.as_deref().or(text(&input, &["command", "cmd"]));
                let command = command.map(|it| {
                    if name == "PowerShell" { format!("pwsh -c {}", quote(it)) } else { it.to_owned() }
                });
                let folder = text(&input, &["dir_path", "directory", "working_directory", "workdir", "cwd"]);
                (agent::SHELL, json!({ "command": command, "cwd": absolute(folder.unwrap_or_default()) }))
            }
            "Read" | "NotebookRead" | "read_file" | "read_many_files" | "view_image" => {
                (agent::READ, json!({ "path": one_or_all(paths) }))
            }
            "Grep" | "grep_search" | "search_file_content" | "Glob" | "glob" | "LS" | "list_directory" => {
                let folder = text(&input, &["path", "file_path", "dir_path"]).unwrap_or_default();
                let glob = text(&input, &["glob", "include_pattern", "include"]);
                let named = glob
                    .filter(|it| !it.contains(['*', '?', '[', '{']))
                    .map(|it| absolute(&Path::new(folder).join(it).to_string_lossy()));
                let is_search = name.to_lowercase().contains("grep") || name == "search_file_content";
                let shows_lines = is_search
                    && input["names_only"] != true
                    && input["output_mode"].as_str().is_none_or(|it| it == "content");
                let search = text(&input, &["pattern"]).filter(|_| shows_lines);
                (
                    agent::READ,
                    json!({ "path": one_or_all([absolute(folder)].into_iter().chain(named).collect()), "search": search, "glob": glob.filter(|_| shows_lines) }),
                )
            }
            "Write" | "Edit" | "MultiEdit" | "StrReplace" | "NotebookEdit" | "Delete" | "write_file"
            | "replace" | "apply_patch" => {
                let patch =
                    text(&input, &["command", "input", "patch"]).or(input.as_str()).unwrap_or_default();
                paths.extend(patched_files(patch).map(absolute));
                (agent::WRITE, json!({ "path": one_or_all(paths), "digest": digest(&input) }))
            }
            "WebFetch" | "web_fetch" if !addresses(&input).is_empty() => {
                (agent::FETCH, json!({ "url": one_or_all(addresses(&input)) }))
            }
            _ => {
                let changes = ["write", "edit", "move", "delete", "remove", "create", "save"];
                let key = if changes.iter().any(|it| name.to_lowercase().contains(it)) {
                    "writes"
                } else {
                    "reads"
                };
                (agent::OTHER, json!({ "name": name, key: one_or_all(paths), "digest": digest(&input) }))
            }
        };
        let args = args.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
        let justification = text(&input, &["description", "justification"])
            .filter(|_| tool == agent::SHELL)
            .map(str::to_owned);
        Ok(Proposal {
            justification,
            ..Proposal::new(tool, args.map(|(key, value)| (key.clone(), value.clone())).collect())
        })
    }
}

/// Gemini takes them from a prompt.
fn addresses(input: &Value) -> Vec<String> {
    let words = || {
        input["prompt"].as_str().unwrap_or_default().split_whitespace().filter(|word| word.contains("://"))
    };
    match text(input, &["url"]) {
        Some(url) => vec![url.to_owned()],
        None => {
            words().map(|word| word.trim_matches(['(', ')', '<', '>', '"', '\'', ',']).to_owned()).collect()
        }
    }
}

fn one_or_all(mut values: Vec<String>) -> Value {
    if values.len() > 1 { values.into() } else { values.pop().into() }
}

fn digest(value: &Value) -> String {
    let mut value = value.clone();
    value.sort_all_objects();
    hex::encode(&Hash::of(&[value.to_string().as_bytes()]).0[..16])
}
