//! The structure of a tool's arguments, as far as policy can use it.

use std::{borrow::Cow, collections::BTreeMap};

use crate::config::{ArgConfig, ArgType};

#[derive(Clone, Debug, PartialEq)]
pub enum Shape {
    String,
    Bool,
    Long,
    Decimal,
    /// Given a `type` in the config, which normalises it.
    Declared(ArgType, ArgConfig),
    Set(Box<Shape>),
    Record(Fields),
    /// Of no one type. It is forwarded, but rules can only ask whether it is there.
    Opaque,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Fields {
    pub known: BTreeMap<String, Field>,
    /// Whether the schema provides for keys that it does not name.
    pub open: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Field {
    pub shape: Shape,
    /// Always there and never null.
    pub required: bool,
    pub is_enum: bool,
    pub secret: bool,
    /// The kind of handle that it takes in place of its value.
    pub handle: Option<String>,
}

impl Field {
    pub(crate) fn new(shape: Shape, required: bool) -> Self {
        Self { shape, required, is_enum: false, secret: false, handle: None }
    }
}

impl Fields {
    /// The dotted path of every field, at any depth.
    pub(crate) fn paths(&self) -> Vec<String> {
        let under = |(name, field): (&String, &Field)| {
            let inner =
                if let Shape::Record(inner) = field.shape.item() { inner.paths() } else { Vec::new() };
            inner.iter().map(|path| format!("{name}.{path}")).chain([name.clone()]).collect::<Vec<_>>()
        };
        self.known.iter().flat_map(under).collect()
    }

    /// The steps of a dotted path, unless an argument has that very name.
    pub(crate) fn split_path<'a>(&self, path: &'a str) -> Vec<&'a str> {
        if self.known.contains_key(path) { vec![path] } else { path.split('.').collect() }
    }

    /// Applies an `args.NAME` table. False if the schema has no such argument.
    pub(crate) fn declare(&mut self, path: &[&str], config: &ArgConfig) -> bool {
        let Some((&name, rest)) = path.split_first() else { return false };
        if self.open {
            self.known.entry(name.to_owned()).or_insert(Field::new(Shape::Opaque, false));
        }
        let Some(field) = self.known.get_mut(name) else { return false };
        let shape = field.shape.item_mut();
        if rest.is_empty() {
            if let Some(kind) = config.kind {
                *shape = Shape::Declared(kind, config.clone());
            }
            field.secret |= config.is_secret();
            field.handle = config.handle.clone().or(field.handle.take());
            return true;
        }
        if *shape == Shape::Opaque {
            *shape = Shape::Record(Self { known: BTreeMap::new(), open: true });
        }
        if let Shape::Record(inner) = shape { inner.declare(rest, config) } else { false }
    }

    /// The fields of either. A field is required only if both require it.
    pub(crate) fn or(mut self, mut other: Self) -> Self {
        for (name, field) in &mut self.known {
            match other.known.remove(name) {
                Some(twin) => {
                    field.shape = field.shape.clone().or(twin.shape);
                    field.required &= twin.required;
                    field.is_enum &= twin.is_enum;
                    field.secret |= twin.secret;
                }
                None => field.required = false,
            }
        }
        self.known
            .extend(other.known.into_iter().map(|(name, field)| (name, Field { required: false, ..field })));
        Self { open: self.open || other.open, ..self }
    }
}

impl Shape {
    /// Of a tool's structured content, if its definition says.
    pub(crate) fn of_output(definition: &serde_json::Value) -> Option<Self> {
        definition.get("outputSchema").map(Self::of_schema)
    }

    /// The shape inside any number of lists.
    pub fn item(&self) -> &Self {
        if let Self::Set(item) = self { item.item() } else { self }
    }

    pub(crate) fn member(&self, name: &str) -> Option<&Self> {
        if let Self::Record(fields) = self { fields.known.get(name).map(|field| &field.shape) } else { None }
    }

    fn item_mut(&mut self) -> &mut Self {
        if let Self::Set(item) = self { item.item_mut() } else { self }
    }

    /// What policy sees of a declared type; any other shape is itself.
    pub fn seen(&self) -> Cow<'_, Self> {
        let Self::Declared(kind, _) = self else { return Cow::Borrowed(self) };
        let record = |parts: &[(&str, Self)]| {
            let known =
                parts.iter().map(|(name, shape)| ((*name).to_owned(), Field::new(shape.clone(), true)));
            Self::Record(Fields { known: known.collect(), open: false })
        };
        Cow::Owned(match kind {
            ArgType::Path | ArgType::Uri | ArgType::String | ArgType::Shell | ArgType::Sql => Self::String,
            ArgType::Integer => Self::Long,
            ArgType::Decimal => Self::Decimal,
            ArgType::Boolean => Self::Bool,
            ArgType::Email => record(&[("address", Self::String), ("domain", Self::String)]),
            ArgType::Url => record(&[
                ("scheme", Self::String),
                ("host", Self::String),
                ("port", Self::Long),
                ("path", Self::String),
            ]),
        })
    }

    /// One shape for a value that may be either.
    pub(super) fn or(self, other: Self) -> Self {
        match (self, other) {
            (a, b) if a == b => a,
            (Self::Long, Self::Decimal) | (Self::Decimal, Self::Long) => Self::Decimal,
            (Self::Record(a), Self::Record(b)) => Self::Record(a.or(b)),
            (Self::Set(a), Self::Set(b)) => Self::Set(Box::new(a.or(*b))),
            // "One, or a list": policy always sees a set.
            (Self::Set(item), one) | (one, Self::Set(item)) if *item == one => Self::Set(item),
            // An object's keys are still checked. A value of the other kind does not fit, for policy.
            (mut holder, other) | (other, mut holder) if matches!(holder.item(), Self::Record(_)) => {
                if let Self::Record(fields) = holder.item_mut() {
                    fields.open |= *other.item() == Self::Opaque;
                }
                holder
            }
            _ => Self::Opaque,
        }
    }

    /// One shape for a value that must be both.
    pub(super) fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::Record(mut a), Self::Record(b)) => {
                for (name, field) in b.known {
                    let merged = match a.known.remove(&name) {
                        Some(twin) => Field {
                            is_enum: twin.is_enum || field.is_enum,
                            ..Field::new(twin.shape.and(field.shape), twin.required || field.required)
                        },
                        None => field,
                    };
                    a.known.insert(name, merged);
                }
                Self::Record(Fields { open: a.open || b.open, ..a })
            }
            (Self::Opaque, shape) | (shape, _) => shape,
        }
    }
}
