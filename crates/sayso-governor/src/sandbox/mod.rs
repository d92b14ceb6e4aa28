//! Runs a command worker, confined; or a coding agent, in a [`room`].
//!
//! ```text
//! sayso run ─► sayso worker ─► [bwrap ─►] sayso worker --inside, which confines itself and becomes the command
//! ```
//!
//! Each arrow is a socket that carries the [`Spec`]. The supervisor in the middle is outside the sandbox. It owns the
//! worker's folder and every process that the worker starts, and ends them when its socket closes, however that comes about.

#[cfg(target_os = "linux")]
mod bubblewrap;
mod inside;
#[cfg(target_os = "linux")]
mod landlock;
#[cfg(target_os = "linux")]
mod namespaces;
mod processes;
pub mod room;
#[cfg(target_os = "linux")]
mod sockets;
mod supervisor;
#[cfg(target_os = "linux")]
mod syscalls;
mod view;

use std::{
    io,
    os::fd::OwnedFd,
    path::{Path, PathBuf},
    process::{ExitCode, Stdio},
};

use sayso_core::{Problem, config::Sandbox};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use tokio::{
    io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader},
    net::UnixStream,
    process::Command,
};
use tokio_util::sync::CancellationToken;

pub(crate) use self::view::View;
use crate::Site;

/// The hidden command of `sayso` that leads to [`main`].
const COMMAND: &str = "worker";
const MAX_LINE: u64 = 4096;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) enum Confinement {
    /// With its program.
    Bubblewrap(PathBuf),
    #[default]
    Landlock,
    Off,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Spec {
    pub confinement: Confinement,
    /// The one that it may connect to.
    pub port: u16,
    /// Empty only to try the sandbox out.
    pub argv: Vec<String>,
    pub env: Vec<(String, String)>,
    pub context: Value,
    /// Each with its name in the worker's folder.
    pub files: Vec<(PathBuf, PathBuf)>,
    /// Read-only: where each is shown, and where it really is.
    pub visible: Vec<(PathBuf, PathBuf)>,
    pub memory_mib: u32,
}

/// How a worker ended. The words are the supervisor's.
#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Verdict {
    Exited(i32),
    Killed(i32),
    NotStarted(String),
    OverLimit(String),
    Stopped,
}

/// Either stage of `sayso worker`. It must be called before the process has any other thread.
pub fn main(is_inside: bool) -> ExitCode {
    if is_inside { inside::main() } else { supervisor::main() }
}

/// `sayso confine`: runs a command in the room that the file `plan` describes. The process must have no other thread.
pub fn confine(plan: &Path, argv: &[String]) -> ExitCode {
    #[cfg(target_os = "linux")]
    let ran = std::fs::read(plan).and_then(|plan| namespaces::run(&serde_json::from_slice(&plan)?, argv));
    #[cfg(not(target_os = "linux"))]
    let ran: io::Result<u8> =
        Err(io::Error::other(format!("{} needs Linux to run {argv:?}", plan.display())));
    ran.map(ExitCode::from).unwrap_or_else(|error| {
        let help = "\n  help: it needs Linux 5.12 or later, with user namespaces allowed; on Ubuntu, give sayso an AppArmor profile with `userns`";
        eprintln!("error: the sandbox did not start: {error}{}", if error.raw_os_error().is_some() { help } else { "" });
        ExitCode::from(2)
    })
}

impl Confinement {
    /// The first that works here, of those that the config allows. Bubblewrap hides more, so it comes first.
    pub async fn find(site: &Site) -> Result<Self, Problem> {
        let mut faults = Vec::new();
        for kind in [Sandbox::Bubblewrap, Sandbox::Landlock]
            .into_iter()
            .filter(|&kind| site.sandbox.is_none_or(|it| it == kind))
        {
            let confinement = if kind == Sandbox::Landlock {
                Some(Self::Landlock)
            } else {
                view::on_path("bwrap").map(Self::Bubblewrap)
            };
            let Some(confinement) = confinement else {
                faults.push(format!("{kind}: `bwrap` is not on PATH"));
                continue;
            };
            let visible = View::of_system(&site.hidden).into_paths();
            let trial = Spec {
                confinement: confinement.clone(),
                port: site.port,
                visible,
                memory_mib: u32::MAX,
                ..Spec::default()
            };
            match trial.run(&site.program, 0, None, &CancellationToken::new()).await {
                Ok((Verdict::Exited(0), _)) => return Ok(confinement),
                Ok((Verdict::NotStarted(why), _)) => faults.push(format!("{kind}: {why}")),
                Ok((other, _)) => faults.push(format!("{kind}: {other:?}")),
                Err(error) => faults.push(format!("{kind}: {error}")),
            }
        }
        if site.sandbox == Some(Sandbox::Off) {
            log::warn!(
                "THE SANDBOX IS OFF: a command worker can reach all that you can, sayso's store included"
            );
            return Ok(Self::Off);
        }
        Err(Problem::error(format!("a command worker needs a sandbox, and none works here ({})", faults.join("; ")))
            .help("install bubblewrap, or use Linux 6.12 or later; or, to run it unconfined, apply `sandbox = \"off\"` in sayso.toml"))
    }
}

impl Spec {
    /// Returns once every process is gone, with what the worker printed. More than `most` bytes stop it. With a `label`
    /// its stderr is logged.
    pub async fn run(
        &self,
        supervisor: &Path,
        most: usize,
        label: Option<&str>,
        stop: &CancellationToken,
    ) -> io::Result<(Verdict, Vec<u8>)> {
        let (mut control, theirs) = UnixStream::pair()?;
        let theirs = theirs.into_std()?;
        theirs.set_nonblocking(false)?;
        let mut child = Command::new(supervisor)
            .arg(COMMAND)
            .env_clear()
            .env("TMPDIR", std::env::temp_dir())
            .stdin(OwnedFd::from(theirs))
            .stdout(Stdio::piped())
            .stderr(if label.is_some() { Stdio::piped() } else { Stdio::null() })
            .spawn()?;
        let (stdout, stderr, mut output) = (child.stdout.take(), child.stderr.take(), Vec::new());
        control.write_all((serde_json::to_string(self)? + "\n").as_bytes()).await?;
        let collect = async {
            if let Some(stdout) = stdout {
                stop.run_until_cancelled(stdout.take(most as u64 + 1).read_to_end(&mut output)).await;
            }
            if stop.is_cancelled() || output.len() > most {
                let _ = control.shutdown().await;
            }
            let mut verdict = Vec::new();
            control.read_to_end(&mut verdict).await.map(|_| verdict)
        };
        let show = async {
            let (mut stderr, mut line) = (stderr.map(BufReader::new)?, Vec::new());
            while (&mut stderr).take(MAX_LINE).read_until(b'\n', &mut line).await.ok()? > 0 {
                log::info!(target: "server", "[{}] {}", label?, String::from_utf8_lossy(&line).trim_end());
                line.clear();
            }
            Some(())
        };
        let (verdict, _) = tokio::join!(collect, show);
        child.wait().await?;
        let verdict =
            serde_json::from_slice(&verdict?).map_err(|_| io::Error::other("its supervisor was killed"))?;
        Ok((if output.len() > most { Verdict::Stopped } else { verdict }, output))
    }

    /// From stdin, which is then the way back to whoever sent it.
    fn receive() -> io::Result<(Self, std::os::unix::net::UnixStream)> {
        use std::{io::BufRead, os::fd::AsFd};
        let (mut line, stdin) = (String::new(), io::stdin());
        stdin.lock().read_line(&mut line)?;
        Ok((serde_json::from_str(&line)?, stdin.as_fd().try_clone_to_owned()?.into()))
    }
}
