//! What runs a permitted call.

use std::sync::Arc;

use sayso_core::{Applied, Offer, ToolRef, ledger::Cause};
use serde_json::{Value, value::RawValue};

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
}

#[derive(Clone, Debug)]
pub struct Outcome {
    pub cause: Cause,
    /// The tool's result, or its server's error, as it came. It is never recorded.
    pub body: Option<Box<RawValue>>,
    /// What went wrong, for the caller, where there is no body to say it.
    pub note: String,
}

impl Outcome {
    pub fn answered(result: &Value) -> Self {
        Self {
            cause: Cause::Answered,
            body: serde_json::value::to_raw_value(result).ok(),
            note: String::new(),
        }
    }

    pub fn with_body(cause: Cause, body: Box<RawValue>) -> Self {
        Self { cause, body: Some(body), note: String::new() }
    }

    pub fn without_answer(cause: Cause, note: impl Into<String>) -> Self {
        Self { cause, body: None, note: note.into() }
    }
}
