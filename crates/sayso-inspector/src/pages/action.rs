//! One action: what was proposed, how it was decided, and what became of it.

use maud::{Markup, html};
use sayso_core::{
    ActionId, Gate, State,
    ledger::{
        self, Kind, Passage, RecordedDecision, Result,
        review::Act,
        status::{self, Status},
    },
    policy::Rule,
    provenance::{Origin, Target},
};
use sayso_evidence::Leaf;
use sayso_store::audit;
use serde_json::Value;

use super::{Content, Fault, Made, calls};
use crate::{
    Scene,
    html::{
        Declared, Derived, Observed, Row, badge, code, field, json, message, missing, mood, number, panel,
        source, string, table, text, time, time_of,
    },
    query::{link, run_link},
};

pub const NONE: &str = "There is no action with this id in this store.";
pub const NOT_YOURS: &str = "You cannot act on this call, so this takes a viewer’s token.";
const MAX_HISTORY: usize = 100;

pub fn page(scene: &Scene<'_>, id: ActionId) -> Made {
    let status = status::of(scene.tables, id, scene.visit.now)?.ok_or(Fault::NotFound(NONE))?;
    let first = RecordedDecision::at(scene.tables, id.seq())?;
    let (decision, state) = (&status.decision, status.state);
    let hidden = match decision.is_erased {
        true => Some("It was erased."),
        false => (!scene.may_see(&first)?).then_some(NOT_YOURS),
    };
    let body = html! {
        p.crumbs { a href="/" { "Activity" } " / " code { (id.to_string()) } }
        div.heading {
            h1 { (text(decision.leaf.tool.as_deref().unwrap_or("A message with no call in it"))) }
            (badge(state.as_str())) (Derived)
            @if matches!(state, State::Waiting | State::Approved | State::Unknown) && hidden.is_none() {
                a.button href={ "/inbox/" (id.to_string()) } { "Open in the inbox" }
            }
        }
        @if decision.leaf.mode.is_some() {
            p.notice.wary { strong { "Not enforced: " } "its server was in observe mode, so the call was let through. " (Observed) }
        }
        div.columns {
            div {
                (panel("Proposal", None, proposal(decision, &first, hidden)))
                (panel("Decision", None, html! { (gates(decision)) (grounds(scene, decision, hidden)?) }))
                (panel("Facts", None, facts(decision, hidden)))
            }
            div {
                (panel("Caller", None, caller(scene, decision)?))
                (panel("Approval", None, approval(&status, hidden)))
                (panel("Outcome", None, outcome(&status)))
                (panel("Inclusion proof", None, proof(scene, decision.leaf.seq)?))
            }
        }
        (panel("Its records", None, history(scene, id, first.leaf)?))
    };
    Ok(Content::of("Action", body))
}

pub fn list_of(names: &[String]) -> Markup {
    html! { @for name in names { div { (code(name)) } } }
}

pub fn origins(targets: &[Target], labels: &[String]) -> Markup {
    let mood = |target: &Target| if target.origin == Origin::Unknown { "badge wary" } else { "badge good" };
    html! {
        @if !targets.is_empty() {
            (field("Where targets came from", Derived, html! { @for it in targets { div { span class=(mood(it)) { (it.origin.as_str()) } " " (text(&it.arg)) " " (string(&it.value, "string")) } } }))
        }
        @if !labels.is_empty() { (field("The run’s labels", Derived, list_of(labels))) }
    }
}

fn proposal(decision: &RecordedDecision, first: &RecordedDecision, hidden: Option<&str>) -> Markup {
    let inputs = &decision.inputs;
    html! { dl {
        @if let Some(why) = hidden { (missing("Arguments", why)) } @else {
            @if inputs.args.is_some() { (field("Arguments", Declared, json(&decision.args()))) }
            @else { (missing("Arguments", "None were recorded, since the call was not admitted.")) }
            @if !inputs.resources.is_empty() { (field("Resource", Derived, list_of(&inputs.resources))) }
            @if let Some(known) = &inputs.provenance { (origins(&known.targets, &Vec::from_iter(known.run.labels.clone()))) }
            @if let Some(environment) = &inputs.environment { (field("Environment", Derived, text(environment))) }
            @if let Some(words) = inputs.justification.as_ref().or(first.inputs.justification.as_ref()) {
                (field("The agent says", Declared, string(words, "said")))
            }
            @if !inputs.expect.is_empty() {
                (field("It claims", Declared, list_of(&Vec::from_iter(inputs.expect.iter().map(ToString::to_string)))))
            }
        }
    } }
}

fn gates(decision: &RecordedDecision) -> Markup {
    let verdict = decision.leaf.verdict.as_deref().unwrap_or_default();
    let step = |(gate, passage): (Gate, Passage)| {
        let (word, basis) =
            if passage == Passage::Decided { (verdict, Observed) } else { (passage.as_str(), Derived) };
        html! { li .(mood(word)) .decided[passage == Passage::Decided] { strong { (gate.as_str()) } span { (text(word)) } (basis) } }
    };
    html! { ol.gates aria-label="The gates, in order" { @for gate in decision.gates() { (step(gate)) } } }
}

fn grounds(scene: &Scene<'_>, decision: &RecordedDecision, hidden: Option<&str>) -> Result<Markup> {
    let RecordedDecision { leaf, inputs, .. } = decision;
    let applied = scene.applied_at(leaf.applied.unwrap_or(0))?;
    let (deciding, unmet) = applied.as_ref().map(|applied| decision.rules(applied)).unwrap_or_default();
    let shown = |rule: &Rule| {
        let place = rule.place();
        html! {
            a href=(link("/", &[("rule", rule.id())])) { (text(rule.id())) }
            span.quiet { " at " (text(&place.file)) ":" (place.line) } (source(rule.text()))
        }
    };
    let others = leaf.rules.iter().flatten().filter(|id| deciding.iter().all(|rule| rule.id() != *id));
    Ok(html! { dl {
        (field("Reason", Observed, html! { @if leaf.gate.as_deref() == Some(Gate::Approval.as_str()) { "approval: " } (code(leaf.reason.as_deref().unwrap_or_default())) }))
        @for rule in &deciding { (field("Deciding rule", Observed, shown(rule))) }
        @for id in others { (field("Decided by", Observed, code(id))) }
        @if hidden.is_none() {
            @for rule in &unmet { (field("A permit it missed", Derived, shown(rule))) }
            @if let Some(detail) = &inputs.detail { (field("Detail", Observed, message(detail))) }
            @for (name, [amount, used]) in &inputs.budgets {
                (field("Budget", Observed, html! { (number(amount)) " to " (code(name)) ", of which " (number(used)) " was used" }))
            }
            @if !inputs.message.is_empty() && leaf.mode.is_none() { (field("The agent was told", Observed, message(&inputs.message))) }
        }
        (field("Decided", Observed, html! {
            (time_of(&leaf.time)) span.quiet { " · applied version " (leaf.applied.unwrap_or(0)) ", sayso " (text(leaf.engine.as_deref().unwrap_or_default())) }
        }))
    } })
}

fn facts(RecordedDecision { inputs, .. }: &RecordedDecision, hidden: Option<&str>) -> Markup {
    html! { dl {
        @match (hidden, &inputs.facts) {
            (Some(why), _) => (missing("Facts", why)),
            (None, None) => (missing("Facts", "None were fetched.")),
            (None, Some(facts)) => {
                (field("Facts", Observed, json(facts)))
                (field("Fetched", Observed, list_of(&Vec::from_iter(inputs.fetches.iter().map(ToString::to_string)))))
            }
        }
        @if hidden.is_none() && !inputs.locks.is_empty() { (field("Lock", Observed, list_of(&inputs.locks))) }
    } }
}

fn caller(scene: &Scene<'_>, decision: &RecordedDecision) -> Result<Markup> {
    let (RecordedDecision { leaf, inputs, .. }, name) = (decision, decision.caller());
    let run = leaf.run.as_deref().unwrap_or_default();
    Ok(html! { dl {
        (field("Name", Observed, html! { a href=(link("/", &[("caller", name)])) { (text(name)) } }))
        (field("Identified by", Observed, text(leaf.source.as_deref().unwrap_or_default())))
        @if !inputs.roles.is_empty() { (field("Roles", Observed, text(&inputs.roles.join(", ")))) }
        (field("Run", Observed, html! { a href=(run_link(name, run)) { (text(run)) } }))
        @if leaf.grant.is_some() { (field("Agent", Derived, calls::agent(scene, leaf)?)) }
    } })
}

fn approval(Status { decision, request, reviews, .. }: &Status, hidden: Option<&str>) -> Markup {
    html! { dl {
        (field("At its decision", Observed, text(&decision.leaf.approval.as_deref().unwrap_or_default().replace('_', " "))))
        @if let Some(request) = request {
            (field("Approvals", Derived, html! { (request.approved_by.len()) " of " (request.needed) }))
            (field("Lapses", Derived, time(request.expires)))
        }
        @for review in reviews {
            (field(did(review.act), Observed, html! { (text(&review.approver)) span.quiet { " · " (time_of(&review.time)) } }))
            @if let Some(note) = review.note.as_ref().filter(|_| hidden.is_none()) { (field("Their note", Declared, string(note, "said"))) }
        }
    } }
}

fn did(act: Act) -> &'static str {
    match act {
        Act::Approve => "Approved by",
        Act::Reject => "Rejected by",
        Act::Revoke => "Revoked by",
        Act::Happened | Act::DidNotHappen => "Reconciled by",
    }
}

fn outcome(Status { state, cause, reviews, .. }: &Status) -> Markup {
    if let Some(review) = reviews.last().filter(|it| matches!(it.act, Act::Happened | Act::DidNotHappen)) {
        let finding = if review.act == Act::Happened { "happened" } else { "did not happen" };
        return html! { dl {
            (field("State", Derived, badge(state.as_str())))
            (field("Finding", Declared, html! { "It gave no result. " (text(&review.approver)) " says that it " (finding) "." }))
        } };
    }
    let meaning = match state {
        State::Succeeded => "Its tool, or its probe, says that it worked.",
        State::Failed => "It ended in an error, or never left.",
        State::Unknown => "It was started and never answered, so it may have taken effect.",
        State::Running => "It was started, and no outcome is recorded yet.",
        State::Waiting | State::Approved => "It has not run yet.",
        State::Denied | State::Rejected | State::Revoked | State::Expired => "It did not run.",
    };
    html! { dl {
        (field("State", Derived, html! { (badge(state.as_str())) " " (meaning) }))
        @if let Some(cause) = cause { (field("Cause", Observed, text(&cause.replace('_', " ")))) }
        @if matches!(state, State::Succeeded | State::Failed) { (missing("Result", "A tool’s answer is not evidence.")) }
    } }
}

fn proof(Scene { tables, inspector, .. }: &Scene<'_>, seq: u64) -> Result<Markup> {
    let checkpoint = audit::last_checkpoint(*tables, &inspector.key)?;
    let Some(receipt) = checkpoint.map(|it| audit::receipt(*tables, seq, it)).transpose()?.flatten() else {
        return Ok(html! { dl { (missing("Proof", "No checkpoint covers this record yet.")) } });
    };
    let checked = match receipt.open(&inspector.key) {
        Ok(checkpoint) => {
            html! { (badge("verified")) " Record " (number(seq)) " is among the " (number(checkpoint.size)) " that are signed." }
        }
        Err(broken) => html! { (badge("broken")) " " (text(&broken.to_string())) },
    };
    Ok(html! { dl {
        (field("Check", Derived, checked))
        (field("Receipt", Derived, html! { details #receipt {
            summary { "The leaf, " (receipt.proof.len()) " hashes and the checkpoint" }
            p.quiet { "Save it, and anyone can check it with " code { "sayso verify FILE --key KEY" } "." }
            (source(&serde_json::to_string_pretty(&receipt)?))
        } }))
    } })
}

fn history(scene: &Scene<'_>, id: ActionId, first: Leaf) -> Result<Markup> {
    let later = scene.tables.about(id.seq())?;
    let left_out = later.len().saturating_sub(MAX_HISTORY);
    let mut leaves = later[left_out..]
        .iter()
        .map(|it| Ok(serde_json::from_str(&it.leaf)?))
        .collect::<Result<Vec<Leaf>>>()?;
    // The index that found them is not evidence. Their own ids are.
    leaves.retain(|leaf| leaf.id == first.id);
    let row = |leaf: Leaf| {
        let act = match leaf.kind.parse() {
            Ok(Kind::Approval | Kind::Reconcile) => {
                ledger::read::<Value>(scene.tables, leaf.seq)?.1.unwrap_or_default()["act"].take()
            }
            _ => Value::Null,
        };
        let by = leaf.approver.as_ref().map(|name| format!("{} by {name}", act.as_str().unwrap_or("an act")));
        let word = leaf.verdict.or(leaf.state).unwrap_or("refused".into());
        let cells = vec![
            html! { (number(leaf.seq)) },
            time_of(&leaf.time),
            text(&leaf.kind),
            badge(&word),
            text(&by.or(leaf.reason).unwrap_or_default()),
        ];
        Ok(Row { id: None, cells })
    };
    let columns = [
        ("Record", Observed, "seq"),
        ("Time", Observed, "when"),
        ("Kind", Observed, ""),
        ("Says", Observed, ""),
        ("Detail", Observed, "wide"),
    ];
    let rows = [first].into_iter().chain(leaves).map(row).collect::<Result<Vec<_>>>()?;
    Ok(html! {
        (table("flow", &columns, rows))
        @if left_out > 0 { p.aside { (number(left_out)) " records after the first are left out. " code { "sayso explain" } " has them all." } }
    })
}
