//! `sayso apply`

use sayso_core::{Applied, Span, text::count};
use sayso_mcp::Servers;
use serde_json::json;

use crate::{
    changes, describe,
    draft::{Draft, observe_warnings},
    failure::{Failure, Result},
    impact::Impact,
    project::{Files, Project, administrator},
    ui,
};

#[derive(clap::Args)]
#[command(after_help = "\
An agent can often write the project's files, so they are enforced only once applied. Every process
on the store uses them from its next decision.

Examples:
  sayso apply
  sayso apply --dry-run     only show the changes")]
pub struct Args {
    /// Do not ask, even on a terminal
    #[arg(long, short)]
    yes: bool,
    /// Show the changes and apply nothing
    #[arg(long)]
    dry_run: bool,
    /// How long to wait for the servers
    #[arg(long, default_value = "10s", value_name = "TIME")]
    wait: Span,
}

pub async fn run(project: &Project, args: Args) -> Result {
    let (files, runtime) = (project.files()?, project.runtime().await?);
    let current = runtime.applied();
    let confirm = |question| match args.yes || ui::confirm(question)? {
        true => Ok(()),
        false => Err(Failure::refused("nothing was applied")),
    };
    // Asking a server for its tools runs its command, which an agent may have written.
    if current.version() > 0 && !args.yes && ui::is_interactive() && starts_new_commands(&files, &current) {
        changes::show(
            &changes::of_config(&current, &Applied::new(0, files.bundle(Default::default()))?),
            project.json,
        )?;
        confirm("Start the servers that changed, to ask for their tools?")?;
    }
    let (servers, wait) = (Servers::new(None), args.wait.duration());
    let described = describe::hosted_tools(&files, wait).await?;
    let draft = Draft::gather(&files, current.bundle(), described, &servers, wait).await;
    servers.stop().await;
    let draft = draft?;
    draft.accept(project.json)?;
    ui::problems(&observe_warnings(&draft.applied), project.json);

    let changes = changes::between(&current, &draft.applied);
    changes::show(&changes, project.json)?;
    let differs = draft.applied.bundle() != current.bundle();
    if differs {
        let impact =
            runtime.store().read(|tables| Impact::of_draft(tables, &current, &draft.applied)).await?;
        show_impact(&impact, project.json)?;
    }
    if differs && !args.dry_run {
        confirm("Apply?")?;
        runtime.apply(current.version(), draft.applied.bundle().clone(), &administrator()).await?;
    }
    let version = runtime.applied().version();
    match (differs, args.dry_run) {
        _ if project.json => ui::json(&json!({ "applied": differs && !args.dry_run, "version": version })),
        (false, _) => ui::done(&format!("Nothing to change: version {version} is in force.")),
        (true, true) => ui::line(&format!("{} not applied.", count(changes.len(), "change"))),
        (true, false) => ui::done(&format!("Applied version {version}: {}.", draft.summary())),
    }
}

fn show_impact(impact: &Impact, json: bool) -> Result {
    let recent = count(impact.decisions, "decision");
    impact
        .show_groups(&format!("Of the last {recent}, {} would come out differently", impact.changed), json)?;
    if json || impact.decisions == 0 {
        return Ok(());
    }
    if impact.changed == 0 {
        ui::line(&ui::paint(
            ui::BOLD,
            &format!("Of the last {recent}, none is known to come out differently"),
        ))?;
    }
    impact.show_undetermined()
}

fn starts_new_commands(files: &Files, current: &Applied) -> bool {
    let known = |(name, server): (&String, _)| {
        current.config().servers.get(name).is_some_and(|old| old.connects_like(server))
    };
    files.root != current.bundle().root || !files.config.servers.iter().all(known)
}
