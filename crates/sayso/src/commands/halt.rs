//! `sayso halt` and `sayso resume`

use sayso_core::{
    Problem,
    config::covers,
    ledger::{
        halts::{Halt, Scope},
        keys,
    },
    text::suggest,
};
use serde_json::json;

use crate::{
    failure::{Failure, Result},
    project::{Project, administrator},
    ui,
};

#[derive(clap::Args)]
struct ScopeArgs {
    /// Only this caller's calls
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
    /// Only calls in this run
    #[arg(long, value_name = "NAME")]
    run: Option<String>,
    /// Only calls to this tool; * stands for anything
    #[arg(long, value_name = "PATTERN")]
    tool: Option<String>,
}

#[derive(clap::Args)]
#[command(after_help = "\
It holds in every process from its next decision on, across restarts, and also for calls that are
already approved. A call that is running is not stopped.

Examples:
  sayso halt
  sayso halt --caller support --note 'Refunds are being audited.'
  sayso halt --tool 'pay.*'")]
pub struct HaltArgs {
    #[command(flatten)]
    scope: ScopeArgs,
    /// Shown to the agents that it stops
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
}

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  sayso resume                     lifts `sayso halt`\n  sayso resume --caller support    lifts `sayso halt --caller support`"
)]
pub struct ResumeArgs {
    #[command(flatten)]
    scope: ScopeArgs,
    /// Lift every halt
    #[arg(long, conflicts_with_all = ["caller", "run", "tool"])]
    all: bool,
}

impl From<ScopeArgs> for Scope {
    fn from(ScopeArgs { caller, run, tool }: ScopeArgs) -> Self {
        Self { caller, run, tool }
    }
}

pub async fn halt(project: &Project, HaltArgs { scope, note }: HaltArgs) -> Result {
    // A halt in a store that no gateway uses would look like one that works.
    project.existing_reader()?;
    let (runtime, mut scope) = (project.runtime().await?, Scope::from(scope));
    let applied = runtime.applied();
    scope.tool = scope.tool.map(|tool| whole_server(&applied, tool));
    if let Some(pattern) = scope
        .tool
        .as_ref()
        .filter(|it| !applied.is_unreached(it) && !applied.tools().any(|tool| covers(it, tool.name())))
    {
        let problem = Problem::error(format!("no tool matches `{pattern}`, so nothing was halted"));
        return Err(Failure::Usage(vec![problem.suggest(pattern, applied.tools().map(|tool| tool.name()))]));
    }
    let keys = runtime.store().read(|tables| keys::list(tables)).await?;
    let known = || keys.iter().map(|key| &key.name).chain(applied.config().callers.keys());
    // Not an error: `sayso stdio --as` takes any name.
    if let Some(caller) = scope.caller.as_ref().filter(|caller| !known().any(|name| name == *caller)) {
        let warning = Problem::warning(format!(
            "no key and no [callers] table names `{caller}`; check its spelling against `sayso log`"
        ));
        ui::problems(&[Problem { help: suggest(caller, known()), ..warning }], project.json);
    }
    show(project, &runtime.halt(Halt { scope, note }, &administrator()).await?)
}

pub async fn resume(project: &Project, ResumeArgs { scope, all }: ResumeArgs) -> Result {
    project.existing_reader()?;
    let (runtime, mut scope) = (project.runtime().await?, Scope::from(scope));
    scope.tool = scope.tool.map(|tool| whole_server(&runtime.applied(), tool));
    let (lifted, rest) = runtime.resume((!all).then_some(scope), &administrator()).await?;
    show(project, &rest)?;
    match lifted == 0 && !rest.is_empty() {
        true => Err(Failure::refused("no halt has exactly that scope")
            .with_help("give the options that made it, or --all")),
        false => Ok(()),
    }
}

fn whole_server(applied: &sayso_core::Applied, tool: String) -> String {
    if applied.config().groups().any(|group| group == tool) { format!("{tool}.*") } else { tool }
}

fn show(project: &Project, halts: &[Halt]) -> Result {
    if project.json {
        return ui::json(&json!({ "halts": halts }));
    }
    if halts.is_empty() {
        return ui::done("Nothing is halted.");
    }
    halts.iter().try_for_each(|Halt { scope, .. }| {
        ui::line(&format!(
            "{} {}",
            ui::paint(ui::RED.bold(), "Halted:"),
            ui::paint(ui::PLAIN, &scope.to_string())
        ))
    })
}
