//! Records how a call ended.

use sayso_evidence::Leaf;

use super::{Kind, Ledger, Result, leaf};
use crate::{ActionId, State, config::Effect};

crate::codes! {
    /// What became of a call. Evidence holds this code, and never the tool's own words.
    pub enum Cause {
        Answered = "answered",
        /// The tool answered with an error, which proves nothing about its effect.
        ToolError = "tool_error",
        /// The tool asked for more input. The client's next round is another action.
        InputRequired = "input_required",
        /// The server turned the request down before starting on it.
        Rejected = "rejected",
        /// The request certainly never left.
        NotSent = "not_sent",
        ProtocolError = "protocol_error",
        Timeout = "timeout",
        Disconnected = "disconnected",
        Cancelled = "cancelled",
        ResultTooLarge = "result_too_large",
    }
}

impl Cause {
    pub fn state(self, effect: Effect) -> State {
        use Cause::*;
        match (self, effect) {
            (Answered, _) => State::Succeeded,
            (ToolError | InputRequired | Rejected | NotSent, _) | (_, Effect::Read) => State::Failed,
            (ProtocolError | Timeout | Disconnected | Cancelled | ResultTooLarge, Effect::Write) => {
                State::Unknown
            }
        }
    }
}

pub fn settle(ledger: &mut dyn Ledger, id: ActionId, effect: Effect, cause: Cause) -> Result<State> {
    let state = cause.state(effect);
    let reason = (cause != Cause::Answered).then(|| cause.to_string());
    let leaf =
        Leaf { id: Some(id.to_string()), state: Some(state.to_string()), reason, ..leaf(Kind::Outcome) };
    ledger.append(leaf, None).map(|_| state)
}
