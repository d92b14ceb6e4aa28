//! One run: its work, who did it, and with what authority.

mod details;
mod drawings;
mod work;

use maud::{Markup, html};
use sayso_core::{
    Decimal,
    grant::{Amounts, Grant, Meter},
    ledger::{self, Kind, Result, grants},
};
use serde_json::Value;

use self::work::Work;
use super::{Content, Fault, Made, calls};
use crate::{
    Scene,
    html::{Declared, Derived, Observed, badge, duration, field, meter, missing, number, panel, text, time},
    index::Event,
    query::link,
};

/// Tasks, or grants, on one page.
const PAGE: usize = 40;

pub fn page(scene: &Scene<'_>) -> Made {
    let Scene { index, query, .. } = scene;
    let (caller, name) = (query.get("caller").unwrap_or_default(), query.get("name").unwrap_or_default());
    let key = index.callers.find(caller).zip(index.run_names.find(name));
    let (key, run) = key
        .and_then(|key| index.runs.get_key_value(&key))
        .ok_or(Fault::NotFound("That caller has no such run."))?;

    // The moments at which the graph changed. `step` shows it as it was after one.
    let kind = if run.is_workload { Kind::Task } else { Kind::Grant };
    let moments = Vec::from_iter(run.events.iter().filter(|event| event.kind == kind));
    let step = query.parsed::<usize>("step")?.filter(|step| *step < moments.len());
    let until = step.map_or(u64::MAX, |step| moments[step].seq - 1);
    let events = &run.events[..run.events.partition_point(|event| event.seq <= until)];
    let now = step.map_or(scene.visit.now, |step| moments[step].time);
    let from = query.parsed::<usize>("from")?.unwrap_or(0);
    let work = Work::of(scene, events, run.is_workload, (from, PAGE), now)?;

    let own = index.decisions[..index.decisions.partition_point(|it| it.seq <= until.min(run.last_seq))]
        .iter()
        .rev();
    let total = run.verdicts.iter().sum::<u64>();
    let seqs = Vec::from_iter(
        own.filter(|it| (it.caller, it.run) == *key).take(calls::PAGE.min(total as usize)).map(|it| it.seq),
    );
    let noun = if run.is_workload { "Tasks" } else { "Grants" };
    let body = html! {
        p.crumbs { a href="/runs" { "Runs" } " / " (text(name)) }
        div.heading { h1 { (text(name)) } @if step.is_none() { (badge(index.state_of(run))) (Derived) } }
        dl.summary {
            (field("Caller", Observed, text(caller)))
            (field("Started", Observed, time(run.first)))
            (field("Active for", Derived, duration(run.last.0 - run.first.0)))
            @if work.total > 0 { (field(noun, Derived, number(work.total))) }
            @if let Some(routing) = &work.routing { (field("Routing", Declared, text(routing))) }
            (field("Calls", Derived, number(total)))
        }
        @if work.total > 0 {
            div.columns.run {
                (panel(if run.is_workload { "Task graph" } else { "Delegation" }, Some(Derived), html! { (drawings::graph(&work)) (scrubber(scene, &moments, step)) }))
                div {
                    (panel("Timeline", Some(Derived), drawings::timeline(&work)))
                    @if run.is_workload { (panel("Budget pressure", None, html! { (budget(scene, events, step.is_none())?) (drawings::pressure(&work)) })) }
                }
            }
            @if work.total > PAGE {
                nav.pager aria-label=(noun) {
                    span.quiet { (noun) " " (number(from + 1)) " to " (number(from + work.units.len())) " of " (number(work.total)) }
                    @if from > 0 { a.button href=(query.with(&[("from", &from.saturating_sub(PAGE).to_string())])) { "Earlier" } }
                    @if from + PAGE < work.total { a.button href=(query.with(&[("from", &(from + PAGE).to_string())])) { "Later" } }
                }
            }
        }
        (panel(if step.is_some() { "Calls up to that step, with their state now" } else { "Calls" }, None, html! {
            @if seqs.is_empty() { p.aside { "It has proposed none." } } @else { (calls::list(scene, &seqs, true)?) }
            @if total > calls::PAGE as u64 { p.aside { a href=(link("/", &[("caller", caller), ("run", name)])) { "All " (number(total)) " in the activity" } } }
        }))
        @if work.total > 0 { (panel(noun, None, html! { @for unit in &work.units { (details::of(scene, unit)?) } })) }
    };
    Ok(Content::of("Run", body))
}

fn scrubber(Scene { query, .. }: &Scene<'_>, moments: &[&Event], step: Option<usize>) -> Markup {
    html! {
        form.scrubber #scrubber action="/run" {
            @for name in ["caller", "name", "from"] { input type="hidden" name=(name) value=[query.get(name)]; }
            input type="range" name="step" min="0" max=(moments.len()) value=(step.unwrap_or(moments.len())) aria-label="Go back through the run";
            span.quiet { @if let Some(step) = step { "Step " (number(step)) " of " (number(moments.len())) } @else { "Now" } }
        }
    }
}

/// The root's limits, and what is used of them.
fn budget(scene: &Scene<'_>, events: &[Event], is_now: bool) -> Result<Markup> {
    let last = events.iter().rfind(|event| event.kind == Kind::Run);
    let root = last
        .map(|event| ledger::read::<Grant>(scene.tables, event.grant.seq()))
        .transpose()?
        .and_then(|(_, it)| it);
    let Some((last, root)) = last.zip(root) else {
        return Ok(html! { dl { (missing("Budget", "Its grant was erased.")) } });
    };
    let recorded = ledger::read::<Value>(scene.tables, last.seq)?
        .1
        .and_then(|mut it| serde_json::from_value::<Amounts>(it["used"].take()).ok());
    // While it runs only the account knows, and that keeps no past.
    let used = match recorded {
        None if is_now => Some(grants::standing(scene.tables, &root, scene.visit.now)?.used),
        recorded => recorded,
    };
    let limited = Vec::from_iter(Meter::ALL.iter().filter_map(|it| Some((it, root.budget.of(*it)?))));
    Ok(html! { dl {
        @for (kind, limit) in &limited {
            @let name = kind.as_str().replace('_', " ");
            @if let Some(used) = &used {
                @let used = used.get(kind).copied().unwrap_or_default();
                @let share = used.checked_div(*limit).unwrap_or(Decimal::ONE).as_f64();
                (field(&name, Derived, html! { (number(used)) " of " (number(limit)) (meter(share, if share < 0.9 { "busy" } else { "wary" })) }))
            } @else { (missing(&name, "What was used at that step is not recorded.")) }
        }
        @if limited.is_empty() { (field("Limits", Declared, "none")) }
    } })
}
