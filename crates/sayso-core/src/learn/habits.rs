//! What one caller's calls to one tool have in common. It takes the same room however many there are.

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use rust_decimal::Decimal;
use serde_json::Value;

use crate::{
    config::ArgType,
    parts::{Part, Place, What},
    policy::{Request, literal},
    tool::{Shape, Tool, types},
};

/// A longer list is no habit, and is left out.
const MAX_LISTED: usize = 40;
const MAX_FOLDERS: usize = 6;
/// A bound on a number that names something would only stop the next one.
const NAMES: [&str; 8] = ["id", "number", "no", "order", "ticket", "port", "year", "version"];

#[derive(Default)]
pub(super) struct Habits {
    /// By what a rule reads, behind a test that it is there if it need not be.
    seen: BTreeMap<(Option<String>, String), Habit>,
}

enum Habit {
    /// Each as Cedar writes it.
    OneOf(BTreeSet<String>),
    /// The same, for a set.
    AllOf(BTreeSet<String>),
    Below(BTreeSet<String>),
    StartsWith(String),
    Between {
        least: Decimal,
        most: Decimal,
        is_decimal: bool,
    },
    /// They have nothing in common.
    Any,
}

fn one_of(text: &str) -> Habit {
    Habit::OneOf([literal(text)].into())
}

fn all_of<'a>(texts: impl IntoIterator<Item = &'a str>) -> Habit {
    Habit::AllOf(texts.into_iter().map(literal).collect())
}

/// A file stands for its folder. Any other name stands for its kind, as in `i-…` or `orders/…`.
fn of_resource(id: &str) -> Habit {
    match (
        Path::new(id).parent().filter(|_| id.starts_with('/')),
        url::Url::parse(id).ok().filter(url::Url::has_host),
    ) {
        (Some(folder), _) => Habit::Below([folder.to_string_lossy().into_owned()].into()),
        (_, Some(url)) => Habit::Below([url[..url::Position::BeforePath].to_owned()].into()),
        _ => id
            .find(['/', ':', '-', '_'])
            .filter(|&at| at > 0)
            .map_or(Habit::Any, |at| Habit::StartsWith(id[..=at].to_owned())),
    }
}

impl Habits {
    fn note(&mut self, guard: Option<String>, read: &str, habit: Habit) {
        let key = (guard, read.to_owned());
        let joined = match self.seen.remove(&key) {
            Some(earlier) => earlier.or(habit),
            None => habit,
        };
        self.seen.insert(key, joined);
    }

    pub fn take_part(&mut self, part: &Part) {
        match &part.what {
            What::Command(command) => {
                self.note(None, "context.command.program", one_of(&command.program));
                self.note(
                    None,
                    "context.command.risks",
                    all_of(command.risks.iter().map(|risk| risk.as_str())),
                );
            }
            What::Statement(statement) => {
                self.note(None, "context.statement.kind", one_of(&statement.kind));
                self.note(
                    None,
                    "context.statement.tables",
                    all_of(statement.tables.iter().map(String::as_str)),
                );
            }
            // The project's own folders differ from one machine to the next.
            What::File(place) => {
                self.note(Some("context has file".into()), "context.file.place", one_of(place.as_str()));
                if *place == Place::Outside {
                    self.note(
                        Some("context has file && context.file.place == \"outside\"".into()),
                        "resource.id",
                        of_resource(&part.resource),
                    );
                }
            }
            What::Address => self.note(None, "resource.id", of_resource(&part.resource)),
            What::Name => self.note(None, "resource.id", one_of(&part.resource)),
        }
    }

    pub fn take_call(&mut self, tool: &Tool, request: &Request<'_>) {
        let templates = || tool.config().resource.iter().flat_map(|it| &it.0);
        request
            .resources
            .iter()
            .filter(|_| templates().count() > 0)
            .for_each(|id| self.note(None, "resource.id", of_resource(id)));
        if tool.fixed_environment().is_none() {
            self.note(None, "context.environment", one_of(request.environment));
        }
        for (name, field) in tool.args().known.iter().filter(|(_, field)| !field.secret) {
            let (value, is_plain) = (
                &request.args[name],
                name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
                    && !["in", "if", "is", "has", "like", "then", "else", "true", "false"]
                        .contains(&name.as_str()),
            );
            let read = if is_plain {
                format!("context.args.{name}")
            } else {
                format!("context.args[{}]", literal(name))
            };
            let guard = (!field.required)
                .then(|| format!("context.args has {}", if is_plain { name.clone() } else { literal(name) }));
            let last = name.rsplit('_').next().unwrap_or_default();
            let is_name = NAMES.contains(&last)
                || name.ends_with("Id")
                || field.handle.is_some()
                || templates().any(|it| it.holes().any(|path| path[0] == *name));
            let part = |kind, part: &str| Some(one_of(types::view(kind, value).get(part)?.as_str()?));
            let (ending, habit) = match (&field.shape, field.shape.seen().as_ref(), value) {
                (_, _, Value::Null) => continue,
                (Shape::Declared(ArgType::Url, _), ..) => (".host", part(ArgType::Url, "host")),
                (Shape::Declared(ArgType::Email, _), ..) => (".domain", part(ArgType::Email, "domain")),
                (Shape::Declared(ArgType::Path, _), _, Value::String(path)) if !is_name => {
                    ("", Some(of_resource(path)))
                }
                (_, Shape::String, Value::String(text)) if field.is_enum => ("", Some(one_of(text))),
                (_, seen @ (Shape::Long | Shape::Decimal), _) if !is_name => {
                    let number =
                        crate::json::scalar_text(value).and_then(types::exact).filter(|it| it.scale() <= 4);
                    (
                        "",
                        number.map(|it| Habit::Between {
                            least: it,
                            most: it,
                            is_decimal: *seen == Shape::Decimal,
                        }),
                    )
                }
                _ => continue,
            };
            self.note(guard, &format!("{read}{ending}"), habit.unwrap_or(Habit::Any));
        }
    }

    pub fn conditions(&self) -> impl Iterator<Item = String> {
        self.seen.iter().filter_map(|((guard, read), habit)| {
            let condition = habit.condition(read)?;
            Some(
                guard
                    .as_ref()
                    .map_or(condition.clone(), |guard| format!("if {guard} then {condition} else true")),
            )
        })
    }
}

impl Habit {
    fn or(self, other: Self) -> Self {
        let both = |mut a: BTreeSet<String>, b| {
            a.extend::<BTreeSet<_>>(b);
            (a.len() <= MAX_LISTED).then_some(a)
        };
        match (self, other) {
            (Self::OneOf(a), Self::OneOf(b)) => both(a, b).map_or(Self::Any, Self::OneOf),
            (Self::AllOf(a), Self::AllOf(b)) => both(a, b).map_or(Self::Any, Self::AllOf),
            (Self::Below(a), Self::Below(b)) => both(a, b).map(fewer_folders).map_or(Self::Any, Self::Below),
            (Self::StartsWith(a), Self::StartsWith(b)) if a == b => Self::StartsWith(a),
            (Self::Between { least, most, is_decimal }, Self::Between { least: low, most: high, .. }) => {
                Self::Between { least: least.min(low), most: most.max(high), is_decimal }
            }
            _ => Self::Any,
        }
    }

    fn condition(&self, read: &str) -> Option<String> {
        let list = |items: &BTreeSet<String>| Vec::from_iter(items.iter().cloned()).join(", ");
        let like = |start: &str| {
            format!(
                "{read} like {}*\"",
                literal(start).replace('*', r"\*").strip_suffix('"').unwrap_or_default()
            )
        };
        Some(match self {
            Self::OneOf(items) if items.len() == 1 => format!("{read} == {}", list(items)),
            Self::OneOf(items) => format!("[{}].contains({read})", list(items)),
            Self::AllOf(items) if items.is_empty() => format!("{read}.isEmpty()"),
            Self::AllOf(items) => format!("[{}].containsAll({read})", list(items)),
            Self::Below(folders) if !folders.contains("/") => {
                Vec::from_iter(folders.iter().map(|it| like(&format!("{it}/")))).join(" || ")
            }
            Self::StartsWith(start) => like(start),
            Self::Between { least, most, is_decimal } => {
                let (least, most) = (-with_headroom(-*least)?, with_headroom(*most)?);
                let least = if least.is_zero() { Decimal::ZERO } else { least };
                match is_decimal {
                    true => format!(
                        "{read}.greaterThanOrEqual(decimal(\"{least:.2}\")) && {read}.lessThanOrEqual(decimal(\"{most:.2}\"))"
                    ),
                    false => format!("{read} >= {least} && {read} <= {most}"),
                }
            }
            Self::Below(_) | Self::Any => return None,
        })
    }
}

/// A round number that is at least half as much again, or zero. None if it is too large to be an amount.
fn with_headroom(most: Decimal) -> Option<Decimal> {
    let round = (0..13).flat_map(|power| [1, 2, 5].map(|digit| Decimal::from(digit * 10i64.pow(power))));
    [Decimal::ZERO].into_iter().chain(round).find(|it| *it / Decimal::new(15, 1) >= most)
}

/// None of them is below another. While there are too many, the deepest give way to their parents.
fn fewer_folders(mut folders: BTreeSet<String>) -> BTreeSet<String> {
    loop {
        let all = folders.clone();
        folders.retain(|it| !all.iter().any(|other| other != it && Path::new(it).starts_with(other)));
        let paths = folders.iter().filter(|it| it.starts_with('/'));
        let deepest =
            paths.clone().max_by_key(|it| it.matches('/').count()).filter(|_| paths.count() > MAX_FOLDERS);
        let Some(parent) = deepest.and_then(|it| Path::new(it).parent()?.to_str()).map(str::to_owned) else {
            return folders;
        };
        folders.insert(parent);
    }
}
