//! Turns proposed arguments into the one value that is checked, recorded and forwarded.

use indexmap::IndexSet;
use sayso_evidence::Hash;
use serde_json::Value;

use super::{Fields, Shape, Site, Tool, fingerprint, types};
use crate::{
    Reason, Refusal, Template, World,
    json::Object,
    text::{clip, quoted, suggest},
    world,
};

/// Each resource is a request to Cedar.
pub const MAX_RESOURCES: usize = 1000;
const MAX_KEY: usize = 255;
const REDACTED: &str = "[secret]";

pub struct Admitted {
    /// Always an object.
    pub args: Value,
    pub resources: Vec<String>,
    pub environment: String,
    /// The digest of its idempotency key and its caller.
    pub key: Option<Hash>,
}

impl Tool {
    /// `key` is the idempotency key that `caller` sent, if any.
    pub(crate) fn admit(
        &self,
        mut args: Object,
        caller: &str,
        key: Option<&str>,
        site: Site<'_>,
    ) -> Result<Admitted, Refusal> {
        let invalid = |message| Refusal::new(Reason::InvalidArguments, message);
        normalise_fields(&self.args, &mut args, site).map_err(|fault| invalid(fault.to_string()))?;
        let key = self.bind_key(&mut args, caller, key).map_err(invalid)?;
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
        Ok(Admitted { resources: resources.into_iter().collect(), environment, args, key })
    }

    /// Makes the call's key, and gives it to the tool if that takes one. The tool gets a digest,
    /// since two callers may well choose the same key.
    fn bind_key(&self, args: &mut Object, caller: &str, sent: Option<&str>) -> Result<Option<Hash>, String> {
        if sent.is_some_and(|key| !(1..=MAX_KEY).contains(&key.len())) {
            return Err(format!("an idempotency key must have 1 to {MAX_KEY} bytes"));
        }
        let settings = self.config.idempotency.as_ref();
        let key = match settings.map_or(&[][..], |settings| &settings.from) {
            [] => sent.map(|key| fingerprint::of(&[caller, "sent", key], &Value::Null)),
            names => {
                let parts = names.iter().map(|name| {
                    let missing = || {
                        format!("the argument `{name}` is needed, since it tells one call from its repeat")
                    };
                    args.get(name).filter(|value| !value.is_null()).cloned().ok_or_else(missing)
                });
                Some(fingerprint::of(&[caller, "derived", self.name()], &parts.collect::<Result<_, _>>()?))
            }
        };
        if let Some((name, key)) = settings.and_then(|settings| settings.pass.as_ref()).zip(key) {
            args.insert(name.clone(), hex::encode(&key.0[..16]).into());
        }
        Ok(key)
    }

    /// Fills a template from admitted arguments. One that is a whole argument keeps its JSON type.
    pub(crate) fn fill(&self, value: &Value, args: &Value, world: &dyn World) -> Result<Value, String> {
        let Some(text) = value.as_str() else { return Ok(value.clone()) };
        let template: Template = text.parse()?;
        match template.whole().and_then(|path| path.iter().try_fold(args, |value, name| value.get(name))) {
            Some(whole) => Ok(whole.clone()),
            None => Ok(template.render(world, 1, |path| self.texts_at(args, path))?.concat().into()),
        }
    }

    /// The arguments as evidence may hold them, if that is not as they are.
    pub(crate) fn redact(&self, args: &Value) -> Option<Value> {
        self.config.args.values().any(|arg| arg.secret).then(|| redact_fields(&self.args, args))
    }

    pub(super) fn texts_at(&self, args: &Value, path: &[String]) -> Result<Vec<String>, String> {
        let mut texts = Vec::new();
        collect_field(&self.args, args, path, &mut texts).map(|()| texts).ok_or_else(|| {
            format!("the argument `{}` is needed, since the call is judged by it", path.join("."))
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
