//! `sayso learn`

use std::ops::ControlFlow;

use sayso_core::{
    ActionId, Applied, ApproverSource, Bundle, Problems, SourceFile, Span, State,
    learn::Learner,
    ledger::{self, Kind, RecordedDecision, applied},
    text::count,
};
use sayso_evidence::Leaf;
use sayso_store::{Ambient, Stored, System, Tables, audit};
use serde_json::json;

use crate::{
    failure::{Failure, Result},
    project::Project,
    ui,
};

#[derive(clap::Args)]
#[command(after_help = "\
It prints a policy and changes nothing. Read it: it permits whatever the agent did, also if it was hijacked.

Examples:
  sayso learn > learned.cedar
  sayso replay --policy learned.cedar     which past calls it would decide otherwise")]
pub struct Args {
    /// Only the calls of the last TIME, such as 7d
    #[arg(long, value_name = "TIME")]
    since: Option<Span>,
}

pub fn run(project: &Project, args: &Args) -> Result {
    let mut reader = project.existing_reader()?;
    let (version, bundle) = audit::snapshot(&mut *reader, |tables| applied::current(tables))?;
    let current = Applied::new(version, bundle)?;
    let mut learner = Learner::new(&current);
    let since = args.since.map(|span| sayso_core::Timestamp(System.now().0 - span.millis()).to_string());
    audit::snapshot(&mut *reader, |tables| {
        let mut result = Ok(());
        tables.records(0, &mut |stored| {
            result = take(&mut learner, tables, &stored, since.as_deref());
            if result.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })?;
        result
    })?;
    if learner.calls == 0 {
        return Err(Failure::refused(format!(
            "no call {} was let through, so there is nothing to learn from",
            if since.is_some() { "in that time" } else { "in the log" }
        ))
        .with_help(
            "run the agent for a while, with `mode = \"observe\"` on its servers if no rule permits it yet",
        ));
    }
    let (rules, number) = learner.finish();
    let policy =
        format!("// Learned from {}. Read it before you apply it.\n\n{rules}", count(learner.calls, "call"));
    let draft = Applied::new(
        0,
        Bundle { policy: vec![SourceFile::new("learned.cedar", &policy)], ..current.bundle().clone() },
    )?;
    Problems::check(draft.policy_problems())?;
    match project.json {
        true => ui::json(&json!({ "policy": policy, "rules": number, "calls": learner.calls })),
        false => {
            policy.lines().try_for_each(|line| ui::line(&ui::paint(ui::PLAIN, &line.replace('\t', "    "))))
        }
    }
}

fn take(
    learner: &mut Learner<'_>,
    tables: &dyn Tables,
    stored: &Stored<'_>,
    since: Option<&str>,
) -> ledger::Result<()> {
    let leaf: Leaf = serde_json::from_str(stored.record.leaf)?;
    let is_yes = leaf.source.as_deref() == Some(ApproverSource::Form.as_str())
        && leaf.state.as_deref() == Some(State::Approved.as_str());
    match leaf.kind.parse() {
        _ if since.is_some_and(|since| *leaf.time < *since) => {}
        Ok(Kind::Decision) => learner.take(&RecordedDecision::new(leaf, &stored.record)?, false),
        // A yes at a coding agent's own prompt is followed by no second decision.
        Ok(Kind::Approval) if is_yes && let Some(id) = leaf.id.and_then(|id| id.parse::<ActionId>().ok()) => {
            let call = RecordedDecision::find(tables, id)?.filter(|call| call.tool().starts_with("agent."));
            call.inspect(|call| learner.take(call, true));
        }
        _ => {}
    }
    Ok(())
}
