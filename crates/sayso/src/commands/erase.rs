//! `sayso erase`

use sayso_core::{Timestamp, ledger::erasure::Scope, text::count};

use super::log::parse_since;
use crate::{
    failure::{Failure, Result},
    project::{Project, administrator},
    ui,
};

#[derive(clap::Args)]
#[command(
    group(clap::ArgGroup::new("scope").required(true).multiple(true).args(["run", "older_than"])),
    after_help = "\
A payload holds an action's arguments, facts, justification and notes. Who called what, when, and with
which verdict stays, and the log still verifies. It cannot be undone, and it reaches no export or backup.

Examples:
  sayso erase --run ticket-4711      with that run's handles
  sayso erase --older-than 90d"
)]
pub struct Args {
    /// The actions of the runs with this name. A caller's standing run is `default`
    #[arg(long, value_name = "NAME")]
    run: Option<String>,
    /// The actions that began before this, such as 90d or 2027-01-31
    #[arg(long, value_name = "TIME", value_parser = parse_since)]
    older_than: Option<Timestamp>,
    /// Only this caller's
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
    /// Do not ask, even on a terminal
    #[arg(long, short)]
    yes: bool,
    /// Count the records and erase nothing
    #[arg(long)]
    dry_run: bool,
}

pub async fn run(project: &Project, args: Args) -> Result {
    project.existing_reader()?;
    let (runtime, by) = (project.runtime().await?, administrator());
    let scope = Scope { caller: args.caller, run: args.run, before: args.older_than };
    if args.dry_run || !args.yes && ui::is_interactive() {
        let found = runtime.erase(&scope, &by, true).await?;
        let summary =
            format!("{} would be erased, less those of open actions.", count(found.records, "payload"));
        match args.dry_run {
            true if project.json => {
                return ui::json(&serde_json::json!({ "dry_run": true, "records": found.records }));
            }
            true => return ui::line(&summary),
            false if ui::confirm(&format!("{summary} Erase them for good?"))? => {}
            false => return Err(Failure::refused("nothing was erased")),
        }
    }
    let erased = runtime.erase(&scope, &by, false).await?;
    if project.json {
        ui::json(&erased)?;
    } else {
        let handles = if erased.handles > 0 {
            format!(", and the handles of {}", count(erased.handles, "run"))
        } else {
            String::new()
        };
        ui::done(&format!("Erased {}{handles}.", count(erased.records, "payload")))?;
        if erased.open > 0 {
            ui::line(&format!(
                "  Left whole, since they are waiting, approved, running or unknown: {}.",
                count(erased.open, "action")
            ))?;
        }
        if erased.live_grants > 0 {
            let grants = count(erased.live_grants, "grant");
            ui::line(&format!(
                "  Left whole, since their run can go on: the records of {grants}. `sayso runs end` ends a run."
            ))?;
        }
        if erased.handles_kept > 0 {
            let runs = count(erased.handles_kept, "run");
            ui::line(&format!(
                "  The handles of {runs} are kept for those. Erase again when they have ended."
            ))?;
        }
    }
    match erased.scrubbed {
        true => Ok(()),
        false => Err(Failure::refused(
            "the database's journal may still hold copies, because another program is reading it",
        )
        .with_help("run the same command again when that has ended")),
    }
}
