//! A worker's processes. On Linux each that loses its parent becomes the supervisor's child, so none can slip away.

use std::{
    fs, io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
    process::Command,
};

use rustix::process::{Pid, Signal, WaitOptions, getpid, kill_process, kill_process_group, wait};

use super::Verdict;

/// Dropping it kills them all.
pub(super) struct Family {
    first: Pid,
    has_ended: bool,
    /// Readable once the first has ended.
    exit: Option<OwnedFd>,
}

impl Family {
    /// `command` must lead a process group of its own.
    pub fn start(mut command: Command) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        {
            rustix::process::set_child_subreaper(Some(getpid()))?;
            fs::metadata("/proc/thread-self/children")
                .map_err(|_| io::Error::other("this kernel does not list a process's children in /proc"))?;
        }
        let first = Pid::from_child(&command.spawn()?);
        #[cfg(target_os = "linux")]
        let exit = rustix::process::pidfd_open(first, rustix::process::PidfdFlags::empty()).ok();
        #[cfg(not(target_os = "linux"))]
        let exit = None;
        Ok(Self { first, has_ended: false, exit })
    }

    pub fn exit(&self) -> Option<BorrowedFd<'_>> {
        self.exit.as_ref().map(AsFd::as_fd)
    }

    /// How the first ended, if it has.
    pub fn reap(&mut self) -> Option<Verdict> {
        let (_, status) =
            std::iter::from_fn(|| wait(WaitOptions::NOHANG).ok()?).find(|(pid, _)| *pid == self.first)?;
        self.has_ended = true;
        Some(
            status
                .exit_status()
                .map_or(Verdict::Killed(status.terminating_signal().unwrap_or_default()), Verdict::Exited),
        )
    }

    /// How many there are, and the MiB of memory that they hold, files aside.
    pub fn census(&self) -> (usize, u64) {
        let (mut pending, mut count, mut kib) = (children(getpid()), 0, 0);
        while let Some(pid) = pending.pop() {
            let status = fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
            let held = status
                .lines()
                .filter(|line| ["RssAnon:", "RssShmem:", "VmSwap:"].iter().any(|it| line.starts_with(it)));
            kib += held.filter_map(|line| line.split_whitespace().nth(1)?.parse::<u64>().ok()).sum::<u64>();
            count += 1;
            pending.extend(children(pid));
        }
        (count, kib >> 10)
    }
}

impl Drop for Family {
    /// Only this process's own children are signalled: until they are waited for, their ids cannot pass to others.
    fn drop(&mut self) {
        if !self.has_ended {
            let _ = kill_process_group(self.first, Signal::KILL);
        }
        loop {
            for child in children(getpid()) {
                let _ = kill_process(child, Signal::KILL);
            }
            match wait(WaitOptions::NOHANG) {
                Ok(Some(_)) => while let Ok(Some(_)) = wait(WaitOptions::NOHANG) {},
                Ok(None) => std::thread::yield_now(),
                Err(_) => return,
            }
        }
    }
}

fn children(parent: Pid) -> Vec<Pid> {
    let threads = fs::read_dir(format!("/proc/{parent}/task")).into_iter().flatten().flatten();
    let listed: String =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    listed.split_whitespace().filter_map(|pid| Pid::from_raw(pid.parse().ok()?)).collect()
}
