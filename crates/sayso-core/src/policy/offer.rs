//! After an approval: a rule that would let the like through.

use std::path::Path;

use super::{Judgement, SimpleCase};
use crate::{
    Applied, SourceFile, Verdict,
    config::Effect,
    ledger::RecordedDecision,
    parts::{Part, Risk, Weight, What},
    tool::agent,
};

/// Each is tried on a policy of its own.
const MAX_TRIED: usize = 6;
/// Nobody wants a rule for everything below a folder this near the top.
const MIN_DEPTH: usize = 4;

impl Applied {
    /// The tool and the resource for `sayso allow`, if some such rule would have allowed this call.
    pub fn general_rule(&self, call: &RecordedDecision) -> Option<(String, Option<String>)> {
        let (tool, parts) = (call.tool(), &call.inputs.parts);
        let general = |part: &Part| match &part.what {
            _ if part.weight == Weight::Possible => None,
            // All of it up to its last option stays, so only what it acts on may differ.
            What::Command(command) if !command.risks.is_empty() && !part.resource.contains('*') => {
                let words: Vec<_> = part.resource.split(' ').collect();
                let has_subcommand = words.get(1).is_some_and(|it| !it.starts_with('-'))
                    && command.risks.iter().all(|it| *it <= Risk::Publishes);
                let end = words
                    .iter()
                    .rposition(|it| it.starts_with('-'))
                    .filter(|at| has_subcommand && at + 1 < words.len());
                Some((tool, end.map_or(part.resource.clone(), |at| format!("{} *", words[..=at].join(" ")))))
            }
            What::File(_) if tool.starts_with("agent.") => {
                let folder = Path::new(&part.resource)
                    .parent()
                    .filter(|it| it.iter().count() >= MIN_DEPTH && !part.resource.contains("/."));
                let action = if part.effect == Effect::Read { agent::READ } else { agent::WRITE };
                Some((action, folder.map_or(part.resource.clone(), |it| format!("{}/*", it.display()))))
            }
            _ => None,
        };
        let guessed = parts
            .iter()
            .filter(|part| part.weight == Weight::Possible)
            .filter_map(|part| Some((tool, parts.get(part.of?)?.resource.clone())));
        let patterns: indexmap::IndexSet<_> = parts.iter().filter_map(general).chain(guessed).collect();
        let cases = patterns
            .into_iter()
            .map(|(action, it)| (action, Some(it)))
            .chain(parts.is_empty().then_some((tool, None)));
        let allows = |(action, resource): &(&str, Option<String>)| {
            let (mut bundle, case) = (
                self.bundle().clone(),
                SimpleCase { verdict: Verdict::Allow, action, resource: resource.as_deref() },
            );
            bundle.policy.push(SourceFile::new("offered", &case.rules()));
            Self::new(0, bundle).is_ok_and(|draft| matches!(call.judge(&draft), Some(Judgement::Allow(_))))
        };
        let asks = matches!(call.judge(self), Some(Judgement::Ask(_) | Judgement::Unsure { .. }));
        cases
            .take(if asks { MAX_TRIED } else { 0 })
            .find(allows)
            .map(|(action, resource)| (action.to_owned(), resource))
    }
}
