//! The only way to execute.

use sayso_core::{
    ActionId, Call, Timestamp,
    ledger::{Cleared, Ticket},
};

/// Proof that a call was allowed and that its decision is on disk. An [`Executor`](crate::Executor)
/// takes it by value, so one permit is one execution.
///
/// It cannot be made outside the pipeline:
///
/// ```compile_fail,E0423
/// fn forge(cleared: sayso_runtime::core::ledger::Cleared) -> sayso_runtime::Permit {
///     sayso_runtime::Permit(cleared)
/// }
/// ```
///
/// It cannot be copied:
///
/// ```compile_fail,E0599
/// fn twice(permit: sayso_runtime::Permit) -> [sayso_runtime::Permit; 2] {
///     [permit.clone(), permit]
/// }
/// ```
///
/// Its arguments cannot be changed:
///
/// ```compile_fail,E0596
/// fn alter(mut permit: sayso_runtime::Permit) {
///     permit.call().args()["cents"] = 50_000.into();
/// }
/// ```
#[derive(Debug)]
pub struct Permit(pub(crate) Cleared);

impl Permit {
    pub fn id(&self) -> ActionId {
        self.0.ticket().id
    }

    pub fn call(&self) -> &Call {
        self.0.call()
    }

    /// For a hosted tool: with no outcome reported by then, it is unknown.
    pub fn deadline(&self) -> Timestamp {
        self.0.deadline()
    }

    /// Whether the call has spent an approval, a key or a budget. If its tool asks for input, it
    /// must then get that under this permit, since the same call again would not be free.
    pub fn is_single(&self) -> bool {
        self.0.is_single()
    }

    /// For a hosted tool: whether sayso has a use for its result.
    pub fn wants_result(&self) -> bool {
        self.is_single() || self.call().tool().teaches()
    }

    /// For [`Runtime::settle_late`](crate::Runtime::settle_late).
    pub fn ticket(&self) -> Ticket {
        self.0.ticket()
    }
}
