//! JSONPath (RFC 9535) over a tool's result.

use std::{
    fmt,
    hash::{Hash, Hasher},
    str::FromStr,
};

use serde::{Deserialize, Serialize};
use serde_json::Value;
use serde_json_path::JsonPath;

use crate::json;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Selector {
    text: String,
    path: JsonPath,
    /// Its leading segments, for as long as each is one name, one index or `*`.
    steps: Vec<Step>,
    /// Whether those are all of it.
    is_plain: bool,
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

impl Step {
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
        searched.is_some_and(|value| value.is_array() || value.is_object())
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
        Ok(Self { text: text.to_owned(), path, steps, is_plain: rest.is_empty() })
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
