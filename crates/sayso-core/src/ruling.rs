//! A verdict, with its grounds and the words that the caller is told.

use crate::{
    Gate, Reason, Refusal, Verdict,
    parts::What,
    policy::{Denial, Judgement, Request, Rule},
    text::{clip, quoted},
};

/// A denial names this many rules at most, so that it stays short.
const MAX_NAMED: usize = 3;
const STOP: &str = "Do not retry it or try to reach the same end another way.";
const TELL_USER: &str = "Choose another approach, or tell the user, who can change the policy.";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Ruling {
    pub verdict: Verdict,
    pub reason: Reason,
    /// The ids of the rules that decided.
    pub rules: Vec<String>,
    /// For the caller: why, and what it can do instead. Empty for an allow. It quotes no value that
    /// sayso looked up, such as where a link leads.
    pub message: String,
    /// For people only.
    pub detail: Option<String>,
}

impl Ruling {
    pub fn gate(&self) -> Gate {
        self.reason.gate()
    }

    pub(crate) fn new(verdict: Verdict, reason: Reason, message: String) -> Self {
        Self { verdict, reason, rules: Vec::new(), message, detail: None }
    }

    /// A denial by a gate that is not policy's.
    pub(crate) fn deny(reason: Reason, message: impl std::fmt::Display) -> Self {
        Self::new(Verdict::Deny, reason, format!("Denied: {message}"))
    }

    pub(crate) fn of_rejection(note: Option<&str>) -> Self {
        let note = note.map_or(String::new(), |note| format!(" Their note: {note}"));
        Self::deny(
            Reason::ApprovalRejected,
            format!("a person rejected this call. Do not ask for it again.{note}"),
        )
    }

    /// An ask by such a gate. `cause` stands among the rules, so that an approval covers it and no other.
    pub(crate) fn ask(reason: Reason, cause: String, why: impl std::fmt::Display) -> Self {
        Self {
            rules: vec![cause],
            ..Self::new(Verdict::Ask, reason, format!("This call needs a person's approval, because {why}."))
        }
    }

    /// An ask, once a person has approved.
    pub(crate) fn approved(self) -> Self {
        Self { verdict: Verdict::Allow, reason: Reason::ApprovalValidated, message: String::new(), ..self }
    }

    fn by(self, rules: &[&Rule]) -> Self {
        Self { rules: rules.iter().map(|rule| rule.id().to_owned()).collect(), ..self }
    }

    pub(crate) fn of_refusal(refusal: Refusal) -> Self {
        let advice = match refusal.reason {
            Reason::InvalidArguments | Reason::UnknownHandle => " Correct the arguments and call again.",
            _ => "",
        };
        let message = format!(
            "Denied: {}{}{advice}",
            refusal.message,
            if refusal.message.ends_with('?') { "" } else { "." }
        );
        Self::new(Verdict::Deny, refusal.reason, message)
    }

    pub(crate) fn of_judgement(judgement: Judgement<'_>, request: &Request<'_>) -> Self {
        match judgement {
            Judgement::Allow(rules) => Self::new(Verdict::Allow, Reason::Permitted, String::new()).by(&rules),
            Judgement::Ask(rules) => {
                let message =
                    format!("This call needs a person's approval, by {}.{}", named(&rules), reasons(&rules));
                Self::new(Verdict::Ask, Reason::ApprovalMissing, message).by(&rules)
            }
            Judgement::Unsure { why, rules } => {
                let mut ruling = Self::ask(Reason::CannotBeKnown, Reason::CannotBeKnown.to_string(), why);
                ruling.rules.extend(rules.iter().map(|rule| rule.id().to_owned()));
                Self { message: ruling.message + &reasons(&rules), ..ruling }
            }
            Judgement::Deny { resource, cause } => {
                let mut ruling = Self::of_denial(cause, request);
                if let Some(part) = request.parts.get(resource) {
                    let origin = part.of.and_then(|at| request.parts.get(at)).unwrap_or(part);
                    if request.parts.len() > 1 && matches!(origin.what, What::Command(_) | What::Statement(_))
                    {
                        ruling.message +=
                            &format!(" What is denied is in `{}`.", clip(&origin.resource, 120));
                    }
                    ruling.detail.get_or_insert_with(|| format!("denied on `{}`", clip(&part.resource, 500)));
                } else if let count @ 2.. = request.resources.len() {
                    ruling.message +=
                        &format!(" The call acts on {count} things, and number {} was denied.", resource + 1);
                    let subject = format!("denied on `{}`", clip(&request.resources[resource], 500));
                    ruling.detail =
                        Some(ruling.detail.map_or(subject.clone(), |detail| format!("{subject}: {detail}")));
                }
                ruling
            }
        }
    }

    pub(crate) fn of_denial(cause: Denial<'_>, request: &Request<'_>) -> Self {
        let deny = |reason, message| Self::new(Verdict::Deny, reason, message);
        match cause {
            Denial::Forbidden(rules) => {
                let advice = instead(&rules).map_or(format!("{STOP} {TELL_USER}"), str::to_owned);
                deny(Reason::Forbidden, format!("Denied by {}.{} {advice}", named(&rules), reasons(&rules)))
                    .by(&rules)
            }
            Denial::NoPermit(near) if near.is_empty() => {
                let tool = request.subject.tool.name();
                deny(
                    Reason::NoMatchingRule,
                    format!("Denied: no rule permits this call to `{tool}`. {STOP} {TELL_USER}"),
                )
            }
            Denial::NoPermit(near) => {
                let (advice, near, why) = (instead(&near).unwrap_or(TELL_USER), named(&near), reasons(&near));
                deny(
                    Reason::NoMatchingRule,
                    format!(
                        "Denied: no rule permits this call. It does not meet the conditions of {near}.{why} {advice}"
                    ),
                )
            }
            Denial::Failed { rule, error } => {
                let rules = Vec::from_iter(rule);
                let message = format!(
                    "Denied: {} could not be evaluated for this call. Tell the user, who can fix the policy.",
                    named(&rules)
                );
                Self {
                    detail: Some(clip(&error, 500).into_owned()),
                    ..deny(Reason::RuleFailed, message).by(&rules)
                }
            }
            Denial::Misfit { rule, path } if path.starts_with("facts.") => {
                let message = format!(
                    "Denied: {} cannot compare a fact exactly. Tell the user, who can check the fact's type.",
                    named(&[rule]),
                );
                let detail = format!(
                    "`{}` is not of the type that the rule needs, or has over 4 decimal places",
                    clip(&path, 200)
                );
                Self { detail: Some(detail), ..deny(Reason::ValueDoesNotFit, message).by(&[rule]) }
            }
            Denial::Misfit { rule, path } => {
                let message = format!(
                    "Denied: {} cannot compare the argument `{}` exactly. Give a value of its declared type; a number may have up to 4 decimal places and must fit in 64 bits.",
                    named(&[rule]),
                    clip(path.strip_prefix("args.").unwrap_or(&path), 80),
                );
                deny(Reason::ValueDoesNotFit, message).by(&[rule])
            }
        }
    }
}

fn named(rules: &[&Rule]) -> String {
    let ids = quoted(rules.iter().take(MAX_NAMED).map(|rule| rule.id()));
    match rules.len() {
        0 => "the policy".to_owned(),
        1 => format!("the rule {ids}"),
        2..=MAX_NAMED => format!("the rules {ids}"),
        more => format!("the rules {ids} and {} more", more - MAX_NAMED),
    }
}

fn reasons(rules: &[&Rule]) -> String {
    let sentence =
        |reason: &str| format!(" {reason}{}", if reason.ends_with(['.', '!', '?']) { "" } else { "." });
    rules.iter().take(MAX_NAMED).filter_map(|rule| rule.reason()).map(sentence).collect()
}

fn instead<'a>(rules: &[&'a Rule]) -> Option<&'a str> {
    rules.iter().find_map(|rule| rule.instead())
}
