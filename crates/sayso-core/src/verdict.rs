//! The stable codes of a decision and of its outcome.

crate::codes! {
    /// From the mildest to the strictest.
    pub enum Verdict {
        Allow = "allow",
        Ask = "ask",
        Deny = "deny",
    }
}

crate::codes! {
    /// In the order that a call meets them.
    pub enum Gate {
        Admission = "admission",
        Policy = "policy",
        Approval = "approval",
    }
}

crate::codes! {
    /// Why a gate gave its verdict.
    pub enum Reason {
        MalformedMessage = "malformed_message",
        MessageTooLarge = "message_too_large",
        BatchRefused = "batch_refused",
        UnknownMethod = "unknown_method",
        UnknownTool = "unknown_tool",
        ToolWithheld = "tool_withheld",
        InvalidArguments = "invalid_arguments",
        KeyRevoked = "key_revoked",
        Permitted = "permitted",
        Forbidden = "forbidden",
        NoMatchingRule = "no_matching_rule",
        RuleFailed = "rule_failed",
        ValueDoesNotFit = "value_does_not_fit",
        ApprovalMissing = "missing",
    }
}

impl Reason {
    pub fn gate(self) -> Gate {
        use Reason::*;
        match self {
            MalformedMessage | MessageTooLarge | BatchRefused | UnknownMethod | UnknownTool
            | ToolWithheld | InvalidArguments | KeyRevoked => Gate::Admission,
            Permitted | Forbidden | NoMatchingRule | RuleFailed | ValueDoesNotFit => Gate::Policy,
            ApprovalMissing => Gate::Approval,
        }
    }
}

crate::codes! {
    /// How an action ended.
    pub enum State {
        Succeeded = "succeeded",
        /// It was answered with an error, or never sent.
        Failed = "failed",
        /// A write that was started and never answered.
        Unknown = "unknown",
    }
}

/// Why a proposal was not admitted.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Refusal {
    pub reason: Reason,
    /// For the caller. It quotes no argument's value.
    pub message: String,
}

impl Refusal {
    pub fn new(reason: Reason, message: impl Into<String>) -> Self {
        Self { reason, message: message.into() }
    }
}
