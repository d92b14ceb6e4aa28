//! Code in another language that is written into a command. It is not parsed: its strings are judged as files, and it
//! is in doubt if it shows any means of running, deleting or sending something, or of hiding a name.

use super::{
    Analysis, Footing,
    command::Run,
    programs::has,
    words::{Certainty, Word},
};
use crate::config::Effect::{self, Read, Write};

pub(super) const INTERPRETERS: &str =
    "python node nodejs bun deno tsx ts-node ruby perl php lua rscript osascript";
const POWERFUL: &str = "system subprocess popen spawn spawnsync exec execsync execfile execfilesync execv execvp execl eval child_process pty qx \
    shell_exec passthru rmtree rmsync rm rm_rf rm_r rmdir rmdirsync unlink unlinksync remove removedirs rename renamesync shutil fileutils \
    truncate chmod symlink b64decode atob fromhex fromcharcode chr pack codecs getattr __import__ importlib ctypes socket urlopen requests httpx \
    fetch http https net smtplib expanduser homedir home chdir walk glob rglob listdir scandir iterdir readdirsync dotenv load_dotenv dotenv_values shell";
const OPENS: &str = "open path readfile readfilesync createreadstream writefile writefilesync appendfilesync read file_get_contents readlines";
const WRITES: [&str; 7] = ["write", "append", "'w", "\"w", "'a'", "\"a\"", "\">"];
const NOT_ANALYSED: &str = "it runs code that may start programs, or reach files that it does not name";

impl Analysis<'_> {
    /// False if it is not one.
    pub(super) fn interpreter(&mut self, run: Run<'_>) -> bool {
        match run.name.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.') {
            "sed" | "gsed" => self.sed(run),
            "awk" | "gawk" | "mawk" => self.awk(run),
            name if has(INTERPRETERS, name) => self.language(Run { name, ..run }),
            _ => return false,
        }
        true
    }

    fn language(&mut self, run: Run<'_>) {
        let marks = match run.name {
            "python" => "-c",
            "php" => "-r",
            "perl" | "ruby" => "-e -E",
            _ => "-e -p --eval --print",
        };
        let ends_options = |it: &Word| {
            it.pattern == "-m" && run.name == "python"
                || !it.is_option() && it.pattern.contains('.') && !it.pattern.contains([' ', '(', '/'])
        };
        let own = Run {
            args: &run.args[..run.args.iter().position(ends_options).map_or(run.args.len(), |at| at + 1)],
            ..run
        };
        let mut codes = own.values(marks);
        codes
            .extend(run.args.windows(2).take(1).filter(|it| it[0].pattern == "eval").map(|it| it[1].clone()));
        let rest: Vec<_> = run.args.iter().filter(|it| !codes.contains(it)).cloned().collect();
        let rest = Run { args: &rest, ..run };
        match (run.args.iter().position(|it| it.pattern == "-m"), rest.operands("").first()) {
            _ if !codes.is_empty() && run.has("-i") && has("perl ruby", run.name) => {
                self.name_all(rest.operands(""), Write)
            }
            _ if !codes.is_empty() => self.name_arguments(rest),
            (Some(at), _) if run.name == "python" => {
                self.name_arguments(run);
                self.on(Footing::Guess, |it| drop(it.run(&run.args[at + 1..], run.stdin)));
            }
            (_, Some(file)) if file.pattern != "-" && !file.pattern.starts_with("/dev/") => {
                self.texts_of(file, false);
                self.unknown_program(run);
            }
            _ if run.has("-V -v -h --version --help --test") => {}
            (_, file) => {
                let input = run.stdin.filter(|_| file.is_none_or(|it| !it.pattern.starts_with("/dev/fd")));
                codes.push(input.cloned().unwrap_or(Word::unknown(Certainty::Computed)));
                self.name_arguments(run);
            }
        }
        codes.iter().for_each(|code| self.code(code, has("perl ruby php", run.name)));
    }

    fn code(&mut self, code: &Word, runs_backquotes: bool) {
        let text = code.text();
        let lower = text.to_lowercase();
        let is_part = |c: char| c.is_alphanumeric() || c == '_';
        let effect = if WRITES.iter().any(|it| lower.contains(it)) { Write } else { Read };
        let (strings, bare) = strings_in(&lower);
        let opens_other = bare.matches('(').count() > 2000
            || bare.match_indices('(').any(|(at, _)| {
                let name = bare[..at].trim_end().rsplit(|c| !is_part(c)).next().unwrap_or_default();
                let after: String = bare[at + 1..].chars().filter(|c| *c != ' ').take(3).collect();
                has(OPENS, name)
                    && !is_constant(&bare, bare[at + 1..].split([',', ')']).next().unwrap_or_default())
                    && !["\"\")", "\"\",", ")", "0,", "0)"].iter().any(|it| after.starts_with(it))
                    && !bare[..at].ends_with("stdin.read")
            });
        let imports = strings
            .iter()
            .filter(|it| has("child_process net http https dotenv", it.trim_start_matches("node:")));
        let is_powerful = bare.split(|c| !is_part(c)).any(|name| has(POWERFUL, name)) || imports.count() > 0;
        let hides = strings.iter().any(|it| {
            it.contains("\\x")
                || it.contains("\\u")
                || it.contains("\\0")
                || it.contains("${") && it.contains('(')
        });
        if code.certainty == Certainty::Computed
            || is_powerful
            || opens_other
            || hides
            || runs_backquotes && (bare.contains('`') || bare.contains("%x") || bare.contains("open "))
        {
            self.doubt(NOT_ANALYSED);
        }
        self.name_strings(&text, effect);
    }

    fn name_strings(&mut self, code: &str, effect: Effect) {
        for string in
            strings_in(code).0.iter().filter(|it| !it.contains('\n') && it.chars().any(char::is_alphanumeric))
        {
            self.name_loosely(&Word::exact(string.trim_start_matches(['<', '>', ' '])), effect);
        }
    }

    /// A program that takes its script first, unless an option gives it.
    fn script_and_files(&mut self, run: Run<'_>, valued: &str) -> Vec<Word> {
        let (mut files, mut scripts) = (run.operands(valued), run.values("-e --expression"));
        // macOS's `sed -i ''` has an empty word before its script. To GNU's, that would be the script.
        if files.len() + scripts.len() > 2
            && files.first().is_some_and(|it| it.pattern.is_empty() && it.is_known())
        {
            files.remove(0);
        }
        let from_files = run.values("-f --file");
        if scripts.is_empty() && from_files.is_empty() && !files.is_empty() {
            scripts.push(files.remove(0).clone());
        }
        self.name_all(files, if run.has("-i -I --in-place") { Write } else { Read });
        self.name_all(&from_files, Read);
        if scripts.iter().any(|it| it.certainty == Certainty::Computed) {
            self.doubt(NOT_ANALYSED);
        }
        scripts
    }

    fn sed(&mut self, run: Run<'_>) {
        for script in self.script_and_files(run, "-e -f --expression --file") {
            for step in script.text().split([';', '\n', '{', '}']).map(str::trim) {
                // What follows the last delimiter or address.
                let ends = step
                    .match_indices(['/', '|', '#', '$'])
                    .map(|(at, _)| &step[at + 1..])
                    .chain([step])
                    .take(64);
                for (end, is_last) in ends.map(|end| {
                    (
                        end.trim_start_matches(|c: char| c.is_ascii_digit() || ",!gpiI ".contains(c)),
                        !end.contains(['/', '|', '#']),
                    )
                }) {
                    match end.split_at_checked(1) {
                        Some(("e", rest))
                            if rest.is_empty()
                                || rest.starts_with(' ') && (is_last || !step.starts_with('s')) =>
                        {
                            self.doubt(NOT_ANALYSED)
                        }
                        Some((verb @ ("r" | "R" | "w" | "W"), file))
                            if file.starts_with([' ', '.', '/']) && !step.ends_with(['/', 'g']) =>
                        {
                            self.name_loosely(
                                &Word::exact(file.trim()),
                                if verb.eq_ignore_ascii_case("w") { Write } else { Read },
                            )
                        }
                        _ => {}
                    }
                }
            }
        }
    }

    fn awk(&mut self, run: Run<'_>) {
        for script in self.script_and_files(run, "-F -v -f -e") {
            let text = script.text();
            let bare = strings_in(&text).1.replace(' ', "");
            if ["system", "getline", "ARGV", "|\"\"", "@"]
                .iter()
                .any(|it| bare.replace("||", "").contains(it))
            {
                self.doubt(NOT_ANALYSED);
            }
            if bare.contains(">\"\"") {
                self.name_strings(&text, Write);
            }
        }
    }
}

/// Whether the only value that code with its strings emptied gives this name is one string.
fn is_constant(bare: &str, name: &str) -> bool {
    let statements = bare.split([';', '\n']).take(500).map(|it| it.replace(' ', ""));
    let mut values = statements
        .filter_map(|it| Some(it.strip_prefix(name)?.trim_start_matches('+').strip_prefix('=')?.to_owned()));
    super::words::is_name(name)
        && values.next().is_some_and(|it| it == "\"\"" || it.ends_with("path(\"\")"))
        && values.next().is_none()
}

/// The quoted strings, and the code with each of them emptied.
fn strings_in(code: &str) -> (Vec<&str>, String) {
    let (mut strings, mut bare, mut rest) = (Vec::new(), String::new(), code);
    while let Some(start) = rest.find(['"', '\'']) {
        let (quote, inner) = (char::from(rest.as_bytes()[start]), &rest[start + 1..]);
        let Some((end, _)) = super::words::live(inner).find(|(_, c)| *c == quote) else { break };
        // Python runs what is in the braces of an f-string.
        let is_code = rest[..start].ends_with('f') || inner[..end].contains('\n');
        bare.extend([&rest[..start], "\"\"", if is_code { &inner[..end] } else { "" }]);
        strings.push(&inner[..end]);
        rest = &inner[end + 1..];
    }
    (strings, bare + rest)
}
