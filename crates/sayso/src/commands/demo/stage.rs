//! The demo's folder, and the real commands that it runs there.

use std::{
    env, fs,
    io::{BufRead, BufReader, Write},
    path::{Path, PathBuf},
    process::{Child, ChildStdin, ChildStdout, Command, Stdio},
    time::{Duration, Instant},
};

use serde_json::{Value, json};

use super::shop;
use crate::{
    failure::{Failure, Result},
    ui::{self, BOLD, DIM, PLAIN, paint},
};

pub struct Stage {
    folder: PathBuf,
    program: PathBuf,
    /// The manager's, once there is one.
    pub token: String,
}

impl Stage {
    pub fn set(folder: &Path) -> Result<Self> {
        let stage =
            Self { folder: folder.canonicalize()?, program: env::current_exe()?, token: String::new() };
        fs::write(stage.path("sayso.toml"), include_str!("sayso.toml"))?;
        fs::write(stage.path("policy.cedar"), include_str!("policy.cedar"))?;
        Ok(stage)
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.join(name)
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.program);
        command
            .args(args)
            .current_dir(&self.folder)
            .stdin(Stdio::null())
            .env("SAYSO_DEMO_PROGRAM", &self.program);
        command.env("SAYSO_TOKEN", &self.token).env("SAYSO_LOG", "warn");
        command.env("SAYSO_CONFIG", self.path("sayso.toml")).env("SAYSO_STORE", self.path("store.db"));
        command
    }

    /// Runs `sayso ARGS` in view. The tour stops if it does not exit with `status`.
    pub fn show(&self, args: &[&str], status: i32) -> Result {
        ui::line(&format!("{} {}", paint(DIM, "$"), paint(BOLD, &format!("sayso {}", args.join(" ")))))?;
        let ended = self.command(args).stderr(std::io::stdout()).status()?;
        expect(ended.code() == Some(status), &format!("`sayso {}` to exit with {status}", args.join(" ")))
    }

    /// Serves until the user presses Enter.
    pub fn inspect(&self) -> Result {
        let mut command = self.command(&["serve", "--listen", "0", "--embedded", "tour"]);
        let (mut server, mut line) =
            (command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?, String::new());
        server.stdout.take().map(|output| BufReader::new(output).read_line(&mut line)).transpose()?;
        let started: Value = serde_json::from_str(&line).unwrap_or_default();
        let url = started["url"].as_str().ok_or(Failure::refused("the tour's gateway ended early"))?;
        ui::line(&format!("  Open {}", paint(BOLD, &format!("{url}/#token={}", self.token.trim()))))?;
        ui::line("  It signs you in as the manager. Press Enter here to stop.")?;
        std::io::stdin().read_line(&mut line)?;
        // Waiting closes its input, which ends it.
        Ok(server.wait().map(drop)?)
    }

    /// What the shop itself says that it did.
    pub fn effects(&self) -> Vec<String> {
        fs::read_to_string(self.path(shop::EFFECTS)).unwrap_or_default().lines().map(str::to_owned).collect()
    }
}

pub fn expect(held: bool, what: &str) -> Result {
    if held { Ok(()) } else { Err(Failure::refused(format!("the tour expected {what}"))) }
}

/// An MCP client of `sayso stdio`.
pub struct Agent {
    gateway: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
}

impl Agent {
    pub fn connect(stage: &Stage) -> Result<Self> {
        let mut command = stage.command(&["stdio", "--as", "support-agent"]);
        let mut gateway = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let (input, output) = gateway
            .stdin
            .take()
            .zip(gateway.stdout.take())
            .ok_or(Failure::refused("the gateway has no pipes"))?;
        let mut agent = Self { gateway, input, output: BufReader::new(output) };
        agent.send("initialize", json!({ "protocolVersion": "2025-11-25", "capabilities": {} }))?;
        agent.receive().map(|_| agent)
    }

    /// Makes a call in view, and returns the gateway's whole answer.
    pub fn call(&mut self, tool: &str, args: Value) -> Result<Value> {
        self.propose(tool, args)?;
        let answer = self.receive()?;
        let result = &answer["result"];
        let grounds = &result["_meta"]["sayso/action"];
        let verdict = match grounds["reason"].as_str() {
            Some(repeat @ "repeat") => repeat,
            Some(_) => grounds["verdict"].as_str().unwrap_or_default(),
            None => answer["error"]["data"]["state"].as_str().unwrap_or("allow"),
        };
        let text =
            result["content"][0]["text"].as_str().or(answer["error"]["message"].as_str()).unwrap_or_default();
        ui::line(&format!(
            "    {} {}",
            paint(ui::mood(verdict).bold(), &ui::pad(verdict, 7)),
            paint(PLAIN, text)
        ))?;
        Ok(answer)
    }

    /// Kills the gateway once the shop has taken the call, and before it has answered.
    pub fn crash_during(mut self, stage: &Stage, tool: &str, args: Value) -> Result {
        let (before, deadline) = (stage.effects().len(), Instant::now() + Duration::from_secs(30));
        self.propose(tool, args)?;
        while stage.effects().len() == before && Instant::now() < deadline {
            std::thread::sleep(Duration::from_millis(5));
        }
        self.gateway.kill()?;
        self.gateway.wait()?;
        ui::line(&format!("    {}", paint(ui::RED.bold(), "SIGKILL")))
    }

    fn propose(&mut self, tool: &str, args: Value) -> Result {
        ui::line(&format!(
            "  {} {} {}",
            paint(DIM, "agent:"),
            paint(BOLD, tool),
            paint(PLAIN, &args.to_string())
        ))?;
        self.send("tools/call", json!({ "name": tool, "arguments": args }))
    }

    fn send(&mut self, method: &str, params: Value) -> Result {
        Ok(writeln!(
            self.input,
            "{}",
            json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params })
        )?)
    }

    fn receive(&mut self) -> Result<Value> {
        let mut line = String::new();
        self.output.read_line(&mut line)?;
        serde_json::from_str(&line).map_err(|_| Failure::refused("the tour's gateway ended early"))
    }

    pub fn leave(mut self) -> Result {
        drop(self.input);
        expect(self.gateway.wait()?.success(), "the gateway to end cleanly")
    }
}
