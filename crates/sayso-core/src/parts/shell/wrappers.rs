//! Programs that run another command.

use super::{
    Analysis,
    command::Run,
    programs,
    words::{self, Certainty, Word},
};

pub(super) const SHELLS: &str = "sh bash zsh dash ksh ash mksh fish csh tcsh";
/// Each with its options that take a value, and how many operands come before the command.
pub(super) const WRAPPERS: [(&str, &str, usize); 10] = [
    ("builtin command busybox caffeinate chronic nohup noglob setsid unbuffer", "", 0),
    ("env", "-u --unset -C --chdir", 0),
    ("exec", "-a", 0),
    ("nice ionice", "-n -c --adjustment", 0),
    ("stdbuf", "-i -o -e", 0),
    ("time", "-f -o --format --output", 0),
    ("timeout gtimeout", "-s -k --signal --kill-after", 1),
    ("chrt taskset flock", "-w -E", 1),
    ("sudo doas", "-u -g -C -D -h -p -r -t -T -U --user --group", 0),
    ("xargs", "-I -n -P -d -L -s -E -a --max-args --max-procs --delimiter --arg-file", 0),
];

impl Analysis<'_> {
    /// What it prints. None if it is not one.
    pub(super) fn wrapper(&mut self, run: Run<'_>) -> Option<Word> {
        if programs::has(SHELLS, run.name) {
            return Some(self.apart(|it| it.shell(run)));
        }
        if programs::has("watch su script parallel pwsh powershell", run.name) {
            let rest = run.args.iter().skip_while(|it| it.is_option() || it.pattern.parse::<f32>().is_ok());
            let text = run.values("-c --command").pop().unwrap_or_else(|| Word::joined(rest.cloned(), ' '));
            if run.name != "watch" {
                self.doubt("it runs text in a way that is not analysed");
            }
            return Some(self.text_as_script(&text, run.stdin, true));
        }
        let (_, valued, operands) = WRAPPERS.iter().find(|(names, ..)| programs::has(names, run.name))?;
        let mut at = 0;
        while let Some(arg) = run.args.get(at).filter(|arg| arg.pattern.starts_with('-')) {
            at += 1 + usize::from(programs::has(valued, &arg.pattern));
        }
        let (options, rest) = run.args.split_at((at + operands).min(run.args.len()));
        let own = Run { args: options, ..run };
        self.name_arguments(own);
        Some(match run.name {
            "builtin" | "command" if own.has("-v -V") => Word::unknown(Certainty::Ambient),
            "builtin" | "command" | "time" => self.run(rest, run.stdin),
            "xargs" => self.xargs(own, rest),
            _ if own.has("-S --split-string") && run.name == "env"
                || rest.first().is_some_and(Word::is_option) =>
            {
                self.doubt("the command that it runs cannot be told from its options");
                Word::unknown(Certainty::Computed)
            }
            _ => self.apart(|it| {
                own.values("-C --chdir")
                    .iter()
                    .filter(|_| run.name == "env")
                    .for_each(|folder| it.enter(folder));
                let settings = rest.iter().map_while(|word| Some((word, word.pattern.split_once('=')?)));
                let count = settings.map(|(word, (name, value))| it.assign(name, word.with(value))).count();
                if count == rest.len() {
                    Word::unknown(Certainty::Computed)
                } else {
                    it.run(&rest[count..], run.stdin)
                }
            }),
        })
    }

    fn shell(&mut self, run: Run<'_>) -> Word {
        let mut at = 0;
        while let Some(arg) = run.args.get(at).filter(|arg| arg.pattern.starts_with(['-', '+'])) {
            let takes_value = !arg.pattern.starts_with("--") && arg.pattern.ends_with(['o', 'O'])
                || programs::has("--rcfile --init-file", &arg.pattern);
            at += 1 + usize::from(takes_value);
        }
        let (options, rest) = run.args.split_at(at.min(run.args.len()));
        let own = Run { args: options, ..run };
        if own.has("-O --rcfile --init-file")
            || programs::has("fish csh tcsh", run.name) && !own.has("--version")
        {
            self.doubt("it runs text in a way that is not analysed");
        }
        match rest.split_first() {
            Some((text, args)) if own.has("-c") => {
                self.state.variables.insert("0".into(), args.first().cloned().unwrap_or_default());
                self.set_positional(args.get(1..).unwrap_or_default());
                return self.text_as_script(text, run.stdin, false);
            }
            Some((file, args)) if !own.has("-s") && !own.has("-n") => self.script_file(file, args, run.stdin),
            _ if own.has("-n --version --help") => self.name_arguments(run),
            // With no input now, the agent may be able to type into it later, which no hook sees.
            _ => {
                return self.text_as_script(
                    run.stdin.unwrap_or(&Word::unknown(Certainty::Computed)),
                    None,
                    false,
                );
            }
        }
        Word::unknown(Certainty::Computed)
    }

    fn xargs(&mut self, own: Run<'_>, command: &[Word]) -> Word {
        let input = own.stdin.filter(|_| !own.has("-a --arg-file -d --delimiter"));
        // It takes quotes and backslashes out of its input.
        let input = input
            .filter(|it| !it.text().contains(['\'', '"', '\\']))
            .cloned()
            .unwrap_or(Word::unknown(Certainty::Computed));
        let items = input.with(input.pattern.replace([' ', '\t', '\n'], &words::BREAK.to_string())).split();
        match own.values("-I --replace").pop().or(own.has("-i --replace").then(|| Word::exact("{}"))) {
            Some(mark) => self.for_each_item(command, &mark.text(), &items),
            None if command.is_empty() => return input,
            None => drop(self.apart(|it| it.run(&[command, &items].concat(), None))),
        }
        Word::unknown(Certainty::Computed)
    }

    /// Runs the command with each item in place of `mark`.
    pub(super) fn for_each_item(&mut self, command: &[Word], mark: &str, items: &[Word]) {
        for item in items {
            let filled = |word: &Word| match word.text() {
                text if text.contains(mark) && !mark.is_empty() => {
                    let pieces: Vec<_> = text.split(mark).map(|piece| Word::exact(piece).pattern).collect();
                    Word {
                        pattern: pieces.join(&item.pattern),
                        certainty: word.certainty.max(item.certainty),
                        source: words::quote(&text).into(),
                    }
                }
                _ => word.clone(),
            };
            self.apart(|it| it.run(&Vec::from_iter(command.iter().map(filled)), None));
        }
    }
}
