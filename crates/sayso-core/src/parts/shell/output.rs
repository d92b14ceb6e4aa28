//! What a few programs print, for the commands that it is substituted or piped into.

use super::{
    Analysis,
    command::Run,
    programs,
    words::{self, Certainty, Word},
};

/// The command cannot choose what these print.
const AMBIENT: &str = "whoami id uname hostname which type arch getconf tty ps lsof pgrep pidof brew xcrun pkg-config llvm-config rustc";
/// These print some of the lines that they are given.
const FILTERS: &str = "sort uniq head tail grep egrep tac tee shuf";

/// A stand-in for files in the working folder that a program lists. Such lists leave out what git ignores.
pub(super) fn some_files() -> Word {
    Word::harmless("…")
}

impl Analysis<'_> {
    /// None if it may be anything.
    pub(super) fn output(&mut self, run: Run<'_>) -> Option<Word> {
        let operands = run.operands("");
        let first = operands.first().copied();
        let is_literal = operands.iter().all(|it| it.is_known());
        match run.name {
            "true" | "false" | ":" | "test" | "[" | "sleep" | "mkdir" => Some(Word::default()),
            "echo" if !run.args.iter().any(|it| it.text().contains('\\')) => {
                let words = run.args.iter().skip_while(|it| programs::has("-n -e -E", &it.pattern));
                let mut line = Word::joined(words.cloned(), ' ');
                line.pattern.extend((!run.has("-n")).then_some('\n'));
                Some(line)
            }
            "printf"
                if operands.len() == 1
                    && is_literal
                    && !first?.pattern.contains('%')
                    && !first?.text().contains("\\0") =>
            {
                Some(Word::exact(&words::decode(&first?.text())))
            }
            "pwd" => Some(self.variable("PWD")),
            "seq" | "nproc" | "wc"
                if !run.has("-f -s --format --separator") && (run.name != "wc" || operands.is_empty()) =>
            {
                Some(Word::harmless("0"))
            }
            "date"
                if first.is_none_or(|format| {
                    format
                        .pattern
                        .split('%')
                        .enumerate()
                        .all(|(at, it)| it.chars().skip(usize::from(at > 0)).all(|c| "+-_:TZ ".contains(c)))
                }) =>
            {
                Some(Word::harmless("0"))
            }
            "mktemp" if operands.is_empty() || run.has("-t") && !run.has("-p") => {
                Some(Word::harmless("/tmp/tmp.0"))
            }
            "mktemp" | "realpath" | "readlink" if operands.len() == 1 && !run.has("-p") => {
                Some(Word { certainty: first?.certainty.max(Certainty::Harmless), ..first?.clone() })
            }
            "dirname" => Some(
                first?.with(
                    first?
                        .pattern
                        .rsplit_once('/')
                        .map_or(".", |(folder, _)| if folder.is_empty() { "/" } else { folder }),
                ),
            ),
            "basename" => {
                let name = first?.pattern.trim_end_matches('/').rsplit('/').next()?;
                Some(first?.with(
                    operands.get(1).and_then(|ending| name.strip_suffix(&ending.pattern)).unwrap_or(name),
                ))
            }
            "cat" if run.args.is_empty() => run.stdin.cloned(),
            "ls" if !run.has("-a -A -l -R --all --almost-all") => {
                Some(Word::list(operands.into_iter().cloned().chain([some_files()])))
            }
            "rg" | "grep" if run.has("-l --files --files-with-matches") && run.stdin.is_none() => {
                let is_narrow = run.name == "rg" && !run.has("-u --hidden")
                    || run.has("--include")
                    || operands.len() > 1
                        && operands[1..].iter().all(|it| !it.pattern.starts_with(['.', '/']));
                is_narrow.then(some_files)
            }
            "docker" | "podman" if run.has("-q --quiet") => Some(Word::unknown(Certainty::Ambient)),
            "gh" if run.has("--json") && first.is_some_and(|it| it.pattern == "run") => {
                Some(Word::unknown(Certainty::Ambient))
            }
            "go" | "npm" | "poetry"
                if first.is_some_and(|it| programs::has("env list bin root prefix", &it.pattern)) =>
            {
                Some(Word::unknown(Certainty::Ambient))
            }
            name if programs::has(AMBIENT, name) => Some(Word::unknown(Certainty::Ambient)),
            name if programs::has(FILTERS, name)
                && !run.has("-o -c --bytes --only-matching")
                && operands.len() <= 1 =>
            {
                run.stdin.cloned()
            }
            _ => None,
        }
    }
}
