//! The only way to execute.

use sayso_core::{ActionId, Call, ledger::Cleared};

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
        self.0.id()
    }

    pub fn call(&self) -> &Call {
        self.0.call()
    }
}
