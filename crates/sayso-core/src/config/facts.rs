//! A tool's `facts` tables, and what it asks of claims about them.

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Mask, is_default};
use crate::{
    Selector, Span, Template,
    text::suggest,
    tool::{Field, Fields, Shape},
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct FactConfig {
    /// A read tool.
    #[serde(skip_serializing_if = "is_default")]
    pub tool: Option<String>,
    /// Each string, at any depth, is a template.
    #[serde(skip_serializing_if = "is_default")]
    pub args: IndexMap<String, Value>,
    #[serde(skip_serializing_if = "is_default")]
    pub url: Option<Template>,
    #[serde(skip_serializing_if = "is_default")]
    pub headers: IndexMap<String, String>,
    /// For a `url`. A tool's answer is masked as that tool's table says.
    #[serde(skip_serializing_if = "is_default")]
    pub mask: Mask,
    /// The same.
    #[serde(skip_serializing_if = "is_default")]
    pub vouches: Vec<Selector>,
    #[serde(skip_serializing_if = "is_default")]
    pub select: Option<Selector>,
    #[serde(rename = "type", skip_serializing_if = "is_default")]
    pub kind: Option<FactType>,
    #[serde(skip_serializing_if = "is_default")]
    pub timeout: Option<Span>,
    /// How long an answer may be used again.
    #[serde(skip_serializing_if = "is_default")]
    pub cache: Option<Span>,
}

/// `"integer"`, `["string"]`, or `{ replicas = "integer", "note?" = "string" }`
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Value", into = "Value")]
pub struct FactType {
    written: Value,
    pub(crate) shape: Shape,
}

const SCALARS: [(&str, Shape); 4] = [
    ("string", Shape::String),
    ("integer", Shape::Long),
    ("decimal", Shape::Decimal),
    ("boolean", Shape::Bool),
];

fn shape_of(written: &Value) -> Result<Shape, String> {
    let scalar = SCALARS.into_iter().find(|(name, _)| written == name);
    match written {
        _ if let Some((_, shape)) = scalar => Ok(shape),
        Value::Array(items) if let [item] = &items[..] => Ok(Shape::Set(Box::new(shape_of(item)?))),
        Value::Object(members) => {
            let field = |(name, kind): (&String, _)| {
                let bare = name.trim_end_matches('?');
                Ok((bare.to_owned(), Field::new(shape_of(kind)?, bare == name)))
            };
            let known = members.iter().map(field).collect::<Result<_, String>>()?;
            Ok(Shape::Record(Fields { known, open: false }))
        }
        _ => {
            let near = written.as_str().and_then(|name| suggest(name, SCALARS.map(|(name, _)| name)));
            let all =
                r#"write "string", "integer", "decimal", "boolean", a list of one type, or a table of types"#;
            Err(format!("{written} is not a fact's type; {}", near.unwrap_or(all.into())))
        }
    }
}

impl TryFrom<Value> for FactType {
    type Error = String;

    fn try_from(written: Value) -> Result<Self, String> {
        Ok(Self { shape: shape_of(&written)?, written })
    }
}

impl From<FactType> for Value {
    fn from(kind: FactType) -> Self {
        kind.written
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(
    untagged,
    expecting = "`expect` must be true, or a list of the facts that a call must make claims about"
)]
pub enum Expect {
    /// Whether the tool is given the argument.
    Offered(bool),
    /// It is, and a call needs a claim about each of these.
    Required(Vec<String>),
}
