//! The parts of a page. A value gets onto one only as a field or in a column, and both need a [`Basis`].

use maud::{Markup, PreEscaped, Render, html};
use sayso_core::{
    Timestamp,
    text::{clip, is_hidden, visible},
};
use serde_json::Value;

pub use self::Basis::*;

const MAX_LAID_OUT: usize = 256 << 10;

/// How sayso knows a value.
#[derive(Clone, Copy)]
pub enum Basis {
    Observed,
    Derived,
    Declared,
    Unavailable,
}

impl Basis {
    pub const ALL: [Self; 4] = [Observed, Derived, Declared, Unavailable];

    pub fn words(self) -> (&'static str, &'static str) {
        match self {
            Observed => ("OBSERVED", "recorded as it happened"),
            Derived => ("DERIVED", "computed from records"),
            Declared => ("DECLARED", "stated by an agent, a workload or a person"),
            Unavailable => ("UNAVAILABLE", "not recorded, erased, or not yours to see"),
        }
    }
}

impl Render for Basis {
    fn render(&self) -> Markup {
        let (label, meaning) = self.words();
        html! { span.basis data-basis=(label) title=(meaning) { (label) } }
    }
}

/// In a `dl`.
pub fn field(name: &str, basis: Basis, value: impl Render) -> Markup {
    html! { div.field { dt { span { (name) } " " (basis) } dd { (value) } } }
}

pub fn missing(name: &str, why: &str) -> Markup {
    field(name, Unavailable, html! { span.quiet { (why) } })
}

/// Each column is a name, a basis and a class. On a narrow screen the classes lay a row out as a card.
pub fn table(class: &str, columns: &[(&str, Basis, &str)], rows: impl IntoIterator<Item = Row>) -> Markup {
    html! {
        table class=(class) {
            thead { tr { @for (name, basis, class) in columns { th scope="col" class=(class) { (name) " " (basis) } } } }
            tbody {
                @for Row { id, cells } in rows {
                    tr id=[id] { @for (cell, (_, _, class)) in cells.iter().zip(columns) { td class=(class) { (cell) } } }
                }
            }
        }
    }
}

pub struct Row {
    /// Keeps it, and its focus, across a live update.
    pub id: Option<String>,
    pub cells: Vec<Markup>,
}

pub fn panel(title: &str, basis: Option<Basis>, body: Markup) -> Markup {
    html! { section.panel { header { h2 { (title) } @if let Some(basis) = basis { (basis) } } (body) } }
}

pub fn empty(title: &str, advice: Markup) -> Markup {
    html! { div.empty { p.lead { (title) } p { (advice) } } }
}

/// Anybody's text. Hidden characters are spelt out and marked, and its direction ends with it.
pub fn text(text: &str) -> Markup {
    html! { bdi dir="ltr" { (marked(text)) } }
}

/// One of sayso's own messages, which has names in backticks.
pub fn message(words: &str) -> Markup {
    html! { @for (at, part) in words.split('`').enumerate() { @if at % 2 == 1 { (code(part)) } @else { (text(part)) } } }
}

/// "1,200 tokens", "1 tool call"
pub fn amount(amount: impl ToString, meter: &str) -> String {
    let (amount, meter) = (number(amount), meter.replace('_', " "));
    format!("{amount} {}", if amount == "1" { meter.trim_end_matches('s') } else { &meter })
}

pub fn short(full: &str, max: usize) -> Markup {
    text(&clip(full, max))
}

pub fn code(full: &str) -> Markup {
    html! { code { (text(full)) } }
}

/// Letters that are written from the right would pull the digits and signs after them out of order,
/// so each run of them is set apart too.
fn marked(text: &str) -> Markup {
    let tag_of = |c: char| match c {
        ' '..='~' => None,
        _ if is_hidden(c) => Some("mark"),
        '\u{590}'..='\u{8ff}' | '\u{fb1d}'..='\u{fdff}' | '\u{fe70}'..='\u{feff}' => Some("bdi"),
        '\u{10800}'..='\u{10fff}' | '\u{1e800}'..='\u{1efff}' => Some("bdi"),
        _ => None,
    };
    let (mut out, mut rest) = (String::with_capacity(text.len()), text);
    while let Some(tag) = rest.chars().next().map(tag_of) {
        let (run, later) = rest.split_at(rest.find(|c| tag_of(c) != tag).unwrap_or(rest.len()));
        match tag {
            None => run.render_to(&mut out),
            Some("mark") => html! { mark { (visible(run)) } }.render_to(&mut out),
            Some(_) => html! { bdi { (run) } }.render_to(&mut out),
        }
        rest = later;
    }
    PreEscaped(out)
}

/// Lines of a trusted file, such as a rule.
pub fn source(lines: &str) -> Markup {
    html! { pre { @for line in lines.lines() { (marked(&line.replace('\t', "    "))) "\n" } } }
}

/// Whole, with each string set apart so that none can pass for structure.
pub fn json(value: &Value) -> Markup {
    let (compact, mut out) = (value.to_string(), String::new());
    // Laid out, a value of many small parts would be tens of times its size.
    if compact.len() <= MAX_LAID_OUT {
        write_json(value, 0, &mut out);
        if out.len() <= 4 * compact.len() + (64 << 10) {
            return html! { pre.json { (PreEscaped(out)) } };
        }
    }
    html! { pre.json { bdo dir="ltr" { (visible(&compact)) } } }
}

fn write_json(value: &Value, depth: usize, out: &mut String) {
    let (members, brackets): (Vec<_>, _) = match value {
        Value::Object(members) => (members.iter().map(|(key, it)| (Some(key), it)).collect(), ['{', '}']),
        Value::Array(items) => (items.iter().map(|item| (None, item)).collect(), ['[', ']']),
        Value::String(words) => return string(words, "string").render_to(out),
        _ => return html! { span.number { (value.to_string()) } }.render_to(out),
    };
    let new_line =
        |out: &mut String, depth| out.extend(["\n"].into_iter().chain(std::iter::repeat_n("  ", depth)));
    out.push(brackets[0]);
    for (at, (key, member)) in members.iter().enumerate() {
        out.extend((at > 0).then_some(','));
        new_line(out, depth + 1);
        key.iter().for_each(|key| html! { (string(key, "key")) ": " }.render_to(out));
        write_json(member, depth + 1, out);
    }
    if !members.is_empty() {
        new_line(out, depth);
    }
    out.push(brackets[1]);
}

/// In quotes. One of several lines keeps them, in a block of its own.
pub fn string(words: &str, class: &str) -> Markup {
    let escaped = |line: &str| marked(&line.replace('\\', r"\\").replace('"', "\\\""));
    html! {
        bdi .(class) .lines[words.contains('\n')] dir="ltr" {
            "\"" @for line in words.split_inclusive('\n') { (escaped(line)) @if line.ends_with('\n') { "\n" } } "\""
        }
    }
}

/// The script shows it in the reader's zone.
pub fn time(at: Timestamp) -> Markup {
    html! { time datetime=(at.to_string()) { (at.to_string()) } }
}

pub fn time_of(recorded: &str) -> Markup {
    recorded.parse().map_or_else(|_| text(recorded), time)
}

pub fn duration(millis: i64) -> String {
    match millis.max(0) {
        millis @ ..1000 => format!("{millis} ms"),
        millis @ ..60_000 => format!("{:.1} s", millis as f64 / 1000.0),
        millis @ ..7_200_000 => format!("{} min", millis / 60_000),
        millis @ ..172_800_000 => format!("{} h", millis / 3_600_000),
        millis => format!("{} days", millis / 86_400_000),
    }
}

/// With its thousands set apart.
pub fn number(number: impl ToString) -> String {
    let mut digits = number.to_string();
    let whole = digits.find('.').unwrap_or(digits.len());
    (1..whole.div_ceil(3)).for_each(|group| digits.insert(whole - 3 * group, ','));
    digits
}

pub fn percent(part: f64) -> String {
    format!("{:.2}%", part.clamp(0.0, 1.0) * 100.0)
}

/// A verdict or a state, which colour only repeats.
pub fn badge(word: &str) -> Markup {
    html! { span class={ "badge " (mood(word)) } { (text(&word.replace('_', " "))) } }
}

pub fn mood(word: &str) -> &'static str {
    match word {
        "allow" | "succeeded" | "done" | "passed" | "approved" | "published" | "chosen" | "verified" => {
            "good"
        }
        "ask" | "waiting" | "unknown" | "deferred" | "interrupted" => "wary",
        "deny" | "denied" | "failed" | "rejected" | "refused" | "blocked" | "broken" => "bad",
        "running" | "live" => "busy",
        _ => "plain",
    }
}

/// A bar of that share of the width.
pub fn meter(part: f64, mood: &str) -> Markup {
    html! { svg.meter aria-hidden="true" { rect.track width="100%" height="100%" {} rect class=(mood) width=(percent(part)) height="100%" {} } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thousands_are_set_apart() {
        assert_eq!(["0", "999", "1000", "123456.7891"].map(number), ["0", "999", "1,000", "123,456.7891"]);
    }
}
