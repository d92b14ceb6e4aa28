//! Every decision, newest first.

use std::cmp::Reverse;

use indexmap::IndexMap;
use maud::{Markup, html};
use sayso_core::{Span, Timestamp, Verdict, config::covers, text::visible};

use super::{Content, Made, calls};
use crate::{
    Scene,
    html::{Derived, duration, empty, meter, mood, number, panel, percent, text, time},
    index::{Decided, Index, Names},
};

const BARS: i64 = 48;
const TOP_RULES: usize = 5;
const SUGGESTIONS: usize = 100;
const FILTERS: [&str; 8] = ["caller", "tool", "run", "verdict", "since", "from", "to", "rule"];
const PERIODS: [(&str, &str); 4] =
    [("15m", "Last 15 minutes"), ("1h", "Last hour"), ("24h", "Last 24 hours"), ("7d", "Last 7 days")];

/// For each of a kind of names, whether it is wanted. None if all are.
type Wanted = Option<Vec<bool>>;

struct Filter {
    names: [Wanted; 4],
    verdict: Option<Verdict>,
    from: Timestamp,
    to: Timestamp,
}

impl Filter {
    fn of(Scene { index, query, visit, .. }: &Scene<'_>) -> Result<Self, String> {
        let like = |name, names: &Names| {
            query.get(name).map(|wanted| match wanted.contains('*') {
                true => names.iter().map(|name| covers(wanted, name)).collect(),
                false => names.iter().map(|name| name == wanted).collect(),
            })
        };
        let has = |rule| index.grounds.iter().map(|it| rules_in(it).iter().any(|own| own == rule)).collect();
        let since = query.parsed::<Span>("since")?.map(|span| Timestamp(visit.now.0 - span.millis()));
        Ok(Self {
            names: [
                like("caller", &index.callers),
                like("tool", &index.tools),
                like("run", &index.run_names),
                query.get("rule").map(has),
            ],
            verdict: query.parsed("verdict")?,
            from: since.max(query.parsed("from")?).unwrap_or(Timestamp(i64::MIN)),
            to: query.parsed("to")?.unwrap_or(Timestamp(i64::MAX)),
        })
    }

    fn takes(&self, it: &Decided) -> bool {
        let has = |(wanted, name): (&Wanted, u32)| wanted.as_ref().is_none_or(|wanted| wanted[name as usize]);
        (self.from..self.to).contains(&it.time)
            && self.verdict.is_none_or(|verdict| verdict == it.verdict)
            && self.names.iter().zip([it.caller, it.tool, it.run, it.grounds]).all(has)
    }
}

/// All that one pass over the decisions finds.
struct Found {
    /// The newest before the page's start, and one more if there is another page.
    seqs: Vec<u64>,
    by_grounds: Vec<[u64; 3]>,
    first: Timestamp,
    last: Timestamp,
}

pub fn page(scene: &Scene<'_>) -> Made {
    let (Scene { index, query, .. }, filter) = (scene, Filter::of(scene)?);
    if index.decisions.is_empty() {
        let advice = html! { "Point an agent at this gateway, and each call that it proposes shows here as it is decided." };
        return Ok(Content::of(
            "Activity",
            html! { h1 { "Activity" } section.panel { (empty("No calls yet", advice)) } },
        ));
    }
    let before = query.parsed::<u64>("before")?;
    let mut found = Found {
        seqs: Vec::new(),
        by_grounds: vec![[0; 3]; index.grounds.iter().len()],
        first: Timestamp(i64::MAX),
        last: Timestamp(i64::MIN),
    };
    for it in index.decisions.iter().rev().filter(|it| filter.takes(it)) {
        found.by_grounds[it.grounds as usize][it.verdict as usize] += 1;
        (found.first, found.last) = (found.first.min(it.time), found.last.max(it.time));
        if found.seqs.len() <= calls::PAGE && before.is_none_or(|before| it.seq < before) {
            found.seqs.push(it.seq);
        }
    }
    let (shown, older) = found.seqs.split_at(found.seqs.len().min(calls::PAGE));
    let body = html! {
        h1 { "Activity" }
        (filters(scene))
        @if found.first > found.last {
            section.panel { (empty("No call matches", html! { a href="/" { "Clear the filters" } })) }
        } @else {
            div.overview { (chart(scene, &filter, &found)) (top_rules(scene, &found)) }
            section.panel aria-label="Calls" { (calls::list(scene, shown, false)?) }
            nav.pager aria-label="Pages" {
                @if before.is_some() { a.button href=(query.with(&[("before", "")])) { "Newest" } }
                @if let Some(last) = shown.last().filter(|_| !older.is_empty()) {
                    a.button href=(query.with(&[("before", &last.to_string())])) { "Older" }
                }
            }
        }
    };
    Ok(Content::of("Activity", body))
}

fn filters(Scene { index, query, .. }: &Scene<'_>) -> Markup {
    let Index { callers, tools, run_names, .. } = index;
    let option = |name, value: &str, label: &str| html! { option value=(value) selected[query.get(name) == Some(value)] { (label) } };
    html! {
        form.filters #filters role="search" action="/" {
            @for (name, label, names) in [("caller", "Caller", callers), ("tool", "Tool", tools), ("run", "Run", run_names)] {
                label { span { (label) } input type="search" name=(name) value=[query.get(name)] list={ (name) "s" } placeholder="Any" autocomplete="off" autocapitalize="off" spellcheck="false"; }
                datalist id={ (name) "s" } {
                    @for known in names.iter().rev().take(SUGGESTIONS).filter(|it| visible(it) == *it) { option value=(known) {} }
                }
            }
            label { span { "Verdict" } select name="verdict" { option value="" { "Any" } @for it in Verdict::ALL { (option("verdict", it.as_str(), it.as_str())) } } }
            label {
                span { "Time" }
                select name="since" {
                    option value="" { "All time" }
                    @for (value, label) in PERIODS { (option("since", value, label)) }
                    @if let Some(own) = query.get("since").filter(|own| PERIODS.iter().all(|(value, _)| value != own)) { (option("since", own, own)) }
                }
            }
            @for name in ["rule", "from", "to"] {
                @if let Some(value) = query.get(name) {
                    input type="hidden" name=(name) value=(value);
                    a.chip href=(query.with(&[(name, ""), ("before", "")])) title="Remove this filter" {
                        (name) " " @if name == "rule" { (text(value)) } @else { (crate::html::time_of(value)) } " ×"
                    }
                }
            }
            button.hidden tabindex="-1" { "Filter" }
            @if FILTERS.iter().any(|name| query.get(name).is_some()) { a.clear href="/" { "Clear" } }
        }
    }
}

fn chart(Scene { index, query, visit, .. }: &Scene<'_>, filter: &Filter, found: &Found) -> Markup {
    let (first, last) = match query.get("since") {
        Some(_) => (filter.from, filter.to.min(visit.now).max(found.last)),
        None => (found.first, found.last),
    };
    // Round widths, so that the bars stand still as calls come in.
    let widths = [1, 5, 15, 60, 300, 900, 3600, 6 * 3600, 86_400].map(|seconds| seconds * 1000);
    let least = (last.0 - first.0) / (BARS - 1) + 1;
    let width =
        widths.into_iter().find(|width| *width >= least).unwrap_or((least / 86_400_000 + 1) * 86_400_000);
    let start = (last.0.div_euclid(width) + 1 - BARS) * width;
    let mut bars = [[0u64; 3]; BARS as usize];
    for it in index.decisions.iter().filter(|it| filter.takes(it)) {
        bars[((it.time.0 - start) / width).clamp(0, BARS - 1) as usize][it.verdict as usize] += 1;
    }
    let tallest = bars.iter().map(|bar| bar.iter().sum::<u64>()).max().unwrap_or(0).max(1);
    let totals =
        Verdict::ALL.iter().map(|it| (it.as_str(), bars.iter().map(|bar| bar[*it as usize]).sum::<u64>()));
    let bar = |at: usize, counts: &[u64; 3]| {
        let [from, to] = [0, 1].map(|more| Timestamp(start + (at as i64 + more) * width).to_string());
        // One denial among thousands still shows.
        let heights = counts
            .map(|count| if count == 0 { 0.0 } else { (count as f64 / tallest as f64 * 0.92).max(0.03) });
        html! {
            a href=(query.with(&[("from", &from), ("to", &to), ("since", ""), ("before", "")])) tabindex="-1" {
                title { (number(counts[0])) " allowed, " (number(counts[1])) " asked, " (number(counts[2])) " denied" }
                @for (verdict, height) in Verdict::ALL.iter().zip(heights).filter(|(_, height)| *height > 0.0) {
                    rect class=(mood(verdict.as_str())) x=(percent((at as f64 + 0.12) / BARS as f64)) width=(percent(0.76 / BARS as f64))
                        y=(percent(1.0 - heights[..=*verdict as usize].iter().sum::<f64>())) height=(percent(height)) {}
                }
            }
        }
    };
    let body = html! {
        ul.totals {
            @for (verdict, total) in totals {
                li { a href=(query.with(&[("verdict", verdict), ("before", "")])) { strong { (number(total)) } " " span class={ "dot " (mood(verdict)) } { (verdict) } } }
            }
        }
        svg.chart aria-hidden="true" {
            @for (at, counts) in bars.iter().enumerate().filter(|(_, it)| **it != [0; 3]) { (bar(at, counts)) }
        }
        p.axis { (time(Timestamp(start))) span { (duration(width).replace(".0", "")) " a bar, at most " (number(tallest)) } (time(Timestamp(start + BARS * width))) }
    };
    panel("Verdicts over time", Some(Derived), body)
}

fn top_rules(Scene { index, query, .. }: &Scene<'_>, found: &Found) -> Markup {
    let mut rules = IndexMap::<String, [u64; 3]>::new();
    for (grounds, counts) in index.grounds.iter().zip(&found.by_grounds).filter(|(_, it)| **it != [0; 3]) {
        for rule in rules_in(grounds) {
            rules.entry(rule).or_default().iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
        }
    }
    let total = |counts: &[u64; 3]| counts.iter().sum::<u64>();
    rules.sort_by_cached_key(|_, counts| Reverse(total(counts)));
    let most = rules.first().map_or(1, |(_, counts)| total(counts));
    let body = html! {
        ol.ranking {
            @for (rule, counts) in rules.iter().take(TOP_RULES) {
                @let usual = Verdict::ALL.iter().max_by_key(|it| counts[**it as usize]).map_or("", |it| it.as_str());
                li { a href=(query.with(&[("rule", rule), ("before", "")])) {
                    (text(rule)) span.quiet { (number(total(counts))) } (meter(total(counts) as f64 / most as f64, mood(usual)))
                } }
            }
        }
    };
    panel("Rules and reasons that fire most", Some(Derived), body)
}

fn rules_in(grounds: &str) -> Vec<String> {
    serde_json::from_str(grounds).unwrap_or_else(|_| vec![grounds.to_owned()])
}
