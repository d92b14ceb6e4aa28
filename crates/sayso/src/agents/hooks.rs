//! sayso's entries among a host's hooks.

use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use super::{Host, settings::Settings};
use crate::{failure::Result, ui::shell_word};

/// In seconds. A hook gives its own answer well within it.
const TIMEOUT: u32 = 30;

impl Host {
    /// Claude Code's local settings are not shared, and count in a subfolder too, so they are used where a project has them.
    pub fn hooks_file(self, root: &Path) -> PathBuf {
        let folder = root.join(self.folder());
        let (shared, local) = (folder.join("settings.json"), folder.join("settings.local.json"));
        match self {
            Self::Claude if local.is_file() && !self.is_hooked_in(&shared) => local,
            Self::Claude | Self::Gemini => shared,
            Self::Codex | Self::Cursor => folder.join("hooks.json"),
        }
    }

    pub fn is_hooked_in(self, file: &Path) -> bool {
        Settings::open(file).is_ok_and(|settings| self.installed(&settings.value()).is_some())
    }

    /// Before a tool, on a prompt, and after a tool.
    pub fn events(self) -> &'static [&'static str] {
        match self {
            Self::Claude => &["PreToolUse", "UserPromptSubmit", "PostToolUse", "PostToolUseFailure"],
            Self::Codex => &["PreToolUse", "UserPromptSubmit", "PostToolUse"],
            // Its events for the shell, MCP and reading would each come beside the first of these.
            Self::Cursor => &["preToolUse", "beforeSubmitPrompt", "postToolUse", "postToolUseFailure"],
            Self::Gemini => &["BeforeTool", "BeforeAgent", "AfterTool"],
        }
    }

    /// The entry before a tool, with its position.
    pub fn installed(self, settings: &Value) -> Option<(usize, &Value)> {
        settings["hooks"][self.events()[0]]
            .as_array()?
            .iter()
            .enumerate()
            .find(|(_, entry)| words_of(entry).is_some())
    }

    /// `program` and `options` are sayso's path and where its config and store are.
    pub fn install(self, settings: &mut Settings, program: &str, options: &[String]) -> Result {
        let words =
            [program, "hook", self.client().name].into_iter().chain(options.iter().map(String::as_str));
        let command = Vec::from_iter(words.map(shell_word)).join(" ");
        if self == Self::Cursor && settings.value()["version"].is_null() {
            settings.set(&["version"], &1.into())?;
        }
        for (at, event) in self.events().iter().enumerate() {
            let (entry, key) = (self.entry(&command, at), ["hooks", event]);
            if !settings.value()["hooks"][event].as_array().is_some_and(|entries| entries.contains(&entry)) {
                settings.remove_items(&key, |it| words_of(it).is_some());
                settings.push(&key, &entry)?;
            }
        }
        Ok(())
    }

    pub fn uninstall(self, settings: &mut Settings) {
        self.events()
            .iter()
            .for_each(|event| settings.remove_items(&["hooks", event], |it| words_of(it).is_some()));
    }

    fn entry(self, command: &str, event: usize) -> Value {
        let (is_gate, is_prompt) = (event < 2, event == 1);
        if self == Self::Cursor {
            return json!({ "command": command, "timeout": TIMEOUT, "failClosed": is_gate });
        }
        // Each host runs the tool when a hook is missing or is killed, unless the exit status is 2 or it is told not to.
        let command = if is_gate { format!("{command} || exit 2") } else { command.to_owned() };
        let mut handler = json!({ "type": "command", "command": command, "timeout": if self == Self::Gemini { TIMEOUT * 1000 } else { TIMEOUT } });
        if is_gate && self != Self::Gemini {
            handler["onFailure"] = "block".into();
        }
        if is_prompt { json!({ "hooks": [handler] }) } else { json!({ "matcher": "*", "hooks": [handler] }) }
    }
}

/// The command of an entry that is sayso's alone, up to any `||`.
pub fn words_of(entry: &Value) -> Option<Vec<String>> {
    let handler =
        entry["hooks"].as_array().map_or(Some(entry), |all| all.first().filter(|_| all.len() == 1))?;
    let mut words = shlex::split(handler["command"].as_str()?)?;
    words.truncate(words.iter().position(|word| word == "||").unwrap_or(words.len()));
    let is_ours = matches!(&words[..], [program, verb, _, ..] if verb == "hook" && is_sayso(program));
    is_ours.then_some(words)
}

pub fn is_sayso(program: &str) -> bool {
    Path::new(program).file_name().is_some_and(|name| name == "sayso")
        || std::env::current_exe().is_ok_and(|own| own == Path::new(program))
}
