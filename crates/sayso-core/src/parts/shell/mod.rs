//! Follows a shell script without running it, to find its commands and the files that they name.
//!
//! It keeps what is known of the variables and the working folder along each path through the script. It knows what
//! common programs do with their arguments, and nothing of what they do beyond that, so it is no boundary.

mod builtins;
mod code;
mod command;
mod expand;
mod files;
mod git;
mod output;
mod programs;
mod search;
mod syntax;
mod walk;
mod words;
mod wrappers;

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexSet;

pub(super) use self::words::literal;
pub use self::words::quote;
use self::words::{Certainty, Word};
use super::{Command, Part, Weight, What};
use crate::{
    config::Effect,
    text::clip,
    tool::{MAX_RESOURCES, Site},
};

/// Roughly, the bytes that may be parsed, copied or listed for one call.
const FUEL: usize = 4 << 20;
const MAX_DEPTH: usize = 24;
const MAX_FOLDERS: usize = 64;

pub(super) fn parts(script: &str, folder: &str, site: Site<'_>) -> Vec<Part> {
    let mut analysis = Analysis {
        site,
        parts: IndexSet::new(),
        state: State { folders: vec![folder.to_owned()], ..State::default() },
        functions: BTreeMap::new(),
        written: BTreeSet::new(),
        has_downloaded: false,
        footing: Footing::Sure,
        origin: None,
        lost: None,
        fuel: FUEL,
        depth: 0,
    };
    analysis.script(script, None);
    let whole = |doubt: Option<&str>| Part {
        doubt: doubt.map(str::to_owned),
        ..Part::new(clip(script.trim(), 2000).into(), Effect::Write, What::Command(Command::default()))
    };
    let rest = (analysis.lost.is_some() || analysis.parts.is_empty()).then(|| whole(analysis.lost));
    analysis.parts.into_iter().chain(rest).collect()
}

struct Analysis<'a> {
    site: Site<'a>,
    parts: IndexSet<Part>,
    state: State,
    functions: BTreeMap<String, brush_parser::ast::FunctionBody>,
    /// The files that the script has written so far, which are therefore not what is on the disk.
    written: BTreeSet<String>,
    has_downloaded: bool,
    footing: Footing,
    /// The command that new parts come from.
    origin: Option<usize>,
    /// Why the script as a whole cannot be known.
    lost: Option<&'static str>,
    fuel: usize,
    depth: usize,
}

/// How sure it is that what is being analysed will run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Footing {
    Sure,
    /// It is among the arguments of a program that may run them.
    Guess,
    /// It is in a file. Like any program, that may do what cannot be known, and this alone does not ask.
    File,
}

#[derive(Clone, Default, PartialEq)]
struct State {
    /// Each that it may be in. None if that cannot be known.
    folders: Vec<String>,
    /// Where `cd -` and `popd` lead.
    earlier: Vec<String>,
    variables: BTreeMap<String, Word>,
}

impl State {
    /// Becomes what holds after either of two paths through the script.
    fn merge(&mut self, other: &Self) {
        for (own, others) in [(&mut self.folders, &other.folders), (&mut self.earlier, &other.earlier)] {
            let all: BTreeSet<_> = own.iter().chain(others).cloned().collect();
            let is_known = !own.is_empty() && !others.is_empty() && all.len() <= MAX_FOLDERS;
            *own = if is_known { all.into_iter().collect() } else { Vec::new() };
        }
        for name in BTreeSet::from_iter(self.variables.keys().chain(other.variables.keys()).cloned()) {
            let merged = match (self.variables.get(&name), other.variables.get(&name)) {
                (Some(a), Some(b)) if (&a.pattern, a.certainty) == (&b.pattern, b.certainty) => continue,
                (Some(one), None) | (None, Some(one)) => {
                    Word { certainty: one.certainty.max(Certainty::Ambient), ..one.clone() }
                }
                _ => Word::unknown(Certainty::Computed),
            };
            self.variables.insert(name, merged);
        }
    }
}

impl Analysis<'_> {
    /// Returns what it prints.
    fn script(&mut self, text: &str, stdin: Option<&Word>) -> Word {
        let parsed = if text.contains(['\0', words::BREAK]) {
            Err(syntax::UNREAD)
        } else {
            syntax::parse(text, &mut self.fuel)
        };
        let output = parsed.map_err(|why| self.lose_track(why)).ok().and_then(|program| {
            self.deeper(|it| it.sequence(program.complete_commands.iter().flat_map(|list| &list.0), stdin))
        });
        output.unwrap_or(Word::unknown(Certainty::Computed))
    }

    fn substitute(&mut self, text: &str) -> Word {
        let output = self.apart(|it| it.script(text, None));
        output.with(output.pattern.trim_end_matches('\n'))
    }

    /// As in a subshell, or another process.
    fn apart<T>(&mut self, analyse: impl FnOnce(&mut Self) -> T) -> T {
        let before = self.snapshot();
        let result = analyse(self);
        self.state = before;
        result
    }

    fn snapshot(&mut self) -> State {
        let size: usize =
            self.state.variables.values().map(|it| it.pattern.len() + it.source.len() + 32).sum();
        self.fuel = self.fuel.saturating_sub(size / 8);
        self.state.clone()
    }

    fn on(&mut self, footing: Footing, analyse: impl FnOnce(&mut Self)) {
        let before = self.footing;
        self.footing = before.max(footing);
        analyse(self);
        self.footing = before;
    }

    /// None if there is no room or fuel left for it.
    fn deeper<T>(&mut self, analyse: impl FnOnce(&mut Self) -> T) -> Option<T> {
        if self.depth == MAX_DEPTH || !self.burn(16) {
            self.lose_track(syntax::TOO_MUCH);
            return None;
        }
        self.depth += 1;
        let result = analyse(self);
        self.depth -= 1;
        Some(result)
    }

    fn is_guessing(&self) -> bool {
        self.footing == Footing::Guess
    }

    fn burn(&mut self, amount: usize) -> bool {
        self.fuel = self.fuel.saturating_sub(amount);
        if self.fuel == 0 {
            self.lost = Some(syntax::TOO_MUCH);
        }
        self.fuel > 0
    }

    fn lose_track(&mut self, why: &'static str) {
        if self.footing == Footing::Sure {
            self.lost.get_or_insert(why);
        }
    }

    /// Returns its position.
    fn add(&mut self, mut part: Part) -> usize {
        if self.footing != Footing::Sure {
            part.weight = Weight::Possible;
        }
        if self.footing == Footing::File && !keep_only_outline(&mut part) {
            return 0;
        }
        if part.weight != Weight::Own || !matches!(part.what, What::Command(_)) {
            part.of = self.origin;
        }
        if !self.burn(part.resource.len()) || self.parts.len() + 1 >= MAX_RESOURCES {
            self.lost = Some("it has too many commands or files to judge");
            return 0;
        }
        self.parts.insert_full(part).0
    }

    /// Changes the command that is being analysed. An earlier one with the same text changes with it.
    fn amend(&mut self, at: usize, change: impl FnOnce(&mut Part)) {
        let Some(mut part) = self.parts.get_index(at).cloned() else { return };
        change(&mut part);
        if let Err((twin, _)) = self.parts.replace_index(at, part) {
            // It is there already, as it would become.
            self.origin = self.origin.map(|origin| if origin == at { twin } else { origin });
        }
    }

    /// What the command does cannot be known, so it asks.
    fn doubt(&mut self, why: &'static str) {
        match self.origin {
            _ if self.footing == Footing::File => {}
            Some(at) => self.amend(at, |part| part.doubt = part.doubt.take().or(Some(why.into()))),
            None => self.lose_track(why),
        }
    }
}

/// A script may hold secrets, and parts are recorded. Of a command this leaves the program, its subcommands and the names of its
/// options, and of an address the host. False if nothing is left.
fn keep_only_outline(part: &mut Part) -> bool {
    match &mut part.what {
        What::Command(Command { program, args, .. }) => {
            let is_word =
                |it: &str| it.len() <= 24 && it.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-');
            let has_subcommands = program == "git" || programs::has(programs::FAMILIES, program);
            let subcommands = args
                .iter()
                .take(2)
                .take_while(|it| has_subcommands && is_word(it) && !it.starts_with('-'))
                .count();
            let options = args
                .split_off(subcommands)
                .into_iter()
                .filter(|it| is_word(it) && (it.starts_with("--") || it.starts_with('-') && it.len() < 5));
            args.extend(options);
            part.resource = args.iter().fold(program.clone(), |line, arg| line + " " + arg);
            !program.is_empty()
        }
        What::Address => url::Url::parse(&part.resource)
            .map(|url| part.resource = format!("{}/", url.origin().ascii_serialization()))
            .is_ok(),
        _ => true,
    }
}
