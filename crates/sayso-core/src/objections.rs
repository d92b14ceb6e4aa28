//! Adds up the rulings of the gates.

use crate::{Gate, Reason, Ruling, Verdict, config::Mode, tool::Tool};

/// What the gates so far have against a call.
pub(crate) struct Objections {
    observing: bool,
    /// All that ask, as one.
    pub ask: Option<Ruling>,
    /// The strictest of those that observe mode sets aside.
    pub unenforced: Option<Ruling>,
}

impl Objections {
    pub fn new(tool: &Tool) -> Self {
        Self { observing: tool.mode() == Mode::Observe, ask: None, unenforced: None }
    }

    /// Returns the ruling if it denies the call.
    pub fn add(&mut self, ruling: Ruling) -> Option<Ruling> {
        // A grant holds in observe mode, and so do its budgets.
        let is_policy_or_budget =
            ruling.gate() != Gate::Consistency && ruling.reason != Reason::BudgetExceeded;
        match (ruling.verdict, &mut self.ask) {
            (Verdict::Allow, _) => {}
            _ if self.observing && is_policy_or_budget => {
                self.unenforced =
                    self.unenforced.take().filter(|first| first.verdict >= ruling.verdict).or(Some(ruling));
            }
            (Verdict::Deny, _) => return Some(ruling),
            (Verdict::Ask, Some(first)) if !first.rules.ends_with(&ruling.rules) => {
                first.rules.extend(ruling.rules);
                first.message += &format!(" {}", ruling.message);
            }
            (Verdict::Ask, first) => drop(first.get_or_insert(ruling)),
        }
        None
    }
}
