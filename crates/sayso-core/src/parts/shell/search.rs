//! Programs that go through folders by themselves, and so reach files that they do not name.

use std::path::{Path, PathBuf};

use regex_automata::{meta::Regex, util::syntax};

use super::{
    Analysis, Footing,
    command::Run,
    files::MAX_READ,
    programs,
    words::{self, Certainty, Word},
};
use crate::{
    config::Effect::{Read, Write},
    parts::Weight,
    world::Entry,
};

const MAX_LISTED: usize = 48;
const MAX_LEVELS: usize = 3;
const BULKY: &str = "node_modules target vendor venv dist build __pycache__";
const VALUED: &str = "-e -f -m -A -B -C -g -t -T --regexp --file --max-count --context --glob --iglob --type --include --exclude --exclude-dir";

/// Only policy says what is secret. This picks the files that it is worth asking about.
pub(super) fn may_be_secret(name: &str) -> bool {
    name.starts_with('.')
        || ["secret", "credential", "id_", ".env", ".key", ".pem", ".p12", ".pfx", ".tfvars"]
            .iter()
            .any(|it| name.contains(it))
}

impl Analysis<'_> {
    /// The likely secrets near the top of a folder that is read whole, each of which `takes` it by its name and path.
    pub(super) fn name_within(&mut self, folder: &Word, takes: &dyn Fn(&str, &Path) -> bool) {
        let (home, roots) =
            (self.variable("HOME").text().into_owned(), self.paths(folder).unwrap_or_default());
        if roots.iter().any(|root| Path::new(&home).starts_with(root)) && !folder.pattern.is_empty() {
            return self.doubt("it takes in the whole home folder");
        }
        for (path, name) in self.near_top(roots, false) {
            if may_be_secret(&name) && takes(&name, &path) {
                self.name_file(&Word::exact(&path.to_string_lossy()), Read, Weight::Possible);
            }
        }
    }

    /// The first files below these folders, with their names.
    fn near_top(&mut self, roots: Vec<String>, enters_hidden: bool) -> Vec<(PathBuf, String)> {
        let (mut folders, mut found) =
            (Vec::from_iter(roots.into_iter().map(|it| (PathBuf::from(it), 1))), Vec::new());
        folders.retain(|(path, _)| self.site.world.entry(path) == Some(Entry::Folder));
        for at in 0..MAX_LISTED {
            let Some((folder, level)) = folders.get(at).cloned().filter(|_| self.burn(1024)) else { break };
            for (name, entry) in self.site.world.list(&folder) {
                let is_entered = (enters_hidden && name != ".git" || !name.starts_with('.'))
                    && !programs::has(BULKY, &name);
                match entry {
                    Entry::Folder if is_entered && level < MAX_LEVELS => {
                        folders.push((folder.join(&name), level + 1))
                    }
                    Entry::Folder => {}
                    Entry::File => found.push((folder.join(&name), name)),
                }
            }
        }
        found
    }

    pub(super) fn grep(&mut self, run: Run<'_>) {
        let (mut files, mut patterns) = (run.operands(VALUED), run.values("-e --regexp"));
        let lists = run.values("-f --file");
        if patterns.is_empty() && lists.is_empty() && !files.is_empty() && !run.has("--files") {
            patterns.push(files.remove(0).clone());
        }
        self.name_all(files.iter().copied().chain(&lists), Read);
        if run.name == "rg"
            && run.args.iter().any(|it| it.pattern == "--pre" || it.pattern.starts_with("--pre="))
        {
            self.doubt("it runs text in a way that is not analysed");
        }
        let is_grep = run.name.ends_with("grep");
        let is_recursive = if is_grep {
            run.has("-r -R -d --recursive --dereference-recursive")
        } else {
            run.stdin.is_none() || !files.is_empty()
        };
        if !is_recursive || run.has("-l -c -q --files-with-matches") {
            return;
        }
        let (only, except) = (run.values("--include -g --glob --iglob"), run.values("--exclude"));
        let (negated, only): (Vec<_>, Vec<_>) = only.into_iter().partition(|it| it.pattern.starts_with('!'));
        let fits = |glob: &Word, name: &str| {
            words::matches(glob.text().trim_start_matches('!').rsplit('/').next().unwrap_or_default(), name)
        };
        let sees_hidden = is_grep || run.has("-u -. --hidden --unrestricted") || !only.is_empty();
        let finder = std::cell::LazyCell::new(|| {
            finder(&patterns).filter(|_| lists.is_empty() && !run.has("-v --invert-match --passthru"))
        });
        let world = self.site.world;
        let takes = |name: &str, path: &Path| {
            (sees_hidden || !name.starts_with('.'))
                && (only.is_empty() || only.iter().any(|it| fits(it, name)))
                && !except.iter().chain(&negated).any(|it| fits(it, name))
                && world
                    .read(path, MAX_READ)
                    .is_some_and(|text| finder.as_ref().is_none_or(|it| it.is_match(&text)))
        };
        let here = Word::exact(".");
        files
            .iter()
            .copied()
            .chain(files.is_empty().then_some(&here))
            .for_each(|folder| self.name_within(folder, &takes));
    }

    /// Returns what it prints: a pattern that stands for the files that it finds, and those near the top that may be special.
    pub(super) fn find(&mut self, run: Run<'_>) -> Word {
        let args =
            &run.args[run.args.iter().take_while(|it| programs::has("-H -L -P", &it.pattern)).count()..];
        let (roots, tests) = args.split_at(
            args.iter().take_while(|it| !it.is_option() && !programs::has("( !", &it.pattern)).count(),
        );
        let is_negated = |at: usize| {
            at > 0 && programs::has("! -not", &tests[at - 1].pattern)
                || tests
                    .get(at + 2..at + 4)
                    .is_some_and(|it| it[0].pattern == "-prune" && it[1].pattern == "-o")
        };
        let named = (1..tests.len())
            .filter(|&at| programs::has("-name -iname", &tests[at - 1].pattern) && !is_negated(at - 1));
        let mut names: Vec<_> = named.map(|at| tests[at].with(tests[at].text().to_lowercase())).collect();
        if names.is_empty()
            || tests.iter().filter(|it| programs::has("-o -or", &it.pattern)).count() > names.len()
        {
            names = vec![Word { pattern: "*".into(), ..Word::default() }];
        }
        let (here, mut found) = ([Word::exact(".")], Vec::new());
        for root in if roots.is_empty() { &here } else { roots } {
            let stand_in = |name: &Word| Word {
                pattern: format!("{}/{}", root.pattern, name.pattern.replace(['*', '?'], "…")),
                certainty: root.certainty.max(name.certainty).max(Certainty::Harmless),
                source: "{}".into(),
            };
            found.extend(names.iter().map(stand_in));
            if tests.iter().any(|it| programs::has("-delete -exec -execdir -ok -okdir", &it.pattern))
                || self.footing != Footing::File
            {
                let (paths, home) =
                    (self.paths(root).unwrap_or_default(), self.variable("HOME").text().into_owned());
                found.extend(
                    paths
                        .iter()
                        .any(|path| Path::new(&home).starts_with(path))
                        .then(|| Word::unknown(Certainty::Computed)),
                );
                let is_special = |name: &str| {
                    may_be_secret(name)
                        || programs::has("sayso.toml policy.cedar settings.json hooks.json", name)
                };
                let mut files = self.near_top(paths, true);
                files.retain(|(_, name)| {
                    is_special(name)
                        && names.iter().any(|it| words::matches(&it.pattern, &name.to_lowercase()))
                });
                found.extend(files.iter().map(|(path, _)| Word::exact(&path.to_string_lossy())));
            }
        }
        let mut rest = tests;
        while let Some((test, after)) = rest.split_first() {
            rest = after;
            match test.pattern.as_str() {
                "-delete" => self.name_all(&found, Write),
                "-fprint" | "-fprint0" | "-fprintf" | "-fls" => self.name_all(after.first(), Write),
                "-exec" | "-execdir" | "-ok" | "-okdir" => {
                    let command;
                    (command, rest) = after
                        .split_at(after.iter().take_while(|it| !programs::has("; +", &it.pattern)).count());
                    self.for_each_item(command, "{}", &found);
                }
                _ if test.certainty == Certainty::Computed => {
                    self.doubt("one of its arguments is only known when it runs")
                }
                _ => {}
            }
        }
        let prints_more = tests.iter().any(|it| programs::has("-printf -exec -execdir -ls", &it.pattern));
        if prints_more { Word::unknown(Certainty::Computed) } else { Word::list(found) }
    }
}

/// Matches whatever the patterns would as basic or extended expressions, or as plain text. None if that is not known.
fn finder(patterns: &[Word]) -> Option<Regex> {
    let readings = patterns.iter().filter(|it| it.certainty == Certainty::Exact).flat_map(|word| {
        let text = word.text().into_owned();
        let basic = ["|", "(", ")", "+", "?", "{", "}"]
            .iter()
            .fold(text.clone(), |text, it| text.replace(&format!("\\{it}"), it));
        [regex_syntax::escape(&text), basic, text]
    });
    let mut readings: Vec<_> = readings
        .filter(|it| it.len() < 512 && regex_syntax::ast::parse::Parser::new().parse(it).is_ok())
        .collect();
    readings.dedup();
    let config = syntax::Config::new().case_insensitive(true).multi_line(true).unicode(false).utf8(false);
    let builder = Regex::builder()
        .syntax(config)
        .configure(Regex::config().utf8_empty(false).dfa(false).nfa_size_limit(Some(1 << 18)))
        .build_many(&readings);
    builder
        .ok()
        .filter(|_| !readings.is_empty() && patterns.iter().all(|it| it.certainty == Certainty::Exact))
}
