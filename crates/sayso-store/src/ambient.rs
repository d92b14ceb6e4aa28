//! The clock and the dice, behind a trait so that a simulation can hold them.

use std::time::{SystemTime, UNIX_EPOCH};

use sayso_core::Timestamp;

pub trait Ambient: Send + Sync {
    fn now(&self) -> Timestamp;
    /// Bytes that nobody can guess.
    fn random(&self) -> [u8; 16];
}

/// The operating system's.
pub struct System;

impl Ambient for System {
    fn now(&self) -> Timestamp {
        Timestamp(SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64))
    }

    #[expect(
        clippy::expect_used,
        reason = "no key, token or salt is safe without it, so stopping is the safe answer"
    )]
    fn random(&self) -> [u8; 16] {
        let mut bytes = [0; 16];
        getrandom::fill(&mut bytes).expect("the operating system gives random bytes");
        bytes
    }
}
