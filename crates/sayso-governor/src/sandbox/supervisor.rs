//! The process that watches over one worker, from outside its sandbox.

use std::{
    fs,
    io::{self, BufRead, BufReader, IoSliceMut, Read, Write},
    mem::MaybeUninit,
    os::{
        fd::OwnedFd,
        unix::{fs::PermissionsExt, net::UnixStream, process::CommandExt},
    },
    path::Path,
    process::{Command, ExitCode},
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    net::{RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, recvmsg},
};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use super::{COMMAND, Confinement, Spec, Verdict, inside, processes::Family};

/// How often the worker's memory and processes are counted.
const PACE: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };
const MAX_PROCESSES: usize = 512;

pub(super) fn main() -> ExitCode {
    let Ok((spec, mut governor)) = Spec::receive() else {
        eprintln!("sayso: this command is only for `sayso run` to start");
        return ExitCode::from(2);
    };
    // The worker is to have no terminal, and a signal to the governor's group must leave this process to clear up.
    let _ = rustix::process::setsid();
    let verdict = tempfile::Builder::new()
        .prefix("sayso-worker-")
        .permissions(fs::Permissions::from_mode(0o700))
        .tempdir()
        .and_then(|folder| {
            let verdict = supervise(&spec, &folder.path().canonicalize()?, &governor);
            make_removable(folder.path());
            verdict
        });
    let verdict = verdict.unwrap_or_else(|error| Verdict::NotStarted(error.to_string()));
    let _ = governor.write_all(&serde_json::to_vec(&verdict).unwrap_or_default());
    ExitCode::SUCCESS
}

fn supervise(spec: &Spec, folder: &Path, governor: &UnixStream) -> io::Result<Verdict> {
    let (work, is_signalled) = (folder.join("work"), Arc::new(AtomicBool::new(false)));
    for signal in [SIGTERM, SIGINT, SIGHUP] {
        signal_hook::flag::register(signal, is_signalled.clone())?;
    }
    fs::create_dir_all(work.join(inside::TEMPORARY))?;
    for (source, target) in spec.files.iter().map(|(source, name)| (source, work.join(name))) {
        target.parent().map_or(Ok(()), fs::create_dir_all).and_then(|()| copy(source, &target))?;
    }
    fs::write(work.join(inside::CONTEXT), spec.context.to_string())?;
    fs::write(work.join("returns.json"), spec.context["returns"].to_string())?;

    let (mut channel, theirs) = UnixStream::pair()?;
    let mut command = match &spec.confinement {
        #[cfg(target_os = "linux")]
        Confinement::Bubblewrap(program) => super::bubblewrap::command(program, spec, &work)?,
        _ => Command::new(std::env::current_exe()?),
    };
    // A trial has no command, so all that it prints is the sandbox's own.
    let complaints = folder.join("complaints");
    if spec.argv.is_empty() {
        command.stderr(fs::File::create(&complaints)?);
    }
    command.args([COMMAND, "--inside"]).current_dir(&work).stdin(OwnedFd::from(theirs)).process_group(0);
    let mut family = Family::start(command)?;
    let sent = channel.write_all((serde_json::to_string(spec)? + "\n").as_bytes());
    let door = sent.and_then(|()| await_start(&mut channel)).map_err(|error| {
        let said = fs::read_to_string(&complaints).unwrap_or_default();
        said.lines().next().map_or(error, io::Error::other)
    })?;
    #[cfg(target_os = "linux")]
    if let (Some(door), port, is_listener) = (door, spec.port, spec.confinement != Confinement::Landlock) {
        std::thread::spawn(move || {
            if is_listener { super::bubblewrap::bridge(door, port) } else { super::sockets::hand_out(door) }
        });
    }
    loop {
        let mut events =
            Vec::from_iter(family.exit().map(|exit| PollFd::from_borrowed_fd(exit, PollFlags::IN)));
        events.push(PollFd::new(governor, PollFlags::IN));
        let is_left = poll(&mut events, Some(&PACE)).is_ok()
            && events.last().is_some_and(|it| !it.revents().is_empty());
        if is_left || is_signalled.load(Ordering::Relaxed) {
            return Ok(Verdict::Stopped);
        }
        if let Some(verdict) = family.reap() {
            return Ok(failed_exec(spec, &channel).unwrap_or(verdict));
        }
        match family.census() {
            (count, _) if count > MAX_PROCESSES => {
                return Ok(Verdict::OverLimit(format!("its worker had over {MAX_PROCESSES} processes")));
            }
            (_, mib) if mib > u64::from(spec.memory_mib) => {
                return Ok(Verdict::OverLimit(format!(
                    "its worker used over {} MiB; `memory_mib` sets that",
                    spec.memory_mib
                )));
            }
            _ => {}
        }
    }
}

/// Returns what the inner stage has handed out for its network, once that is confined.
fn await_start(channel: &mut UnixStream) -> io::Result<Option<OwnedFd>> {
    let (mut first, mut space) = ([0], [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))]);
    let mut control = RecvAncillaryBuffer::new(&mut space);
    recvmsg(&*channel, &mut [IoSliceMut::new(&mut first)], &mut control, RecvFlags::empty())?;
    let door = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut sent) => sent.next(),
        _ => None,
    });
    let mut fault = String::new();
    match first {
        [inside::READY] => Ok(door),
        [inside::FAULT] => Err(BufReader::new(channel)
            .read_line(&mut fault)
            .map_or_else(|error| error, |_| io::Error::other(fault.trim()))),
        _ => Err(io::Error::other("the sandbox ended as it started")),
    }
}

/// Only a number is taken, since by now the worker might be the one who sent it.
fn failed_exec(spec: &Spec, mut channel: &UnixStream) -> Option<Verdict> {
    let mut errno = [0];
    channel.set_nonblocking(true).and_then(|()| channel.read_exact(&mut errno)).ok()?;
    let error = io::Error::from_raw_os_error(errno[0].into());
    Some(Verdict::NotStarted(format!(
        "`{}`: {error}; if it needs other files, name them in `read`",
        spec.argv.first()?
    )))
}

/// A link within a folder is copied as a link, so that it leads to nothing that the sandbox hides.
fn copy(source: &Path, target: &Path) -> io::Result<()> {
    let kind = source.symlink_metadata()?.file_type();
    if kind.is_symlink() {
        std::os::unix::fs::symlink(fs::read_link(source)?, target)
    } else if kind.is_dir() {
        fs::create_dir_all(target)?;
        fs::read_dir(source)?.try_for_each(|entry| {
            entry.and_then(|entry| copy(&entry.path(), &target.join(entry.file_name())))
        })
    } else if kind.is_file() {
        fs::copy(source, target).map(drop)
    } else {
        Ok(())
    }
}

/// A worker can take away the right to empty a folder.
fn make_removable(root: &Path) {
    let mut folders = vec![root.to_owned()];
    while let Some(folder) = folders.pop() {
        let _ = fs::set_permissions(&folder, fs::Permissions::from_mode(0o700));
        let entries = fs::read_dir(folder).into_iter().flatten().flatten();
        folders.extend(
            entries
                .filter(|entry| entry.file_type().is_ok_and(|kind| kind.is_dir()))
                .map(|entry| entry.path()),
        );
    }
}
