//! One Cedar policy, with what sayso needs to know about it.

use std::{collections::HashMap, ops::Range, sync::Arc};

use cedar_policy_core::{
    ast::{self, ActionConstraint, EntityUID},
    parser,
};
use miette::Diagnostic;

use super::reads::{self, Read};
use crate::{Place, Problem, Problems, SourceFile};

/// Cedar evaluates by recursion.
const MAX_DEPTH: usize = 200;

/// The actions whose rules govern approvers.
pub(super) const REVIEW_ACTIONS: [&str; 2] = ["approve", "reconcile"];

pub struct Rule {
    id: String,
    file: Arc<SourceFile>,
    span: Range<usize>,
    pub(super) cedar: ast::Policy,
    pub(super) reads: Vec<Read>,
}

impl Rule {
    /// Its `@id`, or else its file and line.
    pub fn id(&self) -> &str {
        &self.id
    }

    pub fn is_permit(&self) -> bool {
        self.cedar.effect() == ast::Effect::Permit
    }

    /// Its `@reason`: why it exists, in words that a model may be shown.
    pub fn reason(&self) -> Option<&str> {
        annotation(&self.cedar, "reason")
    }

    /// Its `@instead`: what a caller that it stops can do.
    pub fn instead(&self) -> Option<&str> {
        annotation(&self.cedar, "instead")
    }

    pub fn text(&self) -> &str {
        &self.file.text[self.span.clone()]
    }

    pub fn place(&self) -> Place {
        self.file.place(self.span.clone())
    }

    pub(super) fn span(&self) -> Range<usize> {
        self.span.clone()
    }

    pub(super) fn place_of(&self, loc: Option<&parser::Loc>) -> Place {
        self.file.place(loc.map_or(self.span.clone(), |loc| loc.start()..loc.end()))
    }

    pub(super) fn diagnosis(&self, error: &dyn Diagnostic) -> Problem {
        let mut problem = diagnosis(&self.file, error);
        problem.message = problem.message.replace(&format!("for policy `{}`, ", self.cedar.id()), "");
        problem.place = problem.place.or_else(|| Some(self.place().into()));
        problem
    }

    /// The actions that its scope names. None if it is for any action.
    pub(super) fn actions(&self) -> Option<&[Arc<EntityUID>]> {
        match self.cedar.action_constraint() {
            ActionConstraint::Any => None,
            ActionConstraint::Eq(action) => Some(std::slice::from_ref(action)),
            ActionConstraint::In(actions) => Some(actions),
        }
    }

    /// What it reads under one key of the context.
    pub(crate) fn paths_under<'a>(&'a self, key: &'a str) -> impl Iterator<Item = &'a [String]> {
        self.reads
            .iter()
            .filter_map(move |read| read.path.split_first().filter(|(first, _)| *first == key).map(|it| it.1))
    }

    pub(crate) fn governs_approvers(&self) -> bool {
        self.actions().into_iter().flatten().any(|it| REVIEW_ACTIONS.contains(&it.eid().as_ref()))
    }

    pub(crate) fn needs_approval(&self) -> bool {
        self.reads_key("approved")
    }

    /// All that it asks beyond a principal and a tool, as one expression. None if that is nothing.
    pub(crate) fn conditions(&self) -> Option<String> {
        let resource = self.cedar.template().resource_constraint();
        let scope = (*resource.as_inner() != ast::PrincipalOrResourceConstraint::Any)
            .then(|| resource.as_expr().to_string());
        // One tool's commands or statements can differ in their effect.
        let has_effect =
            self.actions().into_iter().flatten().any(|it| matches!(it.eid().as_ref(), "read" | "write"));
        let effect = has_effect.then(|| self.cedar.template().action_constraint().as_expr().to_string());
        let all: Vec<_> = scope
            .into_iter()
            .chain(effect)
            .chain(self.cedar.non_scope_constraints().map(ToString::to_string))
            .filter(|it| it != "true")
            .collect();
        if all.len() > 1 { Some(format!("({})", all.join(") && ("))) } else { all.into_iter().next() }
    }

    /// Whether it can permit a command whose doings cannot be known: it names that very command, or looks at `known`.
    pub(super) fn vouches(&self) -> bool {
        matches!(self.cedar.template().resource_constraint().as_inner(), ast::PrincipalOrResourceConstraint::Eq(_))
            || self.reads.iter().any(|read| matches!(&read.path[..], [key, last] if key != "args" && key != "facts" && last == "known"))
    }

    pub(super) fn reads_key(&self, key: &str) -> bool {
        self.reads.iter().any(|read| read.touches(key))
    }
}

fn annotation<'a>(policy: &'a ast::Policy, name: &str) -> Option<&'a str> {
    policy.annotations().find(|(key, _)| key.as_ref() == name).map(|(_, value)| value.as_ref())
}

/// The rules of all the files, in the order written.
pub(super) fn parse(files: &[SourceFile]) -> Result<Vec<Rule>, Problems> {
    let (mut rules, mut problems) = (Vec::new(), Vec::new());
    for file in files {
        match parse_file(&Arc::new(file.clone())) {
            Ok(parsed) => rules.extend(parsed),
            Err(found) => problems.extend(found),
        }
    }
    let mut seen = HashMap::new();
    for rule in &rules {
        if let Some(first) = seen.insert(rule.id(), rule).map(Rule::place) {
            let message = format!("the id `{}` is already used at {}:{}", rule.id, first.file, first.line);
            problems.push(Problem::error(message).at(rule.place()).help("give each rule its own @id"));
        }
    }
    Problems::check(problems).map(|_| rules)
}

fn parse_file(file: &Arc<SourceFile>) -> Result<Vec<Rule>, Vec<Problem>> {
    let (_, set) = parser::parse_policyset_and_also_return_policy_text(&file.text, Some(MAX_DEPTH))
        .map_err(|errors| errors.iter().take(5).map(|error| diagnosis(file, error)).collect::<Vec<_>>())?;
    let span = |loc: Option<&parser::Loc>| loc.map_or(0..0, |loc| loc.start()..loc.end());
    if let Some(template) = set.templates().next() {
        let problem =
            Problem::error("a template applies to nothing here").at(file.place(span(template.loc())));
        return Err(vec![problem.help("name the principal and the resource in place of the `?` slots")]);
    }
    let mut policies: Vec<_> = set.policies().cloned().collect();
    policies.sort_by_key(|policy| span(policy.loc()).start);

    let (mut line, mut counted, mut on_line) = (1, 0, 0);
    let rules = policies.into_iter().map(|cedar| {
        let span = span(cedar.loc());
        let lines = file.text[std::mem::replace(&mut counted, span.start)..span.start].matches('\n').count();
        (line, on_line) = (line + lines, if lines == 0 { on_line + 1 } else { 1 });
        let id = annotation(&cedar, "id").filter(|id| !id.is_empty()).map(str::to_owned);
        let id = id.unwrap_or_else(|| match on_line {
            1 => format!("{}:{line}", file.name),
            nth => format!("{}:{line}#{nth}", file.name),
        });
        Rule {
            id,
            file: file.clone(),
            span,
            reads: cedar.non_scope_constraints().map_or(Vec::new(), reads::of),
            cedar,
        }
    });
    Ok(rules.collect())
}

fn diagnosis(file: &SourceFile, error: &dyn Diagnostic) -> Problem {
    let label = error.labels().and_then(|mut labels| labels.next());
    let help =
        error.help().map(|help| help.to_string()).or_else(|| Some(label.as_ref()?.label()?.to_owned()));
    let place = label.map(|label| file.place(label.offset()..label.offset() + label.len()));
    Problem { help, ..Problem::error(error.to_string()).at(place) }
}
