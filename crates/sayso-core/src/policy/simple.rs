//! Writes the Cedar for `sayso allow`, `ask` and `deny`.

use super::{Policy, Rule};
use crate::{Problems, SourceFile, Verdict};

/// One verdict for every caller, on a tool or a whole server.
pub struct SimpleCase<'a> {
    pub verdict: Verdict,
    pub action: &'a str,
    /// A resource's id, in which `*` stands for anything.
    pub resource: Option<&'a str>,
}

impl SimpleCase<'_> {
    /// The rules, as they are added to the policy.
    pub fn rules(&self) -> String {
        let relation = if self.action.contains('.') { "==" } else { "in" };
        let (resource, condition) = match self.resource {
            None => ("resource".to_owned(), String::new()),
            Some(id) if !id.contains('*') => {
                (format!("resource == Resource::{}", literal(id)), String::new())
            }
            Some(pattern) => {
                ("resource".to_owned(), format!("\nwhen {{ resource.id like {} }}", literal(pattern)))
            }
        };
        let rule = |verdict, effect: &str, ending: &str| {
            let (id, action) = (literal(&self.id(verdict)), literal(self.action));
            format!(
                "@id({id})\n{effect} (principal, action {relation} Action::{action}, {resource}){condition}{ending};\n"
            )
        };
        match self.verdict {
            Verdict::Allow => rule(Verdict::Allow, "permit", ""),
            Verdict::Deny => rule(Verdict::Deny, "forbid", ""),
            // The forbid makes it ask even where some other rule permits.
            Verdict::Ask => {
                rule(Verdict::Allow, "permit", "")
                    + "\n"
                    + &rule(Verdict::Ask, "forbid", "\nunless { context.approved }")
            }
        }
    }

    /// Whether this rule was written for the same tool and resource, whatever its verdict.
    pub fn owns(&self, rule: &Rule) -> bool {
        Verdict::ALL.iter().any(|&verdict| rule.id() == self.id(verdict))
    }

    /// The file without the rules written earlier for this case. All else in it is kept.
    pub fn remove_from(&self, file: &SourceFile) -> Result<String, Problems> {
        let mut text = file.text.clone();
        for rule in
            Policy::parse(std::slice::from_ref(file))?.rules().iter().rev().filter(|rule| self.owns(rule))
        {
            let span = rule.span();
            let blank = text[span.end..].bytes().take(2).take_while(|&byte| byte == b'\n').count();
            text.replace_range(span.start..span.end + blank, "");
        }
        Ok(text)
    }

    fn id(&self, verdict: Verdict) -> String {
        match self.resource {
            Some(resource) => format!("{verdict}:{}:{resource}", self.action),
            None => format!("{verdict}:{}", self.action),
        }
    }
}

/// Cedar's string escapes are Rust's.
pub(crate) fn literal(text: &str) -> String {
    format!("\"{}\"", text.escape_debug())
}
