//! `sayso explain`

use sayso_core::{
    ActionId, Applied, GrantId, State,
    ledger::{Passage, RecordedDecision, applied, status},
    policy::Rule,
};
use sayso_evidence::{Leaf, Record};
use sayso_store::{Ambient, System, audit};
use serde_json::{Value, json};

use super::log::{fields, headline, particulars};
use crate::{
    failure::{Failure, Result},
    project::Project,
    ui::{self, BOLD, DIM, PLAIN, paint},
};

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  sayso explain act_00c7x2k     the id is in `sayso log`, and in each denial"
)]
pub struct Args {
    #[arg(value_parser = action)]
    id: ActionId,
}

fn action(text: &str) -> std::result::Result<ActionId, String> {
    text.parse::<GrantId>().map_or_else(
        |_| text.parse(),
        |id| Err(format!("that is a grant; `sayso log --grant {id}` shows it")),
    )
}

pub fn run(project: &Project, args: &Args) -> Result {
    let found = audit::snapshot(&mut *project.existing_reader()?, |tables| {
        let Some(decision) = RecordedDecision::find(tables, args.id)? else { return Ok(None) };
        let bundle = applied::recorded(tables, decision.leaf.applied.unwrap_or(0))?.unwrap_or_default();
        Ok(tables
            .record(args.id.seq())?
            .map(|first| (decision, bundle, first))
            .zip(Some(tables.about(args.id.seq())?)))
    })?;
    let unknown = || {
        Failure::refused(format!("there is no action {} in this store", args.id))
            .with_help("`sayso log` lists them")
    };
    let ((decision, bundle, first), mut later) = found.ok_or_else(unknown)?;
    // The index that found them is not evidence. Their own ids are.
    later.retain(|record| {
        serde_json::from_str::<Leaf>(&record.leaf).is_ok_and(|leaf| leaf.id == decision.leaf.id)
    });
    // The rules as they were then, whatever has been applied since.
    let applied = Applied::new(0, bundle)?;
    let (deciding, near) = decision.rules(&applied);
    let state = audit::snapshot(&mut *project.existing_reader()?, |tables| {
        status::state(tables, args.id, System.now())
    })?;
    if !project.json {
        return tell(state, &decision, &deciding, &near, &later);
    }
    let describe = |rules: &[&Rule]| -> Vec<Value> {
        rules.iter().map(|rule| json!({ "id": rule.id(), "file": rule.place().file, "line": rule.place().line, "text": rule.text() })).collect()
    };
    let mut whole = serde_json::to_value(fields(&first)?)?;
    whole["state"] = json!(state);
    whole["deciding_rules"] = describe(&deciding).into();
    whole["unmet_permits"] = describe(&near).into();
    whole["later"] = serde_json::to_value(later.iter().map(fields).collect::<Result<Vec<_>>>()?)?;
    ui::json(&whole)
}

fn tell(
    state: Option<State>,
    decision @ RecordedDecision { leaf, inputs, is_erased }: &RecordedDecision,
    deciding: &[&Rule],
    near: &[&Rule],
    later: &[Record],
) -> Result {
    let text = |field: &Option<String>| field.clone().unwrap_or_default();
    let row = |label: &str, value: &str| {
        ui::line(&format!("  {} {}", paint(DIM, &ui::pad(label, 12)), paint(PLAIN, value)))
    };
    let rows = |label: &str, values: &mut dyn Iterator<Item = &str>| {
        values.enumerate().try_for_each(|(number, value)| row(if number == 0 { label } else { "" }, value))
    };
    let (verdict, gate) = (text(&leaf.verdict), text(&leaf.gate));
    ui::line(&format!(
        "{}  {}  {}",
        paint(BOLD, &text(&leaf.id)),
        paint(ui::mood(&verdict).bold(), &verdict),
        paint(BOLD, &text(&leaf.tool))
    ))?;
    rows("state", &mut state.map(State::as_str).into_iter())?;
    row("time", &leaf.time.parse().map_or(leaf.time.clone(), ui::local_time))?;
    let roles =
        if inputs.roles.is_empty() { String::new() } else { format!(", roles {}", inputs.roles.join(", ")) };
    row(
        "caller",
        &format!("{} (source {}{roles}), run {}", text(&leaf.caller), text(&leaf.source), text(&leaf.run)),
    )?;
    let task = leaf.task.as_ref().map_or(String::new(), |task| format!(", for the task {task}"));
    rows("grant", &mut leaf.grant.as_ref().map(|grant| format!("{grant}{task}")).as_deref().into_iter())?;
    rows("through", &mut inputs.via.as_deref().into_iter())?;
    let args = inputs.args.as_ref().map(|args| serde_json::from_str::<Value>(args.get())).transpose()?;
    rows("arguments", &mut args.map_or(String::new(), |args| format!("{args:#}")).lines())?;
    rows("payload", &mut is_erased.then_some("erased").into_iter())?;
    rows("agent says", &mut inputs.justification.as_deref().into_iter())?;
    rows("resource", &mut inputs.resources.iter().map(String::as_str))?;
    rows("environment", &mut inputs.environment.as_deref().into_iter())?;
    let texts = |label, texts: Vec<String>| rows(label, &mut texts.iter().map(String::as_str));
    texts("target", inputs.provenance.iter().flat_map(|it| &it.targets).map(ToString::to_string).collect())?;
    let history = inputs.provenance.as_ref().map(|it| serde_json::to_string(&it.run)).transpose()?;
    texts("its run", history.into_iter().filter(|it| it != "{}").collect())?;
    texts("claims", inputs.expect.iter().map(ToString::to_string).collect())?;
    texts("fetched", inputs.fetches.iter().map(ToString::to_string).collect())?;
    rows("facts", &mut inputs.facts.as_ref().map_or(String::new(), |facts| format!("{facts:#}")).lines())?;
    rows("lock", &mut inputs.locks.iter().map(String::as_str))?;
    row(
        "decided by",
        &format!("applied version {}, sayso {}", leaf.applied.unwrap_or(0), text(&leaf.engine)),
    )?;

    ui::line("")?;
    let before = decision.gates().into_iter().take_while(|(passed, _)| passed.as_str() != gate);
    for (passed, passage) in before.filter(|(_, passage)| *passage != Passage::NotNeeded) {
        row(passed.as_str(), passage.as_str())?;
    }
    row(&gate, &format!("{verdict}: {}", text(&leaf.reason).replace('_', " ")))?;
    rows("", &mut inputs.detail.as_deref().into_iter())?;
    for (rules, relation) in [(deciding, "decided by"), (near, "did not meet")] {
        for rule in rules {
            let place = rule.place();
            row("", &format!("{relation} `{}` at {}:{}", rule.id(), place.file, place.line))?;
            rule.text().lines().try_for_each(|line| {
                ui::line(&format!("{:17}{}", "", paint(ui::CYAN, &line.replace('\t', "    "))))
            })?;
        }
    }
    for (name, [amount, used]) in &inputs.budgets {
        row("charge", &format!("{amount} to the budget `{name}`, of which {used} was used"))?;
    }
    match &leaf.mode {
        Some(_) => row("mode", "observe: NOT ENFORCED, so the call was let through")?,
        None => rows("told", &mut inputs.message.lines())?,
    }
    for record in later {
        let leaf: Leaf = serde_json::from_str(&record.leaf)?;
        let time = leaf.time.parse().map_or(leaf.time.clone(), ui::local_time);
        let parts = [headline(&leaf).to_owned(), particulars(&leaf, &fields(record)?)];
        let said =
            if parts[1].is_empty() { parts[0].clone() } else { format!("{} ({})", parts[0], parts[1]) };
        row(&leaf.kind, &if later.len() > 1 { format!("{said} at {time}") } else { said })?;
    }
    match (later, verdict == "allow" || leaf.mode.is_some()) {
        ([], true) => row("outcome", "none recorded: it is still running, or its process ended first"),
        ([], false) => row("outcome", if verdict == "ask" { "it has not run" } else { "it did not run" }),
        _ => Ok(()),
    }
}
