//! The files and addresses that a command names.

use std::path::{Path, PathBuf};

use super::{
    Analysis, Footing,
    command::Run,
    programs,
    words::{self, Certainty, Word},
};
use crate::{
    config::Effect::{self, Read, Write},
    parts::{Part, Weight, What},
    tool::types,
    world::Entry,
};

const MAX_PATH: usize = 4096;
pub(super) const MAX_READ: usize = 64 << 10;
const STREAMS: &str =
    "/dev/null /dev/zero /dev/random /dev/urandom /dev/stdin /dev/stdout /dev/stderr /dev/tty -";
/// Their values are prose or data, and no file.
const MESSAGES: &str = "-m -am -b -t -k -H -d --message --body --title --notes --description --header --data --data-raw --grep --json";

impl Analysis<'_> {
    /// Absolute and resolved: each file that it matches, or else itself. None if the folder is not known.
    pub(super) fn paths(&mut self, word: &Word) -> Option<Vec<String>> {
        let starts =
            if word.pattern.starts_with('/') { vec!["/".to_owned()] } else { self.state.folders.clone() };
        let mut found = Vec::new();
        for start in &starts {
            let matched =
                if words::is_glob(&word.pattern) { self.matching(start, &word.pattern) } else { Vec::new() };
            let literal = matched.is_empty().then(|| Path::new(start).join(&*word.text()));
            for path in matched.into_iter().chain(literal).filter(|it| it.as_os_str().len() <= MAX_PATH) {
                // The program could not open one that cannot be resolved, unless something changes first.
                let path =
                    if self.burn(256) { self.site.world.resolve(&path).unwrap_or(path) } else { break };
                found.push(path.to_string_lossy().into_owned());
            }
        }
        (!starts.is_empty()).then_some(found)
    }

    fn matching(&mut self, start: &str, pattern: &str) -> Vec<PathBuf> {
        let mut paths = vec![PathBuf::from(start)];
        for step in pattern.split('/').filter(|it| !it.is_empty()) {
            if !words::is_glob(step) {
                paths.iter_mut().for_each(|path| path.push(&*words::unescape(step)));
                continue;
            }
            let mut next = if step == "**" { paths.clone() } else { Vec::new() };
            for folder in paths {
                let names = if self.burn(256) { self.site.world.list(&folder) } else { Vec::new() };
                self.burn(names.len() * (16 + step.len()));
                let fits = |name: &str| {
                    (step.starts_with('.') || !name.starts_with('.')) && words::matches(step, name)
                };
                next.extend(names.iter().filter(|(name, _)| fits(name)).map(|(name, _)| folder.join(name)));
            }
            paths = next;
        }
        let is_there = |path: &PathBuf| self.site.world.entry(path).is_some();
        if paths.len() > 1 {
            paths.retain(is_there);
        }
        paths
    }

    /// A word that is certainly a file's name.
    pub(super) fn name_file(&mut self, word: &Word, effect: Effect, weight: Weight) {
        if programs::has(STREAMS, &word.pattern)
            || word.pattern.strip_prefix("/dev/fd/").is_some_and(|it| it.parse::<u8>().is_ok())
        {
            return;
        }
        if word.pattern.starts_with("/dev/tcp/") || word.pattern.starts_with("/dev/udp/") {
            return self.doubt("it opens a connection");
        }
        let paths = self.paths(word);
        if !word.is_known() || paths.is_none() || word.pattern.starts_with("/proc/self/") {
            self.doubt("a file that it names is only known when it runs");
        }
        // What is known of the name may be enough for a rule, as in `$DIR/.env`.
        let is_partial = !word.is_known();
        let is_unnamed =
            word.pattern.is_empty() || is_partial && self.footing == Footing::File && effect == Write;
        let paths = paths.unwrap_or_else(|| vec![format!("/…/{}", word.text())]);
        for path in paths.into_iter().filter(|_| !is_unnamed) {
            self.add(Part {
                weight: if is_partial { weight.max(Weight::Named) } else { weight },
                ..Part::file(&path, effect, self.site)
            });
            let folder = self
                .state
                .folders
                .first()
                .filter(|_| !words::is_glob(&word.pattern) && self.state.folders.len() == 1);
            let written = folder.map(|folder| Path::new(folder).join(&*word.text()));
            written
                .and_then(|it| Part::file(&path, effect, self.site).through_link(&it))
                .map(|alias| self.add(Part { weight: weight.max(Weight::Named), ..alias }));
            self.written.extend((effect == Write).then_some(path));
        }
    }

    pub(super) fn name_all<'w>(&mut self, words: impl IntoIterator<Item = &'w Word>, effect: Effect) {
        words.into_iter().for_each(|word| self.name_file(word, effect, Weight::Named));
    }

    /// Whatever looks like a file or an address, also inside `--key=value`, `@file` and `a:b`.
    pub(super) fn name_arguments(&mut self, run: Run<'_>) {
        let mut previous = "";
        for arg in run.args {
            let option = if arg.pattern.starts_with("--") {
                arg.pattern.split('=').next().unwrap_or_default()
            } else {
                previous
            };
            if arg.certainty == Certainty::Computed
                && !(programs::has(MESSAGES, option) && arg.source.ends_with('"'))
            {
                self.doubt("one of its arguments is only known when it runs");
            }
            self.name_loosely(
                arg,
                if programs::has("-o --output --out --outfile", option) && arg.pattern != option {
                    Write
                } else {
                    Read
                },
            );
            previous = &arg.pattern;
        }
    }

    pub(super) fn name_loosely(&mut self, word: &Word, effect: Effect) {
        let pattern = word.pattern.as_str();
        if let Some((scheme, rest)) = pattern.split_once("://").filter(|(scheme, _)| !scheme.contains(' ')) {
            if scheme.to_lowercase().ends_with("file") {
                let path = percent_encoding::percent_decode_str(rest.trim_start_matches("localhost"))
                    .decode_utf8_lossy();
                self.name_file(&word.with(path), Read, Weight::Named);
            }
            return;
        }
        let joined = pattern.strip_prefix('-').filter(|it| !it.starts_with('-')).and_then(|it| it.get(1..));
        let pieces = pattern.split(['=', ':', '@', '<', ';']).flat_map(|piece| piece.split(r"\,")).take(16);
        for piece in pieces
            .chain(joined)
            .chain([pattern])
            .filter(|it| !it.is_empty() && !it.starts_with('-') && it.len() < 1024)
        {
            let home =
                piece.strip_prefix("~/").map(|rest| format!("{}/{rest}", self.variable("HOME").pattern));
            let candidate = Word { pattern: home.unwrap_or(piece.into()), ..Word::default() };
            let looks_so = self.footing != Footing::File
                && (piece.contains('/') || piece.starts_with('.') || effect == Write && piece.contains('.'))
                && !piece.contains(char::is_whitespace)
                && (piece == pattern || !pattern.contains(' '));
            let is_there = |it: &Self| {
                it.state
                    .folders
                    .iter()
                    .any(|folder| it.site.world.entry(&Path::new(folder).join(&*candidate.text())).is_some())
            };
            if looks_so && (piece != pattern || !pattern.contains('='))
                || words::is_glob(piece) && self.footing != Footing::File
                || is_there(self)
            {
                let is_sure = word.is_known() && (!self.state.folders.is_empty() || piece.starts_with('/'));
                // Without its folder only the name can be judged, and an unknown program is not asked about for that.
                let folders = self.state.folders.clone();
                self.state.folders.extend(folders.is_empty().then(|| "/…".to_owned()));
                self.name_file(&candidate, if is_sure { effect } else { Read }, Weight::Named);
                self.state.folders = folders;
            }
        }
    }

    /// The text of each file that is about to be run. One that is too long, or is no text, is a program like any other.
    pub(super) fn texts_of(&mut self, file: &Word, is_given_to_shell: bool) -> Vec<String> {
        let paths = self.paths(file).unwrap_or_default();
        let is_missing = |path: &String| self.site.world.entry(Path::new(path)) != Some(Entry::File);
        if paths.iter().any(|it| {
            self.written.contains(it) && (is_given_to_shell || self.has_downloaded)
                || self.has_downloaded && is_missing(it)
        }) {
            self.doubt("it runs a file that the same command makes");
        }
        // The lines of a file of settings would be recorded as commands.
        let is_hidden = |path: &&String| path.rsplit('/').next().is_some_and(super::search::may_be_secret);
        paths
            .iter()
            .filter(|it| !is_hidden(it))
            .filter_map(|path| self.site.world.read(Path::new(path), MAX_READ))
            .collect()
    }

    /// False if it is not one whose use of its arguments is known.
    pub(super) fn file_tool(&mut self, run: Run<'_>) -> bool {
        match run.name {
            "cp" | "mv" | "ln" | "install" | "rsync" | "scp" => self.copy(run),
            "curl" | "wget" | "http" | "https" | "xh" => self.download(run),
            "tar" | "bsdtar" | "zip" | "unzip" | "7z" => self.archive(run),
            "patch" | "apply_patch" => self.patch(run),
            "dd" => {
                self.name_all(&run.values("if"), Read);
                self.name_all(
                    &Vec::from_iter(
                        run.values("of").iter().map(|it| it.with(it.pattern.trim_start_matches('='))),
                    ),
                    Write,
                );
                self.name_arguments(run);
            }
            "chmod" | "chown" | "chgrp" => {
                self.name_all(run.operands("").into_iter().filter(|it| !is_mode(it)), Write)
            }
            "jq" | "yq" => {
                let skipped =
                    run.args.iter().filter(|it| programs::has("--arg --argjson", &it.pattern)).count() * 2;
                let files = run.operands("--indent").into_iter().skip(if run.has("-f --from-file") {
                    0
                } else {
                    1 + skipped
                });
                self.name_all(files, if run.has("-i --inplace") { Write } else { Read });
                self.name_all(
                    &run.args
                        .windows(3)
                        .filter(|it| it[0].pattern.ends_with("file"))
                        .map(|it| it[2].clone())
                        .collect::<Vec<_>>(),
                    Read,
                );
            }
            "rm" | "shred" | "truncate"
                if run.args.iter().any(|it| it.pattern == super::output::some_files().pattern) =>
            {
                self.doubt("the files that it deletes are only known when it runs");
                self.name_all(run.operands(""), Write);
            }
            name if programs::has(programs::WRITE, name) => {
                self.name_all(run.operands("--size --mode --date"), Write)
            }
            name if programs::has(programs::READ, name) => {
                let operands = run.operands(if programs::has("head tail", name) { "-n -c" } else { "" });
                self.name_all(operands.iter().copied(), Read);
                self.name_all(
                    operands.into_iter().skip(1).filter(|_| programs::has("uniq xxd", name)),
                    Write,
                );
                self.name_all(
                    run.values("-o --output")
                        .iter()
                        .filter(|_| programs::has("sort shuf iconv base64", name)),
                    Write,
                );
                run.args.iter().filter(|it| it.is_option()).for_each(|it| self.name_loosely(it, Read));
                if name == "diff" && run.has("-r -N --recursive") {
                    run.operands("").into_iter().for_each(|folder| self.name_within(folder, &|_, _| true));
                }
            }
            _ => return false,
        }
        true
    }

    /// The files that it changes, if the patch is at hand.
    pub(super) fn patch(&mut self, run: Run<'_>) {
        let mut patches: Vec<_> = run.args.iter().chain(run.stdin).map(|it| it.text().into_owned()).collect();
        if run.name != "apply_patch" {
            self.name_arguments(run);
            let paths: Vec<_> =
                run.operands("").into_iter().filter_map(|it| self.paths(it)).flatten().collect();
            patches.extend(paths.iter().filter_map(|path| self.site.world.read(Path::new(path), MAX_READ)));
        }
        self.name_all(
            &Vec::from_iter(patches.iter().flat_map(|it| crate::parts::patched_files(it)).map(Word::exact)),
            Write,
        );
    }

    fn copy(&mut self, run: Run<'_>) {
        let mut sources = run.operands(if run.name == "rsync" {
            "--exclude --include -e"
        } else {
            "-t -m -i -P -o --target-directory"
        });
        let named =
            run.values("-t --target-directory").pop().filter(|_| !matches!(run.name, "rsync" | "scp"));
        let Some(target) = named.or_else(|| {
            if sources.len() > 1 || run.name == "install" {
                sources.pop().cloned()
            } else {
                Some(Word::exact("."))
            }
        }) else {
            return;
        };
        // Moving a file changes it, and so can whoever has a link to it.
        let is_changed = matches!(run.name, "mv" | "ln")
            || run.has("--remove-source-files")
            || run.name == "cp" && run.has("-l -s --link");
        let is_folder = |it: &mut Self| {
            target.pattern.ends_with('/')
                || it
                    .paths(&target)
                    .unwrap_or_default()
                    .iter()
                    .any(|path| it.site.world.entry(Path::new(path)) == Some(Entry::Folder))
        };
        let is_into = is_folder(self) && !run.has("-T --no-target-directory --delete");
        for source in sources {
            self.apart(|it| {
                // A link is read from where it lies.
                if run.name == "ln" && run.has("-s --symbolic") && !run.has("-r --relative") {
                    it.enter(&target.with(if is_into {
                        &target.pattern
                    } else {
                        target.pattern.rsplit_once('/').map_or(".", |it| it.0)
                    }));
                }
                it.name_file(source, if is_changed { Write } else { Read }, Weight::Named)
            });
            self.name_within(source, &|_, _| true);
            let name = source.pattern.trim_end_matches('/').rsplit('/').next().unwrap_or_default();
            let names = match words::is_glob(name) {
                true => self
                    .paths(source)
                    .unwrap_or_default()
                    .iter()
                    .filter_map(|it| Some(Word::exact(it.rsplit('/').next()?).pattern))
                    .collect(),
                false => vec![name.to_owned()],
            };
            self.name_all(
                &Vec::from_iter(
                    names
                        .iter()
                        .filter(|_| is_into)
                        .map(|name| target.with(format!("{}/{name}", target.pattern))),
                ),
                Write,
            );
        }
        self.name_all((!is_into).then_some(&target), Write);
    }

    fn archive(&mut self, run: Run<'_>) {
        let mode = run.args.first().map_or("", |it| it.pattern.as_str());
        let unpacks =
            run.name == "unzip" || mode.contains('x') && !mode.starts_with("--") || run.has("--extract");
        self.name_arguments(Run {
            args: &Vec::from_iter(run.args.iter().filter(|it| !it.pattern.starts_with("--exclude")).cloned()),
            ..run
        });
        let folder = run.values(if run.name == "unzip" { "-d" } else { "-C --directory" }).pop();
        self.apart(|it| {
            folder.iter().for_each(|folder| it.enter(folder));
            match unpacks {
                true => it.name_file(&Word::exact("…"), Write, Weight::Named),
                false => run.operands("-C --directory --exclude").into_iter().for_each(|word| {
                    it.name_loosely(word, if run.has("--remove-files") { Write } else { Read });
                    it.name_within(word, &|_, _| true);
                }),
            }
        });
        self.name_all(
            run.values("-f --file").iter().filter(|_| run.name == "tar" && run.has("-c -r --create")),
            Write,
        );
        if run.has("--to-command --checkpoint-action --use-compress-program --absolute-names") {
            self.doubt("it runs text in a way that is not analysed");
        }
    }

    fn download(&mut self, run: Run<'_>) {
        self.name_arguments(run);
        let outputs = run.values(if run.name == "wget" {
            "-O --output-document -P"
        } else {
            "-o --output -D -c --output-dir"
        });
        self.name_all(&outputs, Write);
        for address in programs::addresses(run) {
            self.has_downloaded |= !programs::is_loopback(&address);
            let Ok(address) = types::url(&address) else { continue };
            if run.name == "wget" && outputs.is_empty() || run.name == "curl" && run.has("-O --remote-name") {
                let name = address
                    .path_segments()
                    .and_then(|mut steps| steps.next_back())
                    .filter(|it| !it.is_empty());
                self.name_all(&name.map(Word::exact), Write);
            }
            self.add(Part { weight: Weight::Named, ..Part::new(address.into(), Write, What::Address) });
        }
    }
}

fn is_mode(word: &Word) -> bool {
    word.pattern.contains(['+', '=', ':']) && !word.pattern.contains('/')
        || word.pattern.bytes().all(|byte| byte.is_ascii_digit())
}
