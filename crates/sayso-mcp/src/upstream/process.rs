//! A server's process: given no more of the environment than it is due, and never left behind.

use std::{path::Path, process::Stdio, time::Duration};

use rustix::process::{Pid, Signal, kill_process_group};
use sayso_core::{World, config::ServerConfig, world::expand};
use tokio::{
    process::{Child, Command},
    time::timeout,
};

/// Set for a gateway that serves `sayso sandbox`: the plan of the sandbox that its servers are to run in.
pub const CONFINE: &str = "SAYSO_CONFINE";

/// What any program expects to find. A server gets these, `LC_*`, and what its config names.
const BASICS: [&str; 11] =
    ["PATH", "HOME", "USER", "LOGNAME", "SHELL", "TERM", "LANG", "LANGUAGE", "TZ", "TMPDIR", "TEMP"];

/// Leads the server's process group and waits for the end of a pipe that only the gateway holds.
/// That comes however the gateway ends, SIGKILL included, and it reaches a launcher's children too.
const WATCHDOG: &str = "trap '' TERM INT HUP; read _; kill -TERM 0; sleep 1; kill -KILL 0";

/// How long a server has to leave after its input closes, and again after SIGTERM.
const GRACE: Duration = Duration::from_millis(500);

pub struct Process {
    pub child: Child,
    watchdog: Child,
}

/// A program of the server's, in its folder and with no more of the environment than it is due.
pub fn prepare(
    command: &str,
    args: &[String],
    config: &ServerConfig,
    root: &Path,
    world: &dyn World,
) -> Result<Command, String> {
    let folder = root.join(expand(config.cwd.as_deref().unwrap_or(""), world)?);
    let program = expand(command, world)?;
    let program = if program.contains('/') { root.join(&program) } else { program.into() };
    let mut command = Command::new(&program);
    if let Some(plan) = std::env::var_os(CONFINE) {
        command = Command::new(std::env::current_exe().map_err(|error| error.to_string())?);
        command.arg("confine").arg(plan).arg("--").arg(program);
    }
    let is_basic = |name: &str| BASICS.contains(&name) || name.starts_with("LC_");
    command.env_clear().envs(std::env::vars_os().filter(|(name, _)| name.to_str().is_some_and(is_basic)));
    for (name, value) in &config.env {
        command.env(name, expand(value, world)?);
    }
    for arg in args {
        command.arg(expand(arg, world)?);
    }
    if !folder.is_dir() {
        return Err(format!("its folder {} is not there", folder.display()));
    }
    command.current_dir(folder);
    Ok(command)
}

impl Process {
    pub fn start(
        command: &str,
        config: &ServerConfig,
        root: &Path,
        world: &dyn World,
    ) -> Result<Self, String> {
        let (program, mut command) = (command, prepare(command, &config.args, config, root, world)?);
        let mut watchdog = Command::new("/bin/sh");
        watchdog
            .args(["-c", WATCHDOG])
            .env_clear()
            .env("PATH", "/usr/bin:/bin")
            .current_dir("/")
            .process_group(0);
        let watchdog = watchdog.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn();
        let watchdog = watchdog
            .map_err(|error| format!("/bin/sh, which watches over it, cannot be started: {error}"))?;
        command.process_group(watchdog.id().map_or(0, |pid| pid as i32));
        match command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn() {
            Ok(child) => Ok(Self { child, watchdog }),
            Err(error) => {
                signal_group(&watchdog, Signal::KILL);
                Err(format!("`{program}` cannot be started: {error}; check `command` and PATH"))
            }
        }
    }

    /// Call it once the server's input is closed.
    pub async fn stop(mut self) {
        if timeout(GRACE, self.child.wait()).await.is_err() {
            signal_group(&self.watchdog, Signal::TERM);
            let _ = timeout(GRACE, self.child.wait()).await;
        }
        signal_group(&self.watchdog, Signal::KILL);
        let _ = self.child.kill().await;
        let _ = self.watchdog.wait().await;
    }
}

/// The leader has not been waited for, so its id cannot have passed to another group.
fn signal_group(leader: &Child, signal: Signal) {
    if let Some(group) = leader.id().and_then(|pid| Pid::from_raw(pid as i32)) {
        let _ = kill_process_group(group, signal);
    }
}
