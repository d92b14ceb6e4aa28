//! The clock, the dice and the process table, behind a trait so that a simulation can hold them.

use std::{
    cell::RefCell,
    fs,
    pin::Pin,
    sync::LazyLock,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use rustix::{
    io::Errno,
    process::{Pid, test_kill_process},
};
use sayso_core::{Timestamp, ledger::Process};

pub trait Ambient: Send + Sync {
    fn now(&self) -> Timestamp;
    /// Bytes that nobody can guess.
    fn random(&self) -> [u8; 16];
    fn sleep(&self, time: Duration) -> Pin<Box<dyn Future<Output = ()> + Send>>;
    /// A new name for this process.
    fn process(&self) -> Process;
    /// True only if it certainly has.
    fn has_ended(&self, process: &Process) -> bool;
}

/// The operating system's.
pub struct System;

/// Empty where the system does not say, and then only a lease can tell that a process has ended.
static PLACE: LazyLock<String> = LazyLock::new(|| {
    let place = fs::read_to_string("/proc/sys/kernel/random/boot_id")
        .ok()
        .zip(fs::read_link("/proc/self/ns/pid").ok());
    place.map_or(String::new(), |(boot, namespace)| format!("{} {}", boot.trim(), namespace.display()))
});

impl Ambient for System {
    fn now(&self) -> Timestamp {
        Timestamp(SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64))
    }

    #[expect(
        clippy::expect_used,
        reason = "no key, token or salt is safe without it, so stopping is the safe answer"
    )]
    fn random(&self) -> [u8; 16] {
        thread_local! {
            /// A call needs three, so they are fetched many to a system call.
            static UNUSED: RefCell<Vec<[u8; 16]>> = const { RefCell::new(Vec::new()) };
        }
        UNUSED.with_borrow_mut(|unused| {
            loop {
                if let Some(bytes) = unused.pop() {
                    return bytes;
                }
                unused.resize(64, [0; 16]);
                getrandom::fill(unused.as_flattened_mut()).expect("the operating system gives random bytes");
            }
        })
    }

    fn sleep(&self, time: Duration) -> Pin<Box<dyn Future<Output = ()> + Send>> {
        Box::pin(tokio::time::sleep(time))
    }

    fn process(&self) -> Process {
        Process {
            id: u128::from_le_bytes(self.random()) as u32,
            pid: std::process::id(),
            place: PLACE.clone(),
        }
    }

    fn has_ended(&self, process: &Process) -> bool {
        let pid = Pid::from_raw(process.pid as i32).filter(|_| !PLACE.is_empty() && process.place == *PLACE);
        // One that its parent has yet to wait for is still listed.
        let is_zombie = |pid: Pid| {
            let stat = fs::read_to_string(format!("/proc/{pid}/stat")).unwrap_or_default();
            stat.rsplit_once(") ").is_some_and(|(_, rest)| rest.starts_with('Z'))
        };
        pid.is_some_and(|pid| test_kill_process(pid) == Err(Errno::SRCH) || is_zombie(pid))
    }
}
