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
        Halt = "halt",
        Grant = "grant",
        Policy = "policy",
        Consistency = "consistency",
        Budget = "budget",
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
        /// Its tool sets a value of its run, and this is the standing run.
        NeedsRun = "needs_named_run",
        KeyRevoked = "key_revoked",
        Halted = "halted",
        GrantRevoked = "PARENT_GRANT_REVOKED",
        GrantExpired = "PARENT_GRANT_EXPIRED",
        DelegateOnly = "NOT_EXERCISABLE_DELEGATE_ONLY",
        ResourceNotGranted = "RESOURCE_NOT_GRANTED",
        ActionNotGranted = "ACTION_NOT_GRANTED",
        CeilingReached = "DELEGATION_CEILING_REACHED",
        MaxChildren = "MAX_CHILDREN_EXCEEDED",
        ChildExceedsParent = "CHILD_EXCEEDS_PARENT",
        InputMissing = "INPUT_MISSING",
        NameTaken = "ARTIFACT_NAME_TAKEN",
        TypeNotGranted = "ARTIFACT_TYPE_NOT_GRANTED",
        SchemaViolation = "ARTIFACT_SCHEMA_VIOLATION",
        NotPublished = "ARTIFACT_NOT_PUBLISHED",
        NotRecipient = "ARTIFACT_NOT_RECIPIENT",
        Permitted = "permitted",
        Forbidden = "forbidden",
        NoMatchingRule = "no_matching_rule",
        RuleFailed = "rule_failed",
        ValueDoesNotFit = "value_does_not_fit",
        /// What a command or a statement does cannot be told from its text.
        CannotBeKnown = "cannot_be_known",
        /// It was given an earlier call's answer, and did not run.
        Repeat = "repeat",
        KeyReused = "idempotency_key_reused",
        AlreadyRunning = "already_running",
        RepeatAfterFailure = "repeat_after_failure",
        RepeatFromOtherRun = "repeat_from_other_run",
        RepeatAfterResume = "repeat_after_resume",
        EarlierOutcomeUnknown = "earlier_outcome_unknown",
        UnknownHandle = "unknown_handle",
        TargetMissing = "target_missing",
        StateUnavailable = "state_unavailable",
        Locked = "locked",
        ClaimRequired = "claim_required",
        ClaimUnchecked = "claim_unchecked",
        ClaimFalse = "claim_false",
        OverBudget = "over_budget",
        /// One of a grant's.
        BudgetExceeded = "BUDGET_EXCEEDED",
        InvalidAmount = "invalid_amount",
        ApprovalMissing = "missing",
        ApprovalInvalid = "invalid",
        ApprovalRevoked = "revoked",
        UnauthorizedApprover = "unauthorized_approver",
        ApprovalNotYetValid = "not_yet_valid",
        ApprovalExpired = "expired",
        ApprovalValidated = "validated",
        ApprovalRejected = "rejected",
        TooManyWaiting = "too_many_waiting",
    }
}

impl Reason {
    pub fn gate(self) -> Gate {
        use Reason::*;
        match self {
            MalformedMessage | MessageTooLarge | BatchRefused | UnknownMethod | UnknownTool
            | ToolWithheld | InvalidArguments | NeedsRun | KeyRevoked => Gate::Admission,
            Permitted | Forbidden | NoMatchingRule | RuleFailed | ValueDoesNotFit | CannotBeKnown => {
                Gate::Policy
            }
            Halted => Gate::Halt,
            GrantRevoked | GrantExpired | DelegateOnly | ResourceNotGranted | ActionNotGranted
            | CeilingReached | MaxChildren | ChildExceedsParent | InputMissing | NameTaken
            | TypeNotGranted | SchemaViolation | NotPublished | NotRecipient => Gate::Grant,
            Repeat
            | KeyReused
            | AlreadyRunning
            | RepeatAfterFailure
            | RepeatFromOtherRun
            | RepeatAfterResume
            | EarlierOutcomeUnknown
            | UnknownHandle
            | TargetMissing
            | StateUnavailable
            | Locked
            | ClaimRequired
            | ClaimUnchecked
            | ClaimFalse => Gate::Consistency,
            OverBudget | BudgetExceeded | InvalidAmount => Gate::Budget,
            ApprovalMissing | ApprovalInvalid | ApprovalRevoked | UnauthorizedApprover
            | ApprovalNotYetValid | ApprovalExpired | ApprovalValidated | ApprovalRejected
            | TooManyWaiting => Gate::Approval,
        }
    }

    /// Whether it denies a call before policy has had its say.
    pub fn is_before_policy(self) -> bool {
        use Reason::*;
        self.gate() < Gate::Policy
            || matches!(
                self,
                KeyReused | AlreadyRunning | UnknownHandle | TargetMissing | StateUnavailable | Locked
            )
    }

    /// Whether the call was denied only because of another one.
    pub fn is_conflict(self) -> bool {
        matches!(self, Self::KeyReused | Self::AlreadyRunning | Self::Locked)
    }
}

crate::codes! {
    /// Where an action stands.
    pub enum State {
        Denied = "denied",
        /// For a person.
        Waiting = "waiting",
        /// It runs when its caller makes the call again.
        Approved = "approved",
        Rejected = "rejected",
        Revoked = "revoked",
        Expired = "expired",
        Running = "running",
        Succeeded = "succeeded",
        /// It was answered with an error, or never sent.
        Failed = "failed",
        /// A write that was started and never answered.
        Unknown = "unknown",
    }
}

/// Why a proposal was not admitted, or a grant does not allow something.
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
