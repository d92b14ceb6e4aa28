//! The stage that confines itself, and then becomes the worker's command.

use std::{
    convert::Infallible,
    env,
    fs::File,
    io::{self, IoSlice, Write},
    mem::MaybeUninit,
    net::{Ipv4Addr, TcpListener},
    os::{
        fd::{AsFd, OwnedFd},
        unix::{net::UnixStream, process::CommandExt},
    },
    path::Path,
    process::{Command, ExitCode},
};

use rustix::{
    net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg},
    process::{Resource, Rlimit, getrlimit, setrlimit},
};

use super::{Confinement, Spec};

pub(super) const CONTEXT: &str = "context.json";
pub(super) const TEMPORARY: &str = ".tmp";
/// The first byte to the supervisor. After the one may come the number of an error in `exec`, and after the other a line.
pub(super) const READY: u8 = b'+';
pub(super) const FAULT: u8 = b'-';

pub(super) fn main() -> ExitCode {
    let Ok((spec, mut supervisor)) = Spec::receive() else { return ExitCode::from(2) };
    let _ = match confine(&spec, &supervisor).map(|()| spec.argv.split_first()) {
        Ok(None) => return ExitCode::SUCCESS,
        Ok(Some((program, args))) => {
            let Err(error) = become_command(&spec, program, args);
            supervisor.write_all(&[error.raw_os_error().unwrap_or_default() as u8])
        }
        Err(error) => writeln!(supervisor, "{}{error}", char::from(FAULT)),
    };
    ExitCode::FAILURE
}

fn confine(spec: &Spec, supervisor: &UnixStream) -> io::Result<()> {
    #[cfg(target_os = "linux")]
    {
        close_inherited()?;
        rustix::process::set_parent_process_death_signal(Some(rustix::process::Signal::KILL))?;
        if spec.confinement != Confinement::Off {
            super::syscalls::deny_uncounted_memory()?;
        }
    }
    let door: Option<OwnedFd> = match spec.confinement {
        Confinement::Off => None,
        // In the sandbox's own network, where there is nothing else.
        Confinement::Bubblewrap(_) => Some(TcpListener::bind((Ipv4Addr::LOCALHOST, spec.port))?.into()),
        #[cfg(target_os = "linux")]
        Confinement::Landlock => Some(super::landlock::confine(spec, &env::current_dir()?)?),
        #[cfg(not(target_os = "linux"))]
        Confinement::Landlock => return Err(io::Error::other("it is only in Linux")),
    };
    let (mut space, sent) = (
        [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))],
        Vec::from_iter(door.iter().map(AsFd::as_fd)),
    );
    let mut control = SendAncillaryBuffer::new(&mut space);
    if !sent.is_empty() {
        control.push(SendAncillaryMessage::ScmRights(&sent));
    }
    Ok(sendmsg(supervisor, &[IoSlice::new(&[READY])], &mut control, SendFlags::empty()).map(drop)?)
}

fn become_command(spec: &Spec, program: &str, args: &[String]) -> io::Result<Infallible> {
    let folder = env::current_dir()?;
    let beside = Path::new(program).parent().filter(|folder| folder.is_absolute()).unwrap_or(&folder);
    let mut command = Command::new(program);
    command.args(args).stdin(File::open(CONTEXT)?).env_clear();
    command.env("PATH", format!("{}:/usr/local/bin:/usr/bin:/bin", beside.display())).env("LANG", "C.UTF-8");
    command.env("HOME", &folder).env("TMPDIR", folder.join(TEMPORARY)).envs(spec.env.iter().cloned());
    // The supervisor holds the limit, and can say so. This only bounds what one process takes between two of its counts.
    for (resource, most) in
        [(Resource::Core, 0), (Resource::Data, (2 * u64::from(spec.memory_mib) + 1024) << 20)]
    {
        let most = Some(getrlimit(resource).maximum.map_or(most, |it| it.min(most)));
        setrlimit(resource, Rlimit { current: most, maximum: most })?;
    }
    Err(command.exec())
}

/// Whoever started sayso may have left files open for it, and no sandbox covers a file that is already open.
#[cfg(target_os = "linux")]
#[expect(unsafe_code, reason = "no library offers this call")]
pub(super) fn close_inherited() -> io::Result<()> {
    // SAFETY: it takes no pointer, and closes nothing before the next `exec`.
    match unsafe { libc::syscall(libc::SYS_close_range, 3, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
