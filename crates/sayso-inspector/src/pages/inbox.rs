//! The calls that need a person. Its forms are answered by the server, which is the only part that can act.

use maud::{Markup, html};
use sayso_core::{
    ActionId, State,
    ledger::{Briefing, RecordedDecision, Result, review::Act, status},
};
use serde_json::json;

use super::{
    Content, Fault, Made,
    action::{NONE, NOT_YOURS, list_of, origins},
};
use crate::{
    Scene,
    html::{
        Declared, Derived, Observed, badge, code, empty, field, json, message, missing, number, source,
        string, text, time,
    },
    query::run_link,
};

const PAGE: usize = 10;
const MAX_COUNTED: usize = 99;
const MAX_CONSIDERED: usize = 2000;
/// A longer call has a page of its own. Nobody may act on what they were not shown.
const MAX_IN_LIST: usize = 32 << 10;

/// Oldest first: up to `limit` after `after`, and whether there are more than were considered.
fn open(scene: &Scene<'_>, after: Option<ActionId>, limit: usize) -> Result<(Vec<ActionId>, bool)> {
    // Most of the time the first few are enough.
    let mut found = (Vec::new(), false);
    for considered in [limit, MAX_CONSIDERED] {
        let ids = status::open(scene.tables, scene.visit.now, considered)?;
        found = (Vec::new(), ids.len() >= considered);
        for id in ids.into_iter().filter(|id| Some(*id) > after) {
            if found.0.len() < limit
                && (scene.is_viewer() || scene.may_see(&RecordedDecision::at(scene.tables, id.seq())?)?)
            {
                found.0.push(id);
            }
        }
        if found.0.len() == limit || !found.1 {
            break;
        }
    }
    Ok(found)
}

/// For the tab, if there are any.
pub fn count(scene: &Scene<'_>) -> Result<Option<String>> {
    Ok(match open(scene, None, MAX_COUNTED + 1)?.0.len() {
        0 => None,
        count @ ..=MAX_COUNTED => Some(count.to_string()),
        _ => Some(format!("{MAX_COUNTED}+")),
    })
}

pub(super) fn page(scene: &Scene<'_>) -> Made {
    let after = scene.query.parsed("after")?;
    let (ids, is_cut) = open(scene, after, PAGE + 1)?;
    let (shown, later) = ids.split_at(ids.len().min(PAGE));
    let body = html! {
        div.narrow {
            h1 { "Inbox" }
            @if scene.is_viewer() { p.notice { "You are signed in as a viewer. Acting on a call takes an approver’s token." } }
            @for &id in shown { (card(scene, id, MAX_IN_LIST)?) }
            @if is_cut && later.is_empty() {
                p.notice.wary { "Only the oldest " (number(MAX_CONSIDERED)) " requests were looked through. " code { "sayso approvals" } " has more." }
            } @else if shown.is_empty() {
                @let title = if after.is_some() { "No newer calls" } else { "Nothing needs a person" };
                section.panel { (empty(title, html! { "A call shows here when policy asks for an approval, or when its outcome is unknown." })) }
            }
            nav.pager aria-label="Pages" {
                @if after.is_some() { a.button href="/inbox" { "Oldest" } }
                @if let Some(last) = shown.last().filter(|_| !later.is_empty()) { a.button href={ "/inbox?after=" (last.to_string()) } { "Newer" } }
            }
        }
    };
    Ok(Content::of("Inbox", body))
}

pub(super) fn one(scene: &Scene<'_>, id: ActionId) -> Made {
    let first = RecordedDecision::find(scene.tables, id)?.ok_or(Fault::NotFound(NONE))?;
    if first.is_erased {
        return Ok(Content::failure(410, "This call was erased", "Nothing of it is left to act on."));
    }
    if !scene.may_see(&first)? {
        return Ok(Content::failure(403, "This call is not yours to act on", NOT_YOURS));
    }
    let body = html! { div.narrow { p.crumbs { a href="/inbox" { "Inbox" } " / " code { (id.to_string()) } } h1.hidden { "One call" } (card(scene, id, usize::MAX)?) } };
    Ok(Content::of("Inbox", body))
}

fn card(scene: &Scene<'_>, id: ActionId, room: usize) -> Result<Markup> {
    let Some(call) = Briefing::of(scene.tables, &scene.visit.applied, id, scene.visit.now)? else {
        return Ok(html! {});
    };
    let fits = json!([call.args, call.facts, call.justification, call.resources]).to_string().len() <= room;
    Ok(html! {
        article.panel.card id=(id.to_string()) {
            header { h2 { (text(&call.tool)) } (badge(call.state.as_str())) (Derived) a.id href={ "/actions/" (id.to_string()) } { (id.to_string()) } }
            @if let Some(earlier) = &call.earlier_run {
                p.notice.bad {
                    strong { "This same call has already run, " } "as " a href={ "/actions/" (earlier.id.to_string()) } { (earlier.id.to_string()) }
                    ", whose state is " (earlier.state.as_str()) ". " (Derived)
                }
            }
            @if let Some(cause) = &call.cause {
                p.notice.wary { strong { "It may have taken effect. " } "It was started and gave no result (" (code(cause)) "). Look at the real system before you answer. " (Observed) }
            }
            dl {
                (field("Caller", Observed, html! {
                    (text(&call.caller)) span.quiet { " · " (text(&call.source)) " · run " } a href=(run_link(&call.caller, &call.run)) { (text(&call.run)) }
                }))
                @if fits { (whole(&call)) } @else { (missing("Arguments", "They are too long for this list.")) }
                @if let Some(why) = call.why.as_ref().filter(|_| call.rules.iter().all(|(_, text)| text.is_none())) { (field("Why it asks", Observed, message(why))) }
                @for (rule, written) in call.rules.iter().filter_map(|(id, text)| Some((id, text.as_ref()?))) {
                    (field("The rule that asks", Derived, html! { details { summary { (text(rule)) span.quiet { " · as it is now" } } (source(written)) } }))
                }
                @if let Some(needed) = call.needed.filter(|needed| *needed > 1 || !call.approved_by.is_empty()) {
                    (field("Approvals", Derived, html! { (call.approved_by.len()) " of " (needed) @for name in &call.approved_by { " · " (text(name)) } }))
                }
                @if let Some(expires) = call.expires { (field("Lapses", Derived, time(expires))) }
            }
            @if !fits { p.acts { a.button href={ "/inbox/" (id.to_string()) } { "Read the whole call" } } }
            @else { (acts(scene, &call)?) }
        }
    })
}

fn whole(call: &Briefing) -> Markup {
    html! {
        (field("Arguments", Declared, json(&call.args)))
        (field("Resource", Derived, html! { (list_of(&call.resources)) }))
        (origins(&call.targets, &call.labels))
        @if let Some(environment) = &call.environment { (field("Environment", Derived, text(environment))) }
        @if let Some(facts) = &call.facts { (field("Facts", Observed, json(facts))) }
        @for claim in &call.expect { (field("It claims", Declared, code(&claim.to_string()))) }
        @if let Some(words) = &call.justification {
            (field("The agent says", Declared, html! { (string(words, "said")) div.quiet { "Its own words, which nothing has checked." } }))
        }
    }
}

fn acts(scene: &Scene<'_>, call: &Briefing) -> Result<Markup> {
    let offered: &[_] = match call.state {
        State::Waiting if call.approved_by.contains(&scene.visit.name) => {
            &[(Act::Revoke, "Revoke", "danger")]
        }
        State::Waiting => &[(Act::Reject, "Reject", "danger"), (Act::Approve, "Approve", "primary")],
        State::Approved => &[(Act::Revoke, "Revoke", "danger")],
        State::Unknown => &[(Act::DidNotHappen, "It did not happen", ""), (Act::Happened, "It happened", "")],
        _ => return Ok(html! {}),
    };
    if !scene.may(offered[0].0, &RecordedDecision::at(scene.tables, call.id.seq())?)? {
        return Ok(
            html! { @if !scene.is_viewer() { div.acts { p.quiet { "Policy leaves this step to someone else." } } } },
        );
    }
    Ok(html! {
        form.acts method="post" action={ "/inbox/" (call.id.to_string()) } {
            input type="hidden" name="shown" value=(call.digest()) data-digest=(call.digest());
            @if offered.iter().any(|it| it.0 == Act::Approve) {
                div.changed.notice.wary role="alert" hidden {
                    span { strong { "Its facts or rules have changed " } "since you opened it." }
                    button type="button" id={ (call.id.to_string()) "-read" } { "I have read it again" }
                }
            }
            // Enter in a one-line field would press the first button.
            textarea name="note" rows="1" maxlength="2000" aria-label="A note, which the agent is shown if you reject" placeholder="Add a note" {}
            @for (act, label, class) in offered { button id={ (call.id.to_string()) "-" (act.as_str()) } name="act" value=(act.as_str()) class=(class) { (label) } }
        }
    })
}
