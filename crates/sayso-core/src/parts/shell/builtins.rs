//! The shell's own commands that change its state or run text.

use std::{collections::BTreeSet, path::Path};

use super::{
    Analysis, Footing, MAX_FOLDERS,
    command::Run,
    programs,
    words::{self, Certainty, Word},
};
use crate::{config::Effect, parts::Weight, world::Entry};

pub(super) const DECLARES: [&str; 5] = ["export", "declare", "typeset", "local", "readonly"];
/// Programs run what these hold.
const COMMANDS: &str = "EDITOR VISUAL PAGER MANPAGER BROWSER LESSOPEN PROMPT_COMMAND SSH_ASKPASS GIT_EDITOR GIT_SEQUENCE_EDITOR \
    GIT_PAGER GIT_SSH GIT_SSH_COMMAND GIT_ASKPASS GIT_EXTERNAL_DIFF GIT_PROXY_COMMAND";
/// These change what other commands mean.
const SUBVERSIVE: &str = "BASH_ENV LD_PRELOAD DYLD_INSERT_LIBRARIES CDPATH GLOBIGNORE PS4 GIT_CONFIG_COUNT \
    GIT_CONFIG_PARAMETERS GIT_CONFIG_GLOBAL GIT_DIR GIT_WORK_TREE GIT_EXEC_PATH";

impl Analysis<'_> {
    /// An assignment is judged as a command, since it can change what a permitted one does.
    pub(super) fn assign(&mut self, name: &str, value: Word) {
        let outer = self.open(
            &format!("{name}={}", value.shown()),
            Run { name: "", args: &[], stdin: None },
            false,
            BTreeSet::new(),
        );
        if programs::has(COMMANDS, name) {
            self.text_as_script(&value, None, true);
        } else if programs::has(SUBVERSIVE, name) {
            self.doubt("it changes what other commands do");
        }
        self.origin = outer;
        self.state.variables.insert(name.to_owned(), value);
    }

    pub(super) fn set_positional(&mut self, args: &[Word]) {
        let numbered =
            (1..10).map(|number| (number.to_string(), args.get(number - 1).cloned().unwrap_or_default()));
        self.state.variables.extend(numbered.chain([("@".into(), Word::list(args.to_vec()))]));
    }

    /// Returns what it prints.
    pub(super) fn text_as_script(&mut self, text: &Word, stdin: Option<&Word>, is_apart: bool) -> Word {
        if !text.is_known() {
            self.doubt("it runs text that is only known when it runs");
        }
        if is_apart {
            self.apart(|it| it.script(&text.text(), stdin))
        } else {
            self.script(&text.text(), stdin)
        }
    }

    /// None if it is not one.
    pub(super) fn builtin(&mut self, run: Run<'_>) -> Option<Word> {
        let operands = run.operands(if run.name == "read" { "-p -d -n -N -t -u -i" } else { "" });
        match run.name {
            "cd" | "pushd" | "popd" => {
                let target = operands.first().map_or(self.variable("HOME"), |it| (*it).clone());
                let before = self.state.folders.clone();
                match target.pattern.as_str() {
                    _ if run.name == "popd" => self.state.folders = std::mem::take(&mut self.state.earlier),
                    "-" => self.state.folders = self.state.earlier.clone(),
                    _ => self.enter(&target),
                }
                self.state.earlier = if run.name == "popd" { Vec::new() } else { before };
            }
            "eval" => {
                return Some(self.text_as_script(&Word::joined(run.args.to_vec(), ' '), run.stdin, false));
            }
            "source" | "." => {
                self.script_file(operands.first()?, run.args.get(1..).unwrap_or_default(), run.stdin)
            }
            "trap" if operands.len() > 1 && operands[0].pattern != "-" => {
                drop(self.text_as_script(operands[0], None, true))
            }
            "read" | "mapfile" | "readarray" | "getopts" => {
                let is_whole = run.name == "read" && operands.len() == 1;
                let lines = run
                    .stdin
                    .filter(|_| is_whole)
                    .map(|it| it.with(it.pattern.replace('\n', &words::BREAK.to_string())));
                let value = lines.unwrap_or(Word::unknown(Certainty::Computed));
                self.state
                    .variables
                    .extend(operands.iter().map(|name| (name.pattern.clone(), value.clone())));
            }
            "printf" if let Some(name) = run.values("-v").pop() => {
                drop(self.state.variables.insert(name.pattern, Word::unknown(Certainty::Computed)))
            }
            "unset" => self
                .state
                .variables
                .extend(operands.iter().map(|name| (name.pattern.clone(), Word::default()))),
            "set"
                if run
                    .args
                    .first()
                    .is_some_and(|it| !it.pattern.starts_with(['-', '+']) || it.pattern == "--") =>
            {
                self.set_positional(&Vec::from_iter(operands.into_iter().cloned()))
            }
            "shift" => self.set_positional(&vec![Word::unknown(Certainty::Computed); 9]),
            "let" => run.args.iter().for_each(|it| self.compute(&it.text())),
            "alias" | "hash" | "enable" | "shopt" | "setopt" | "fc" | "bind" | "compgen" | "complete"
                if !operands.is_empty()
                    && !operands.iter().all(|it| programs::has("nullglob globstar", &it.pattern)) =>
            {
                self.doubt("it changes what other commands do")
            }
            name if DECLARES.contains(&name) => {
                if run.has("-n -i -l -u") || operands.iter().any(|it| !it.is_known()) {
                    self.doubt("what it sets is only known when it runs");
                }
                for (word, (name, value)) in
                    operands.iter().filter_map(|it| Some((it, it.pattern.split_once('=')?)))
                {
                    self.assign(name, word.with(value));
                }
            }
            _ => return None,
        }
        Some(Word::default())
    }

    /// If the folder is not there, the script may go on where it was.
    pub(super) fn enter(&mut self, target: &Word) {
        let mut folders = if target.is_known() { self.paths(target).unwrap_or_default() } else { Vec::new() };
        let is_there = |it: &String| {
            self.site.world.entry(Path::new(it)) == Some(Entry::Folder) || self.written.contains(it)
        };
        if !folders.iter().all(is_there) && target.certainty == Certainty::Exact {
            folders.extend(self.state.folders.clone());
        }
        self.state.folders = if folders.len() <= MAX_FOLDERS { folders } else { Vec::new() };
    }

    /// A file that is given to a shell. It runs in this state; a caller for which it does not keeps them apart.
    pub(super) fn script_file(&mut self, file: &Word, args: &[Word], stdin: Option<&Word>) {
        self.name_arguments(Run { name: "", args, stdin });
        if file.pattern == "/dev/stdin"
            || file.pattern.starts_with("/dev/fd/")
            || file.pattern.starts_with("/proc/")
        {
            return self.doubt("it runs text that is only known when it runs");
        }
        self.name_file(file, Effect::Read, Weight::Named);
        for text in self.texts_of(file, true) {
            let before = self.snapshot();
            self.set_positional(args);
            self.state.variables.insert("0".into(), file.clone());
            // A program's own functions are judged as they are called.
            let functions = self.functions.clone();
            self.on(Footing::File, |it| drop(it.script(&text, stdin)));
            self.functions = functions;
            let after = std::mem::replace(&mut self.state, before);
            // What it sets may be a secret, so that is not kept.
            let set = after.variables.into_iter().filter(|(name, value)| {
                words::is_name(name) && self.state.variables.get(name) != Some(value)
            });
            let set: Vec<_> = set.map(|(name, _)| (name, Word::unknown(Certainty::Ambient))).collect();
            self.state.variables.extend(set);
        }
    }

    /// A program that is run by its path may be a script.
    pub(super) fn program_file(&mut self, file: &Word, run: Run<'_>) {
        let is_script = |text: &String| {
            text.lines().next().is_some_and(|line| !line.starts_with("#!") || line.contains("sh"))
        };
        if self.texts_of(file, false).iter().any(is_script) {
            self.apart(|it| it.script_file(file, run.args, run.stdin));
        }
    }
}
