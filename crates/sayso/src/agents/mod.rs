//! The coding agents and MCP clients that sayso knows: where their settings are, and what their hooks say.

pub mod answer;
pub mod entries;
pub mod hooks;
pub mod payload;
pub mod relay;
pub mod settings;

use std::{
    env,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

/// An agent that has hooks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum, Serialize, Deserialize)]
pub enum Host {
    Claude,
    Codex,
    Cursor,
    Gemini,
}

#[derive(Debug, PartialEq)]
pub struct Client {
    /// Its caller's name, and its command.
    pub name: &'static str,
    pub title: &'static str,
    pub host: Option<Host>,
    /// Its MCP servers: the file, from the project, and the key in it.
    servers: (&'static str, &'static str),
    /// The same for every project, from the home folder.
    pub users_servers: Option<&'static str>,
}

const DESKTOP: &str = match cfg!(target_os = "macos") {
    true => "Library/Application Support/Claude/claude_desktop_config.json",
    false => ".config/Claude/claude_desktop_config.json",
};

#[rustfmt::skip]
pub static CLIENTS: [Client; 6] = [
    Client { name: "claude", title: "Claude Code", host: Some(Host::Claude), servers: (".mcp.json", "mcpServers"), users_servers: Some(".claude.json") },
    Client { name: "codex", title: "Codex", host: Some(Host::Codex), servers: (".codex/config.toml", "mcp_servers"), users_servers: Some(".codex/config.toml") },
    Client { name: "cursor", title: "Cursor", host: Some(Host::Cursor), servers: (".cursor/mcp.json", "mcpServers"), users_servers: Some(".cursor/mcp.json") },
    Client { name: "gemini", title: "Gemini CLI", host: Some(Host::Gemini), servers: (".gemini/settings.json", "mcpServers"), users_servers: Some(".gemini/settings.json") },
    Client { name: "vscode", title: "VS Code", host: None, servers: (".vscode/mcp.json", "servers"), users_servers: None },
    Client { name: "claude-desktop", title: "Claude Desktop", host: None, servers: (DESKTOP, "mcpServers"), users_servers: None },
];

pub fn home() -> PathBuf {
    env::home_dir().unwrap_or_default()
}

impl Host {
    pub fn client(self) -> &'static Client {
        &CLIENTS[self as usize]
    }

    /// Its folder's name, in a project and at home.
    pub fn folder(self) -> String {
        format!(".{}", self.client().name)
    }

    /// Its folder at home, wherever the user has put that.
    pub fn users_folder(self) -> PathBuf {
        let moved = match self {
            Self::Claude => env::var_os("CLAUDE_CONFIG_DIR"),
            Self::Codex => env::var_os("CODEX_HOME"),
            Self::Cursor | Self::Gemini => None,
        };
        moved.map_or(home().join(self.folder()), PathBuf::from)
    }
}

impl Client {
    pub fn named(name: &str) -> Option<&'static Self> {
        CLIENTS.iter().find(|client| client.name == name)
    }

    pub fn has_project(&self) -> bool {
        self.servers.0 != DESKTOP
    }

    pub fn servers_file(&self, root: &Path) -> PathBuf {
        if self.has_project() { root.join(self.servers.0) } else { home().join(self.servers.0) }
    }

    pub fn servers_key(&self) -> &'static str {
        self.servers.1
    }

    /// Whether the project or the user has its settings, or it is installed.
    pub fn is_found(&self, root: &Path) -> bool {
        let is_installed = || {
            env::split_paths(&env::var_os("PATH").unwrap_or_default())
                .any(|folder| folder.join(self.name).is_file())
        };
        self.servers_file(root).is_file()
            || self.host.is_some_and(|host| {
                root.join(host.folder()).is_dir() || host.users_folder().is_dir() || is_installed()
            })
    }
}
