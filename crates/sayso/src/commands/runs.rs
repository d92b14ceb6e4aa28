//! `sayso runs`

use std::ops::ControlFlow;

use indexmap::IndexMap;
use sayso_core::{
    Problem,
    ledger::{
        Kind,
        runs::{self, RunState},
    },
    text::{count, quoted},
};
use sayso_evidence::Leaf;
use sayso_runtime::Runtime;
use sayso_store::{Durability, Stored};
use serde::Serialize;
use serde_json::json;

use crate::{
    failure::{Failure, Result},
    project::{Project, administrator},
    ui,
};

/// Of a run that is no workload's, and has not been ended.
const OPEN: &str = "open";

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  sayso runs\n  sayso runs end travel")]
pub struct Args {
    /// Only this caller's
    #[arg(long, global = true, value_name = "NAME")]
    caller: Option<String>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Revoke a run's grants, withdraw its requests for approval and forget its handles, labels and values
    End { name: String },
}

#[derive(Serialize)]
struct Run {
    run: String,
    caller: String,
    state: String,
    calls: u64,
    started: String,
    last: String,
    #[serde(skip)]
    is_workload: bool,
}

pub async fn run(project: &Project, args: Args) -> Result {
    project.existing_reader()?;
    let runtime = project.runtime().await?;
    let mut all = list(&runtime).await?;
    all.retain(|run| args.caller.as_ref().is_none_or(|caller| *caller == run.caller));
    match args.command {
        Some(Command::End { name }) => end(project, &runtime, &all, name).await,
        None if project.json => all.iter().try_for_each(ui::json),
        None if all.is_empty() => ui::done("There are no runs yet."),
        None => {
            let row = |Run { run, caller, state, calls, last, .. }| {
                vec![run, caller, state, u64::to_string(&calls), last.parse().map_or(last, ui::local_time)]
            };
            let heading = ["RUN", "CALLER", "STATE", "CALLS", "LAST"].map(String::from).to_vec();
            ui::table(&Vec::from_iter([heading].into_iter().chain(all.into_iter().map(row))))
        }
    }
}

/// Oldest first.
async fn list(runtime: &Runtime) -> Result<Vec<Run>> {
    let mut all = IndexMap::new();
    let mut visit = |Stored { record, .. }: Stored<'_>| {
        let leaf = serde_json::from_str(record.leaf).ok();
        if let Some(Leaf { caller: Some(caller), run: Some(run), time, kind, state, id, .. }) = leaf {
            let new = || Run {
                run: run.clone(),
                caller: caller.clone(),
                state: OPEN.into(),
                calls: 0,
                started: time.clone(),
                last: String::new(),
                is_workload: false,
            };
            let entry = all.entry((caller.clone(), run.clone())).or_insert_with(new);
            match (kind.parse(), state) {
                (Ok(Kind::Run), Some(state)) => (entry.state, entry.is_workload) = (state, id.is_some()),
                (Ok(Kind::Decision), _) if !entry.is_workload => entry.state = OPEN.into(),
                _ => {}
            }
            (entry.calls, entry.last) = (entry.calls + u64::from(kind == Kind::Decision.as_str()), time);
        }
        ControlFlow::Continue(())
    };
    runtime.store().read(|tables| tables.records(0, &mut visit)).await?;
    for run in all.values_mut().filter(|run| run.state == RunState::Running.as_str()) {
        if !runtime.store().read(|tables| runs::is_busy(tables, &run.caller, &run.run, runtime.now())).await?
        {
            run.state = RunState::Interrupted.to_string();
        }
    }
    Ok(all.into_values().collect())
}

async fn end(project: &Project, runtime: &Runtime, all: &[Run], name: String) -> Result {
    let caller =
        match &Vec::from_iter(all.iter().filter(|run| run.run == name).map(|run| run.caller.clone()))[..] {
            [caller] => caller.clone(),
            [] => {
                return Err(Failure::Refused(vec![
                    Problem::error(format!("there is no run `{name}`"))
                        .suggest(&name, all.iter().map(|run| &run.run)),
                ]));
            }
            several => {
                return Err(Failure::usage(format!("{} each have a run `{name}`", quoted(several)))
                    .with_help("choose one with --caller"));
            }
        };
    let (own, run, by) = (caller.clone(), name.clone(), administrator());
    let closure = runtime
        .store()
        .write(Durability::Synced, move |ledger| runs::end(ledger, &own, &run, &by))
        .await?
        .value;
    if project.json {
        return ui::json(
            &json!({ "run": name, "caller": caller, "grants": closure.grants, "requests": closure.requests }),
        );
    }
    ui::done(&format!(
        "Ended {name}: {} revoked, {} withdrawn.",
        count(closure.grants, "root grant"),
        count(closure.requests, "request")
    ))
}
