//! Landlock limits a connection by its port alone, whatever the host. So a worker makes no socket itself: seccomp hands
//! each request to the supervisor, which answers with a TCP socket that is tied to the loopback device.
#![expect(unsafe_code, reason = "no Rust library offers seccomp's notifications without linking libseccomp")]

use std::{
    io,
    os::fd::{AsRawFd, FromRawFd, OwnedFd},
};

use libc::{BPF_ABS, BPF_JEQ, BPF_JGE, BPF_JMP, BPF_K, BPF_LD, BPF_RET, BPF_W};
use socket2::{Domain, Socket, Type};

/// Calls from this number on are newer than the sandbox's lists, or are of the x32 kind.
const FIRST_UNKNOWN_CALL: u32 = 463;

/// Returns where the requests arrive. Another filter must already refuse calls of other architectures.
pub(super) fn intercept() -> io::Result<OwnedFd> {
    let step = |code: u32, k: u32, skip_if_not: u8| libc::sock_filter {
        code: code as u16,
        jt: 0,
        jf: skip_if_not,
        k,
    };
    let mut steps = [
        step(BPF_LD | BPF_W | BPF_ABS, 0, 0),
        step(BPF_JMP | BPF_JGE | BPF_K, FIRST_UNKNOWN_CALL, 1),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ERRNO | libc::ENOSYS as u32, 0),
        step(BPF_JMP | BPF_JEQ | BPF_K, libc::SYS_socket as u32, 1),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_USER_NOTIF, 0),
        step(BPF_RET | BPF_K, libc::SECCOMP_RET_ALLOW, 0),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    let flags = libc::SECCOMP_FILTER_FLAG_NEW_LISTENER | libc::SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV;
    // SAFETY: the program outlives the call, and a result that is no error is a new descriptor that nothing else owns.
    unsafe {
        match libc::syscall(libc::SYS_seccomp, libc::SECCOMP_SET_MODE_FILTER, flags, &raw const program) {
            ..0 => Err(io::Error::last_os_error()),
            listener => Ok(OwnedFd::from_raw_fd(listener as i32)),
        }
    }
}

/// Answers requests until no process is left to make one.
pub(super) fn hand_out(listener: OwnedFd) {
    use rustix::event::{PollFd, PollFlags, poll};
    loop {
        let mut events = [PollFd::new(&listener, PollFlags::IN)];
        match poll(&mut events, None).map(|_| events[0].revents()) {
            Ok(events) if !events.contains(PollFlags::IN) => return,
            // The process that asked may have been killed meanwhile.
            _ => drop(answer(&listener)),
        }
    }
}

fn answer(listener: &OwnedFd) -> io::Result<()> {
    let data = libc::seccomp_data { nr: 0, arch: 0, instruction_pointer: 0, args: [0; 6] };
    let mut request = libc::seccomp_notif { id: 0, pid: 0, flags: 0, data };
    // SAFETY: each request below is given the structure that it is defined for.
    let control = |request, argument: *mut libc::c_void| match unsafe {
        libc::ioctl(listener.as_raw_fd(), request, argument)
    } {
        ..0 => Err(io::Error::last_os_error()),
        _ => Ok(()),
    };
    control(libc::SECCOMP_IOCTL_NOTIF_RECV, (&raw mut request).cast())?;
    let [domain, kind, protocol, ..] = request.data.args.map(|argument| argument as i32);
    let handed = loopback_socket(domain, kind, protocol).and_then(|socket| {
        let newfd_flags = if kind & libc::SOCK_CLOEXEC == 0 { 0 } else { libc::O_CLOEXEC as u32 };
        let (flags, srcfd) = (libc::SECCOMP_ADDFD_FLAG_SEND as u32, socket.as_raw_fd() as u32);
        let mut gift = libc::seccomp_notif_addfd { id: request.id, flags, srcfd, newfd: 0, newfd_flags };
        control(libc::SECCOMP_IOCTL_NOTIF_ADDFD, (&raw mut gift).cast())
    });
    handed.or_else(|error| {
        let mut refusal = libc::seccomp_notif_resp {
            id: request.id,
            val: 0,
            error: -error.raw_os_error().unwrap_or(libc::EACCES),
            flags: 0,
        };
        control(libc::SECCOMP_IOCTL_NOTIF_SEND, (&raw mut refusal).cast())
    })
}

/// Untying it takes a capability that the worker does not have.
fn loopback_socket(domain: i32, kind: i32, protocol: i32) -> io::Result<Socket> {
    let is_stream = kind & !(libc::SOCK_CLOEXEC | libc::SOCK_NONBLOCK) == libc::SOCK_STREAM;
    if domain != libc::AF_INET || !is_stream || ![0, libc::IPPROTO_TCP].contains(&protocol) {
        return Err(io::Error::from_raw_os_error(libc::EAFNOSUPPORT));
    }
    let socket = Socket::new(Domain::IPV4, Type::STREAM, None)?;
    socket.bind_device(Some(b"lo"))?;
    socket.set_nonblocking(kind & libc::SOCK_NONBLOCK != 0)?;
    Ok(socket)
}
