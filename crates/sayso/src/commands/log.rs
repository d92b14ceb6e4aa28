//! `sayso log`

use std::{
    collections::{HashSet, VecDeque},
    ops::ControlFlow,
    time::Duration,
};

use indexmap::IndexMap;
use sayso_core::{
    ActionId, GrantId, Span, Timestamp, Verdict,
    config::covers,
    ledger::{Kind, halts::Scope},
    text::{clip, count},
};
use sayso_evidence::{Leaf, Record};
use sayso_store::{Ambient, Connection, Stored, System, audit};
use serde_json::{Value, value::RawValue};

use crate::{
    failure::Result,
    project::Project,
    ui::{self, DIM, PLAIN, paint},
};

/// Records are read this many bytes at a time, so that a pager that waits holds no snapshot open.
const CHUNK: usize = 1 << 20;
const POLL: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
#[command(after_help = "\
A filter that picks a decision also shows what became of it.

Examples:
  sayso log --last 20
  sayso log --follow --verdict deny
  sayso log --tool 'fs.*' --since 2h
  sayso log --json | jq .")]
pub struct Args {
    /// Only this caller's actions
    #[arg(long, value_name = "NAME")]
    caller: Option<String>,
    /// Only calls to this tool; * stands for anything
    #[arg(long, value_name = "PATTERN")]
    tool: Option<String>,
    /// Only allow, ask or deny
    #[arg(long)]
    verdict: Option<Verdict>,
    /// Only this run's actions
    #[arg(long, value_name = "NAME")]
    run: Option<String>,
    /// Only this grant's records, and the actions under it
    #[arg(long, value_name = "ID", value_parser = |id: &str| id.parse::<GrantId>().map(String::from))]
    grant: Option<String>,
    /// Only records of this kind, such as decision, outcome or apply
    #[arg(long)]
    kind: Option<Kind>,
    /// Only from this time on, such as 2h or 2027-01-31T09:00:00Z
    #[arg(long, value_name = "TIME", value_parser = |text: &str| parse_since(text).map(|time| time.to_string()))]
    since: Option<String>,
    /// Only the newest N records that match
    #[arg(long, short = 'n', value_name = "N")]
    last: Option<usize>,
    /// Keep printing as records are added
    #[arg(long, short)]
    follow: bool,
}

/// A time, or how long ago it was.
pub fn parse_since(text: &str) -> std::result::Result<Timestamp, String> {
    let ago = text.parse::<Span>().map(|span| Timestamp(System.now().0 - span.millis()));
    let day = || {
        Some(Timestamp(
            text.parse::<jiff::civil::DateTime>()
                .ok()?
                .to_zoned_datetime(jiff::tz::TimeZone::system())
                .ok()?
                .timestamp()
                .as_millisecond(),
        ))
    };
    let time = ago.or_else(|_| text.parse()).ok().or_else(day);
    time.ok_or("write a length such as 2h, or a time such as 2027-01-31 or 2027-01-31T09:00:00Z".into())
}

pub fn run(project: &Project, args: &Args) -> Result {
    let mut reader = loop {
        match project.reader()? {
            Some(reader) => break reader,
            None if args.follow => std::thread::sleep(POLL),
            None => {
                let path = project.store_path()?;
                ui::aside(&paint(
                    DIM,
                    &format!("Nothing is recorded yet: there is no store at {}.", path.display()),
                ));
                return Ok(());
            }
        }
    };
    let mut printer = Printer { args, json: project.json, picked: HashSet::new(), next: 0, widths: [0; 2] };
    if let Some(last) = args.last {
        if !args.is_filtered() {
            printer.next = audit::snapshot(&mut *reader, |tables| tables.size())?.saturating_sub(last as u64);
        }
        let mut kept = VecDeque::new();
        while let Some(lines) = printer.chunk(&mut *reader)? {
            kept.extend(lines);
            kept.drain(..kept.len().saturating_sub(last));
        }
        ui::write(&kept.make_contiguous().concat())?;
    }
    loop {
        match printer.chunk(&mut *reader)? {
            Some(lines) => ui::write(&lines.concat())?,
            None if args.follow => std::thread::sleep(POLL),
            None => return Ok(()),
        }
    }
}

impl Args {
    fn is_filtered(&self) -> bool {
        [&self.caller, &self.tool, &self.run, &self.grant, &self.since].iter().any(|it| it.is_some())
            || self.verdict.is_some()
            || self.kind.is_some()
    }

    fn picks(&self, leaf: &Leaf) -> bool {
        let equal = |wanted: Option<&str>, found: &Option<String>| {
            wanted.is_none_or(|wanted| Some(wanted) == found.as_deref())
        };
        equal(self.caller.as_deref(), &leaf.caller)
            && equal(self.run.as_deref(), &leaf.run)
            && (equal(self.grant.as_deref(), &leaf.grant) || equal(self.grant.as_deref(), &leaf.id))
            && equal(self.verdict.map(Verdict::as_str), &leaf.verdict)
            && self
                .tool
                .as_ref()
                .is_none_or(|pattern| leaf.tool.as_ref().is_some_and(|tool| covers(pattern, tool)))
    }
}

struct Printer<'a> {
    args: &'a Args,
    json: bool,
    /// The actions that were picked and have not ended.
    picked: HashSet<String>,
    next: u64,
    /// Of the caller's and the tool's columns. They only grow, so that a stream stays aligned.
    widths: [usize; 2],
}

impl Printer<'_> {
    /// The lines of the next records, or None at the end of the log.
    fn chunk(&mut self, reader: &mut dyn Connection) -> Result<Option<Vec<String>>> {
        let (mut records, mut bytes) = (Vec::new(), 0);
        audit::snapshot(reader, |tables| {
            tables.records(self.next, &mut |Stored { seq, record, .. }| {
                bytes += record.leaf.len() + record.payload.as_ref().map_or(0, |payload| payload.json.len());
                records.push(record.to_owned());
                self.next = seq.saturating_add(1);
                if bytes < CHUNK { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
            })
        })?;
        let mut shown = Vec::new();
        for record in &records {
            let leaf: Leaf = serde_json::from_str(&record.leaf)?;
            if self.shows(&leaf) {
                for (width, text) in self.widths.iter_mut().zip([&leaf.caller, &leaf.tool]) {
                    *width = (*width).max(text.as_deref().map_or(0, ui::width).min(40));
                }
                shown.push((leaf, record));
            }
        }
        let line = |(leaf, record): &(Leaf, &Record)| {
            let fields = fields(record)?;
            if self.json { ui::json_line(&fields) } else { Ok(self.text(leaf, &fields)) }
        };
        (!records.is_empty()).then(|| shown.iter().map(line).collect()).transpose()
    }

    fn shows(&mut self, leaf: &Leaf) -> bool {
        let picked = match &leaf.id {
            _ if self.args.picks(&Leaf::default()) => true,
            Some(id) if leaf.kind == Kind::Outcome.as_str() && leaf.reason.is_none() => {
                self.picked.remove(id)
            }
            Some(id) if self.args.picks(leaf) => {
                let is_denied =
                    leaf.verdict.as_deref() == Some(Verdict::Deny.as_str()) && leaf.mode.is_none();
                if !is_denied && id.parse::<ActionId>().is_ok() {
                    self.picked.insert(id.clone());
                }
                true
            }
            id => id.as_ref().is_some_and(|id| self.picked.contains(id)),
        };
        picked
            && self.args.kind.is_none_or(|kind| leaf.kind == kind.as_str())
            && self.args.since.as_ref().is_none_or(|since| leaf.time >= *since)
    }

    fn text(&self, leaf: &Leaf, fields: &Fields<'_>) -> String {
        let field = |name| field(fields, name);
        let word = headline(leaf);
        let rest = match leaf.kind.parse() {
            Ok(Kind::Decision) => {
                let grounds = leaf
                    .rules
                    .as_ref()
                    .filter(|rules| !rules.is_empty())
                    .map_or(field("reason"), |rules| rules.join(", "));
                let observed = if leaf.mode.is_some() {
                    paint(ui::YELLOW.bold(), "NOT ENFORCED ")
                } else {
                    String::new()
                };
                let [caller, tool] = [(&leaf.caller, self.widths[0]), (&leaf.tool, self.widths[1])]
                    .map(|(text, width)| paint(PLAIN, &ui::pad(text.as_deref().unwrap_or("-"), width)));
                let args = fields
                    .get("args")
                    .map(|raw| raw.get())
                    .filter(|args| *args != "null")
                    .unwrap_or(if fields.contains_key("erased") { "(erased)" } else { "" });
                format!(
                    "{caller}  {tool}  {observed}{}  {}",
                    paint(PLAIN, &clip(&grounds, 60)),
                    paint(DIM, &clip(args, 80))
                )
            }
            Ok(Kind::Apply) => paint(PLAIN, &format!("version {} by {}", field("applied"), field("by"))),
            Ok(Kind::Key) => paint(
                PLAIN,
                &format!(
                    "{} {} for the {} {} by {}",
                    field("act"),
                    field("key"),
                    field("for"),
                    field("name"),
                    field("by")
                ),
            ),
            Ok(Kind::Prompt | Kind::Values) => {
                paint(DIM, &format!("to {}, in the run {}", field("caller"), field("run")))
            }
            Ok(Kind::Halt) => {
                let scope: Scope = serde_json::from_str(&field("scope")).unwrap_or_default();
                paint(PLAIN, &format!("{} {scope}, by {}", field("act"), field("by")))
            }
            Ok(Kind::Erase) => {
                let records = serde_json::from_str::<Vec<u64>>(&field("records")).unwrap_or_default();
                let what =
                    if records.is_empty() { "handles".into() } else { count(records.len(), "payload") };
                paint(PLAIN, &format!("{what} by {}", field("by")))
            }
            Ok(
                kind @ (Kind::Grant
                | Kind::Context
                | Kind::Artifact
                | Kind::Usage
                | Kind::Run
                | Kind::Task
                | Kind::Route),
            ) => {
                let name = Some(field("name")).filter(|it| !it.is_empty());
                let subject = [&leaf.task, &name, &leaf.run].into_iter().flatten().next();
                let subject = format!("{kind} {}", subject.map_or("", |it| it));
                format!("{}  {}", paint(PLAIN, &subject), paint(DIM, &clip(&governed(kind, fields), 160)))
            }
            _ => paint(DIM, &particulars(leaf, fields)),
        };
        let time = leaf.time.parse().map_or(leaf.time.clone(), ui::local_time);
        let id = ui::pad(leaf.id.as_deref().unwrap_or(""), 11);
        format!(
            "{}  {}  {}  {rest}\n",
            paint(DIM, &time),
            paint(PLAIN, &id),
            paint(ui::mood(word), &ui::pad(word, 9))
        )
    }
}

/// One word for a record.
pub fn headline(leaf: &Leaf) -> &str {
    match (&leaf.verdict, &leaf.state) {
        _ if leaf.kind == Kind::Repeat.as_str() => &leaf.kind,
        (Some(word), _) | (_, Some(word)) => word,
        _ if leaf.approver.is_some() => "refused",
        _ => &leaf.kind,
    }
}

/// What else there is to say of a record that follows an action's first.
pub fn particulars(leaf: &Leaf, fields: &Fields<'_>) -> String {
    let field = |name| field(fields, name);
    let parts = match (leaf.kind.parse(), &leaf.approver) {
        (Ok(Kind::Repeat), _) => {
            [format!("{} was told again that it is {}", field("caller"), field("state")), String::new()]
        }
        (Ok(Kind::Outcome), _) if fields.contains_key("used") && leaf.reason.is_none() => {
            [field("used"), String::new()]
        }
        (Ok(Kind::Probe), _) => [field("tool"), field("args")],
        (_, Some(approver)) => {
            let act = format!("{} by {approver}", field("act").replace('_', " "));
            [act.trim_start().to_owned(), field("refused") + &field("note")]
        }
        _ => [
            field("reason").replace('_', " "),
            leaf.approval.clone().filter(|_| leaf.verdict.is_none()).unwrap_or_default(),
        ],
    };
    parts.into_iter().filter(|part| !part.is_empty() && part != headline(leaf)).collect::<Vec<_>>().join(": ")
}

/// What else there is to say of a grant's or a run's record.
fn governed(kind: Kind, fields: &Fields<'_>) -> String {
    let field = |name| field(fields, name);
    let json = |name| serde_json::from_str::<Value>(&field(name)).unwrap_or_default();
    let parts = match kind {
        Kind::Route => {
            let (candidates, text) =
                (json("candidates"), |value: &Value| value.as_str().unwrap_or_default().to_owned());
            let lost = candidates.as_array().into_iter().flatten().filter(|it| it["lost"].is_object());
            lost.map(|it| format!("not {}: {}", text(&it["how"]).to_lowercase(), text(&it["lost"]["reason"])))
                .collect()
        }
        Kind::Context => {
            let names = |name| {
                json(name)
                    .as_object()
                    .into_iter()
                    .flat_map(|it| it.keys().cloned())
                    .collect::<Vec<_>>()
                    .join(", ")
            };
            ["given", "withheld"]
                .map(|name| {
                    Some(names(name))
                        .filter(|it| !it.is_empty())
                        .map_or(String::new(), |it| format!("{name} {it}"))
                })
                .to_vec()
        }
        _ => ["reason", "message", "exercise", "value", "tokens", "used", "by"].map(field).to_vec(),
    };
    parts.into_iter().filter(|part| !part.is_empty() && part != "{}").collect::<Vec<_>>().join("; ")
}

/// A string's text, or any other value's JSON. Empty for null.
fn field(fields: &Fields<'_>, name: &str) -> String {
    let raw = fields.get(name).map_or("null", |raw| raw.get());
    serde_json::from_str::<Option<String>>(raw).map_or_else(|_| raw.into(), Option::unwrap_or_default)
}

pub type Fields<'a> = IndexMap<&'a str, &'a RawValue>;

/// A record's leaf and payload as one object. An applied bundle is left to `sayso export`.
pub fn fields(record: &Record) -> Result<Fields<'_>> {
    let leaf: Fields<'_> = serde_json::from_str(&record.leaf)?;
    let is_decision = leaf.contains_key("verdict");
    let first = ["seq", "time", "kind", "id", "run", "caller", "tool"].into_iter();
    let mut fields: Fields<'_> = first
        .filter_map(|key| Some((key, leaf.get(key).copied().or(is_decision.then_some(RawValue::NULL))?)))
        .collect();
    let is_erased = leaf.contains_key("payload") && record.payload.is_none();
    fields.extend(leaf.into_iter().filter(|(key, _)| *key != "payload"));
    if is_erased {
        fields.extend(
            is_decision.then_some(("args", RawValue::NULL)).into_iter().chain([("erased", RawValue::TRUE)]),
        );
    }
    if let Some(payload) = &record.payload {
        for (key, value) in
            serde_json::from_str::<Fields<'_>>(&payload.json)?.into_iter().filter(|(key, _)| *key != "bundle")
        {
            fields.entry(key).or_insert(value);
        }
    }
    Ok(fields)
}
