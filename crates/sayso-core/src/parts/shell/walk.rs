//! Lists, pipelines, branches, loops and redirections. Each returns what it prints.

use brush_parser::ast::{
    self, AndOr, CommandPrefixOrSuffixItem as Item, CompoundCommand as Compound, CompoundList,
    CompoundListItem, ExtendedTestExpr as Test, IoFileRedirectKind as Kind, IoFileRedirectTarget as Target,
    IoRedirect, SeparatorOperator,
};

use super::{
    Analysis, Weight,
    expand::Quoting,
    syntax::UNREAD,
    words::{Certainty, Word},
};
use crate::config::Effect;

/// The files that a command's input and output are redirected to, and its input if that is redirected.
#[derive(Default)]
pub(super) struct Redirects {
    pub files: Vec<(Word, Effect)>,
    pub stdin: Option<Word>,
}

fn unknown() -> Word {
    Word::unknown(Certainty::Computed)
}

impl Analysis<'_> {
    pub(super) fn sequence<'i>(
        &mut self,
        items: impl IntoIterator<Item = &'i CompoundListItem>,
        stdin: Option<&Word>,
    ) -> Word {
        let mut output = Word::default();
        for CompoundListItem(list, separator) in items {
            output.push(&match separator {
                SeparatorOperator::Async => self.apart(|it| it.and_or(list, stdin)),
                SeparatorOperator::Sequence => self.and_or(list, stdin),
            });
        }
        output
    }

    fn and_or(&mut self, list: &ast::AndOrList, stdin: Option<&Word>) -> Word {
        let mut output = self.pipeline(&list.first, stdin);
        if list.additional.is_empty() {
            return output;
        }
        let (mut any, mut is_chain) = (self.snapshot(), true);
        for step in &list.additional {
            let (AndOr::And(pipeline) | AndOr::Or(pipeline)) = step;
            is_chain &= matches!(step, AndOr::And(_));
            if !is_chain {
                self.state = any.clone();
            }
            let more = self.pipeline(pipeline, stdin);
            output = if output.pattern.is_empty() && output.is_known() {
                more
            } else {
                Word::list([output, more])
            };
            any.merge(&self.snapshot());
        }
        self.state = any;
        output
    }

    fn pipeline(&mut self, pipeline: &ast::Pipeline, stdin: Option<&Word>) -> Word {
        if let [only] = &pipeline.seq[..] {
            return self.command(only, stdin);
        }
        let through =
            |input: Option<Word>, command| Some(self.apart(|it| it.command(command, input.as_ref())));
        pipeline.seq.iter().fold(stdin.cloned(), through).unwrap_or_default()
    }

    fn command(&mut self, command: &ast::Command, stdin: Option<&Word>) -> Word {
        let output = self.deeper(|it| match command {
            ast::Command::Simple(simple) => it.simple(simple, stdin),
            ast::Command::Compound(compound, redirects) => it.redirected(compound, redirects.as_ref(), stdin),
            ast::Command::ExtendedTest(test, redirects) => {
                it.redirect_all(redirects.as_ref());
                it.test(&test.expr);
                Word::default()
            }
            ast::Command::Function(definition) => {
                it.functions.insert(definition.fname.value.clone(), definition.body.clone());
                // A later call may run it, in a shell that lives on.
                it.apart(|it| it.redirected(&definition.body.0, definition.body.1.as_ref(), None));
                Word::default()
            }
        });
        output.unwrap_or_else(unknown)
    }

    pub(super) fn redirected(
        &mut self,
        compound: &Compound,
        list: Option<&ast::RedirectList>,
        stdin: Option<&Word>,
    ) -> Word {
        let redirected = self.redirect_all(list);
        self.compound(compound, redirected.as_ref().or(stdin))
    }

    fn redirect_all(&mut self, list: Option<&ast::RedirectList>) -> Option<Word> {
        let mut redirects = Redirects::default();
        list.iter().flat_map(|list| &list.0).for_each(|it| self.redirect(it, &mut redirects));
        if !redirects.files.is_empty() {
            self.start(&[], Redirects { files: redirects.files, stdin: None }, None);
        }
        redirects.stdin
    }

    fn compound(&mut self, compound: &Compound, stdin: Option<&Word>) -> Word {
        match compound {
            Compound::BraceGroup(group) => return self.sequence(&group.list.0, stdin),
            Compound::Subshell(subshell) => return self.apart(|it| it.sequence(&subshell.list.0, stdin)),
            Compound::Arithmetic(ast::ArithmeticCommand { expr, .. }) => {
                self.compute(&expr.value);
                // A shell other than bash takes `((rm file))` for two subshells.
                let are_words = |pair: &[&str]| {
                    pair[0].ends_with(char::is_alphanumeric)
                        && pair[1]
                            .trim_start_matches('-')
                            .starts_with(|c: char| c.is_alphanumeric() || "$./~'\"".contains(c))
                };
                if Vec::from_iter(expr.value.split_whitespace()).windows(2).any(are_words) {
                    self.lose_track(UNREAD);
                }
            }
            Compound::ArithmeticForClause(clause) => {
                [&clause.initializer, &clause.condition, &clause.updater]
                    .into_iter()
                    .flatten()
                    .for_each(|it| self.compute(&it.value));
                let counter = clause.initializer.as_ref().and_then(|it| it.value.split_once('='));
                self.state
                    .variables
                    .extend(counter.map(|(name, _)| (name.trim().to_owned(), Word::harmless("0"))));
                self.repeat(&[&clause.body.list], stdin);
            }
            Compound::ForClause(clause) => {
                let values = match &clause.values {
                    Some(values) => values.iter().flat_map(|it| self.fields(&it.value)).collect(),
                    None => self.variable("@").split(),
                };
                for value in values {
                    self.state.variables.insert(clause.variable_name.clone(), value);
                    self.repeat(&[&clause.body.list], stdin);
                }
            }
            Compound::WhileClause(clause) | Compound::UntilClause(clause) => {
                self.repeat(&[&clause.0, &clause.1.list], stdin)
            }
            Compound::IfClause(clause) => {
                self.sequence(&clause.condition.0, stdin);
                self.maybe(&[&clause.then], stdin);
                for other in clause.elses.iter().flatten() {
                    self.maybe(&Vec::from_iter(other.condition.iter().chain([&other.body])), stdin);
                }
            }
            Compound::CaseClause(clause) => {
                for word in clause.cases.iter().flat_map(|case| &case.patterns).chain([&clause.value]) {
                    self.value(&word.value, Quoting::Assignment);
                }
                clause.cases.iter().flat_map(|case| &case.cmd).for_each(|list| self.maybe(&[list], stdin));
            }
            Compound::Coprocess(_) => self.lose_track(UNREAD),
        }
        unknown()
    }

    fn maybe(&mut self, lists: &[&CompoundList], stdin: Option<&Word>) {
        let before = self.snapshot();
        self.sequence(lists.iter().flat_map(|list| &list.0), stdin);
        self.state.merge(&before);
    }

    /// Until another round would change nothing that is known. A folder that keeps changing is soon not known.
    fn repeat(&mut self, lists: &[&CompoundList], stdin: Option<&Word>) {
        for round in 0.. {
            let before = self.snapshot();
            self.maybe(lists, stdin);
            if self.state == before || self.fuel == 0 {
                return;
            }
            if round > 0 && self.state.folders != before.folders {
                self.state.folders.clear();
            }
        }
    }

    fn test(&mut self, test: &Test) {
        match test {
            Test::And(a, b) | Test::Or(a, b) => [a, b].into_iter().for_each(|it| self.test(it)),
            Test::Not(inner) | Test::Parenthesized(inner) => self.test(inner),
            Test::UnaryTest(_, word) => self.compute(&word.value),
            Test::BinaryTest(_, a, b) => {
                [a, b].into_iter().for_each(|it| drop(self.value(&it.value, Quoting::Assignment)))
            }
        }
    }

    fn simple(&mut self, simple: &ast::SimpleCommand, stdin: Option<&Word>) -> Word {
        let (mut words, mut redirects, mut settings) = (Vec::new(), Redirects::default(), Vec::new());
        let name = simple.word_or_name.clone().map(Item::Word);
        let declares = simple
            .word_or_name
            .as_ref()
            .is_some_and(|it| super::builtins::DECLARES.contains(&it.value.as_str()));
        for item in simple
            .prefix
            .iter()
            .flat_map(|it| &it.0)
            .chain(&name)
            .chain(simple.suffix.iter().flat_map(|it| &it.0))
        {
            match item {
                Item::IoRedirect(redirect) => self.redirect(redirect, &mut redirects),
                Item::AssignmentWord(assignment, _) if words.is_empty() || declares => {
                    settings.push(self.assignment(assignment))
                }
                Item::AssignmentWord(_, word) if let Some((name, path)) = word.value.split_once("=~") => {
                    words.extend(self.fields(&format!("{name}=\"$HOME\"{path}")))
                }
                Item::AssignmentWord(_, word) | Item::Word(word) => words.extend(self.fields(&word.value)),
                Item::ProcessSubstitution(_, subshell) => {
                    self.apart(|it| it.sequence(&subshell.list.0, Some(&unknown())));
                    words.push(Word { source: "<(…)".into(), ..Word::harmless("/dev/fd/63") });
                }
            }
        }
        let lasts = words.is_empty() || declares;
        let before: Vec<_> = settings
            .iter()
            .map(|(name, _)| (name.clone(), self.state.variables.get(name).cloned()))
            .collect();
        settings.into_iter().for_each(|(name, value)| self.assign(&name, value));
        let output = if words.is_empty() && redirects.files.is_empty() {
            Word::default()
        } else {
            self.start(&words, redirects, stdin)
        };
        for (name, value) in before.into_iter().filter(|_| !lasts) {
            self.state.variables.remove(&name);
            self.state.variables.extend(value.map(|value| (name, value)));
        }
        output
    }

    fn assignment(&mut self, assignment: &ast::Assignment) -> (String, Word) {
        let value = match &assignment.value {
            ast::AssignmentValue::Scalar(word) => self.value(&word.value, Quoting::Assignment),
            ast::AssignmentValue::Array(items) => {
                items.iter().flat_map(|(index, _)| index).for_each(|index| self.compute(&index.value));
                Word::list(Vec::from_iter(items.iter().flat_map(|(_, item)| self.fields(&item.value))))
            }
        };
        match &assignment.name {
            ast::AssignmentName::VariableName(name) if !assignment.append => (name.clone(), value),
            ast::AssignmentName::VariableName(name) => {
                let mut longer = self.variable(name);
                longer.push(&value);
                (name.clone(), Word { certainty: Certainty::Computed, ..longer })
            }
            ast::AssignmentName::ArrayElementName(name, index) => {
                self.compute(index);
                (name.clone(), unknown())
            }
        }
    }

    fn redirect(&mut self, redirect: &IoRedirect, found: &mut Redirects) {
        let (target, effect) = match redirect {
            IoRedirect::HereString(_, word) => {
                return found.stdin = Some(self.value(&word.value, Quoting::Assignment));
            }
            IoRedirect::HereDocument(_, here) => {
                let text = &here.doc.value;
                return found.stdin = Some(if here.requires_expansion {
                    self.value(text, Quoting::Document)
                } else {
                    Word::exact(text)
                });
            }
            IoRedirect::File(_, _, Target::Fd(_)) => return,
            IoRedirect::File(_, kind, Target::ProcessSubstitution(_, subshell)) => {
                let output = self.apart(|it| it.sequence(&subshell.list.0, Some(&unknown())));
                return found.stdin = matches!(kind, Kind::Read).then_some(output).or(found.stdin.take());
            }
            IoRedirect::File(_, kind, Target::Duplicate(word))
                if word.value.chars().all(|c| c.is_ascii_digit() || c == '-') =>
            {
                return found.stdin =
                    matches!(kind, Kind::DuplicateInput).then(unknown).or(found.stdin.take());
            }
            IoRedirect::File(_, kind, Target::Filename(word) | Target::Duplicate(word)) => {
                if matches!(kind, Kind::Read | Kind::ReadAndWrite) {
                    found.stdin = Some(if word.value == "/dev/null" { Word::default() } else { unknown() });
                }
                (
                    word,
                    if matches!(kind, Kind::Read | Kind::DuplicateInput) {
                        Effect::Read
                    } else {
                        Effect::Write
                    },
                )
            }
            IoRedirect::OutputAndError(word, _) => (word, Effect::Write),
        };
        found.files.extend(self.fields(&target.value).into_iter().map(|word| (word, effect)));
    }

    /// A file that is written by a redirection needs a permit of its own: none for the command could have meant it.
    pub(super) fn name_redirects(&mut self, redirects: &Redirects) {
        for (word, effect) in &redirects.files {
            self.name_file(word, *effect, if *effect == Effect::Write { Weight::Own } else { Weight::Named });
        }
    }
}
