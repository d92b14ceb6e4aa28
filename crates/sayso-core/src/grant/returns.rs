//! The shape of what a child may hand to its parent.
//!
//! It is a closed part of JSON Schema, so that whether a shape has room for free text can be decided, and so that a
//! value can be written out afresh: the order of its keys and the spelling of its numbers carry nothing.

use indexmap::IndexMap;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{config::is_default, json::Object, text::clip, tool::types::exact};

const DEFAULT_BYTES: usize = 16 << 10;
pub const MAX_ARTIFACT_BYTES: usize = 1 << 20;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ArtifactType {
    /// In a workload, its table gives it.
    #[serde(rename = "type", default)]
    pub name: String,
    /// All are required, and no others are taken.
    fields: IndexMap<String, Field>,
    #[serde(default, skip_serializing_if = "is_default")]
    max_bytes: Option<usize>,
    /// Lets it hold free text though its publisher can see what its recipient cannot.
    #[serde(default, skip_serializing_if = "is_default")]
    free_text: bool,
}

/// Written as a table, as a type's name, or as a list of the values that it can have.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Value")]
struct Field(Box<Spec>);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default, rename_all = "camelCase")]
struct Spec {
    #[serde(rename = "type", skip_serializing_if = "is_default")]
    kind: Option<Kind>,
    #[serde(rename = "enum", skip_serializing_if = "is_default")]
    choices: Vec<Value>,
    #[serde(skip_serializing_if = "is_default")]
    minimum: Option<serde_json::Number>,
    #[serde(skip_serializing_if = "is_default")]
    maximum: Option<serde_json::Number>,
    /// Digits after the point.
    #[serde(skip_serializing_if = "is_default")]
    places: Option<u32>,
    #[serde(skip_serializing_if = "is_default")]
    max_length: Option<usize>,
    #[serde(skip_serializing_if = "is_default")]
    items: Option<Field>,
    #[serde(skip_serializing_if = "is_default")]
    max_items: Option<usize>,
    #[serde(skip_serializing_if = "is_default")]
    properties: IndexMap<String, Field>,
    #[serde(skip_serializing_if = "is_default")]
    description: Option<String>,
}

crate::codes! {
    pub enum Kind {
        Boolean = "boolean",
        Integer = "integer",
        Number = "number",
        String = "string",
        Array = "array",
        Object = "object",
    }
}

impl TryFrom<Value> for Field {
    type Error = String;

    fn try_from(written: Value) -> Result<Self, String> {
        let spec = match written {
            Value::String(kind) => Spec { kind: Some(kind.parse()?), ..Spec::default() },
            Value::Array(choices) => Spec { choices, ..Spec::default() },
            table => serde_json::from_value(table).map_err(|error| error.to_string())?,
        };
        let is = |kinds: &[Kind]| spec.kind.is_some_and(|kind| kinds.contains(&kind));
        let faults = [
            (
                spec.kind.is_none() && spec.choices.is_empty(),
                "a field needs a `type`, or the values that it can have",
            ),
            (
                is(&[Kind::Array]) != spec.items.is_some(),
                "an array needs `items`, and nothing else takes them",
            ),
            (!is(&[Kind::Array]) && spec.max_items.is_some(), "`maxItems` is only for an array"),
            (!is(&[Kind::Object]) && !spec.properties.is_empty(), "`properties` is only for an object"),
            (!is(&[Kind::String]) && spec.max_length.is_some(), "`maxLength` is only for a string"),
            (!is(&[Kind::Number]) && spec.places.is_some(), "`places` is only for a number"),
            (
                spec.minimum
                    .iter()
                    .chain(&spec.maximum)
                    .any(|bound| !is(&[Kind::Integer, Kind::Number]) || exact(bound.as_str()).is_none()),
                "`minimum` and `maximum` are only for numbers, and can have 28 digits",
            ),
        ];
        faults.iter().find(|(is_fault, _)| *is_fault).map_or(Ok(()), |(_, why)| Err(*why))?;
        Ok(Self(Box::new(spec)))
    }
}

impl ArtifactType {
    pub fn max_bytes(&self) -> usize {
        self.max_bytes.unwrap_or(DEFAULT_BYTES).min(MAX_ARTIFACT_BYTES)
    }

    pub(crate) fn has_free_text(&self) -> bool {
        self.fields.values().any(|field| !field.is_bounded())
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        match self.max_bytes {
            Some(bytes) if bytes > MAX_ARTIFACT_BYTES => {
                Err(format!("`max_bytes` can be at most {MAX_ARTIFACT_BYTES}"))
            }
            _ => crate::check_name(&self.name).map(drop).map_err(|why| format!("its `type`: {why}")),
        }
    }

    pub fn has_flag(&self, name: &str) -> bool {
        self.fields.get(name).is_some_and(|field| field.0.kind == Some(Kind::Boolean))
    }

    /// A field that could carry protected data out, unless that is expressly allowed.
    pub fn open_field(&self) -> Option<&str> {
        let open = self.fields.iter().find(|(_, field)| !self.free_text && !field.is_bounded());
        open.map(|(name, _)| name.as_str())
    }

    /// As JSON Schema, for whoever is to produce one.
    pub fn schema(&self) -> Value {
        record_schema(&self.fields)
    }

    /// The value as its recipient gets it. An error quotes nothing of the value, not even a key.
    pub fn admit(&self, value: &Value) -> Result<Value, String> {
        let admitted = admit_record(&self.fields, value).map_err(|Misfit(path, why)| {
            if path.is_empty() { format!("it {why}") } else { format!("`{}` {why}", clip(&path, 200)) }
        })?;
        match admitted.to_string().len() <= self.max_bytes() {
            true => Ok(admitted),
            false => Err(format!("it is over its limit of {} bytes", self.max_bytes())),
        }
    }
}

/// A declared path, and what is wrong there.
struct Misfit(String, String);

impl Field {
    fn is_bounded(&self) -> bool {
        let spec = &self.0;
        let has_range = spec.minimum.is_some() && spec.maximum.is_some();
        match spec.kind.filter(|_| spec.choices.is_empty()) {
            None | Some(Kind::Boolean) => true,
            Some(Kind::Integer) => has_range,
            Some(Kind::Number) => has_range && spec.places.is_some(),
            Some(Kind::String) => false,
            Some(Kind::Array) => spec.max_items.is_some() && spec.items.iter().all(Self::is_bounded),
            Some(Kind::Object) => spec.properties.values().all(Self::is_bounded),
        }
    }

    fn schema(&self) -> Value {
        let spec = &self.0;
        let mut schema = match spec.kind {
            Some(Kind::Object) => record_schema(&spec.properties),
            _ => json!(Spec { items: None, places: None, ..Spec::clone(spec) }),
        };
        let step = spec.places.and_then(|places| Decimal::try_new(1, places).ok()).map(number);
        let more = [("items", spec.items.as_ref().map(Self::schema)), ("multipleOf", step)];
        for (key, value) in more.into_iter().filter_map(|(key, value)| Some((key, value?))) {
            schema[key] = value;
        }
        schema
    }

    fn admit(&self, value: &Value) -> Result<Value, Misfit> {
        let spec = &self.0;
        let admitted = match (spec.kind.filter(|_| spec.choices.is_empty()), value) {
            (None, _) => spec.choices.iter().find(|choice| *choice == value).cloned(),
            (Some(Kind::Boolean), Value::Bool(_)) => Some(value.clone()),
            (Some(Kind::Integer | Kind::Number), Value::Number(given)) => {
                let places = if spec.kind == Some(Kind::Integer) { Some(0) } else { spec.places };
                let bound = |bound: &Option<serde_json::Number>| exact(bound.as_ref()?.as_str());
                let fits = |it: &Decimal| {
                    places.is_none_or(|places| it.scale() <= places)
                        && bound(&spec.minimum).is_none_or(|least| least <= *it)
                        && bound(&spec.maximum).is_none_or(|most| *it <= most)
                };
                exact(given.as_str()).filter(fits).map(number)
            }
            (Some(Kind::String), Value::String(text)) => {
                spec.max_length.is_none_or(|most| text.chars().count() <= most).then(|| value.clone())
            }
            (Some(Kind::Array), Value::Array(items))
                if spec.max_items.is_none_or(|most| items.len() <= most) =>
            {
                spec.items.as_ref().map(|item| items.iter().map(|it| item.admit(it)).collect()).transpose()?
            }
            (Some(Kind::Object), _) => Some(admit_record(&spec.properties, value)?),
            _ => None,
        };
        admitted.ok_or_else(|| {
            Misfit(String::new(), format!("must fit {}", clip(&self.schema().to_string(), 300)))
        })
    }
}

fn admit_record(fields: &IndexMap<String, Field>, value: &Value) -> Result<Value, Misfit> {
    let whole = |why: &str| Misfit(String::new(), why.to_owned());
    let object = value.as_object().ok_or_else(|| whole("must be a JSON object"))?;
    let admit = |(name, field): (&String, &Field)| {
        let admitted = object.get(name).ok_or_else(|| whole("is missing")).and_then(|it| field.admit(it));
        let under =
            |Misfit(path, why)| Misfit([name.as_str(), &path].join(".").trim_end_matches('.').into(), why);
        admitted.map(|it| (name.clone(), it)).map_err(under)
    };
    let admitted: Object = fields.iter().map(admit).collect::<Result<_, _>>()?;
    if admitted.len() == object.len() {
        Ok(admitted.into())
    } else {
        Err(whole("has a field that is not declared"))
    }
}

fn record_schema(fields: &IndexMap<String, Field>) -> Value {
    let properties: Object = fields.iter().map(|(name, field)| (name.clone(), field.schema())).collect();
    let required = Vec::from_iter(fields.keys());
    json!({ "type": "object", "properties": properties, "required": required, "additionalProperties": false })
}

/// As a JSON number, with all its digits.
pub fn number(amount: Decimal) -> Value {
    amount.normalize().to_string().parse().map_or(Value::Null, Value::Number)
}
