//! Text with holes for a call's values, such as `{owner}/{repo}`.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::world::{self, World};

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Template {
    text: String,
    parts: Vec<Part>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Part {
    Literal(String),
    Variable(String),
    Hole(Vec<String>),
}

impl Template {
    /// The dotted path in each hole.
    pub fn holes(&self) -> impl Iterator<Item = &[String]> {
        self.parts.iter().filter_map(|part| match part {
            Part::Hole(path) => Some(path.as_slice()),
            Part::Literal(_) | Part::Variable(_) => None,
        })
    }

    pub(crate) fn variables(&self) -> impl Iterator<Item = &str> {
        self.parts
            .iter()
            .filter_map(|part| if let Part::Variable(name) = part { Some(&**name) } else { None })
    }

    /// The path, if the template is one hole and nothing else.
    pub fn whole(&self) -> Option<&[String]> {
        self.holes().next().filter(|_| self.parts.len() == 1)
    }

    /// One text for each combination of the holes' values, up to `limit` of them.
    ///
    /// Values are never expanded again. Where a hole is followed by a separator, that character and
    /// `%` are percent-encoded in the value, so that `a/b` + `c` cannot pass for `a` + `b/c`.
    pub fn render(
        &self,
        world: &dyn World,
        limit: usize,
        values: impl Fn(&[String]) -> Result<Vec<String>, String>,
    ) -> Result<Vec<String>, String> {
        let mut texts = vec![String::new()];
        for (at, part) in self.parts.iter().enumerate() {
            let pieces = match part {
                Part::Literal(text) => vec![text.clone()],
                Part::Variable(name) => vec![world::value_of(name, world)?],
                Part::Hole(path) => match self.separator_after(at) {
                    Some(separator) => values(path)?.iter().map(|value| escape(value, separator)).collect(),
                    None => values(path)?,
                },
            };
            let bytes = |texts: &[String]| texts.iter().map(String::len).sum::<usize>();
            if texts.len() * pieces.len() > limit {
                return Err(format!(
                    "the call names more than {limit} resources; split it into smaller calls"
                ));
            }
            if bytes(&texts) * pieces.len() + bytes(&pieces) * texts.len() > crate::json::MAX_BYTES {
                return Err("the names of the call's resources are too long; shorten them".into());
            }
            texts = texts
                .iter()
                .flat_map(|text| pieces.iter().map(move |piece| format!("{text}{piece}")))
                .collect();
        }
        Ok(texts)
    }

    /// For a place that has an escaping of its own, which `value` does.
    pub(crate) fn render_one(
        &self,
        world: &dyn World,
        value: impl Fn(&[String]) -> Result<String, String>,
    ) -> Result<String, String> {
        let piece = |part: &Part| match part {
            Part::Literal(text) => Ok(text.clone()),
            Part::Variable(name) => world::value_of(name, world),
            Part::Hole(path) => value(path),
        };
        self.parts.iter().map(piece).collect()
    }

    /// Whether it is an HTTP URL whose scheme, host and port no hole can reach into.
    pub(crate) fn has_fixed_origin(&self) -> bool {
        let before_holes = self.parts.iter().map_while(|part| match part {
            Part::Literal(text) => Some(text.as_str()),
            Part::Variable(_) => Some("$"),
            Part::Hole(_) => None,
        });
        let start: String = before_holes.collect();
        let rest = ["http://", "https://", "$"].into_iter().find_map(|scheme| start.strip_prefix(scheme));
        rest.is_some_and(|rest| {
            self.holes().next().is_none()
                || rest.trim_start_matches([':', '/']).contains(['/', '?'])
                || start.starts_with("$/")
        })
    }

    /// Each string in a value, at any depth.
    pub(crate) fn all_in(value: &Value) -> Vec<Result<Self, String>> {
        match value {
            Value::String(text) => vec![text.parse()],
            Value::Array(items) => items.iter().flat_map(Self::all_in).collect(),
            Value::Object(members) => members.values().flat_map(Self::all_in).collect(),
            _ => Vec::new(),
        }
    }

    /// The last hole takes whatever is left, so it needs no escaping.
    fn separator_after(&self, at: usize) -> Option<char> {
        match &self.parts[at + 1..] {
            [Part::Literal(text), rest @ ..] if rest.iter().any(|part| matches!(part, Part::Hole(_))) => {
                text.chars().next()
            }
            _ => None,
        }
    }
}

fn escape(value: &str, separator: char) -> String {
    let encode = |c: char| c.to_string().bytes().map(|byte| format!("%{byte:02X}")).collect();
    value.chars().map(|c| if c == separator || c == '%' { encode(c) } else { c.to_string() }).collect()
}

impl FromStr for Template {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let mut parts = Vec::new();
        let mut rest = text;
        while let Some(first) = rest.chars().next() {
            if let Some((name, after)) = world::variable(rest) {
                parts.push(Part::Variable(name.to_owned()));
                rest = after;
            } else if rest.starts_with("{{") || rest.starts_with("}}") || !matches!(first, '{' | '}') {
                match parts.last_mut() {
                    Some(Part::Literal(literal)) => literal.push(first),
                    _ => parts.push(Part::Literal(first.into())),
                }
                rest = &rest[if matches!(first, '{' | '}') { 2 } else { first.len_utf8() }..];
            } else {
                let hole = rest.strip_prefix('{').and_then(|inside| inside.split_once('}'));
                let (path, after) =
                    hole.filter(|(path, _)| !path.split('.').any(str::is_empty)).ok_or_else(|| {
                        format!(
                            "`{text}` is not a template; write {{name}} for an argument and {{{{ for a brace"
                        )
                    })?;
                parts.push(Part::Hole(path.split('.').map(str::to_owned).collect()));
                rest = after;
            }
        }
        Ok(Self { text: text.to_owned(), parts })
    }
}

impl fmt::Display for Template {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}

crate::as_text!(Template);
