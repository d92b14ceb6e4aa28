//! A run's graph, its timeline and the pressure on its budget.

use maud::{Markup, html};
use sayso_core::text::{clip, visible};

use super::work::{Unit, Work};
use crate::html::{Observed, duration, mood, percent, text};

const NODE: (usize, usize) = (160, 46);
const GAP: (usize, usize) = (8, 22);
const MAX_ACROSS: usize = 3;
/// A pause with nothing at work, such as for a person, takes no more of the timeline than this.
const MAX_PAUSE: f64 = 0.06;

pub fn graph(Work { units, .. }: &Work<'_>) -> Markup {
    // For each, all that it comes after, directly or not. A page has fewer than 64.
    let (mut before, mut depths) = (vec![0u64; units.len()], vec![0; units.len()]);
    for _ in 0..units.len() {
        for (at, unit) in units.iter().enumerate() {
            before[at] = unit.after.iter().fold(0, |all, &it| all | before[it] | 1 << it);
            depths[at] = unit.after.iter().map(|&it| depths[it] + 1).max().unwrap_or(0);
        }
    }
    let mut order = Vec::from_iter(0..units.len());
    order.sort_by_key(|&at| depths[at]);
    let rows = Vec::from_iter(
        order.chunk_by(|a, b| depths[*a] == depths[*b]).flat_map(|layer| layer.chunks(MAX_ACROSS)),
    );
    let width_of = |count: usize| count * (NODE.0 + GAP.0) - GAP.0;
    let width = rows.iter().map(|row| width_of(row.len())).max().unwrap_or(0) + 4;
    let mut places = vec![(0, 0); units.len()];
    for (down, row) in rows.iter().enumerate() {
        for (across, &at) in row.iter().enumerate() {
            places[at] =
                ((width - width_of(row.len())) / 2 + across * (NODE.0 + GAP.0), 2 + down * (NODE.1 + GAP.1));
        }
    }
    // An edge that others imply is left out.
    let edges = units.iter().enumerate().flat_map(|(to, unit)| {
        let implied = unit.after.iter().fold(0, |all, &it| all | before[it]);
        unit.after.iter().filter(move |&&from| implied & 1 << from == 0).map(move |&from| (from, to))
    });
    let edge = |(from, to): (usize, usize)| {
        let ((x1, y1), (x2, y2)) = (places[from], places[to]);
        let (x1, y1, x2) = (x1 + NODE.0 / 2, y1 + NODE.1, x2 + NODE.0 / 2);
        format!("M{x1} {y1}C{x1} {} {x2} {} {x2} {y2}", y1 + GAP.1 / 2, y2.saturating_sub(GAP.1 / 2))
    };
    let height = (rows.len() * (NODE.1 + GAP.1)).saturating_sub(GAP.1) + 4;
    html! {
        div.graph {
            svg width=(width) height=(height) viewBox={ "0 0 " (width) " " (height) } {
                @for it in edges { path.edge.ahead[units[it.1].spans.is_empty()] d=(edge(it)) {} }
                @for (unit, (x, y)) in units.iter().zip(&places) {
                    a href={ "#" (unit.anchor) } .node .(mood(unit.state)) .child[unit.is_child] .ahead[unit.state == "pending"] {
                        rect x=(x) y=(y) width=(NODE.0) height=(NODE.1) rx="7" {}
                        text.name x=(x + 11) y=(y + 19) { (clip(&visible(&unit.name), 23)) }
                        circle cx=(x + 14) cy=(y + 32) r="3" {}
                        text.detail x=(x + 22) y=(y + 36) { (visible(unit.state)) @if let Some(agent) = unit.agent() { " · " (agent) } }
                    }
                }
            }
        }
    }
}

pub fn timeline(Work { units, .. }: &Work<'_>) -> Markup {
    let mut spans =
        Vec::from_iter(units.iter().flat_map(|unit| &unit.spans).map(|(from, to)| (from.0, to.0)));
    spans.sort_unstable();
    let Some(&(start, _)) = spans.first() else { return html! { p.aside { "Nothing has started yet." } } };
    let (mut pauses, mut end) = (Vec::new(), start);
    for &(from, to) in &spans {
        pauses.extend((from > end).then_some((end, from)));
        end = end.max(to);
    }
    let busy = end - start - pauses.iter().map(|(from, to)| to - from).sum::<i64>();
    let longest = (busy as f64 * MAX_PAUSE).ceil() as i64;
    pauses.retain(|(from, to)| to - from > longest);
    let drawn = |time: i64| {
        time - start
            - pauses.iter().filter(|(_, to)| *to <= time).map(|(from, to)| to - from - longest).sum::<i64>()
    };
    let place = |time| drawn(time) as f64 / drawn(end).max(1) as f64;
    let bar = |class: &str, from, to| html! { rect class=(class) x=(percent(place(from).min(0.994))) width=(percent((place(to) - place(from)).max(0.006))) height="100%" rx="2" {} };
    let at_once = spans
        .iter()
        .map(|(time, _)| spans.iter().filter(|(from, to)| from <= time && time < to).count())
        .max();
    let lane = |unit: &Unit<'_>| {
        html! { li {
            (text(&unit.name))
            svg aria-hidden="true" {
                @for (from, to) in &pauses { (bar("pause", *from, *to)) }
                @for (from, to) in &unit.spans { (bar(if unit.is_child { "child" } else { "root" }, from.0, to.0)) }
            }
            span.quiet { (duration(unit.spans.iter().map(|(from, to)| to.0 - from.0).sum())) }
        } }
    };
    html! {
        ol.timeline { @for unit in units.iter().filter(|unit| !unit.spans.is_empty()) { (lane(unit)) } }
        p.aside.legend {
            span.dot.root { "root" } span.dot.child { "child" }
            @if !pauses.is_empty() { span.dot.pause { (duration(pauses.iter().map(|(from, to)| to - from).sum())) " idle, shortened" } }
            span { "up to " (at_once.unwrap_or(0).max(1)) " at once" }
        }
    }
}

/// The share of the tokens that was used when each task was routed.
pub fn pressure(Work { units, .. }: &Work<'_>) -> Markup {
    let routed = units.iter().filter_map(|unit| {
        let (event, route) = unit.routes.last()?;
        Some((event.seq, unit, route.as_ref()?["pressure"].as_f64()?))
    });
    let mut routed = Vec::from_iter(routed);
    routed.sort_by_key(|(seq, ..)| *seq);
    let slots = routed.len().max(8) as f64;
    html! {
        @if let Some((.., last)) = routed.last() {
            svg.chart.low aria-hidden="true" {
                @for (at, (_, unit, share)) in routed.iter().enumerate() {
                    @let (x, width) = (percent((at as f64 + 0.08) / slots), percent(0.84 / slots));
                    g {
                        title { (visible(&unit.name)) ": " (format!("{:.0}%", share * 100.0)) }
                        rect.track x=(x) width=(width) height="100%" {}
                        rect class=(unit.agent().unwrap_or("pause")) x=(x) width=(width) y=(percent(1.0 - share.max(0.02))) height=(percent(share.max(0.02))) {}
                    }
                }
            }
            p.axis { span { "The share used at each routing decision, last " (format!("{:.0}%", last * 100.0)) } (Observed) }
        }
    }
}
