//! A sandbox that needs no privilege and no other program: Landlock, with seccomp for what that leaves open.

use std::{collections::BTreeMap, error::Error, io, os::fd::OwnedFd, path::Path};

use landlock::{
    ABI, Access, AccessFs, AccessNet, CompatLevel, Compatible, NetPort, Ruleset, RulesetAttr,
    RulesetCreatedAttr, Scope, path_beneath_rules,
};
use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter, SeccompRule,
};

use super::{Spec, sockets};

/// The first that keeps a worker from signalling its supervisor.
const NEEDED: ABI = ABI::V6;
const DEVICES: [&str; 4] = ["/dev/null", "/dev/zero", "/dev/random", "/dev/urandom"];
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
    libc::SYS_shmget, libc::SYS_shmat, libc::SYS_shmctl, libc::SYS_msgget, libc::SYS_msgsnd, libc::SYS_msgrcv, libc::SYS_msgctl,
    libc::SYS_semget, libc::SYS_semop, libc::SYS_semtimedop, libc::SYS_semctl, libc::SYS_mq_open, libc::SYS_mq_unlink,
    libc::SYS_add_key, libc::SYS_request_key, libc::SYS_keyctl, libc::SYS_syslog, libc::SYS_perf_event_open, libc::SYS_bpf,
    // Listening takes a port with no `bind`, and a ring makes sockets out of seccomp's sight.
    libc::SYS_listen, libc::SYS_io_uring_setup,
];

/// Confines this process and all that it starts. Returns where its requests for sockets arrive.
pub(super) fn confine(spec: &Spec, folder: &Path) -> io::Result<OwnedFd> {
    restrict(spec, folder)
        .map_err(|error| io::Error::other(format!("this system lacks Landlock's sixth version ({error})")))?;
    // With no new privileges, which is now set, not even root gets them back.
    let none = CapabilitySet::empty();
    set_capabilities(None, CapabilitySets { effective: none, permitted: none, inheritable: none })?;
    filter().map_err(|error| io::Error::other(format!("seccomp: {error}")))?;
    sockets::intercept()
}

fn restrict(spec: &Spec, folder: &Path) -> Result<(), landlock::RulesetError> {
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_all(NEEDED))?
        .handle_access(AccessNet::from_all(NEEDED))?
        .scope(Scope::from_all(NEEDED))?
        .create()?
        .add_rules(path_beneath_rules(
            spec.visible.iter().map(|(_, real)| real),
            AccessFs::from_read(NEEDED),
        ))?
        .add_rules(path_beneath_rules(DEVICES, AccessFs::ReadFile | AccessFs::WriteFile))?
        .add_rules(path_beneath_rules([folder], AccessFs::from_all(NEEDED)))?
        .add_rule(NetPort::new(spec.port, AccessNet::ConnectTcp))?
        .restrict_self()
        .map(drop)
}

fn filter() -> Result<(), Box<dyn Error>> {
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
    let always = |calls: &[i64]| BTreeMap::from_iter(calls.iter().map(|&call| (call, Vec::new())));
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
    for (rules, errno) in [(always(IGNORED), 0), (denied, libc::EPERM)] {
        let filter = SeccompFilter::new(
            rules,
            SeccompAction::Allow,
            SeccompAction::Errno(errno as u32),
            std::env::consts::ARCH.try_into()?,
        )?;
        seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?;
    }
    Ok(())
}
