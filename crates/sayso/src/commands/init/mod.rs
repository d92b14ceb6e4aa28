//! `sayso init`

mod journal;
mod packs;
mod plan;
mod starter;

use std::{
    env,
    path::{Path, PathBuf},
};

use sayso_core::Span;
use sayso_mcp::Servers;
use serde_json::json;

use self::{
    journal::{Journal, Undone},
    plan::{Plan, Step},
};
use super::doctor;
use crate::{
    agents::{CLIENTS, Client, entries::is_gateway, hooks::words_of, settings::Settings},
    cli::Global,
    failure::{Failure, Result},
    project::{CONFIG, Project},
    ui,
};

#[derive(clap::Args)]
#[command(after_help = "\
Run it at the top of a project. It finds Claude Code, Codex, Cursor, Gemini CLI, VS Code and Claude Desktop.

Examples:
  sayso init
  sayso init --only claude --answer-prompts
  sayso init --undo")]
pub struct Args {
    /// Do not ask, even on a terminal
    #[arg(long, short)]
    yes: bool,
    /// Show what would change, and start and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Put back what it changed. The log is kept
    #[arg(long, conflicts_with_all = ["only", "answer_prompts"])]
    undo: bool,
    /// Set up these, found or not, and no others
    #[arg(long, value_name = "CLIENT", value_delimiter = ',', value_parser = CLIENTS.each_ref().map(|it| it.name))]
    only: Vec<String>,
    /// Where policy allows a call, tell Claude Code not to ask you
    #[arg(long)]
    answer_prompts: bool,
    /// How long to wait for the servers
    #[arg(long, default_value = "20s", value_name = "TIME")]
    wait: Span,
}

pub async fn run(global: Global, args: Args) -> Result {
    let config = global
        .config
        .filter(|it| !it.as_os_str().is_empty())
        .map_or_else(|| env::current_dir().map(|it| it.join(CONFIG)), Ok)?;
    let locate = || {
        Project::locate(
            Global { config: Some(config.clone()), store: global.store.clone(), json: global.json },
            None,
        )
    };
    let project = locate()?;
    let (root, store) = (project.root()?.to_owned(), std::path::absolute(project.store_path()?)?);
    if !args.dry_run && global.store.is_none() && bring_along(&root, &store)? {
        // For the values that have come with it.
        locate()?;
    }
    let mut journal = Journal::open(&store)?;
    if args.undo {
        return undo(&project, journal, &args);
    }
    let is_wanted = |client: &&Client| {
        if args.only.is_empty() {
            client.is_found(&root)
        } else {
            args.only.iter().any(|it| it == client.name)
        }
    };
    let (local, others): (Vec<_>, Vec<_>) =
        CLIENTS.iter().filter(is_wanted).partition(|client| client.has_project());
    let program = program()?;
    let mut plans = vec![Plan::new(locate()?, &local, &program, args.answer_prompts)?];
    if others.iter().any(|it| it.servers_file(&root).is_file()) {
        plans.push(Plan::new(Project::of_user(project.json)?, &others, &program, false)?);
    }
    plans.iter().try_for_each(|plan| show(&plan.steps, &root, project.json))?;
    plans.retain(Plan::changes_anything);
    if plans.is_empty() || args.dry_run {
        return finish(
            &project,
            false,
            if plans.is_empty() { "Nothing to change." } else { "Nothing was changed." },
        );
    }
    confirm(&args, "Start these servers to learn their tools, and make these changes?")?;
    let mut drafts = Vec::new();
    for plan in &mut plans {
        let servers = Servers::new(None);
        let draft = plan.draft(&servers, args.wait.duration(), project.json).await;
        servers.stop().await;
        drafts.push(draft?);
        show(&plan.steps, &root, project.json)?;
    }
    for (plan, draft) in plans.into_iter().zip(drafts) {
        plan.carry_out(&draft.applied, &mut journal, &store).await?;
    }
    let hosts: Vec<_> = local.iter().filter_map(|it| it.host).collect();
    let mut notes: Vec<_> = hosts.iter().flat_map(|&host| doctor::obstacles(host, &root)).collect();
    let lead = if notes.iter().any(sayso_core::Problem::is_error) {
        "The policy is in force, BUT A HOST WILL NOT RUN ITS HOOKS until you mend the above."
    } else {
        "The policy is in force."
    };
    notes.push(if hosts.is_empty() { doctor::no_host() } else { doctor::no_boundary() });
    notes.iter_mut().for_each(|it| it.severity = sayso_core::Severity::Warning);
    ui::problems(&notes, project.json);
    finish(
        &project,
        true,
        &format!(
            "{lead} Restart your agents; `sayso doctor` proves the hooks, and `sayso init --undo` takes all this back."
        ),
    )
}

/// A project that was moved has its store, and all that is kept beside that, under its old name. Returns whether it had.
fn bring_along(root: &Path, store: &Path) -> Result<bool> {
    let named = |client: &Client| {
        let hook = client.host.and_then(|host| {
            words_of(host.installed(&Settings::open(&host.hooks_file(root)).ok()?.value())?.1)
        });
        let servers = Settings::open(&client.servers_file(root)).ok()?.value();
        let gateway =
            servers[client.servers_key()].as_object().and_then(|all| all.values().find(|it| is_gateway(it)));
        let words = hook.or_else(|| serde_json::from_value(gateway?["args"].clone()).ok())?;
        let after = |option| words.iter().skip_while(|it| *it != option).nth(1).map(PathBuf::from);
        after("--config").zip(after("--store"))
    };
    let is_left_behind = |(config, old): &(PathBuf, PathBuf)| {
        !config.exists() && old.exists() && old.ancestors().nth(2) == store.ancestors().nth(2)
    };
    let found = CLIENTS
        .iter()
        .filter(|it| it.has_project() && !store.exists())
        .filter_map(named)
        .find(is_left_behind);
    let Some(((config, old), new)) = found.zip(store.parent()) else { return Ok(false) };
    std::fs::rename(old.parent().unwrap_or(&old), new)?;
    Journal::open(store)?.moved(config.parent().unwrap_or(&config), root).save(store).map(|()| true)
}

fn confirm(args: &Args, question: &str) -> Result {
    if args.yes || ui::confirm(question)? { Ok(()) } else { Err(Failure::refused("nothing was changed")) }
}

fn finish(project: &Project, is_changed: bool, words: &str) -> Result {
    if project.json { ui::json(&json!({ "changed": is_changed })) } else { ui::done(words) }
}

fn show(steps: &[Step], root: &Path, json: bool) -> Result {
    steps.iter().try_for_each(|Step { file, what, is_change }| match json {
        true => ui::json(&json!({ "file": file, "what": what, "change": is_change })),
        false => {
            let mark = if *is_change { ui::paint(ui::GREEN, "+") } else { ui::paint(ui::YELLOW, "!") };
            let file = ui::pad(&file.strip_prefix(root).unwrap_or(file).to_string_lossy(), 22);
            ui::line(&format!("{mark} {} {}", ui::paint(ui::BOLD, &file), ui::paint(ui::PLAIN, what)))
        }
    })
}

fn undo(project: &Project, journal: Journal, args: &Args) -> Result {
    let step = |file: &Path, what: &str| Step { file: file.to_owned(), what: what.into(), is_change: true };
    let planned: Vec<_> = journal.files().map(|file| step(file, "put it back")).collect();
    if planned.is_empty() {
        return finish(project, false, "There is nothing to undo here.");
    }
    if args.dry_run || !args.yes && ui::is_interactive() {
        show(&planned, project.root()?, project.json)?;
    }
    if args.dry_run {
        return finish(project, false, "Nothing was changed.");
    }
    confirm(args, "Take sayso out of these?")?;
    let done = journal.undo(&project.store_path()?)?.into_iter().map(|(file, undone)| match undone {
        Undone::Restored => step(&file, "restored"),
        Undone::Removed => step(&file, "removed"),
        Undone::Mended => step(&file, "it was edited since, so only sayso's entries were taken out"),
        Undone::Kept => Step { is_change: false, ..step(&file, "it was edited since, so it is kept") },
    });
    show(&Vec::from_iter(done), project.root()?, project.json)?;
    finish(project, true, &format!("Undone. The log is still at {}.", project.store_path()?.display()))
}

/// The path on PATH that leads to this program, if one does, since a package manager keeps that across versions.
fn program() -> Result<String> {
    let own = env::current_exe()?;
    let on_path = Vec::from_iter(
        env::split_paths(&env::var_os("PATH").unwrap_or_default()).map(|folder| folder.join("sayso")),
    );
    let stable = on_path
        .into_iter()
        .find(|path| path.is_absolute() && path.canonicalize().is_ok_and(|real| real == own));
    Ok(stable.unwrap_or(own).to_string_lossy().into_owned())
}
