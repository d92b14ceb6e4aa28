//! The system calls that a worker may not make.

use std::{collections::BTreeMap, io};

use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

const FCHMODAT2: i64 = 452;

/// Landlock does not govern a file's mode or times, and seccomp cannot tell the worker's files from others. Common tools
/// stop if these fail, so they succeed and do nothing.
const IGNORED: &[i64] = &[
    libc::SYS_fchmod,
    libc::SYS_fchmodat,
    FCHMODAT2,
    libc::SYS_utimensat,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chmod,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utime,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_utimes,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_futimesat,
];

#[rustfmt::skip]
const DENIED: &[i64] = &[
    // The rest of what is known of a file, and watching it.
    libc::SYS_fchown, libc::SYS_fchownat, libc::SYS_setxattr, libc::SYS_lsetxattr, libc::SYS_fsetxattr, libc::SYS_removexattr,
    libc::SYS_lremovexattr, libc::SYS_fremovexattr, libc::SYS_inotify_add_watch, libc::SYS_fanotify_init,
    #[cfg(target_arch = "x86_64")] libc::SYS_chown,
    #[cfg(target_arch = "x86_64")] libc::SYS_lchown,
    // What the same user's processes share.
    libc::SYS_shmat, libc::SYS_shmctl, libc::SYS_msgsnd, libc::SYS_msgrcv, libc::SYS_msgctl,
    libc::SYS_semget, libc::SYS_semop, libc::SYS_semtimedop, libc::SYS_semctl, libc::SYS_mq_open, libc::SYS_mq_unlink,
    libc::SYS_add_key, libc::SYS_request_key, libc::SYS_keyctl, libc::SYS_syslog, libc::SYS_perf_event_open, libc::SYS_bpf,
    // Listening takes a port with no `bind`, and a ring makes sockets out of seccomp's sight.
    libc::SYS_listen, libc::SYS_io_uring_setup,
];

type Rules = BTreeMap<i64, Vec<SeccompRule>>;

/// Memory that no process has mapped is in no count of theirs. Libraries do without these where a kernel lacks them.
pub(super) fn deny_uncounted_memory() -> io::Result<()> {
    apply(
        always(&[libc::SYS_memfd_create, libc::SYS_memfd_secret, libc::SYS_shmget, libc::SYS_msgget]),
        libc::ENOSYS,
    )
}

/// Those that Landlock leaves.
pub(super) fn close_gaps() -> io::Result<()> {
    apply(always(IGNORED), 0)?;
    apply(denied().map_err(io::Error::other)?, libc::EPERM)
}

/// For a command that keeps the user's terminal: typing into that, and the kernel's keyrings.
pub(super) fn deny_reaching_out() -> io::Result<()> {
    let request = |number| {
        SeccompRule::new(vec![SeccompCondition::new(1, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, number)?])
    };
    let mut denied = always(&[libc::SYS_add_key, libc::SYS_request_key, libc::SYS_keyctl]);
    let typing: Result<_, _> = [libc::TIOCSTI as _, libc::TIOCLINUX as _].into_iter().map(request).collect();
    denied.insert(libc::SYS_ioctl, typing.map_err(io::Error::other)?);
    apply(denied, libc::EPERM)
}

fn always(calls: &[i64]) -> Rules {
    calls.iter().map(|&call| (call, Vec::new())).collect()
}

fn apply(rules: Rules, errno: i32) -> io::Result<()> {
    let compiled = std::env::consts::ARCH.try_into().and_then(|architecture| {
        SeccompFilter::new(rules, SeccompAction::Allow, SeccompAction::Errno(errno as u32), architecture)?
            .try_into()
    });
    let program: BpfProgram = compiled.map_err(io::Error::other)?;
    seccompiler::apply_filter(&program).map_err(|error| io::Error::other(format!("seccomp: {error}")))
}

fn denied() -> Result<Rules, seccompiler::BackendError> {
    let when = |argument, comparison, value: i32| {
        SeccompRule::new(vec![SeccompCondition::new(
            argument,
            SeccompCmpArgLen::Dword,
            comparison,
            value as u64,
        )?])
    };
    let has = |argument, flag: i32| when(argument, SeccompCmpOp::MaskedEq(flag as u64), flag);
    let is_datagram = |kind| when(1, SeccompCmpOp::MaskedEq(0xf), kind);
    let mut denied = always(DENIED);
    denied.extend([
        // These connect with no `connect`, which is where Landlock looks at the port.
        (libc::SYS_sendto, vec![has(3, libc::MSG_FASTOPEN)?]),
        (libc::SYS_sendmsg, vec![has(2, libc::MSG_FASTOPEN)?]),
        (libc::SYS_sendmmsg, vec![has(3, libc::MSG_FASTOPEN)?]),
        // One of such a pair can be sent from to any named socket.
        (
            libc::SYS_socketpair,
            vec![
                when(0, SeccompCmpOp::Ne, libc::AF_UNIX)?,
                is_datagram(libc::SOCK_DGRAM)?,
                is_datagram(libc::SOCK_RAW)?,
            ],
        ),
        // On any process but itself.
        (libc::SYS_prlimit64, vec![when(0, SeccompCmpOp::Ne, 0)?]),
        (libc::SYS_setpriority, vec![when(0, SeccompCmpOp::Ne, 0)?, when(1, SeccompCmpOp::Ne, 0)?]),
    ]);
    Ok(denied)
}
