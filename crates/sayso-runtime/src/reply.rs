//! What the pipeline says of one proposal.

use std::sync::Arc;

use sayso_core::{
    ActionId, Reason, Ruling, State, Timestamp,
    ledger::{Cause, Outcome, status::Status},
    text::clip,
};
use sayso_evidence::Receipt;
use sayso_store::Batch;
use serde_json::Value;

use crate::Permit;

#[derive(Debug)]
pub struct Reply {
    pub id: ActionId,
    pub state: State,
    /// For a call that ran, anything but an allow means that its server is only observed.
    pub ruling: Ruling,
    /// The tool's answer, or why there was none. A repeat has it only while it is kept.
    pub outcome: Option<Outcome>,
    /// When a waiting call's request lapses.
    pub expires: Option<Timestamp>,
    /// For a hosted tool: run it, then [report](crate::Runtime::report) its outcome.
    pub permit: Option<Permit>,
    /// Whether the call has an idempotency key, sent or derived.
    pub is_keyed: bool,
    pub(crate) is_repeatable: bool,
    /// None if its leaf is not fit to show.
    pub(crate) record: Option<(Arc<Batch>, u64)>,
}

impl Reply {
    pub(crate) fn overtaken(self, status: &Status) -> Self {
        let message = match status.state {
            state @ (State::Revoked | State::Expired) => {
                format!("The approval for this call is {state}, and it has not run. Tell the user.")
            }
            state => format!(
                "The same call was made twice, and the other one claimed the approval. Its state is {state}. Do not send it again."
            ),
        };
        let ruling = status.rejection().unwrap_or(Ruling { message, ..self.ruling });
        Self { state: status.state, ruling, expires: None, ..self }
    }

    /// Whether this call ran, or was given the answer of one that did.
    pub fn has_started(&self) -> bool {
        self.outcome.is_some() || self.permit.is_some() || self.ruling.reason == Reason::Repeat
    }

    pub fn result(&self) -> Option<&sayso_core::json::Text> {
        self.outcome.as_ref()?.result()
    }

    /// For the agent: what happened, and what it may do next. Empty where a result says it all.
    pub fn message(&self) -> String {
        let note = self.outcome.as_ref().map_or(String::new(), |outcome| match &outcome.body {
            Some(error) => format!(
                ": its server failed: {}",
                clip(
                    serde_json::from_str::<Value>(error.get()).unwrap_or_default()["message"]
                        .as_str()
                        .unwrap_or_default(),
                    500
                )
            ),
            None => format!(": {}", outcome.note),
        });
        match (self.state, self.outcome.as_ref()) {
            (State::Waiting, _) => format!(
                "{} It is waiting, and has not run. Tell the user, who can decide with `sayso approve {}`. Then call again with exactly these arguments.",
                self.ruling.message, self.id,
            ),
            _ if !self.has_started() => self.ruling.message.clone(),
            (State::Unknown, _) if self.is_repeatable && !self.is_keyed => {
                format!(
                    "The outcome of this call is unknown{note}. It may have taken effect, and is harmless to repeat."
                )
            }
            (State::Unknown, _) => format!(
                "The outcome of this call is unknown{note}. It may have taken effect. Do not repeat it; a person must find out."
            ),
            (State::Running, _) => String::new(),
            _ if self.result().is_some() => String::new(),
            (_, Some(Outcome { cause: Cause::NotSent, .. })) => {
                format!("The call was not sent{note}. Nothing happened, so it is safe to try later.")
            }
            // A result of null is stored as none.
            (State::Succeeded, Some(outcome)) if outcome.note.is_empty() => String::new(),
            (State::Succeeded, Some(_)) => format!("The call succeeded{note}."),
            (_, Some(_)) => format!("The call failed{note}."),
            (state, None) => format!(
                "This call has already run, and {state}. It was not run again, and its result is not kept."
            ),
        }
    }

    /// Proves that the log holds the record of this call.
    pub fn receipt(&self) -> Option<Receipt> {
        self.record.as_ref().and_then(|(batch, seq)| batch.receipt(*seq))
    }
}
