//! What runs a permitted call.

use std::sync::Arc;

use sayso_core::{
    Applied, Offer, ToolRef,
    facts::Lookup,
    ledger::{Cause, Outcome},
};

use crate::Permit;

/// A door makes one for each call, with whatever that call's progress and cancellation need.
pub trait Executor: Send {
    /// Waits until the tool's server has started, and says how it stands to `applied`.
    fn offer(&mut self, applied: &Arc<Applied>, tool: &ToolRef) -> impl Future<Output = Offer> + Send {
        let _ = (applied, tool);
        async { Offer::AsApplied }
    }

    /// Sends the call once, and never again unless it certainly did not start.
    fn execute(&mut self, permit: Permit) -> impl Future<Output = Outcome> + Send;

    /// Makes a read for a fact, and gives up at its timeout. Several may be under way at once.
    fn fetch(&self, lookup: &Lookup) -> impl Future<Output = Outcome> + Send {
        let _ = lookup;
        async { Outcome::without_answer(Cause::NotSent, "this program fetches no facts") }
    }

    /// Whether the caller has cancelled or gone, and so will not see the outcome.
    fn caller_has_left(&self) -> bool {
        false
    }
}
