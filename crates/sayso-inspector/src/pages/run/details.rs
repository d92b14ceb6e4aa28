//! One task or grant: why it went where it did, what it might do and see, and what came back.

use maud::{Markup, html};
use sayso_core::{
    grant::{Grant, Meter, Rights},
    ledger::{self, Kind, Result},
};
use sayso_evidence::Leaf;
use serde_json::Value;

use super::work::{LATEST, Unit};
use crate::{
    Scene,
    html::{
        Declared, Derived, Observed, Row, amount, badge, code, field, json, message, missing, number, table,
        text, time,
    },
    index::Event,
    pages::calls::role,
};

type Term = (&'static str, fn(&Grant) -> Markup);

const ERASED: &str = "It was erased.";

pub fn of(scene: &Scene<'_>, unit: &Unit<'_>) -> Result<Markup> {
    let read = |event: &Event| ledger::read::<Value>(scene.tables, event.seq);
    let latest = |wanted: &dyn Fn(&Event) -> bool| {
        let mut found =
            Vec::from_iter(unit.events.iter().copied().rev().filter(|event| wanted(event)).take(LATEST));
        found.reverse();
        found
    };
    let state = |event: &Event| scene.index.words.text(event.state);
    let (leaf, said) =
        latest(&|event| event.kind == Kind::Task).pop().map(read).transpose()?.unwrap_or_default();
    let said = said.unwrap_or_default();
    let used = said["used"].as_object().into_iter().flatten().map(|(meter, used)| amount(word(used), meter));
    let refusals = latest(&|event| event.kind != Kind::Artifact && state(event) == "refused");
    Ok(html! {
        details.unit id=(unit.anchor) {
            summary { strong { (text(&unit.name)) } (badge(unit.state)) span.quiet { (unit.agent().unwrap_or_default()) } (Derived) }
            dl {
                @if let Some(plan) = &unit.plan { (field("Planned", Declared, html! { (number(plan.estimate)) " tokens, and a gain of " (plan.gain) " from delegating" })) }
                @if said["used"].is_object() { (field("Used", Derived, text(&Vec::from_iter(used).join(", ")))) }
                @if leaf.reason.is_some() { (field("Why", Observed, why(&leaf, &said))) }
                @for (event, route) in &unit.routes {
                    @if let Some(route) = route { (field("Routing", Observed, routing(event, state(event), route))) } @else { (missing("Routing", ERASED)) }
                }
                @for event in latest(&|event| event.seq == event.grant.seq()) {
                    (authority(scene, event)?)
                    @for event in latest(&|it| it.kind == Kind::Context && it.grant == event.grant) { (context(read(event)?.1)) }
                }
                @for event in refusals {
                    @let (leaf, said) = read(event)?;
                    (field(if event.kind == Kind::Grant { "Refused a child" } else { "Refused to spend" }, Observed, why(&leaf, &said.unwrap_or_default())))
                }
                @for event in latest(&|event| event.kind == Kind::Artifact && state(event) != "given") { (returned(scene, read(event)?)) }
                @if unit.events.is_empty() { (missing("Work", "Nothing is recorded of it yet.")) }
            }
        }
    })
}

fn word(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

fn why(leaf: &Leaf, said: &Value) -> Markup {
    html! { (code(leaf.reason.as_deref().unwrap_or_default())) " " (message(said["message"].as_str().unwrap_or_default())) }
}

fn routing(event: &Event, choice: &str, route: &Value) -> Markup {
    let row = |it: &Value| {
        let who = if it["who"] == "REUSE_CURRENT" { "The root" } else { "A child" };
        let how = match it["how"].as_str() {
            Some("SERIAL") => ", in turn",
            Some("PARALLEL") => ", in parallel",
            _ => ", directly",
        };
        let result = match &it["lost"] {
            Value::Null => badge("chosen"),
            lost => {
                html! { (code(&word(&lost["reason"]))) " " span.quiet { "· " (message(&word(&lost["why"]))) } }
            }
        };
        Row { id: None, cells: vec![html! { (who) (how) }, result] }
    };
    let rows = route["candidates"].as_array().into_iter().flatten().map(row);
    html! {
        (text(choice)) span.quiet {
            " · " (time(event.time))
            @if let Some((value, threshold)) = route["value"].as_f64().zip(route["threshold"].as_f64()) {
                " · delegating is worth " (format!("{value:.2}")) ", and the threshold is " (format!("{threshold:.2}"))
            }
        }
        (table("inner", &[("Who", Observed, "label"), ("Result", Observed, "")], rows))
    }
}

/// A child's grant beside its parent's.
fn authority(scene: &Scene<'_>, made: &Event) -> Result<Markup> {
    let read = |seq| ledger::read::<Grant>(scene.tables, seq).map(|(_, grant)| grant);
    let Some(grant) = read(made.seq)? else { return Ok(missing("Grant", ERASED)) };
    let parent = grant.parent.filter(|_| !grant.is_reuse).map(|id| read(id.seq())).transpose()?.flatten();
    let both = Vec::from_iter(parent.iter().chain([&grant]));
    let terms: [Term; 6] = [
        ("Name", |it| text(&it.name)),
        ("May use", |it| rights(&it.exercise)),
        ("May pass on", |it| rights(&it.delegate)),
        ("Budget", |it| {
            let limits =
                Meter::ALL.iter().filter_map(|meter| Some(amount(it.budget.of(*meter)?, meter.as_str())));
            html! { (Some(Vec::from_iter(limits).join(", ")).filter(|all| !all.is_empty()).unwrap_or("no limit".into())) }
        }),
        (
            "Children",
            |it| html! { @if it.depth == 0 { "none" } @else { (it.children) ", to a depth of " (it.depth) } },
        ),
        ("Expires", |it| time(it.expires)),
    ];
    let rows = terms.map(|(name, show)| Row {
        id: None,
        cells: [html! { (name) }].into_iter().chain(both.iter().map(|it| show(it))).collect(),
    });
    let own = if role(&grant) == "root" { "Root" } else { "Child" };
    let columns = [("Term", Observed, "label")]
        .into_iter()
        .chain(parent.as_ref().map(|_| ("Parent", Observed, "")))
        .chain([(own, Observed, "")]);
    Ok(field("Grant", Observed, table("inner terms", &Vec::from_iter(columns), rows)))
}

fn rights(rights: &Rights) -> Markup {
    let all = serde_json::to_value(rights).unwrap_or_default();
    let all = Vec::from_iter(all.as_object().into_iter().flatten());
    html! {
        @for (tool, resources) in &all {
            div { (code(tool)) span.quiet { " on " } (text(&Vec::from_iter(resources.as_array().into_iter().flatten().map(word)).join(", "))) }
        }
        @if all.is_empty() { span.quiet { "nothing" } }
    }
}

fn context(projected: Option<Value>) -> Markup {
    let Some(projected) = projected else { return missing("Context", ERASED) };
    let [given, withheld] =
        ["given", "withheld"].map(|key| Vec::from_iter(projected[key].as_object().into_iter().flatten()));
    html! {
        (field("Context given", Observed, html! { @for (name, _) in &given { (code(name)) " " } @if given.is_empty() { span.quiet { "nothing" } } }))
        @if !withheld.is_empty() {
            (field("Withheld", Observed, html! {
                @for (name, why) in withheld { div { (code(name)) " " span.quiet { "· " (text(&word(why).replace('_', " "))) } } }
                @if projected["more_withheld"] == true { div.quiet { "and more, which it did not ask for" } }
            }))
        }
    }
}

fn returned(scene: &Scene<'_>, (leaf, said): (Leaf, Option<Value>)) -> Markup {
    const NAME: &str = "Return gate";
    match said {
        None => missing(NAME, ERASED),
        Some(said) if leaf.reason.is_some() => {
            field(NAME, Observed, html! { (badge("refused")) " " (why(&leaf, &said)) })
        }
        Some(said) => html! {
            (field(NAME, Observed, html! { (badge("passed")) " as " (code(&word(&said["type"]))) }))
            @if scene.is_viewer() { (field("What passed", Declared, json(&said["value"]))) } @else { (missing("What passed", "This takes a viewer’s token.")) }
        },
    }
}
