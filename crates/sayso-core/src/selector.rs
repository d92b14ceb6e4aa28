//! JSONPath (RFC 9535) over a tool's result.

use std::{
    fmt,
    hash::{Hash, Hasher},
    str::FromStr,
};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json_path::JsonPath;

use crate::{Problem, json, text::suggest, tool::Shape};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Selector {
    text: String,
    path: JsonPath,
    /// Its leading segments, for as long as each is one name, one index or `*`.
    steps: Vec<Step>,
    /// Whether those are all of it.
    is_plain: bool,
    /// For a path like `$[*].id` or `$[?@.up].id`: what follows its first segment.
    in_item: Option<JsonPath>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Step {
    /// After `..`, and so at any depth.
    pub descends: bool,
    pub test: Test,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Test {
    Name(String),
    Index(usize),
    Any,
}

/// The member in which the Python SDK puts a result that is not an object.
pub(crate) const WRAPPER: &str = "result";

impl Step {
    /// Whether a path is like `$[*].id`.
    pub fn enters_list(path: &[Self]) -> bool {
        matches!(path, [Self { descends: false, test: Test::Any }, Self { test: Test::Name(_), .. }, ..])
    }

    fn is_single(&self) -> bool {
        !self.descends && self.test != Test::Any
    }
}

impl Selector {
    /// `$`: the result's `structuredContent`, else its one text block parsed as JSON, else that text.
    pub fn root(mut result: Value) -> Option<Value> {
        if let Some(structured) = result.get_mut("structuredContent").filter(|value| !value.is_null()) {
            return Some(structured.take());
        }
        let [block] = result.get("content").or(result.get("contents"))?.as_array()?.as_slice() else {
            return None;
        };
        let text = block["text"].as_str()?;
        Some(json::parse(text.as_bytes()).unwrap_or_else(|_| text.into()))
    }

    pub fn select<'a>(&self, root: &'a Value) -> Vec<&'a Value> {
        self.path.query(root).all()
    }

    /// For a mask: what it selects in `root`, in its [`WRAPPER`], and with one item taken for a list of
    /// one or a list for its items. Servers switch between these forms, even from one call to the next.
    pub(crate) fn select_loosely<'a>(&self, root: &'a Value) -> Vec<&'a Value> {
        let inner: Vec<&Value> = match root {
            Value::Array(items) => items.iter().collect(),
            _ => root.get(WRAPPER).into_iter().collect(),
        };
        let mut found = self.select(root);
        found.extend(inner.into_iter().flat_map(|inner| self.select_loosely(inner)));
        found
            .extend(self.in_item.iter().filter(|_| root.is_object()).flat_map(|path| path.query(root).all()));
        found
    }

    /// Whether a value of this shape could hold what it names. The problem completes "the schema …".
    pub(crate) fn check(&self, shape: &Shape) -> Result<(), Problem> {
        follow(&self.steps, shape)
    }

    /// The same for a mask, which also reads the JSON in a string that stands for the whole.
    pub(crate) fn check_loosely(&self, shape: &Shape) -> Result<(), Problem> {
        let inner = match shape {
            Shape::String => return Ok(()),
            Shape::Record(fields) if fields.known.contains_key(WRAPPER) => Some(&fields.known[WRAPPER].shape),
            Shape::Record(fields) if fields.known.len() == 1 => {
                fields.known.values().map(|field| &field.shape).find(|shape| **shape == Shape::String)
            }
            Shape::Set(item) => Some(&**item),
            _ => None,
        };
        let in_item = |problem| {
            if Step::enters_list(&self.steps) { follow(&self.steps[1..], shape) } else { Err(problem) }
        };
        self.check(shape)
            .or_else(in_item)
            .or_else(|problem| inner.map_or(Err(problem), |it| self.check_loosely(it)))
    }

    /// Its segments, if it has no filter, slice, union or negative index.
    pub(crate) fn steps(&self) -> Option<&[Step]> {
        self.is_plain.then_some(&self.steps)
    }

    /// Whether it is written so as to select one value at most.
    pub(crate) fn is_single(&self) -> bool {
        self.is_plain && self.steps.iter().all(Step::is_single)
    }

    /// Whether the list or object that it searches is there. If not, finding nothing says nothing.
    pub(crate) fn can_search(&self, root: &Value) -> bool {
        let mut stem = self.steps.iter().take_while(|step| step.is_single());
        let searched = stem.try_fold(root, |value, step| match &step.test {
            Test::Name(name) => value.get(name),
            Test::Index(index) => value.get(index),
            Test::Any => None,
        });
        // An object at the top may as well be an error's.
        let is_top = |value| std::ptr::eq(value, root);
        searched.is_some_and(|value| {
            value.is_array() || value.as_object().is_some_and(|members| members.is_empty() || !is_top(value))
        })
    }
}

fn follow(steps: &[Step], shape: &Shape) -> Result<(), Problem> {
    let Some((Step { descends: false, test }, rest)) = steps.split_first() else { return Ok(()) };
    let at_any_depth = "`$..NAME` finds a field at any depth, listed or not";
    match (shape, test) {
        (Shape::Opaque, _) => Ok(()),
        (Shape::Record(fields), Test::Name(name)) if let Some(field) = fields.known.get(name) => {
            follow(rest, &field.shape)
        }
        (Shape::Record(fields), _) if fields.open || fields.known.is_empty() => Ok(()),
        (Shape::Record(fields), Test::Name(name)) => {
            let help = suggest(name, fields.known.keys()).unwrap_or(at_any_depth.into());
            Err(Problem::error(format!("has no `{name}` there")).help(help))
        }
        (Shape::Record(fields), Test::Any)
            if fields.known.values().any(|it| follow(rest, &it.shape).is_ok()) =>
        {
            Ok(())
        }
        (Shape::Set(item), Test::Any | Test::Index(_)) => follow(rest, item),
        (Shape::Set(_), Test::Name(name)) => {
            Err(Problem::error(format!("has a list before `{name}`")).help(format!("write `[*].{name}`")))
        }
        _ => Err(Problem::error("has nothing there").help(at_any_depth)),
    }
}

/// Takes one segment off a path that is known to be valid.
fn step(text: &str) -> Option<(Step, &str)> {
    let (descends, text) = text.strip_prefix("..").map_or((false, text), |rest| (true, rest));
    let (test, rest) = match text.strip_prefix('[') {
        Some(inside) => inside.split_once(']')?,
        None => {
            let text = if descends { text } else { text.strip_prefix('.')? };
            let (name, rest) =
                text.split_at(text.find(['.', '[', ' ', '\t', '\n', '\r']).unwrap_or(text.len()));
            let test = if name == "*" { Test::Any } else { Test::Name(name.to_owned()) };
            return Some((Step { descends, test }, rest));
        }
    };
    let name = ['\'', '"'].into_iter().find_map(|quote| test.strip_prefix(quote)?.strip_suffix(quote));
    let test = match name {
        Some(name) if !name.contains(['\'', '"', '\\']) => Test::Name(name.to_owned()),
        None if test == "*" => Test::Any,
        _ => Test::Index(test.parse().ok()?),
    };
    Some((Step { descends, test }, rest))
}

fn in_item(path: &str) -> Option<JsonPath> {
    ["$[*]", "$[?"].iter().find(|start| path.starts_with(**start))?;
    let (end, _) = path.match_indices(']').find(|(at, _)| JsonPath::parse(&path[..=*at]).is_ok())?;
    let rest = &path[end + 1..];
    step(rest).filter(|(next, _)| matches!(next.test, Test::Name(_)))?;
    JsonPath::parse(&format!("${rest}")).ok()
}

impl FromStr for Selector {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let path = JsonPath::parse(text)
            .map_err(|error| format!("`{text}` is not a JSONPath such as $.status: {error}"))?;
        let (mut steps, mut rest) = (Vec::new(), text.trim_start_matches('$'));
        while let Some((next, after)) = step(rest) {
            steps.push(next);
            rest = after;
        }
        Ok(Self { text: text.to_owned(), path, steps, is_plain: rest.is_empty(), in_item: in_item(text) })
    }
}

impl Hash for Selector {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

crate::as_text!(Selector);
