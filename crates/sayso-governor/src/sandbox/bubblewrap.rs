//! A sandbox of namespaces: its own files, processes and network.

use std::{
    io,
    net::{Ipv4Addr, Shutdown, TcpListener, TcpStream},
    os::fd::OwnedFd,
    path::Path,
    process::Command,
    sync::Arc,
    thread,
};

use super::{Spec, inside::TEMPORARY};

/// Each takes two threads of the supervisor's.
const MAX_CONNECTIONS: usize = 128;
const FOLDER: &str = "/sayso/work";
const PROGRAM: &str = "/sayso/sayso";

/// It runs `sayso` inside, with the arguments that are added to it.
pub(super) fn command(bwrap: &Path, spec: &Spec, folder: &Path) -> io::Result<Command> {
    let mut command = Command::new(bwrap);
    command.args([
        "--unshare-all",
        "--unshare-user",
        "--disable-userns",
        "--cap-drop",
        "ALL",
        "--die-with-parent",
    ]);
    command.args(["--proc", "/proc", "--dev", "/dev"]);
    for temporary in ["/tmp", "/dev/shm"] {
        command.arg("--bind").arg(folder.join(TEMPORARY)).arg(temporary);
    }
    for (shown, real) in &spec.visible {
        command.arg("--ro-bind").args([real, shown]);
    }
    command.arg("--ro-bind").arg(std::env::current_exe()?).arg(PROGRAM).arg("--bind").arg(folder).arg(FOLDER);
    // These are in memory, where nothing would count what is written.
    command.args(["--remount-ro", "/dev", "--remount-ro", "/", "--chdir", FOLDER, "--", PROGRAM]);
    Ok(command)
}

/// Joins each connection that is made inside to sayso's port outside.
pub(super) fn bridge(listener: OwnedFd, port: u16) {
    let open = Arc::new(());
    for inner in TcpListener::from(listener).incoming().map_while(Result::ok) {
        let outer = (Arc::strong_count(&open) <= 2 * MAX_CONNECTIONS)
            .then(|| TcpStream::connect((Ipv4Addr::LOCALHOST, port)));
        let Some(Ok(outer)) = outer else { continue };
        let ends = [inner, outer].map(Arc::new);
        for (from, to) in [(0, 1), (1, 0)].map(|(from, to)| (ends[from].clone(), ends[to].clone())) {
            let (open, _) = (open.clone(), to.set_nodelay(true));
            thread::spawn(move || {
                let _ = io::copy(&mut &*from, &mut &*to);
                let _ = to.shutdown(Shutdown::Write);
                drop(open);
            });
        }
    }
}
