//! One simple command, with its words expanded.

use std::collections::BTreeSet;

use super::{
    Analysis, Footing, programs,
    walk::Redirects,
    words::{self, Certainty, Word},
};
use crate::{
    config::Effect,
    parts::{Command, Part, Risk, Weight, What},
    text::clip,
};

/// A program in one of these is known by its name alone.
const SYSTEM: [&str; 6] = ["/bin", "/sbin", "/usr/bin", "/usr/sbin", "/usr/local/bin", "/opt/homebrew/bin"];
const MAX_WORDS: usize = 1000;
const MAX_ARG: usize = 300;

/// A program and what it is given.
#[derive(Clone, Copy)]
pub(super) struct Run<'a> {
    /// With no folder, in lower case since macOS finds it either way.
    pub name: &'a str,
    pub args: &'a [Word],
    /// None if nothing is piped or redirected to it.
    pub stdin: Option<&'a Word>,
}

impl<'a> Run<'a> {
    /// Those that are not options. An option's value counts as one, unless the option is among `valued`.
    pub fn operands(&self, valued: &str) -> Vec<&'a Word> {
        let (mut found, mut args) = (Vec::new(), self.args.iter());
        while let Some(arg) = args.next() {
            match arg.pattern.as_str() {
                "--" => found.extend(args.by_ref()),
                option if programs::has(valued, option) => drop(args.next()),
                _ if arg.is_option() => {}
                _ => found.push(arg),
            }
        }
        found
    }

    /// Whether one of these options is given: a short one also in a cluster, and a long one also cut short.
    pub fn has(&self, options: &str) -> bool {
        let mut given = self.args.iter().take_while(|it| it.pattern != "--").filter(|it| it.is_option());
        given.any(|arg| {
            let name = arg.pattern.split('=').next().unwrap_or_default();
            options.split(' ').any(|option| match (option.strip_prefix("--"), name.strip_prefix("--")) {
                (Some(long), Some(given)) => given.len() > 1 && long.starts_with(given),
                (None, None) if option.len() == 2 => name
                    .split(|c: char| !c.is_ascii_alphanumeric() && c != '-')
                    .next()
                    .is_some_and(|it| it.contains(&option[1..])),
                _ => option == name,
            })
        })
    }

    /// Whether it only says what it would do. That must be a word of its own, and no option's value.
    pub fn is_rehearsal(&self, short: bool) -> bool {
        let says_so = |word: &str| {
            programs::has("--dry-run --dry-run=client --dryrun --help --version", word)
                || short
                    && word.len() < 6
                    && word.contains('n')
                    && word.strip_prefix('-').is_some_and(|it| it.chars().all(|c| "ndfxXqvu".contains(c)))
        };
        let words: Vec<_> =
            self.args.iter().map(|it| it.pattern.as_str()).take_while(|it| *it != "--").collect();
        let is_value = |at: usize| {
            at > 0 && programs::has("-e -o -m --exclude --push-option --tag --message", words[at - 1])
        };
        (0..words.len()).any(|at| says_so(words[at]) && !is_value(at))
            && !words.iter().any(|it| it.starts_with("--no-dry") || *it == "--dry-run=false")
    }

    /// The values of these options, however each is joined to its value.
    pub fn values(&self, options: &str) -> Vec<Word> {
        let value_at = |(at, arg): (usize, &Word)| {
            options.split(' ').find_map(|option| {
                let is_cluster = option.len() == 2
                    && arg.is_option()
                    && arg.pattern[1..].chars().all(|c| c.is_ascii_alphabetic());
                match arg.pattern.strip_prefix(option) {
                    _ if arg.pattern == option || is_cluster && arg.pattern.ends_with(&option[1..]) => {
                        self.args.get(at + 1).cloned()
                    }
                    Some(joined) if option.len() == 2 => Some(arg.with(joined)),
                    joined => Some(arg.with(joined?.strip_prefix('=')?)),
                }
            })
        };
        self.args.iter().enumerate().filter_map(value_at).collect()
    }
}

impl Analysis<'_> {
    /// Returns what it prints.
    pub(super) fn start(&mut self, words: &[Word], redirects: Redirects, stdin: Option<&Word>) -> Word {
        if words.len() > MAX_WORDS {
            self.lost = Some(super::syntax::TOO_MUCH);
            return Word::unknown(Certainty::Computed);
        }
        let (first, args) =
            words.split_first().map_or((Word::default(), words), |(first, args)| (first.clone(), args));
        let written = first.text();
        let (folder, file) = written.rsplit_once('/').unwrap_or(("", &written));
        let name = file.to_lowercase();
        let run = Run { name: &name, args, stdin: redirects.stdin.as_ref().or(stdin) };
        let is_elsewhere = written.contains('/') && !SYSTEM.contains(&folder);
        let shown = if is_elsewhere || !first.is_known() { first.shown() } else { words::quote(file).into() };
        let is_read = !is_elsewhere && !self.functions.contains_key(&*written) && programs::only_reads(run);
        let outer =
            self.open(if words.is_empty() { ":" } else { &shown }, run, is_read, programs::risks(run));
        if shown != name && !words.is_empty() && first.is_known() {
            self.alias(run);
        }
        self.name_redirects(&redirects);
        let output = self.deeper(|it| {
            if !first.is_known() || words::is_glob(&first.pattern) || written.starts_with('=') {
                it.doubt("its program is only known when it runs");
            } else if let Some(body) = it.functions.get(&*written).cloned() {
                it.set_positional(args);
                return Some(it.redirected(&body.0, body.1.as_ref(), run.stdin));
            } else if is_elsewhere {
                it.program_file(&first, run);
            }
            it.dispatch(run)
        });
        self.origin = outer;
        output.flatten().unwrap_or(Word::unknown(Certainty::Computed))
    }

    pub(super) fn run(&mut self, words: &[Word], stdin: Option<&Word>) -> Word {
        if words.is_empty() { Word::default() } else { self.start(words, Redirects::default(), stdin) }
    }

    /// Adds a command's part. Returns the origin to go back to.
    pub(super) fn open(
        &mut self,
        program: &str,
        run: Run<'_>,
        is_read: bool,
        risks: BTreeSet<Risk>,
    ) -> Option<usize> {
        let (at, outer) = (self.add(part(program, run, is_read, risks)), self.origin);
        if self.footing == Footing::Sure {
            self.origin = Some(at);
        }
        outer
    }

    /// Another spelling of the command, which a rule may forbid but cannot permit it by.
    pub(super) fn alias(&mut self, run: Run<'_>) {
        let part = part(&words::quote(run.name), run, programs::only_reads(run), BTreeSet::new());
        self.add(Part { weight: Weight::Named, ..part });
    }

    /// What it prints, if that can be known.
    fn dispatch(&mut self, run: Run<'_>) -> Option<Word> {
        let hides_option = |arg: &Word| {
            let name = arg.pattern.split('=').next().unwrap_or_default();
            arg.is_option()
                && name == arg.pattern
                && (words::is_glob(name)
                    || !arg.is_known() && (name.len() > 2 || arg.certainty == Certainty::Computed))
        };
        let takes_text = programs::has(programs::TEXT, run.name) || programs::has(programs::LOOK, run.name);
        if !takes_text && run.args.iter().any(hides_option) {
            self.doubt("one of its options is only known when it runs");
        }
        if let Some(output) = self.builtin(run).or_else(|| self.wrapper(run)) {
            return Some(output);
        }
        match run.name {
            "find" => return Some(self.find(run)),
            "git" => return self.git(run),
            "grep" | "egrep" | "fgrep" | "rg" | "ag" | "ack" => self.grep(run),
            _ if takes_text => run
                .values(if run.name == "date" { "-f --file" } else { "--files0-from" })
                .iter()
                .for_each(|it| self.name_file(it, Effect::Read, Weight::Named)),
            _ if self.interpreter(run) || self.file_tool(run) => {}
            _ => self.unknown_program(run),
        }
        self.output(run)
    }

    /// It may read any argument that looks like a file, and may run its arguments as a command.
    pub(super) fn unknown_program(&mut self, run: Run<'_>) {
        self.name_arguments(run);
        let is_family = programs::has(programs::FAMILIES, run.name);
        if is_family && run.operands("").first().is_some_and(|it| !it.is_known()) {
            self.doubt("its subcommand is only known when it runs");
        }
        let leads_on = |arg: &Word| programs::has(programs::RUNS_MORE, &arg.pattern);
        let Some(from) =
            (if is_family { run.args.iter().position(leads_on).map(|at| at + 1) } else { Some(0) })
        else {
            return;
        };
        // Whatever it runs is analysed as a whole, with its own guesses.
        let mut starts = (from..run.args.len()).filter(|&at| !run.args[at].is_option()).take(6);
        self.on(Footing::Guess, |it| {
            starts.any(|at| {
                let (text, rest) = (run.args[at].text(), &run.args[at + 1..]);
                let program =
                    text.split_whitespace().next().unwrap_or_default().rsplit('/').next().unwrap_or_default();
                let is_known = programs::is_known(program);
                match (is_known, text.contains(char::is_whitespace)) {
                    (true, true) => drop(it.apart(|it| it.script(&text, run.stdin))),
                    (true, false) => drop(it.apart(|it| it.run(&run.args[at..], run.stdin))),
                    (false, false)
                        if it.is_guessing() && at < from + 3 && words::is_name(&text.replace('-', "_")) =>
                    {
                        it.alias(Run { name: &text, args: rest, ..run })
                    }
                    (false, _) => {}
                }
                is_known
                    && !text.contains(char::is_whitespace)
                    && run.args[from..at].last().is_none_or(|it| !it.is_option())
            });
        });
    }
}

fn part(program: &str, run: Run<'_>, is_read: bool, risks: BTreeSet<Risk>) -> Part {
    let line = run.args.iter().fold(program.to_owned(), |line, arg| line + " " + &arg.shown());
    let args = run.args.iter().map(|arg| {
        clip(&if arg.certainty == Certainty::Exact { arg.text() } else { arg.shown().into() }, MAX_ARG).into()
    });
    let command = Command { program: run.name.into(), args: args.collect(), risks };
    Part::new(line, if is_read { Effect::Read } else { Effect::Write }, What::Command(command))
}
