//! Turns proposed arguments into the one value that is checked, recorded and forwarded.

use indexmap::IndexSet;
use sayso_evidence::Hash;
use serde_json::Value;

use super::{Field, Fields, Shape, Site, Tool, Values, fingerprint, types};
use crate::{
    Reason, Refusal, Template, World,
    config::ArgType,
    json::{self, Object},
    membrane::Vault,
    parts::{self, Part, Weight},
    text::{clip, quoted, suggest},
    world,
};

/// Each resource is a request to Cedar.
pub const MAX_RESOURCES: usize = 1000;
const MAX_KEY: usize = 255;
const REDACTED: &str = "[secret]";

/// A run's masked values, and the values in a proposal that its user typed.
pub(crate) type Known<'a> = (Option<&'a Vault>, &'a [String]);

pub struct Admitted {
    /// Always an object.
    pub args: Value,
    pub resources: Vec<String>,
    pub parts: Vec<Part>,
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
        let written = args.get("path").filter(|_| self.is_agent()).cloned().unwrap_or_default();
        normalise_fields(&self.args, &mut args, site).map_err(|fault| invalid(fault.to_string()))?;
        if self.is_hosted {
            args.values_mut().for_each(types::remove_float_noise);
        }
        let key = self.bind_key(&mut args, caller, key).map_err(invalid)?;
        let args = Value::Object(args);
        // Each argument of a coding agent's tool has a type, which has checked it.
        if !self.is_agent() {
            self.validate(&args)?;
        }
        let parts = parts::of(self, &args, &written, site).map_err(invalid)?;
        let resources = match parts.len() {
            0 => self.resources(&args, site.world).map_err(invalid)?,
            1..=MAX_RESOURCES => {
                let sure = parts.iter().filter(|part| part.weight != Weight::Possible);
                IndexSet::<_>::from_iter(sure.map(|part| part.resource.clone())).into_iter().collect()
            }
            _ => return Err(invalid(format!("the call must name 1 to {MAX_RESOURCES} things to act on"))),
        };
        let environment = self.environment(&args, site.world).map_err(invalid)?;
        Ok(Admitted { resources, parts, environment, args, key })
    }

    fn validate(&self, args: &Value) -> Result<(), Refusal> {
        let validator = self.validator().map_err(|cause| {
            Refusal::new(
                Reason::ToolWithheld,
                format!("the tool's own schema is invalid: {}", clip(cause, 200)),
            )
        })?;
        validator.validate(args).map_err(|error| {
            // Masked, because the value may be secret or huge.
            let subject = match error.instance_path().as_str().trim_start_matches('/') {
                "" => "the call".to_owned(),
                path => format!("the argument `{}`", clip(&path.replace('/', "."), 80)),
            };
            Refusal::new(Reason::InvalidArguments, clip(&error.masked_with(subject).to_string(), 400))
        })
    }

    /// What a call with these admitted arguments acts on.
    pub(crate) fn resources(&self, args: &Value, world: &dyn World) -> Result<Vec<String>, String> {
        let Some(templates) = &self.config.resource else { return Ok(vec![self.server().to_owned()]) };
        let mut resources = IndexSet::new();
        for template in &templates.0 {
            resources.extend(self.render(template, args, world)?);
        }
        // With no request to refuse, every rule would be satisfied; and to many tools, none means all.
        if !(1..=MAX_RESOURCES).contains(&resources.len()) {
            return Err(format!("the call must name 1 to {MAX_RESOURCES} things to act on"));
        }
        Ok(resources.into_iter().collect())
    }

    pub(crate) fn environment(&self, args: &Value, world: &dyn World) -> Result<String, String> {
        match &self.config.environment {
            Some(template) => Ok(self.render(template, args, world)?.concat()),
            None => world::expand(&self.environment, world),
        }
    }

    pub(super) fn render(
        &self,
        template: &Template,
        args: &Value,
        world: &dyn World,
    ) -> Result<Vec<String>, String> {
        template.render(world, MAX_RESOURCES, |path| Values::of_args(self, args).texts_at(path))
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

    /// The arguments as evidence may hold them, if that is not as they are.
    pub(crate) fn redact(&self, args: &Value) -> Option<Value> {
        self.config.has_secret().then(|| redact_fields(&self.args, args, |field| field.secret))
    }

    /// Recorded arguments, less those that the caller did not send as they now stand.
    pub fn as_sent(&self, args: &Value) -> Object {
        let is_changed = |field: &Field| {
            field.handle.is_some() || matches!(field.shape.item(), Shape::Declared(ArgType::Path, _))
        };
        if let Value::Object(args) = redact_fields(&self.args, args, is_changed) {
            args
        } else {
            Object::new()
        }
    }

    /// Refuses a call that leaves out an optional argument which one of its facts is looked up by.
    pub(crate) fn check_needed(&self, args: &Value) -> Result<(), String> {
        let is_absent =
            |path: &&Vec<String>| path.iter().try_fold(args, |value, name| value.get(name)).is_none();
        let mut absent = self.facts.iter().flat_map(|fact| &fact.arguments).filter(is_absent);
        absent.try_for_each(|path| Values::of_args(self, args).texts_at(path).map(drop))
    }

    /// The kind and the value of each admitted argument that was a handle.
    pub(crate) fn unmasked(&self, args: &Value) -> Vec<(String, String)> {
        let mut found = Vec::new();
        collect_unmasked(&self.args, None, args, &mut found);
        found
    }

    /// What a proposal has where a handle of this run should be, and is not.
    pub fn in_place_of_handles(&self, args: &Object, vault: &Vault) -> Vec<String> {
        let mut found = Vec::new();
        for (field, value) in
            args.iter().filter_map(|(name, value)| Some((self.args.known.get(name)?, value)))
        {
            collect_field(field, value, &mut found);
        }
        found.into_iter().filter(|(kind, it)| vault.unmask(it, Some(kind)).is_none()).map(|it| it.1).collect()
    }

    /// Puts the real values in place of the handles, in the arguments that are declared to take them.
    pub(crate) fn unmask(&self, args: &mut Object, vault: Known<'_>) -> Result<(), Refusal> {
        unmask_fields(&self.args, args, vault)
            .map_err(|fault| Refusal::new(Reason::UnknownHandle, fault.to_string()))
    }
}

/// What is wrong with an argument, and the path to it, innermost first.
struct Fault {
    path: Vec<String>,
    complaint: String,
}

impl Fault {
    fn under(mut self, name: &str) -> Self {
        self.path.push(name.to_owned());
        self
    }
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
        result.map_err(|fault| fault.under(name))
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

fn unmask_fields(fields: &Fields, object: &mut Object, vault: Known<'_>) -> Result<(), Fault> {
    object.iter_mut().try_for_each(|(name, value)| {
        let unmasked = fields.known.get(name).map_or(Ok(()), |field| unmask(field, value, vault));
        unmasked.map_err(|fault| fault.under(name))
    })
}

/// Whatever is not a handle is refused alike, so that trying a real value tells nothing.
fn unmask(field: &Field, value: &mut Value, vault: Known<'_>) -> Result<(), Fault> {
    match (&field.handle, field.shape.item(), &mut *value) {
        (_, _, Value::Null) => Ok(()),
        (Some(_), _, Value::Array(items)) | (_, Shape::Record(_), Value::Array(items)) => {
            items.iter_mut().try_for_each(|item| unmask(field, item, vault))
        }
        (Some(_), _, given)
            if json::scalar_text(given).is_some_and(|it| vault.1.iter().any(|typed| *typed == it)) =>
        {
            Ok(())
        }
        (Some(kind), shape, handle) => {
            let real =
                handle.as_str().zip(vault.0).and_then(|(handle, vault)| vault.unmask(handle, Some(kind)));
            let real = real.ok_or_else(|| Fault {
                path: Vec::new(),
                complaint: format!(
                    "takes only a handle of the kind `{kind}`, exactly as a result in this run showed it, or a value that the user typed"
                ),
            })?;
            let bare = matches!(shape, Shape::Long | Shape::Decimal | Shape::Bool)
                .then(|| json::parse(real.as_bytes()).ok());
            *value = bare.flatten().unwrap_or_else(|| real.into());
            Ok(())
        }
        (None, Shape::Record(fields), Value::Object(object)) => unmask_fields(fields, object, vault),
        _ => Ok(()),
    }
}

fn collect_field(field: &Field, value: &Value, found: &mut Vec<(String, String)>) {
    match (field.shape.item(), field.handle.as_deref()) {
        (_, kind @ Some(_)) => collect_unmasked(&Fields::default(), kind, value, found),
        (Shape::Record(inner), None) => collect_unmasked(inner, None, value, found),
        _ => {}
    }
}

fn collect_unmasked(fields: &Fields, kind: Option<&str>, value: &Value, found: &mut Vec<(String, String)>) {
    match value {
        Value::Array(items) => items.iter().for_each(|item| collect_unmasked(fields, kind, item, found)),
        Value::Object(members) => {
            for (field, value) in members.iter().filter_map(|(name, it)| Some((fields.known.get(name)?, it)))
            {
                collect_field(field, value, found);
            }
        }
        _ => found.extend(kind.zip(json::scalar_text(value)).map(|(kind, it)| (kind.into(), it.into()))),
    }
}

fn redact_fields(fields: &Fields, value: &Value, hides: fn(&Field) -> bool) -> Value {
    match value {
        Value::Array(items) => items.iter().map(|item| redact_fields(fields, item, hides)).collect(),
        Value::Object(object) => {
            let redacted = object.iter().map(|(name, value)| match fields.known.get(name) {
                Some(field) if hides(field) => (name.clone(), REDACTED.into()),
                Some(field) if let Shape::Record(inner) = field.shape.item() => {
                    (name.clone(), redact_fields(inner, value, hides))
                }
                _ => (name.clone(), value.clone()),
            });
            Value::Object(redacted.collect())
        }
        other => other.clone(),
    }
}
