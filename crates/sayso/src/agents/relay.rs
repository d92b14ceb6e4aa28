//! Inside `sayso sandbox` there is no store. A hook or a gateway that is started there hands its input to one outside.

use std::{
    io::{self, Read, Write},
    net::Shutdown,
    os::{
        fd::OwnedFd,
        unix::net::{UnixListener, UnixStream},
    },
    path::{Path, PathBuf},
    process::{Command, Stdio},
    sync::Arc,
    thread,
    time::Duration,
};

use serde::{Deserialize, Serialize};

use super::Host;

/// Where it is in every sandbox. Hosts clear the environment of what they start.
pub const SOCKET: &str = "/run/sayso.sock";
/// Ends a hook's answer, since silence is how some hosts are told to go on.
pub const DONE: &[u8] = b"\0";
const MAX_REQUEST: usize = 1024;
const MAX_RUNNING: usize = 64;

/// All that the inside may ask for. It names neither the store nor the caller.
#[derive(Serialize, Deserialize)]
pub enum Request {
    Hook { host: Host, answers_prompts: bool, is_unattended: bool },
    Gateway { server: Option<String> },
}

pub fn is_inside() -> bool {
    Path::new(SOCKET).exists()
}

impl Request {
    /// Copies `input` to the process outside, and its answer to `output`.
    pub fn relay(&self, mut input: impl Read + Send + 'static, mut output: impl Write) -> io::Result<()> {
        let mut socket = UnixStream::connect(SOCKET)?;
        writeln!(socket, "{}", serde_json::to_string(self)?)?;
        let mut sending = socket.try_clone()?;
        thread::spawn(move || {
            copy(&mut input, &mut sending).and_then(|()| sending.shutdown(Shutdown::Write))
        });
        copy(&mut socket, &mut output)
    }
}

/// `io::copy` may splice, which holds a pipe's lock while it waits, and it never flushes.
fn copy(from: &mut impl Read, to: &mut impl Write) -> io::Result<()> {
    let mut buffer = vec![0; 64 << 10];
    while let length @ 1.. = from.read(&mut buffer)? {
        to.write_all(&buffer[..length]).and_then(|()| to.flush())?;
    }
    Ok(())
}

pub struct Outside {
    /// The options that name the config and the store.
    pub options: Vec<String>,
    /// With none, a hook is its host's and a gateway is `agent`'s.
    pub caller: Option<String>,
    /// The sandbox's own plan. A server may be made of files that the agent can write, so it is confined alike.
    pub plan: PathBuf,
}

impl Outside {
    pub fn serve(self, listener: &UnixListener) {
        let outside = Arc::new(self);
        for socket in listener.incoming().flatten().filter(|_| Arc::strong_count(&outside) <= MAX_RUNNING) {
            let outside = outside.clone();
            thread::spawn(move || outside.answer(socket));
        }
    }

    fn answer(&self, mut socket: UnixStream) -> io::Result<()> {
        // A byte at a time, so that the rest is left for the child.
        let (mut line, mut byte) = (Vec::new(), [0]);
        socket.set_read_timeout(Some(Duration::from_secs(5)))?;
        while line.len() < MAX_REQUEST && socket.read_exact(&mut byte).map(|()| byte != *b"\n")? {
            line.extend(byte);
        }
        socket.set_read_timeout(None)?;
        let mut command = Command::new(std::env::current_exe()?);
        let caller = match serde_json::from_slice(&line)? {
            Request::Hook { host, answers_prompts, is_unattended } => {
                command
                    .args(["hook", host.client().name])
                    .args(answers_prompts.then_some("--answer-prompts"));
                command.env(crate::commands::hook::RELAYED, "1");
                command.env(crate::commands::hook::ATTENDED, if is_unattended { "0" } else { "1" });
                host.client().name
            }
            Request::Gateway { server } => {
                command
                    .arg("stdio")
                    .args(server.map(|name| format!("--server={name}")))
                    .env(sayso_mcp::CONFINE, &self.plan);
                "agent"
            }
        };
        command
            .args(["--as", self.caller.as_deref().unwrap_or(caller)])
            .args(&self.options)
            .stderr(Stdio::null());
        let is_hook = command.get_args().next().is_some_and(|it| it == "hook");
        let status = command
            .stdin(OwnedFd::from(socket.try_clone()?))
            .stdout(OwnedFd::from(socket.try_clone()?))
            .status()?;
        socket.write_all(if is_hook && status.success() { DONE } else { b"" })
    }
}
