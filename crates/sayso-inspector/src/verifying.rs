//! Verifying the whole log, which takes too long for a page to wait.

use std::{sync::Arc, thread};

use sayso_core::Timestamp;
use sayso_evidence::Broken;
use sayso_store::audit;

use crate::Inspector;

#[derive(Clone, Default)]
pub enum Verification {
    #[default]
    NotRun,
    Running(u64),
    /// When it was started, and how many signed records it covered or what is wrong.
    Ended(Timestamp, Result<u64, String>),
}

impl Verification {
    /// It differs whenever the page would.
    pub fn progress(&self) -> i64 {
        match self {
            Self::NotRun => 0,
            Self::Running(seq) => -1 - *seq as i64,
            Self::Ended(time, _) => time.0,
        }
    }
}

impl Inspector {
    /// Does nothing if it is under way already.
    pub fn start_verifying(self: &Arc<Self>, now: Timestamp) {
        let (mut state, inspector) = (self.verification.lock(), self.clone());
        if !matches!(*state, Verification::Running(_)) {
            let verify = move || {
                let found = inspector.verify();
                *inspector.verification.lock() = Verification::Ended(now, found);
            };
            *state = thread::Builder::new().spawn(verify).map_or_else(
                |error| Verification::Ended(now, Err(error.to_string())),
                |_| Verification::Running(0),
            );
        }
    }

    fn verify(&self) -> Result<u64, String> {
        let progress = |seq: u64| {
            if seq.is_multiple_of(4096) {
                *self.verification.lock() = Verification::Running(seq);
            }
        };
        let checked = (self.open)().and_then(|mut reader| {
            reader
                .read(|tables| Ok((tables.size()?, audit::verify(tables, &self.key, None, None, &progress)?)))
        });
        match checked.map_err(|error| error.to_string())? {
            (_, Ok(audit)) => Ok(audit.signed.checkpoint.size),
            // All before them is sound. Only the signing key could vouch for the rest.
            (size, Err(Broken::Unsigned { records })) => Ok(size - records),
            (_, Err(broken)) => Err(broken.to_string()),
        }
    }
}
