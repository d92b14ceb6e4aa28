//! `sayso approvals`, `approve`, `reject`, `revoke` and `reconcile`

use std::{collections::HashMap, env, time::Duration};

use sayso_core::{
    ActionId, Approver, State,
    ledger::{
        Briefing, RecordedDecision,
        keys::Key,
        review::{Act, Review},
    },
};
use sayso_runtime::Runtime;
use serde_json::json;

use crate::{
    failure::{Failure, Result},
    project::Project,
    ui::{self, BOLD, DIM, PLAIN, paint},
};

const TOKEN: &str = "SAYSO_TOKEN";
const POLL: Duration = Duration::from_millis(200);
const WHO: &str = "You act as the approver whose token is in SAYSO_TOKEN. With none, and only on a terminal, you act as\n\
    Approver::\"owner\", who needs no permit.";

#[derive(clap::Args)]
#[command(after_help = "\
Shows each call whole. With a token in SAYSO_TOKEN, only those that its approver could act on.

Examples:
  sayso approvals
  sayso approvals --watch")]
pub struct ListArgs {
    /// Keep showing new ones as they come
    #[arg(long, short)]
    watch: bool,
}

#[derive(clap::Args)]
#[command(after_help = format!("{WHO}\n\nExamples:\n  sayso approve act_00c7x2k\n  sayso reject act_00c7x2k --note 'Use the staging database.'"))]
pub struct Args {
    id: ActionId,
    /// Recorded. With a rejection, the agent is shown it
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    /// Do not ask, even on a terminal
    #[arg(long, short)]
    yes: bool,
}

#[derive(clap::Args)]
#[command(
    group(clap::ArgGroup::new("finding").required(true)),
    after_help = format!("Look at the system that the tool acts on first.\n{WHO}\n\nExample:\n  sayso reconcile act_00c7x2k --happened")
)]
pub struct ReconcileArgs {
    #[command(flatten)]
    args: Args,
    /// It took effect. The agent's next repeat is told so, and does not run
    #[arg(long, group = "finding")]
    happened: bool,
    /// It did not, and will not. Its budget and its key are given back
    #[arg(long, group = "finding")]
    did_not_happen: bool,
}

pub async fn list(project: &Project, ListArgs { watch }: &ListArgs) -> Result {
    if project.reader()?.is_none() && !watch {
        return nothing(project);
    }
    let runtime = project.runtime().await?;
    let approver = key(&runtime).await?.and_then(|key| key.approver());
    let mut shown = HashMap::new();
    loop {
        // One that has moved on is shown again, or noted as gone.
        for (id, was) in std::mem::take(&mut shown) {
            match runtime.state(id).await? {
                Some(state) if state == was => drop(shown.insert(id, was)),
                Some(State::Waiting | State::Approved | State::Unknown) | None => {}
                Some(state) => say(project, id, state, "")?,
            }
        }
        for briefing in runtime.open_actions(approver.as_ref(), |id| shown.contains_key(&id)).await? {
            shown.insert(briefing.id, briefing.state);
            if project.json { ui::json(&briefing)? } else { ui::line(&render(&briefing, true))? }
        }
        match watch {
            true => tokio::time::sleep(POLL).await,
            false if shown.is_empty() => return nothing(project),
            false => return Ok(()),
        }
    }
}

fn nothing(project: &Project) -> Result {
    if project.json { Ok(()) } else { ui::line("Nothing waits for a person.") }
}

pub async fn reconcile(project: &Project, ReconcileArgs { args, happened, .. }: ReconcileArgs) -> Result {
    run(project, if happened { Act::Happened } else { Act::DidNotHappen }, args).await
}

pub async fn run(project: &Project, act: Act, Args { id, note, yes }: Args) -> Result {
    project.existing_reader()?;
    let (runtime, review) = (project.runtime().await?, Review { id, act, note, shown: None });
    let approver = match key(&runtime).await? {
        Some(key) if let Some(approver) = key.approver() => approver,
        Some(key) => {
            return Err(Failure::refused(
                runtime.refuse_review(&key.name, key.kind.as_str(), review).await?.to_string(),
            ));
        }
        None if ui::is_interactive() => Approver::owner(),
        // An agent that can run commands usually has no terminal.
        None => {
            let refused = runtime.refuse_stranger(review).await?;
            return Err(Failure::refused(refused.to_string())
                .with_help(format!("run this on a terminal, or set {TOKEN}")));
        }
    };
    let question = match (act, runtime.briefing(id).await?) {
        (Act::Approve, Some(briefing)) if briefing.state == State::Waiting => {
            Some((briefing, "Approve this call?"))
        }
        (Act::Happened, Some(briefing)) if briefing.state == State::Unknown => {
            Some((briefing, "Record that it happened?"))
        }
        (Act::DidNotHappen, Some(briefing)) if briefing.state == State::Unknown => {
            Some((briefing, "Record that it did not happen?"))
        }
        _ => None,
    };
    if let Some((briefing, question)) = question.filter(|_| ui::is_interactive()) {
        ui::aside(&render(&briefing, false));
        if !yes && !ui::confirm(question)? {
            return Err(Failure::refused("nothing was changed"));
        }
    }
    let state =
        runtime.review(&approver, review).await?.map_err(|refused| Failure::refused(refused.to_string()))?;
    say(
        project,
        id,
        state,
        match state {
            State::Waiting => " It needs another approver.",
            State::Approved => " It runs when the agent's call claims it.",
            _ => "",
        },
    )?;
    match state == State::Approved && !project.json {
        true => offer(&runtime, id, &project.options())
            .await?
            .map_or(Ok(()), |it| ui::line(&format!("  {}", paint(DIM, &it)))),
        false => Ok(()),
    }
}

/// A command that would let calls like this approved one through. `options` name the store.
pub async fn offer(runtime: &Runtime, id: ActionId, options: &str) -> Result<Option<String>> {
    let call = runtime.store().read(|tables| RecordedDecision::find(tables, id)).await?;
    Ok(call.and_then(|call| runtime.applied().general_rule(&call)).map(|(tool, resource)| {
        let resource = resource.map_or(String::new(), |it| format!(" --resource {}", ui::shell_word(&it)));
        format!(
            "To stop being asked about the like: sayso allow {}{resource}{options}",
            ui::shell_word(&tool)
        )
    }))
}

async fn key(runtime: &Runtime) -> Result<Option<Key>> {
    let Some(token) = env::var(TOKEN).ok().filter(|token| !token.is_empty()) else { return Ok(None) };
    let unknown = || {
        Failure::refused(format!("the token in {TOKEN} is unknown or revoked"))
            .with_help("`sayso key add --approver NAME` makes one")
    };
    runtime.identify(token.trim()).await?.ok_or_else(unknown).map(Some)
}

fn say(project: &Project, id: ActionId, state: State, more: &str) -> Result {
    if project.json {
        ui::json(&json!({ "id": id, "state": state }))
    } else {
        ui::done(&format!("{id}: {state}.{more}"))
    }
}

fn render(briefing: &Briefing, with_next_step: bool) -> String {
    let (id, state) = (briefing.id.to_string(), briefing.state.as_str());
    let mut lines = briefing.lines();
    lines.extend(with_next_step.then(|| match briefing.state {
        State::Waiting => ("next", format!("sayso approve {id}, or sayso reject {id}")),
        State::Approved => ("next", format!("the agent's call claims it, unless you run sayso revoke {id}")),
        _ => ("next", format!("sayso reconcile {id} --happened, or --did-not-happen")),
    }));
    let row = |(label, text): &(&str, String)| {
        format!("  {} {}\n", paint(DIM, &ui::pad(label, 12)), paint(PLAIN, text))
    };
    format!(
        "{}  {}\n{}",
        paint(BOLD, &id),
        paint(ui::mood(state).bold(), state),
        lines.iter().map(row).collect::<String>()
    )
}
