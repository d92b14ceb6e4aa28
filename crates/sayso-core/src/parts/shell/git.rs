//! git, whose subcommands range from looking to losing work.

use super::{
    Analysis,
    command::Run,
    output::some_files,
    programs::has,
    words::{Certainty, Word},
};
use crate::{
    config::Effect::{Read, Write},
    parts::Risk,
};

const GLOBALS: &str = "-C -c --git-dir --work-tree --namespace --config-env";
const READS: &str = "status log diff show blame rev-parse rev-list ls-files ls-tree describe shortlog merge-base cat-file check-ignore grep";
/// Settings that make git run nothing, and send nothing elsewhere.
const PLAIN_SETTINGS: &str = "user. color. commit.gpgsign advice. init.defaultbranch pull. rebase. log. status. core.quotepath core.autocrlf \
    core.filemode push.default push.autosetupremote diff.noprefix diff.renames fetch.prune merge.conflictstyle";

/// The options before the subcommand, and the subcommand as a program of its own.
fn split<'a>(run: Run<'a>) -> (Run<'a>, Run<'a>) {
    let mut at = 0;
    while let Some(arg) = run.args.get(at).filter(|it| it.is_option()) {
        at += 1 + usize::from(has(GLOBALS, &arg.pattern));
    }
    let (globals, rest) = run.args.split_at(at.min(run.args.len()));
    let (name, args) = rest.split_first().map_or(("", rest), |(name, args)| (name.pattern.as_str(), args));
    (Run { args: globals, ..run }, Run { name, args, ..run })
}

pub(super) fn only_reads(run: Run<'_>) -> bool {
    let (globals, sub) = split(run);
    let lists = has("branch tag remote stash", sub.name)
        && sub.args.iter().all(|it| has("-a -r -v -vv -l --list --show-current", &it.pattern));
    !globals.has("-c --config-env --exec-path")
        && !sub.has("-O --output --ext-diff --open-files-in-pager")
        && (has(READS, sub.name) || lists && sub.name != "stash")
}

pub(super) fn risk(run: Run<'_>) -> Option<Risk> {
    let (_, sub) = split(run);
    let operands = sub.operands("");
    let starts = |words: &str| operands.first().is_some_and(|it| has(words, &it.pattern));
    let is_everything = operands.iter().any(|it| {
        it.text().trim_matches(['.', '/', ':', '*']).is_empty() || it.pattern.starts_with(['/', ':'])
    });
    let destroys = match sub.name {
        "push" if sub.is_rehearsal(true) => false,
        "push"
            if operands
                .first()
                .is_some_and(|it| it.pattern.contains([':', '/']) && !it.pattern.starts_with([':', '+'])) =>
        {
            return Some(Risk::Publishes);
        }
        "push" => {
            sub.has("-f -d --force-with-lease --force-if-includes --delete --mirror --prune")
                || operands.iter().any(|it| it.pattern.starts_with(['+', ':']))
        }
        "reset" => sub.has("--hard --merge"),
        "clean" => !sub.is_rehearsal(true),
        "checkout" | "switch" => {
            sub.has("-f --force --discard-changes")
                || is_everything
                || sub.has("-B -C") && starts("main master")
        }
        "restore" => is_everything && (!sub.has("-S --staged") || sub.has("-W --worktree")),
        "rm" => is_everything && !sub.has("--cached"),
        "branch" => sub.has("-D") || sub.has("-f --force") || sub.has("-M") && operands.len() > 1,
        "stash" => starts("drop clear") || sub.has("-a --all"),
        "reflog" => starts("expire delete"),
        "gc" => sub.has("--prune"),
        "worktree" | "submodule" => starts("remove deinit") && sub.has("-f --force"),
        "read-tree" | "checkout-index" => sub.has("-u -f --reset --force"),
        "credential" | "credential-store" => return Some(Risk::Reveals),
        "send-email" | "send-pack" | "daemon" => return Some(Risk::Publishes),
        "remote" if starts("set-url") => return Some(Risk::Publishes),
        name => has("filter-branch filter-repo update-ref prune replace", name),
    };
    destroys.then_some(Risk::Destroys)
}

fn is_plain(setting: &Word) -> bool {
    let setting = setting.pattern.to_lowercase();
    PLAIN_SETTINGS.split(' ').any(|it| setting.starts_with(it))
        || has("core.pager=cat core.pager= core.editor=true", &setting)
}

impl Analysis<'_> {
    /// What it prints, if that can be known.
    pub(super) fn git(&mut self, run: Run<'_>) -> Option<Word> {
        let (globals, sub) = split(run);
        let rest = &run.args[globals.args.len()..];
        if !globals.args.is_empty() {
            self.alias(Run { args: rest, ..run });
        }
        if rest.first().is_some_and(|it| !it.is_known()) {
            self.doubt("its subcommand is only known when it runs");
        }
        if !globals.values("-c").iter().all(is_plain) || globals.has("--config-env --exec-path") {
            self.doubt("its settings can make it run anything");
        }
        self.apart(|it| {
            globals.values("-C --work-tree").iter().for_each(|folder| it.enter(folder));
            it.subcommand(sub);
        });
        match sub.name {
            "rev-parse" if sub.has("--show-toplevel") => {
                Some(Word::harmless(&self.site.root.to_string_lossy()))
            }
            "rev-parse" | "rev-list" | "merge-base" | "describe" | "branch" | "symbolic-ref" | "tag"
                if !sub.has("--format --sq-quote") =>
            {
                Some(Word::unknown(Certainty::Ambient))
            }
            "ls-files"
                if !sub.has("-o -i --others --ignored")
                    || sub.has("--exclude-standard") && !sub.has("-i --ignored") =>
            {
                Some(some_files())
            }
            "diff" | "grep" if sub.has("-l --name-only") && !sub.has("--no-index") => Some(some_files()),
            _ => None,
        }
    }

    fn subcommand(&mut self, sub: Run<'_>) {
        let operands = sub.operands("");
        match sub.name {
            "status" | "check-ignore" | "ls-files" => {}
            "rm" if sub.has("--cached") => {}
            "apply" | "am" => self.patch(sub),
            "add" if sub.has("-f --force") => {
                self.name_arguments(sub);
                operands.into_iter().for_each(|folder| self.name_within(folder, &|_, _| true));
            }
            "restore" if sub.has("-S --staged") && !sub.has("-W --worktree") => {}
            "rm" | "mv" | "restore" | "checkout" => {
                let files = sub.operands("-b -B -s --source").into_iter().filter(|it| it.pattern != ".");
                files.for_each(|it| self.name_loosely(it, Write));
                self.name_arguments(sub);
            }
            "config" => {
                let setting = operands.iter().find(|it| it.pattern.contains('.'));
                let sets = operands.len() > 1
                    && !sub.has("--get --get-all --get-regexp")
                    && operands[0].pattern != "get"
                    || sub.has("-e --unset --edit");
                if sets && (sub.has("-f --global --system --file") || !setting.is_some_and(|it| is_plain(it)))
                {
                    self.doubt("its settings can make it run anything");
                }
                self.name_all(&sub.values("-f --file"), Read);
            }
            "grep" if sub.has("--no-index --untracked --no-exclude-standard") => {
                self.grep(Run { name: "rg", args: &[sub.args, &[Word::exact("--hidden")]].concat(), ..sub })
            }
            "grep" => self.name_all(operands.into_iter().skip(1), Read),
            "bisect" | "submodule"
                if let Some(at) = sub.args.iter().position(|it| has("run foreach", &it.pattern)) =>
            {
                let command = sub.args[at + 1..].iter().skip_while(|it| it.is_option());
                self.text_as_script(&Word::joined(command.cloned(), ' '), None, true);
            }
            _ => {
                let commands = sub.values(if has("rebase difftool", sub.name) {
                    "-x --exec --extcmd"
                } else {
                    "--upload-pack --receive-pack --exec"
                });
                commands.iter().for_each(|it| drop(self.text_as_script(it, None, true)));
                self.name_arguments(sub);
                self.has_downloaded |= sub.name == "clone";
            }
        }
    }
}
