//! A client's entry for an MCP server, as a server of sayso's.
//!
//! sayso.toml is likely to be tracked by git, and a value cannot be seen to be no secret. So all that might be one
//! becomes a variable, whose value is kept beside the store.

use std::{collections::BTreeMap, path::Path};

use sayso_core::config::{RESERVED_SERVERS, ServerConfig};
use serde_json::{Map, Value, json};

use super::{Client, Host, hooks::is_sayso};

/// The keys of an entry that say how its server is reached.
pub const CONNECTION: [&str; 13] = [
    "type",
    "command",
    "args",
    "env",
    "env_vars",
    "cwd",
    "url",
    "httpUrl",
    "serverUrl",
    "headers",
    "http_headers",
    "env_http_headers",
    "bearer_token_env_var",
];
/// With one of these, the client does something of its own to sign in.
const OWN_LOGIN: [&str; 7] =
    ["oauth", "auth", "authProviderType", "scopes", "headersHelper", "http_headers_helper", "envFile"];
/// The first operands of these are a subcommand, a package, a module or an image.
const LAUNCHERS: [&str; 11] =
    ["npx", "bunx", "pnpm", "uvx", "uv", "pipx", "docker", "podman", "python", "python3", "deno"];
const BEFORE_PLAIN: [&str; 10] =
    ["-y", "--yes", "-m", "-i", "--rm", "--from", "--with", "run", "dlx", "tool"];
/// A variable whose name ends so is a setting.
const SETTINGS: [&str; 10] =
    ["LEVEL", "MODE", "ENV", "DEBUG", "PORT", "REGION", "TIMEOUT", "FORMAT", "TRANSPORT", "TOOLSETS"];

pub struct Carried {
    pub server: ServerConfig,
    /// Values to keep beside the store, by variable.
    pub private: BTreeMap<String, String>,
    /// Variables that the client must go on giving, each as it spells its value.
    passed: BTreeMap<String, String>,
}

/// A server's name in sayso, for a client's name for it.
pub fn server_name(name: &str) -> String {
    let words: Vec<_> = name
        .split(|c: char| !c.is_ascii_alphanumeric() && c != '_' && c != '-')
        .filter(|it| !it.is_empty())
        .collect();
    let plain = Vec::from_iter(words.join("-").split('_').filter(|it| !it.is_empty())).join("_");
    let plain = plain[..plain.len().min(24)].trim_end_matches('_');
    if plain.is_empty() || plain == "model" || RESERVED_SERVERS.contains(&plain) {
        format!("mcp-{plain}")
    } else {
        plain.to_owned()
    }
}

/// Whether it starts sayso's gateway.
pub fn is_gateway(entry: &Value) -> bool {
    entry["command"].as_str().is_some_and(is_sayso)
        && entry["args"].as_array().is_some_and(|args| args.contains(&"stdio".into()))
}

struct Carrier<'a> {
    client: &'a Client,
    root: &'a Path,
    prefix: String,
    private: BTreeMap<String, String>,
    passed: BTreeMap<String, String>,
}

impl Carried {
    /// The error completes "it is left alone, since …".
    pub fn of(client: &Client, entry: &Value, name: &str, root: &Path) -> Result<Self, String> {
        let kind = entry["type"].as_str();
        if let Some(key) = OWN_LOGIN.iter().find(|key| !entry[key].is_null()) {
            return Err(format!("its login (`{key}`) cannot be carried over"));
        } else if entry["disabled"] == true || entry["enabled"] == false {
            return Err("it is switched off".into());
        } else if matches!(kind, Some("sse" | "ws"))
            || entry["url"].as_str().is_some_and(|url| kind.is_none() && url.ends_with("/sse"))
        {
            return Err("sayso does not speak its transport".into());
        }
        let mut carrier = Carrier {
            client,
            root,
            prefix: variable_for(&format!("SAYSO_{name}")),
            private: BTreeMap::new(),
            passed: BTreeMap::new(),
        };
        let pairs = |key: &str| {
            let text = |value: &Value| value.as_str().map_or(value.to_string(), str::to_owned);
            Vec::from_iter(
                entry[key].as_object().into_iter().flatten().map(|(name, value)| (name.clone(), text(value))),
            )
        };
        let mut server = ServerConfig::default();
        if let Some(command) = entry["command"].as_str() {
            server.command = Some(carrier.carry(
                "COMMAND",
                command,
                !command.contains(' ') || Path::new(command).exists(),
            ));
            let (mut previous, is_launcher) =
                ("", LAUNCHERS.iter().any(|it| Path::new(command).ends_with(it)));
            for (at, arg) in entry["args"].as_array().into_iter().flatten().enumerate() {
                let arg = arg.as_str().ok_or("its `args` are not all strings")?;
                let is_plain =
                    arg.starts_with('-') && !arg.contains('=') && (arg.starts_with("--") || arg.len() < 4)
                        || root.join(carrier.placed(arg)).exists()
                        || is_launcher
                            && (at == 0
                                || BEFORE_PLAIN.contains(&previous)
                                || previous == "-e" && entry["env"].get(arg).is_some())
                            && !may_be_secret(arg);
                server.args.push(carrier.carry(&format!("ARG{}", at + 1), arg, is_plain));
                previous = arg;
            }
            let is_setting =
                |key: &str, value: &str| SETTINGS.iter().any(|it| key.ends_with(it)) && !may_be_secret(value);
            server.env = pairs("env")
                .into_iter()
                .map(|(key, value)| (key.clone(), carrier.carry(&key, &value, is_setting(&key, &value))))
                .collect();
            let inherited = entry["env_vars"].as_array().into_iter().flatten().filter_map(Value::as_str);
            server.env.extend(inherited.map(|name| (name.to_owned(), carrier.pass(name, ""))));
            server.cwd = entry["cwd"].as_str().map(|folder| carrier.carry("CWD", folder, true));
        } else {
            let url = ["httpUrl", "url", "serverUrl"]
                .iter()
                .find_map(|key| entry[key].as_str())
                .ok_or("it has no command and no URL")?;
            let is_plain = !url.contains(['?', '@', '#'])
                && !url.split(['/', '.']).skip(2).any(|it| {
                    it.len() > 15
                        || it.len() > 6 && !it.contains(':') && it.contains(|c: char| c.is_ascii_digit())
                });
            server.url = Some(carrier.carry("URL", url, is_plain));
            let fixed = [pairs("headers"), pairs("http_headers")].concat();
            server.headers = fixed
                .into_iter()
                .map(|(key, value)| (key.clone(), carrier.carry(&key, &value, false)))
                .collect();
            server.headers.extend(
                pairs("env_http_headers").into_iter().map(|(key, name)| (key, carrier.pass(&name, ""))),
            );
            server.headers.extend(
                entry["bearer_token_env_var"]
                    .as_str()
                    .map(|name| ("Authorization".into(), format!("Bearer {}", carrier.pass(name, "")))),
            );
        }
        Ok(Self { server, private: carrier.private, passed: carrier.passed })
    }

    /// What each of the [`CONNECTION`] keys becomes. Null for one that goes.
    pub fn entry(&self, client: &Client, old: &Value, program: &str, args: Vec<String>) -> Value {
        let mut entry = json!({ "type": old.get("type").map(|_| "stdio"), "command": program, "args": args });
        match client.host {
            _ if self.passed.is_empty() => {}
            Some(Host::Codex) => entry["env_vars"] = Value::from_iter(self.passed.keys().cloned()),
            _ => {
                entry["env"] =
                    Map::from_iter(self.passed.iter().map(|(name, it)| (name.clone(), it.as_str().into())))
                        .into()
            }
        }
        entry
    }
}

impl Carrier<'_> {
    /// What sayso.toml has for a value. Only one that `is_plain` is written there as it is.
    fn carry(&mut self, key: &str, value: &str, is_plain: bool) -> String {
        let (value, variable) = (self.placed(value), format!("{}_{}", self.prefix, variable_for(key)));
        let is_free = |name: &String| !self.private.contains_key(name) && !self.passed.contains_key(name);
        let variable =
            (0..).map(|more| variable.clone() + &"_".repeat(more)).find(is_free).unwrap_or(variable);
        let expands = self.client.has_project() && self.client.host != Some(Host::Codex);
        let Some((before, reference)) = value
            .split_once('$')
            .filter(|_| expands && (value.contains("${") || self.client.host == Some(Host::Gemini)))
        else {
            if is_plain || value.is_empty() {
                return value.replace("${", "$${");
            }
            self.private.insert(variable.clone(), value);
            return format!("${{{variable}}}");
        };
        let (name, after) =
            reference.strip_prefix('{').and_then(|it| it.split_once('}')).unwrap_or((reference, ""));
        let name = name.strip_prefix("env:").unwrap_or(name);
        let is_simple = variable_for(name).eq_ignore_ascii_case(name)
            && matches!(before, "" | "Bearer ")
            && (after.is_empty() || name == "HOME" && !after.contains('$'));
        match is_simple {
            true => {
                format!("{before}{}{after}", self.pass(name, &value[before.len()..value.len() - after.len()]))
            }
            // Only the client can work it out, so it stays in the client's file.
            false => self.pass(&variable, &value),
        }
    }

    fn pass(&mut self, name: &str, spelling: &str) -> String {
        self.passed.insert(name.to_owned(), spelling.to_owned());
        format!("${{{name}}}")
    }

    fn placed(&self, value: &str) -> String {
        let root = self.root.to_string_lossy();
        let value = ["${workspaceFolder}", "${CLAUDE_PROJECT_DIR}"]
            .iter()
            .fold(value.to_owned(), |value, it| value.replace(it, &root));
        value.replace("${userHome}", &super::home().to_string_lossy())
    }
}

fn variable_for(text: &str) -> String {
    text.chars().map(|c| if c.is_ascii_alphanumeric() { c.to_ascii_uppercase() } else { '_' }).collect()
}

fn may_be_secret(word: &str) -> bool {
    let is_random =
        |run: &str| run.len() >= 20 || run.len() >= 8 && run.contains(|c: char| c.is_ascii_digit());
    word.contains(['=', ' '])
        || word.contains("://")
        || word.starts_with("sk-")
        || word.split(|c: char| !c.is_ascii_alphanumeric()).any(is_random)
}
