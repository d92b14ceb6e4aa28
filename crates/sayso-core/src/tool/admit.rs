//! Turns proposed arguments into the one value that is checked, recorded and forwarded.

use indexmap::IndexSet;
use serde_json::Value;

use super::{Fields, Shape, Site, Tool, types};
use crate::{
    Reason, Refusal, Template,
    json::Object,
    text::{clip, quoted, suggest},
    world,
};

/// Each resource is a request to Cedar.
pub const MAX_RESOURCES: usize = 1000;
const REDACTED: &str = "[secret]";

pub struct Admitted {
    /// Always an object.
    pub args: Value,
    pub resources: Vec<String>,
    pub environment: String,
}

impl Tool {
    pub(crate) fn admit(&self, mut args: Object, site: Site<'_>) -> Result<Admitted, Refusal> {
        let invalid = |message| Refusal::new(Reason::InvalidArguments, message);
        normalise_fields(&self.args, &mut args, site).map_err(|fault| invalid(fault.to_string()))?;
        let args = Value::Object(args);
        let validator = self.validator().map_err(|cause| {
            Refusal::new(
                Reason::ToolWithheld,
                format!("the tool's own schema is invalid: {}", clip(cause, 200)),
            )
        })?;
        validator.validate(&args).map_err(|error| {
            // Masked, because the value may be secret or huge.
            let subject = match error.instance_path().as_str().trim_start_matches('/') {
                "" => "the call".to_owned(),
                path => format!("the argument `{}`", clip(&path.replace('/', "."), 80)),
            };
            invalid(clip(&error.masked_with(subject).to_string(), 400).into_owned())
        })?;

        let render = |template: &Template| {
            template.render(site.world, MAX_RESOURCES, |path| self.texts_at(&args, path)).map_err(invalid)
        };
        let mut resources = IndexSet::new();
        match &self.config.resource {
            None => resources.extend([self.server().to_owned()]),
            Some(templates) => {
                for template in &templates.0 {
                    resources.extend(render(template)?);
                }
            }
        }
        // With no request to refuse, every rule would be satisfied; and to many tools, none means all.
        if !(1..=MAX_RESOURCES).contains(&resources.len()) {
            return Err(invalid(format!("the call must name 1 to {MAX_RESOURCES} things to act on")));
        }
        let environment = match &self.config.environment {
            Some(template) => render(template)?.concat(),
            None => world::expand(&self.environment, site.world).map_err(invalid)?,
        };
        Ok(Admitted { resources: resources.into_iter().collect(), environment, args })
    }

    /// The arguments as evidence may hold them, if that is not as they are.
    pub(crate) fn redact(&self, args: &Value) -> Option<Value> {
        self.config.args.values().any(|arg| arg.secret).then(|| redact_fields(&self.args, args))
    }

    fn texts_at(&self, args: &Value, path: &[String]) -> Result<Vec<String>, String> {
        let mut texts = Vec::new();
        collect_field(&self.args, args, path, &mut texts).map(|()| texts).ok_or_else(|| {
            format!(
                "the argument `{}` is needed, since it tells policy what the call acts on",
                path.join(".")
            )
        })
    }
}

/// What is wrong with an argument, and the path to it, innermost first.
struct Fault {
    path: Vec<String>,
    complaint: String,
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let path: Vec<_> = self.path.iter().rev().map(|name| clip(name, 80)).collect();
        write!(f, "the argument `{}` {}", path.join("."), self.complaint)
    }
}

fn normalise_fields(fields: &Fields, object: &mut Object, site: Site<'_>) -> Result<(), Fault> {
    object.iter_mut().try_for_each(|(name, value)| {
        let result = match fields.known.get(name) {
            Some(field) => normalise(&field.shape, value, site),
            // Some servers match keys without regard to case, and would take `Path` for `path`.
            None if fields.open && !fields.known.keys().any(|known| folded(known).eq(folded(name))) => Ok(()),
            None => {
                let help = suggest(name, fields.known.keys()).unwrap_or_else(|| match fields.known.len() {
                    0 => "it takes none".to_owned(),
                    _ => format!("it takes {}", quoted(fields.known.keys())),
                });
                Err(Fault { path: Vec::new(), complaint: format!("is not one that the tool takes; {help}") })
            }
        };
        result.map_err(|mut fault| {
            fault.path.push(name.clone());
            fault
        })
    })
}

fn folded(name: &str) -> impl Iterator<Item = char> {
    name.chars().flat_map(char::to_uppercase).flat_map(char::to_lowercase)
}

/// A value of another type than its shape is left for the schema to refuse.
fn normalise(shape: &Shape, value: &mut Value, site: Site<'_>) -> Result<(), Fault> {
    match (shape.item(), value) {
        (_, Value::Null) => Ok(()),
        (item @ (Shape::Record(_) | Shape::Declared(..)), Value::Array(items)) => {
            items.iter_mut().try_for_each(|value| normalise(item, value, site))
        }
        (Shape::Record(fields), Value::Object(object)) => normalise_fields(fields, object, site),
        (Shape::Declared(kind, config), value) => types::normalise(*kind, config, value, site)
            .map_err(|complaint| Fault { path: Vec::new(), complaint }),
        _ => Ok(()),
    }
}

fn redact_fields(fields: &Fields, value: &Value) -> Value {
    match value {
        Value::Array(items) => items.iter().map(|item| redact_fields(fields, item)).collect(),
        Value::Object(object) => {
            let redacted = object.iter().map(|(name, value)| match fields.known.get(name) {
                Some(field) if field.secret => (name.clone(), REDACTED.into()),
                Some(field) if let Shape::Record(inner) = field.shape.item() => {
                    (name.clone(), redact_fields(inner, value))
                }
                _ => (name.clone(), value.clone()),
            });
            Value::Object(redacted.collect())
        }
        other => other.clone(),
    }
}

fn collect_field(fields: &Fields, object: &Value, path: &[String], texts: &mut Vec<String>) -> Option<()> {
    let (name, rest) = path.split_first()?;
    collect(fields.known.get(name)?.shape.item(), object.get(name)?, rest, texts)
}

/// Adds the text of each value at `path`, going through lists. `None` if one of them is missing.
fn collect(shape: &Shape, value: &Value, path: &[String], texts: &mut Vec<String>) -> Option<()> {
    match (shape, value, path) {
        (_, Value::Array(items), _) => {
            return items.iter().try_for_each(|item| collect(shape, item, path, texts));
        }
        (Shape::Record(fields), _, [_, ..]) => return collect_field(fields, value, path, texts),
        (Shape::Declared(kind, _), _, [_, ..]) => {
            return collect(&shape.seen(), &types::view(*kind, value), path, texts);
        }
        (_, Value::String(text), []) => texts.push(text.clone()),
        (_, Value::Bool(flag), []) => texts.push(flag.to_string()),
        // 7, 7.0 and 0.7e1 are one resource.
        (_, Value::Number(number), []) => texts.push(types::exact(number.as_str())?.to_string()),
        _ => return None,
    }
    Some(())
}
