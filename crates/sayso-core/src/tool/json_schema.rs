//! Reads a [`Shape`] out of a JSON Schema.

use std::collections::BTreeMap;

use serde_json::Value;

use super::shape::{Field, Fields, Shape};

/// References can make a small schema stand for a huge or endless one. The rest is opaque.
const MAX_NODES: usize = 20_000;
const MAX_DEPTH: usize = 24;

impl Shape {
    pub(crate) fn of_schema(schema: &Value) -> Self {
        Reader { root: schema, references: Vec::new(), nodes: 0 }
            .read(schema, 0)
            .shape
            .unwrap_or(Self::Opaque)
    }
}

impl Fields {
    /// The arguments that a tool's input schema provides for.
    pub fn of_schema(schema: &Value) -> Self {
        match Shape::of_schema(schema) {
            Shape::Record(fields) => fields,
            _ => Self { known: BTreeMap::new(), open: true },
        }
    }
}

/// What one subschema allows. No shape means that it allows only null.
struct Reading {
    shape: Option<Shape>,
    nullable: bool,
    is_enum: bool,
}

impl Reading {
    const ANYTHING: Self = Self { shape: Some(Shape::Opaque), nullable: true, is_enum: false };
    const NULL: Self = Self { shape: None, nullable: true, is_enum: true };

    fn of(shape: Shape) -> Self {
        Self { shape: Some(shape), nullable: false, is_enum: false }
    }

    fn or(self, other: Self) -> Self {
        Self {
            shape: self.shape.into_iter().chain(other.shape).reduce(Shape::or),
            nullable: self.nullable || other.nullable,
            is_enum: self.is_enum && other.is_enum,
        }
    }

    fn and(self, other: Self) -> Self {
        Self {
            shape: self.shape.zip(other.shape).map(|(a, b)| a.and(b)),
            nullable: self.nullable && other.nullable,
            is_enum: self.is_enum || other.is_enum,
        }
    }
}

struct Reader<'a> {
    root: &'a Value,
    references: Vec<&'a str>,
    nodes: usize,
}

impl<'a> Reader<'a> {
    fn read(&mut self, schema: &'a Value, depth: usize) -> Reading {
        self.nodes += 1;
        if self.nodes > MAX_NODES || depth > MAX_DEPTH {
            return Reading::ANYTHING;
        }
        let list = |key: &str| schema[key].as_array().into_iter().flatten();
        let mut parts = Vec::new();

        let implied =
            ["properties", "items"].iter().zip(["object", "array"]).find(|(key, _)| !schema[key].is_null());
        let types = list("type").chain([&schema["type"]]).filter_map(Value::as_str);
        let types = types.chain(implied.filter(|_| schema["type"].is_null()).map(|(_, name)| name));
        parts.extend(types.map(|name| self.typed(name, schema, depth)).reduce(Reading::or));
        parts.extend(list("enum").chain(schema.get("const")).map(constant).reduce(Reading::or));
        parts.extend(schema["$ref"].as_str().map(|reference| self.follow(reference, depth)));
        for key in ["anyOf", "oneOf"] {
            parts.extend(list(key).map(|branch| self.read(branch, depth + 1)).reduce(Reading::or));
        }
        parts.extend(list("allOf").map(|part| self.read(part, depth + 1)));

        let conditional =
            schema["dependentSchemas"].as_object().into_iter().flat_map(|schemas| schemas.values());
        for branch in conditional.chain(schema.get("then")).chain(schema.get("else")) {
            if let Some(Shape::Record(fields)) = self.read(branch, depth + 1).shape {
                parts.push(Reading::of(Shape::Record(fields.or(Fields::default()))));
            }
        }
        parts.into_iter().reduce(Reading::and).unwrap_or(Reading::ANYTHING)
    }

    fn follow(&mut self, reference: &'a str, depth: usize) -> Reading {
        let target = reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer));
        let Some(target) = target.filter(|_| !self.references.contains(&reference)) else {
            return Reading::ANYTHING;
        };
        self.references.push(reference);
        let reading = self.read(target, depth + 1);
        self.references.pop();
        reading
    }

    fn typed(&mut self, name: &str, schema: &'a Value, depth: usize) -> Reading {
        Reading::of(match name {
            "null" => return Reading::NULL,
            "string" => Shape::String,
            "boolean" => Shape::Bool,
            "integer" => Shape::Long,
            "number" => Shape::Decimal,
            "array" if schema["prefixItems"].is_null() => {
                Shape::Set(Box::new(self.read(&schema["items"], depth + 1).shape.unwrap_or(Shape::Opaque)))
            }
            "object" => self.record(schema, depth),
            _ => Shape::Opaque,
        })
    }

    fn record(&mut self, schema: &'a Value, depth: usize) -> Shape {
        let Some(properties) = schema["properties"].as_object() else { return Shape::Opaque };
        let required = || schema["required"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let mut known: BTreeMap<_, _> =
            required().map(|name| (name.to_owned(), Field::new(Shape::Opaque, true))).collect();
        for (name, property) in properties {
            let Reading { shape, nullable, is_enum } = self.read(property, depth + 1);
            let field = Field::new(shape.unwrap_or(Shape::Opaque), known.contains_key(name) && !nullable);
            known.insert(name.clone(), Field { is_enum, ..field });
        }
        let opens = ["additionalProperties", "unevaluatedProperties", "patternProperties"];
        let open = opens.iter().any(|key| !matches!(schema[key], Value::Null | Value::Bool(false)));
        Shape::Record(Fields { known, open })
    }
}

fn constant(value: &Value) -> Reading {
    let shape = match value {
        Value::Null => return Reading::NULL,
        Value::Bool(_) => Shape::Bool,
        Value::String(_) => Shape::String,
        Value::Number(number) if number.is_i64() => Shape::Long,
        Value::Number(_) => Shape::Decimal,
        Value::Array(_) | Value::Object(_) => Shape::Opaque,
    };
    Reading { is_enum: true, ..Reading::of(shape) }
}
