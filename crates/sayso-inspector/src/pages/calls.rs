//! A list of decisions.

use maud::{Markup, html};
use sayso_core::{
    ActionId, GrantId, State,
    grant::Grant,
    ledger::{self, RecordedDecision, Result, StoreError, status},
};
use sayso_evidence::Leaf;

use crate::{
    Scene,
    html::{Declared, Derived, Observed, Row, Unavailable, badge, short, table, text, time_of},
    query::run_link,
};

pub const PAGE: usize = 50;

/// `in_run` shows which agent of the run made each, in place of its caller.
pub fn list(scene: &Scene<'_>, seqs: &[u64], in_run: bool) -> Result<Markup> {
    let rows = seqs.iter().map(|&seq| row(scene, seq, in_run)).collect::<Result<Vec<_>>>()?;
    let columns = [
        ("Time", Observed, "when"),
        ("Verdict", Observed, "verdict"),
        ("Tool", Declared, "tool"),
        ("Arguments", Declared, "args"),
        if in_run { ("Agent", Derived, "who") } else { ("Caller", Observed, "who") },
        ("Rule or reason", Observed, "why"),
        ("State", Derived, "state"),
    ];
    Ok(table("calls rows", &columns, rows))
}

fn row(scene: &Scene<'_>, seq: u64, in_run: bool) -> Result<Row> {
    let decision = match RecordedDecision::at(scene.tables, seq) {
        // One bad record must not hide the others.
        Err(StoreError::Altered(why)) => {
            let cells = vec![
                html! {},
                badge("broken"),
                html! { a.row-link href="/evidence" { "Altered" } },
                text(&why),
            ];
            return Ok(Row { id: Some(format!("record-{seq}")), cells: [cells, vec![html! {}; 3]].concat() });
        }
        decision => decision?,
    };
    let (leaf, id) = (&decision.leaf, decision.leaf.id.as_deref().and_then(|id| id.parse::<ActionId>().ok()));
    let state = id.map(|id| status::state(scene.tables, id, scene.visit.now)).transpose()?.flatten();
    let args = decision.inputs.args.as_ref().map(|args| args.get());
    let (tool, run) = (leaf.tool.as_deref().unwrap_or("(no tool)"), leaf.run.as_deref().unwrap_or_default());
    let cells = vec![
        time_of(&leaf.time),
        html! { (badge(leaf.verdict.as_deref().unwrap_or_default())) @if leaf.mode.is_some() { span.quiet { " not enforced" } } },
        html! { a.row-link href=[id.map(|id| format!("/actions/{id}"))] { (short(tool, 80)) } },
        html! {
            @match args {
                Some(args) if scene.may_see(&decision)? => code { (short(args, 120)) },
                _ => (Unavailable),
            }
        },
        html! {
            @if in_run { (agent(scene, leaf)?) } @else {
                a href=(run_link(decision.caller(), run)) {
                    (text(decision.caller())) @if run != sayso_core::STANDING_RUN { span.quiet { " · " (text(run)) } }
                }
            }
        },
        match leaf.rules.as_deref() {
            Some(rules @ [_, ..]) => short(&rules.join(", "), 120),
            _ => html! { span.quiet { (text(leaf.reason.as_deref().unwrap_or_default())) } },
        },
        html! {
            @if let Some(state) = state {
                span class={ "state " (if matches!(state, State::Succeeded | State::Denied) { "plain" } else { crate::html::mood(state.as_str()) }) } { (state.as_str()) }
            }
        },
    ];
    Ok(Row { id: Some(format!("record-{seq}")), cells })
}

/// Who in its run made a call.
pub fn agent(scene: &Scene<'_>, leaf: &Leaf) -> Result<Markup> {
    let Some(id) = leaf.grant.as_deref().and_then(|id| id.parse::<GrantId>().ok()) else {
        return Ok(html! { "the caller" span.quiet { " · no grant" } });
    };
    Ok(match ledger::read::<Grant>(scene.tables, id.seq())?.1 {
        Some(grant) => html! { (role(&grant)) span.quiet { " · " (text(&grant.name)) } },
        None => html! { (id.to_string()) },
    })
}

pub fn role(grant: &Grant) -> &'static str {
    if grant.is_reuse || grant.parent.is_none() { "root" } else { "child" }
}
