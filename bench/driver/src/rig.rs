//! The processes under test, and the call that they are all given.

use std::{
    fs,
    net::{TcpListener, TcpStream},
    path::PathBuf,
    process::{Child, Command, Stdio},
    sync::atomic::{AtomicU64, Ordering},
    time::{Duration, Instant},
};

use tempfile::TempDir;

use crate::{
    Result, echo,
    http::{self, Style, Target},
};

pub const NOTE: &str = "The mug arrived broken, and the customer sent a photograph.";
pub const INITIALIZE: &str = r#"{"jsonrpc":"2.0","id":0,"method":"initialize","params":{"protocolVersion":"2025-11-25","capabilities":{},"clientInfo":{"name":"bench","version":"1"}}}"#;

/// No two calls are alike, so none can be taken for a repeat.
pub fn arguments(note: &str) -> (u64, String) {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    let number = NEXT.fetch_add(1, Ordering::Relaxed);
    (number, format!(r#"{{"order":"order-{number}","cents":{},"note":"{note}"}}"#, number % 5000))
}

pub fn tool_call(note: &str, more_params: &str) -> String {
    let (id, arguments) = arguments(note);
    format!(
        r#"{{"jsonrpc":"2.0","id":{id},"method":"tools/call","params":{{"name":"tool0","arguments":{arguments}{more_params}}}}}"#
    )
}

pub fn proposal(tool: &str, note: &str) -> String {
    format!(r#"{{"tool":"echo.{tool}","args":{}}}"#, arguments(note).1)
}

pub fn check_answer(answer: &[u8]) -> Result {
    match memchr::memmem::find(answer, echo::MARK.as_bytes()) {
        Some(_) => Ok(()),
        None => Err(format!("the call did not run: {}", String::from_utf8_lossy(answer)).into()),
    }
}

/// Ends when dropped.
pub struct Process(pub Child);

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

impl Process {
    /// A line of `/proc/PID/status`, such as `VmRSS`.
    pub fn mebibytes(&self, field: &str) -> Result<f64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.0.id()))?;
        let line = status.lines().find(|line| line.starts_with(field)).ok_or("no such field")?;
        Ok(line.split_whitespace().nth(1).ok_or("no value")?.parse::<f64>()? / 1024.0)
    }

    /// Of all its threads.
    pub fn cpu_seconds(&self) -> Result<f64> {
        let stat = fs::read_to_string(format!("/proc/{}/stat", self.0.id()))?;
        let ticks = stat.rsplit(')').next().unwrap_or_default().split_whitespace().skip(11).take(2);
        Ok(ticks.map(str::parse::<f64>).sum::<std::result::Result<f64, _>>()? / 100.0)
    }
}

pub struct Service {
    pub process: Process,
    pub target: Target,
}

impl Service {
    /// `command` is given a free port.
    fn start(command: impl FnOnce(u16) -> Command, token: String) -> Result<Self> {
        let port = TcpListener::bind("127.0.0.1:0")?.local_addr()?.port();
        let mut process = Process(command(port).stdin(Stdio::null()).stdout(Stdio::null()).spawn()?);
        let deadline = Instant::now() + Duration::from_secs(60);
        while TcpStream::connect(("127.0.0.1", port)).is_err() {
            if Instant::now() > deadline || process.0.try_wait()?.is_some() {
                return Err("a server did not start".into());
            }
            std::thread::sleep(Duration::from_millis(10));
        }
        Ok(Self { process, target: Target { port, token, style: Style::Session } })
    }

    /// For a config: it, as the model `echo`.
    pub fn as_model(&self) -> String {
        format!("[models.echo]\nurl = \"http://127.0.0.1:{}/v1\"\n", self.target.port)
    }

    fn url(&self) -> String {
        format!("http://127.0.0.1:{}/mcp", self.target.port)
    }
}

pub struct Rig {
    programs: PathBuf,
    /// Beside the build, since /tmp is often in memory, where a sync costs nothing.
    pub scratch: TempDir,
    pub tokio: tokio::runtime::Runtime,
}

impl Rig {
    pub fn new() -> Result<Self> {
        let programs = std::env::current_exe()?.parent().ok_or("no folder")?.to_owned();
        let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build()?;
        Ok(Self { scratch: TempDir::with_prefix_in("bench-", &programs)?, programs, tokio })
    }

    pub fn echo(&self) -> Command {
        let mut command = Command::new(self.programs.join("sayso-bench"));
        command.arg("echo");
        command
    }

    /// With one tool only where `lean`, since a peer may pay for each tool on each call.
    pub fn echo_service(&self, lean: bool) -> Result<Service> {
        let command = |port: u16| {
            let mut command = self.echo();
            command.arg(port.to_string()).envs(lean.then_some(("ONE_TOOL", "1")));
            command
        };
        Service::start(command, String::new())
    }

    /// How many calls an echo server has had.
    pub fn effects(&self, echo: &Service) -> Result<u64> {
        self.tokio.block_on(async {
            let mut client = http::Client::connect(&echo.target).await?;
            let answer: serde_json::Value =
                serde_json::from_slice(client.post(r#"{"id":1,"method":"count"}"#).await?)?;
            Ok(answer["result"].as_u64().ok_or("no count")?)
        })
    }

    pub fn rmcp(&self, echo: &Service) -> Result<Service> {
        let command = |port: u16| {
            let mut command = Command::new(self.programs.join("rmcp-proxy"));
            command.args([echo.url(), port.to_string()]);
            command
        };
        Service::start(command, String::new())
    }

    pub fn fastmcp(&self, echo: &Service) -> Result<Service> {
        let command = |port: u16| {
            let mut command = Command::new("bench/.venv/bin/python");
            command.args(["bench/fastmcp_proxy.py".into(), echo.url(), port.to_string()]);
            command.envs([
                ("FASTMCP_CHECK_FOR_UPDATES", "off"),
                ("FASTMCP_TELEMETRY_MODE", "off"),
                ("FASTMCP_LOG_LEVEL", "ERROR"),
            ]);
            command
        };
        Service::start(command, String::new())
    }

    /// An applied project in front of `echo`, or else of an echo server on stdio. `config` is added at its top.
    pub fn project(&self, echo: Option<&Service>, policy: &str, config: &str) -> Result<Project> {
        let project = Project { sayso: self.programs.join("sayso"), folder: TempDir::new_in(&self.scratch)? };
        let on_stdio = || format!("command = {:?}\nargs = [\"echo\"]", self.programs.join("sayso-bench"));
        let server = echo.map_or_else(on_stdio, |echo| format!("url = {:?}", echo.url()));
        let config = format!(
            "policy = \"policy.cedar\"\nnotify = []\n{config}\n[servers.echo]\n{server}\n[tools.\"echo.*\"]\nresource = \"{{order}}\"\n"
        );
        fs::write(project.folder.path().join("sayso.toml"), config)?;
        fs::write(project.folder.path().join("policy.cedar"), policy)?;
        project.run(&["apply"]).map(|_| project)
    }
}

/// Two rules decide the call, one of them by its arguments. The others differ in caller, tool or resource.
pub fn policy(rules: usize) -> String {
    let other = |n: usize| {
        let (caller, tool) =
            (if n.is_multiple_of(3) { "bench".into() } else { format!("agent{}", n % 97) }, n % echo::TOOLS);
        let effect = if n.is_multiple_of(5) { "forbid" } else { "permit" };
        format!(
            "{effect} (principal == Caller::\"{caller}\", action == Action::\"echo.tool{tool}\", resource == Resource::\"other-{n}\");\n"
        )
    };
    let deciding = "@id(\"bench-refunds\") permit (principal == Caller::\"bench\", action == Action::\"echo.tool0\", resource);\n\
        @id(\"refund-limit\") forbid (principal, action == Action::\"echo.tool0\", resource) when { context.args.cents > 5000 };\n";
    (2..rules).map(other).chain([deciding.to_owned()]).collect()
}

pub struct Project {
    sayso: PathBuf,
    folder: TempDir,
}

impl Project {
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.sayso);
        command
            .args(args)
            .current_dir(&self.folder)
            .env("SAYSO_STORE", "store.db")
            .env("SAYSO_CONFIG", "sayso.toml");
        command.env("SAYSO_LOG", "warn");
        command
    }

    /// Returns its stdout.
    pub fn run(&self, args: &[&str]) -> Result<String> {
        let output = self.command(args).output()?;
        match output.status.success() {
            true => Ok(String::from_utf8(output.stdout)?),
            false => {
                Err(format!("sayso {args:?} failed: {}", String::from_utf8_lossy(&output.stderr)).into())
            }
        }
    }

    pub fn stdio(&self) -> Result<crate::stdio::Client> {
        crate::stdio::Client::start(&mut self.command(&["stdio", "--as", "bench"]))
    }

    pub fn serve(&self) -> Result<Service> {
        let token = self.run(&["key", "add", "--caller", "bench"])?.trim().to_owned();
        Service::start(|port| self.command(&["serve", "--listen", &port.to_string()]), token)
    }
}
