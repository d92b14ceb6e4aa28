//! Where a call's targets came from, and what its run has done. What is remembered is [shared state](crate::ledger::memory).

mod tokens;

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use serde_json::Value;

pub use self::tokens::{Spellings, of_prompt};
use crate::{
    Applied, Selector,
    config::{ArgType, is_default},
    json::scalar_text,
    text::clip,
    tool::{Field, Fields, MAX_RESOURCES, Shape, Tool},
};

pub(crate) const ORIGIN: &str = "origin";
pub(crate) const RUN: &str = "run";
const WEAKEST: &str = "weakest";
/// From one result. The rest stay unknown.
const MAX_VOUCHED: usize = 10_000;

crate::codes! {
    /// From the weakest to the strongest.
    pub enum Origin {
        Unknown = "unknown",
        /// It was in a field of a result that no outsider can write.
        Record = "record",
        /// A person approved a call with it as a target, earlier in this run.
        Approved = "approved",
        User = "user",
    }
}

/// What policy sees as `context.run`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct History {
    #[serde(skip_serializing_if = "is_default")]
    pub labels: BTreeSet<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub succeeded: BTreeSet<String>,
    #[serde(skip_serializing_if = "is_default")]
    pub values: BTreeMap<String, Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Target {
    pub arg: String,
    pub value: String,
    pub origin: Origin,
}

/// All of it is in the decision's record.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Provenance {
    /// For each argument that was traced, and `weakest`.
    #[serde(skip_serializing_if = "is_default")]
    pub origin: BTreeMap<String, Origin>,
    #[serde(skip_serializing_if = "is_default")]
    pub targets: Vec<Target>,
    #[serde(skip_serializing_if = "is_default")]
    pub run: History,
}

/// One value of a call, to be traced.
pub struct Traced {
    pub(crate) arg: String,
    value: String,
    is_target: bool,
    pub spellings: Spellings,
}

impl Traced {
    pub fn is_target(&self) -> bool {
        self.is_target
    }
}

impl Provenance {
    /// `origins` are those of [`Applied::traced`], in order. An argument with no value to trace holds nothing unknown, but
    /// a call with no target at all has nothing that speaks for it.
    pub fn new(applied: &Applied, tool: &Tool, traced: &[Traced], origins: &[Origin], run: History) -> Self {
        let mut origin: BTreeMap<_, _> =
            applied.traced_args(tool).map(|name| (name.to_owned(), Origin::User)).collect();
        let found = || traced.iter().zip(origins.iter().copied().chain(std::iter::repeat(Origin::Unknown)));
        for (value, found) in found() {
            origin.entry(value.arg.clone()).and_modify(|weakest| *weakest = found.min(*weakest));
        }
        let of_targets = || found().filter(|(value, _)| value.is_target);
        origin
            .insert(WEAKEST.into(), of_targets().map(|(_, origin)| origin).min().unwrap_or(Origin::Unknown));
        let target = |(it, origin): (&Traced, _)| Target {
            arg: it.arg.clone(),
            value: clip(&it.value, 200).into(),
            origin,
        };
        Self { origin, targets: of_targets().take(MAX_RESOURCES).map(target).collect(), run }
    }

    /// For a file or an address that another tool's call names, and that is judged as a call to `tool`. Those are not traced.
    pub(crate) fn untraced(&self, tool: &Tool) -> Self {
        let names = tool.args().known.keys().map(String::as_str).chain([WEAKEST]);
        Self {
            origin: names.map(|name| (name.to_owned(), Origin::Unknown)).collect(),
            targets: Vec::new(),
            run: self.run.clone(),
        }
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let whence = match self.origin {
            Origin::User => "the user typed it",
            Origin::Approved => "it was approved earlier in this run",
            Origin::Record => "it is in a record that was vouched for",
            Origin::Unknown => "UNKNOWN: neither the user nor a record gave it",
        };
        write!(f, "{} = {} ({whence})", self.arg, Value::from(self.value.as_str()))
    }
}

/// The shapes of `context.origin` and `context.run`. `values` are those that rules read.
pub(crate) fn fields(tool: &Tool, values: Fields) -> Fields {
    let record = |members: Vec<(&str, Shape)>| Fields {
        known: members.into_iter().map(|(name, shape)| (name.to_owned(), Field::new(shape, true))).collect(),
        open: false,
    };
    let args = tool.args().known.iter().filter(|(_, field)| !field.secret).map(|(name, _)| name.as_str());
    let origin = record(args.chain([WEAKEST]).map(|name| (name, Shape::String)).collect());
    let names = || Shape::Set(Shape::String.into());
    let run = record(vec![("labels", names()), ("succeeded", names()), ("values", Shape::Record(values))]);
    record(vec![(ORIGIN, Shape::Record(origin)), (RUN, Shape::Record(run))])
}

impl Applied {
    /// The arguments that are declared to be or to hold targets, and those whose origin some rule reads.
    fn traced_args<'a>(&'a self, tool: &'a Tool) -> impl Iterator<Item = &'a str> {
        let is_declared = |name: &str| declared(tool).any(|(path, _)| path[0] == name);
        let args = tool.args().known.iter().filter(|(_, field)| !field.secret).map(|(name, _)| name.as_str());
        args.filter(move |name| is_declared(name) || self.policy().traced().contains(*name))
    }

    /// The values of these admitted arguments whose origins are wanted.
    pub fn traced(&self, tool: &Tool, args: &Value, home: &dyn Fn() -> Option<String>) -> Vec<Traced> {
        let (mut traced, redacted) = (Vec::new(), tool.redact(args));
        let args = redacted.as_ref().unwrap_or(args);
        for name in self.traced_args(tool) {
            let own: Vec<_> = declared(tool).filter(|(path, _)| path[0] == name).collect();
            let whole = own.is_empty().then(|| (vec![name], false));
            let is_path = matches!(tool.args().known[name].shape.item(), Shape::Declared(ArgType::Path, _));
            for (path, is_text) in own.iter().chain(&whole) {
                let mut texts = Vec::new();
                scalars(args, path, Some(tool.args()), &mut texts);
                let values = if *is_text {
                    texts.iter().flat_map(|text| tokens::links(text)).map(str::to_owned).collect()
                } else {
                    texts
                };
                traced.extend(values.into_iter().map(|value| Traced {
                    spellings: if is_path {
                        Spellings::of_path(&value, &self.bundle().root, home().as_deref())
                    } else {
                        Spellings::of(&value)
                    },
                    arg: name.to_owned(),
                    is_target: whole.is_none(),
                    value,
                }));
            }
        }
        traced
    }
}

/// The path of each argument that is a target or is text, and whether it is text.
fn declared(tool: &Tool) -> impl Iterator<Item = (Vec<&str>, bool)> {
    let marked = tool.config().args.iter().filter(|(_, arg)| arg.target || arg.text);
    marked.map(|(path, arg)| (tool.args().split_path(path), !arg.target))
}

/// Each string, number and boolean at or below `path`, going through lists, and each key there that is not among its object's `fields`.
fn scalars(value: &Value, path: &[&str], fields: Option<&Fields>, found: &mut Vec<String>) {
    let field = |name: &str| fields?.known.get(name);
    let inner =
        |name: &str| if let Shape::Record(inner) = field(name)?.shape.item() { Some(inner) } else { None };
    match (value, path) {
        (Value::Array(items), _) => items.iter().for_each(|item| scalars(item, path, fields, found)),
        (Value::Object(members), []) => {
            for (name, member) in members {
                found.extend(field(name).is_none().then(|| name.clone()));
                scalars(member, path, inner(name), found);
            }
        }
        (_, [name, rest @ ..]) => scalars(&value[name], rest, inner(name), found),
        (_, []) => found.extend(scalar_text(value).filter(|it| !it.is_empty()).map(String::from)),
    }
}

/// What a call that succeeded adds to its run.
#[derive(Debug, Default)]
pub struct Lesson {
    pub tool: String,
    /// In their one spelling.
    pub vouched: Vec<String>,
    pub values: BTreeMap<String, Value>,
}

impl Tool {
    /// Whether its result says anything of its run, beyond that it succeeded.
    pub fn teaches(&self) -> bool {
        !self.config().vouches.is_empty() || !self.config().binds.is_empty()
    }

    /// `result` is MCP's, or whatever a host reports. `args` are what the call was given.
    pub fn lesson(&self, args: &Value, result: Option<&str>) -> Lesson {
        let result = result.filter(|_| self.teaches()).and_then(|text| serde_json::from_str(text).ok());
        let root = result
            .and_then(|result| if self.is_hosted() { Some(result) } else { Selector::root(result) })
            .unwrap_or_default();
        let bound = |(name, selector): (&String, &Selector)| {
            let values: Vec<_> =
                selector.select_loosely(&root).into_iter().filter(|it| scalar_text(it).is_some()).collect();
            Some((name.clone(), (*values.first().filter(|_| values.len() == 1)?).clone()))
        };
        Lesson {
            tool: self.name().to_owned(),
            vouched: vouched(&self.config().vouches, &root, args),
            values: self.config().binds.iter().filter_map(bound).collect(),
        }
    }
}

/// A lookup never vouches for what it was given: many echo that, found or not.
pub(crate) fn vouched(selectors: &[Selector], root: &Value, given: &Value) -> Vec<String> {
    let (mut texts, mut asked) = (Vec::new(), Vec::new());
    for selected in selectors.iter().flat_map(|selector| selector.select_loosely(root)) {
        // A selector that stops at an object would take in whatever else that holds.
        let items = selected.as_array().map_or(std::slice::from_ref(selected), |items| items);
        texts.extend(items.iter().filter_map(scalar_text).map(String::from));
    }
    given
        .as_object()
        .map_or(vec![given], |args| args.values().collect())
        .into_iter()
        .for_each(|it| scalars(it, &[], None, &mut asked));
    let asked: BTreeSet<_> = asked.iter().flat_map(|text| tokens::echoes(text)).collect();
    let fresh = texts
        .iter()
        .map(|text| tokens::canonical(text))
        .filter(|it| !it.is_empty() && !asked.contains(&it.to_lowercase()));
    BTreeSet::from_iter(fresh.take(MAX_VOUCHED)).into_iter().collect()
}
