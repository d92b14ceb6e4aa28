//! Runs a command in a [`Room`], made of the kernel's namespaces.
//!
//! Landlock cannot hide one file in a folder that may be written. bubblewrap can, but it cannot hide that file again when
//! an editor outside saves it by renaming, which takes the mount away; the first process here does.
#![expect(unsafe_code, reason = "`fork`, `unshare` and `mount_setattr` have no safe form")]

use std::{
    env,
    ffi::CString,
    fs, io,
    os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, symlink},
        process::CommandExt,
    },
    path::{Path, PathBuf},
    process::Command,
    sync::{Arc, atomic::AtomicBool},
};

use landlock::{Ruleset, RulesetAttr, Scope};
use rustix::{
    event::{PollFd, PollFlags, Timespec, poll},
    fs::inotify::{self, CreateFlags, WatchFlags},
    mount::{
        MountFlags, MountPropagationFlags, UnmountFlags, mount, mount_bind_recursive, mount_change, unmount,
    },
    process::{self, DumpableBehavior, Pid, Signal, WaitOptions, WaitStatus},
    thread::{self, CapabilitySet, CapabilitySets, UnshareFlags},
};
use signal_hook::consts::{SIGINT, SIGQUIT};

use super::room::{Access, Room};

const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
/// What stands over a hidden file, inside the room.
const COVER: &str = "/run/hidden";
/// How often ended processes are looked for.
const PACE: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

/// Returns the command's exit status. The process must have no other thread.
pub(super) fn run(room: &Room, argv: &[String]) -> io::Result<u8> {
    let (user, group) = (process::getuid().as_raw(), process::getgid().as_raw());
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    super::inside::close_inherited()?;
    for signal in [SIGINT, SIGQUIT] {
        signal_hook::flag::register(signal, Arc::<AtomicBool>::default())?;
    }
    // SAFETY: the table of files is not among what is unshared.
    unsafe {
        thread::unshare_unsafe(
            UnshareFlags::NEWUSER | UnshareFlags::NEWNS | UnshareFlags::NEWPID | UnshareFlags::NEWIPC,
        )
    }?;
    for (file, text) in [
        ("setgroups", "deny".to_owned()),
        ("uid_map", format!("{user} {user} 1")),
        ("gid_map", format!("{group} {group} 1")),
    ] {
        fs::write(Path::new("/proc/self").join(file), text)?;
    }
    // SAFETY: there is no other thread, so the child has a whole copy of this process.
    match Pid::from_raw(unsafe { libc::fork() }.max(0)) {
        Some(first) => Ok(rustix::io::retry_on_intr(|| process::waitpid(Some(first), WaitOptions::empty()))?
            .map_or(1, |(_, status)| code(status))),
        None if process::getpid().is_init() => first_process(room, argv, user == 0),
        None => Err(io::Error::last_os_error()),
    }
}

fn code(status: WaitStatus) -> u8 {
    status.exit_status().unwrap_or(128 + status.terminating_signal().unwrap_or_default()) as u8
}

/// When it ends, the kernel ends all the others.
fn first_process(room: &Room, argv: &[String], is_root: bool) -> io::Result<u8> {
    process::set_parent_process_death_signal(Some(Signal::KILL))?;
    let (folder, hidden) =
        (env::current_dir()?, Vec::from_iter(room.hidden_files().map(|(shown, _)| shown.clone())));
    build(room, is_root)?;
    // It keeps its capabilities, so nothing may look into it.
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?;
    let mut command = Command::new(&argv[0]);
    command
        .args(&argv[1..])
        .current_dir(if folder.is_dir() { folder } else { room.home.clone() })
        .env("TMPDIR", "/tmp");
    // SAFETY: there is no other thread, so the child may do all that this process could.
    let child = unsafe { command.pre_exec(give_up_power) }.spawn();
    let child = Pid::from_child(
        &child.map_err(|error| io::Error::other(format!("`{}` cannot be started: {error}", argv[0])))?,
    );
    let changes = inotify::init(CreateFlags::CLOEXEC | CreateFlags::NONBLOCK)?;
    for folder in hidden.iter().filter_map(|file| file.parent()) {
        inotify::add_watch(&changes, folder, WatchFlags::MOVED_TO | WatchFlags::CREATE)?;
    }
    loop {
        while let Some((pid, status)) = process::wait(WaitOptions::NOHANG)? {
            if pid == child {
                return Ok(code(status));
            }
        }
        if poll(&mut [PollFd::new(&changes, PollFlags::IN)], Some(&PACE)) == Ok(1) {
            let _ = rustix::io::read(&changes, &mut [0; 4096]);
            let is_bare = |file: &&PathBuf| {
                file.symlink_metadata().is_ok_and(|it| it.is_file() && it.permissions().mode() & 0o777 != 0)
            };
            hidden.iter().filter(is_bare).try_for_each(|file| bind(COVER.as_ref(), file, true))?;
        }
    }
}

fn give_up_power() -> io::Result<()> {
    thread::set_no_new_privs(true)?;
    let none = CapabilitySet::empty();
    thread::set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    // Sockets with no file belong to the network, which it shares. An older kernel cannot keep it from those.
    Ruleset::default()
        .scope(Scope::AbstractUnixSocket)
        .and_then(|it| it.create()?.restrict_self())
        .map_err(io::Error::other)?;
    super::syscalls::deny_reaching_out()
}

fn build(room: &Room, is_root: bool) -> io::Result<()> {
    let terminal = fs::read_link("/proc/self/fd/0").ok().filter(|it| it.starts_with("/dev/pts"));
    let kinds: Vec<_> = room.paths.values().map(|(real, _)| real.is_dir()).collect();
    let under = |top: &str, path: &Path| Path::new(top).join(path.strip_prefix("/").unwrap_or(path));
    mount_change("/", MountPropagationFlags::DOWNSTREAM | MountPropagationFlags::REC)?;
    fresh("/tmp".as_ref())?;
    fs::create_dir("/tmp/old")?;
    process::pivot_root("/tmp", "/tmp/old")?;
    env::set_current_dir("/")?;
    for folder in ["/", "/tmp", "/var/tmp", "/dev/shm"].map(Path::new).into_iter().chain([&*room.home]) {
        fresh(&under("/new", folder))?;
    }
    for folder in ["/new/proc", "/new/dev/pts", "/new/run", "/nothing"] {
        fs::create_dir_all(folder)?;
    }
    mount("proc", "/new/proc", "proc", MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC, None)?;
    // These take root's word without any capability.
    for part in ["sys", "sysrq-trigger", "irq", "bus"]
        .map(|it| Path::new("/new/proc").join(it))
        .iter()
        .filter(|it| is_root && it.exists())
    {
        bind(part, part, true)?;
    }
    mount(
        "devpts",
        "/new/dev/pts",
        "devpts",
        MountFlags::NOSUID | MountFlags::NOEXEC,
        c"newinstance,ptmxmode=0666,mode=620",
    )?;
    let devices = DEVICES
        .iter()
        .map(|name| (Path::new("/dev").join(name), *name))
        .chain(terminal.map(|it| (it, "console")));
    for (real, name) in devices.filter(|(real, _)| under("/old", real).exists()) {
        fs::write(Path::new("/new/dev").join(name), "")?;
        bind(&under("/old", &real), &Path::new("/new/dev").join(name), true)?;
    }
    for (name, target) in [
        ("ptmx", "pts/ptmx"),
        ("fd", "/proc/self/fd"),
        ("stdin", "fd/0"),
        ("stdout", "fd/1"),
        ("stderr", "fd/2"),
    ] {
        symlink(target, Path::new("/new/dev").join(name))?;
    }
    let cover = under("/new", COVER.as_ref());
    fs::write(&cover, "")?;
    [&cover, Path::new("/nothing")]
        .iter()
        .try_for_each(|it| fs::set_permissions(it, fs::Permissions::from_mode(0o0)))?;
    for ((shown, (real, access)), is_folder) in room.paths.iter().zip(kinds) {
        let (source, target) = (under("/old", real), under("/new", shown));
        let made = match target.symlink_metadata() {
            Ok(it) if it.is_symlink() => continue,
            Ok(_) => Ok(()),
            Err(_) if is_folder => fs::create_dir_all(&target),
            Err(_) => {
                fs::create_dir_all(target.parent().unwrap_or(&target)).and_then(|()| fs::write(&target, ""))
            }
        };
        let shown = made.and_then(|()| match access {
            Access::Read | Access::Write => bind(&source, &target, *access == Access::Read),
            Access::Copy => fs::copy(&source, &target).map(drop),
            Access::None => bind(if is_folder { "/nothing".as_ref() } else { &cover }, &target, true),
        });
        match shown {
            // It is inside something that is hidden, or is gone.
            Err(error)
                if matches!(error.kind(), io::ErrorKind::ReadOnlyFilesystem | io::ErrorKind::NotFound)
                    && !target.exists() => {}
            shown => shown.map_err(|error| io::Error::other(format!("{}: {error}", real.display())))?,
        }
    }
    env::set_current_dir("/new")?;
    process::pivot_root(".", ".")?;
    unmount(".", UnmountFlags::DETACH)?;
    env::set_current_dir("/")?;
    restrict("/".as_ref(), 0)
}

fn fresh(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    Ok(mount("tmpfs", folder, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, c"mode=0755")?)
}

fn bind(source: &Path, target: &Path, is_read_only: bool) -> io::Result<()> {
    mount_bind_recursive(source, target)?;
    if is_read_only { restrict(target, libc::AT_RECURSIVE) } else { Ok(()) }
}

/// Makes a mount read-only.
fn restrict(target: &Path, flags: i32) -> io::Result<()> {
    let path = CString::new(target.as_os_str().as_bytes())?;
    let change =
        libc::mount_attr { attr_set: libc::MOUNT_ATTR_RDONLY, attr_clr: 0, propagation: 0, userns_fd: 0 };
    // SAFETY: both pointers outlive the call, and the size is that of the structure.
    match unsafe {
        libc::syscall(
            libc::SYS_mount_setattr,
            libc::AT_FDCWD,
            path.as_ptr(),
            flags,
            &raw const change,
            size_of_val(&change),
        )
    } {
        0 => Ok(()),
        _ => Err(io::Error::last_os_error()),
    }
}
