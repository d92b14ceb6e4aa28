//! What runs a permitted call.

use std::sync::Arc;

use sayso_core::{Applied, Offer, ToolRef, ledger::Outcome};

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

    /// Whether the caller has cancelled or gone, and so will not see the outcome.
    fn caller_has_left(&self) -> bool {
        false
    }
}
