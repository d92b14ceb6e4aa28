//! Erasing payloads, a batch at a time, so that calls go on meanwhile.

use std::{collections::BTreeSet, ops::ControlFlow};

use sayso_core::ledger::{
    Result,
    erasure::{self, Picker, Scope, Subject},
};
use sayso_evidence::Leaf;
use sayso_store::{Durability, Stored};

use crate::Runtime;

/// Records read for each transaction.
const BATCH: u64 = 4096;

#[derive(Debug, Default, serde::Serialize)]
pub struct Erasure {
    /// Those whose payload went.
    pub records: usize,
    /// Actions that are waiting, approved, running or unknown, and so were left whole.
    pub open: usize,
    /// Grants whose root is live, and so were left whole too.
    pub live_grants: usize,
    /// Runs whose handles went.
    pub handles: usize,
    /// Runs that keep theirs, for their open actions.
    pub handles_kept: usize,
    /// Whether the database's journal is known to hold no copy.
    pub scrubbed: bool,
}

impl Runtime {
    /// With `dry_run` it only counts the records in scope, open or not.
    pub async fn erase(&self, scope: &Scope, by: &str, dry_run: bool) -> Result<Erasure> {
        let (mut picker, mut done, mut open) = (Picker::new(scope), Erasure::default(), BTreeSet::new());
        for from in (0..self.store().read(|tables| tables.size()).await?).step_by(BATCH as usize) {
            let mut picked = Vec::new();
            let mut visit = |Stored { seq, record, .. }: Stored<'_>| {
                let id = serde_json::from_str::<Leaf>(record.leaf).ok().and_then(|leaf| picker.pick(&leaf));
                picked.extend(id.filter(|_| record.payload.is_some()).map(|id| (id, seq)));
                if seq + 1 < from + BATCH { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            };
            self.store().read(|tables| tables.records(from, &mut visit)).await?;
            if dry_run || picked.is_empty() {
                done.records += picked.len();
                continue;
            }
            let (scope, by) = (scope.clone(), by.to_owned());
            let written = self
                .store()
                .write(Durability::Synced, move |ledger| erasure::erase(ledger, &picked, &scope, &by));
            let erased = written.await?.value;
            done.records += erased.records;
            open.extend(erased.open);
        }
        if !dry_run {
            let (scope, by) = (scope.clone(), by.to_owned());
            let written = self
                .store()
                .write(Durability::Synced, move |ledger| erasure::erase_handles(ledger, &scope, &by));
            ((done.handles, done.handles_kept), done.scrubbed) =
                (written.await?.value, self.store().scrub()?);
        }
        let live_grants = open.iter().filter(|subject| matches!(subject, Subject::Grant(_))).count();
        Ok(Erasure { open: open.len() - live_grants, live_grants, ..done })
    }
}
