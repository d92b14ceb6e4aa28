//! The runs, the latest to be active first.

use std::cmp::Reverse;

use maud::html;

use super::{Content, Made, calls::PAGE};
use crate::{
    Scene,
    html::{Derived, Observed, Row, badge, empty, number, table, text, time},
    query::run_link,
};

pub fn page(Scene { index, query, .. }: &Scene<'_>) -> Made {
    let (before, search) = (query.parsed::<u64>("before")?, query.get("search"));
    let is_sought = |caller, name| {
        search.is_none_or(|it| {
            index.run_names.text(name).contains(it) || index.callers.text(caller).contains(it)
        })
    };
    let earlier = index.runs.iter().filter(|(_, run)| before.is_none_or(|before| run.last_seq < before));
    let mut runs = Vec::from_iter(earlier.filter(|((caller, name), _)| is_sought(*caller, *name)));
    let has_more = runs.len() > PAGE;
    if has_more {
        runs.select_nth_unstable_by_key(PAGE, |(_, run)| Reverse(run.last_seq));
        runs.truncate(PAGE);
    }
    runs.sort_unstable_by_key(|(_, run)| Reverse(run.last_seq));
    let rows = runs.iter().map(|((caller, name), run)| {
        let (caller, name) = (index.callers.text(*caller), index.run_names.text(*name));
        let cells = vec![
            html! { a.row-link href=(run_link(caller, name)) { (text(name)) } @if run.is_workload { span.quiet { " · workload" } } },
            badge(index.state_of(run)),
            text(caller),
            html! { @for (count, word, mood) in [(0, "allow", "good"), (1, "ask", "wary"), (2, "deny", "bad")] {
                @if run.verdicts[count] > 0 { span class={ "dot " (mood) } { (number(run.verdicts[count])) " " (word) } " " }
            } },
            time(run.last),
        ];
        Row { id: None, cells }
    });
    let columns = [
        ("Run", Observed, "tool"),
        ("State", Derived, "state"),
        ("Caller", Observed, "who"),
        ("Calls", Derived, "args"),
        ("Last active", Observed, "when"),
    ];
    let body = html! {
        h1 { "Runs" }
        @if !index.runs.is_empty() {
            form.filters #filters role="search" action="/runs" {
                label { span { "Search" } input type="search" name="search" value=[search] placeholder="A run or a caller" autocomplete="off" autocapitalize="off"; }
            }
        }
        section.panel aria-label="Runs" {
            @if index.runs.is_empty() { (empty("No runs yet", html! { "A run holds one caller’s related calls. " code { "sayso run" } " starts one for a workload." })) }
            @else if runs.is_empty() { (empty("No run matches", html! { a href="/runs" { "Show them all" } })) }
            @else { (table("runs rows", &columns, rows)) }
        }
        nav.pager aria-label="Pages" {
            @if before.is_some() { a.button href=(query.with(&[("before", "")])) { "Newest" } }
            @if let Some((_, last)) = runs.last().filter(|_| has_more) { a.button href=(query.with(&[("before", &last.last_seq.to_string())])) { "Older" } }
        }
    };
    Ok(Content::of("Runs", body))
}
