//! The `[tools]` tables.

use std::{fmt, marker::PhantomData, num::NonZeroU8};

use indexmap::IndexMap;
use serde::{Deserialize, Deserializer, Serialize, de};
use wildmatch::WildMatchPattern;

use super::{Amount, Config, Expect, FactConfig, is_default};
use crate::{Selector, Span, Template, membrane};

/// The kind of handle for each field of a result.
pub type Mask = IndexMap<Selector, String>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct ToolConfig {
    #[serde(skip_serializing_if = "is_default")]
    pub effect: Option<Effect>,
    #[serde(skip_serializing_if = "is_default")]
    pub resource: Option<OneOrMany<Template>>,
    #[serde(skip_serializing_if = "is_default")]
    pub environment: Option<Template>,
    #[serde(skip_serializing_if = "is_default")]
    pub timeout: Option<Span>,
    /// What a call takes from a grant's budget of money.
    #[serde(skip_serializing_if = "is_default")]
    pub cost: Option<Amount>,
    /// Harmless to run twice.
    #[serde(skip_serializing_if = "is_default")]
    pub repeatable: Option<bool>,
    #[serde(skip_serializing_if = "is_default")]
    pub approval: ApprovalConfig,
    #[serde(skip_serializing_if = "is_default")]
    pub idempotency: Option<Idempotency>,
    #[serde(skip_serializing_if = "is_default")]
    pub probe: Option<Probe>,
    #[serde(skip_serializing_if = "is_default")]
    pub facts: IndexMap<String, FactConfig>,
    /// Writes with the same lock are decided and run one at a time.
    #[serde(skip_serializing_if = "is_default")]
    pub lock: Option<OneOrMany<Template>>,
    /// Whether the tool is given an argument of this name, for sayso alone.
    #[serde(skip_serializing_if = "is_default")]
    pub justification: Option<bool>,
    #[serde(skip_serializing_if = "is_default")]
    pub expect: Option<Expect>,
    #[serde(skip_serializing_if = "is_default")]
    pub mask: Mask,
    /// The names of the patterns to mask in its results.
    #[serde(skip_serializing_if = "is_default")]
    pub mask_patterns: Vec<String>,
    /// The fields of its result that no outsider can write.
    #[serde(skip_serializing_if = "is_default")]
    pub vouches: Vec<Selector>,
    /// Its run carries these from its decision on.
    #[serde(skip_serializing_if = "is_default")]
    pub labels: Vec<String>,
    /// The values of its run that its result sets, once.
    #[serde(skip_serializing_if = "is_default")]
    pub binds: IndexMap<String, Selector>,
    /// By an argument's name, or a dotted path into one.
    #[serde(skip_serializing_if = "is_default")]
    pub args: IndexMap<String, ArgConfig>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct ApprovalConfig {
    #[serde(skip_serializing_if = "is_default")]
    ttl: Option<Span>,
    #[serde(skip_serializing_if = "is_default")]
    count: Option<NonZeroU8>,
    #[serde(skip_serializing_if = "is_default")]
    unchanged: Option<Vec<String>>,
}

impl ApprovalConfig {
    /// How long a request waits, and then how long its approval lasts.
    pub fn ttl(&self) -> Span {
        self.ttl.unwrap_or(Span::seconds(15 * 60))
    }

    /// How many different people must approve.
    pub fn count(&self) -> usize {
        self.count.map_or(1, |count| count.get().into())
    }

    /// The paths of the facts that must be at the claim as the approver saw them.
    pub fn unchanged(&self) -> &[String] {
        self.unchanged.as_deref().unwrap_or_default()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct Idempotency {
    /// The arguments that make up the key, in place of any that the caller sends.
    #[serde(skip_serializing_if = "is_default")]
    pub from: Vec<String>,
    /// The argument in which the tool is given the key.
    #[serde(skip_serializing_if = "is_default")]
    pub pass: Option<String>,
    /// How long a key stays used. For ever, by default.
    #[serde(skip_serializing_if = "is_default")]
    pub window: Option<Span>,
}

/// A read that can show that a write of unknown outcome did happen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Probe {
    pub tool: String,
    /// Each string is a template over the write's arguments, here and in `equals`.
    #[serde(default, skip_serializing_if = "is_default")]
    pub args: IndexMap<String, serde_json::Value>,
    pub select: Selector,
    pub equals: serde_json::Value,
}

crate::codes! {
    pub enum Effect {
        Read = "read",
        Write = "write",
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields, default)]
pub struct ArgConfig {
    #[serde(rename = "type", skip_serializing_if = "is_default")]
    pub kind: Option<ArgType>,
    /// The folder that a relative `path`, or a `shell` command, starts from.
    #[serde(skip_serializing_if = "is_default")]
    pub base: Option<String>,
    /// How many digits a `decimal` may have after the point.
    #[serde(skip_serializing_if = "is_default")]
    pub places: Option<u32>,
    /// Forwarded, but neither recorded nor shown to rules.
    #[serde(skip_serializing_if = "is_default")]
    pub secret: bool,
    /// It takes only a handle of this kind.
    #[serde(skip_serializing_if = "is_default")]
    pub handle: Option<String>,
    /// It says who or what is affected.
    #[serde(skip_serializing_if = "is_default")]
    pub target: bool,
    /// It is free text, and the links in it are targets.
    #[serde(skip_serializing_if = "is_default")]
    pub text: bool,
}

impl ArgConfig {
    pub(crate) fn is_secret(&self) -> bool {
        self.secret || self.handle.as_deref() == Some(membrane::SECRET)
    }
}

crate::codes! {
    pub enum ArgType {
        Path = "path",
        Url = "url",
        Uri = "uri",
        Email = "email",
        Integer = "integer",
        Decimal = "decimal",
        String = "string",
        Boolean = "boolean",
        Shell = "shell",
        Sql = "sql",
    }
}

impl Config {
    /// The tables that cover a tool, from the loosest pattern to its exact name.
    pub fn tables_for(&self, tool: &str) -> Vec<(&str, &ToolConfig)> {
        let covering = self.tools.iter().filter(|(pattern, _)| covers(pattern, tool));
        let mut tables: Vec<_> = covering.map(|(pattern, table)| (pattern.as_str(), table)).collect();
        tables.sort_by_key(|(pattern, _)| (*pattern == tool, pattern.replace('*', "").len()));
        tables
    }
}

/// Whether a pattern, in which only `*` is special, covers a name.
pub fn covers(pattern: &str, name: &str) -> bool {
    pattern == name || pattern.contains('*') && WildMatchPattern::<'*', '\0'>::new(pattern).matches(name)
}

impl ToolConfig {
    pub(crate) fn has_secret(&self) -> bool {
        self.args.values().any(ArgConfig::is_secret)
    }

    pub(crate) fn has_provenance(&self) -> bool {
        !(self.vouches.is_empty() && self.labels.is_empty() && self.binds.is_empty())
            || self.args.values().any(|arg| arg.target || arg.text)
    }

    pub(crate) fn masks_anything(&self) -> bool {
        !(self.mask.is_empty()
            && self.mask_patterns.is_empty()
            && self.args.values().all(|arg| arg.handle.is_none())
            && self.facts.values().all(|fact| fact.mask.is_empty()))
    }

    /// Takes each key that a more specific table sets. Masks add up, so that none is lost by accident.
    pub(crate) fn overlay(&mut self, over: &Self) {
        self.effect = over.effect.or(self.effect);
        self.timeout = over.timeout.or(self.timeout);
        self.repeatable = over.repeatable.or(self.repeatable);
        self.approval.ttl = over.approval.ttl.or(self.approval.ttl);
        self.approval.count = over.approval.count.or(self.approval.count);
        self.approval.unchanged = over.approval.unchanged.clone().or(self.approval.unchanged.take());
        self.justification = over.justification.or(self.justification);
        self.expect = over.expect.clone().or(self.expect.take());
        self.cost = over.cost.clone().or(self.cost.take());
        self.lock = over.lock.clone().or(self.lock.take());
        self.facts.extend(over.facts.clone());
        self.labels.extend(over.labels.clone());
        self.binds.extend(over.binds.clone());
        if !over.vouches.is_empty() {
            self.vouches.clone_from(&over.vouches);
        }
        self.mask.extend(over.mask.clone());
        self.mask_patterns.extend(over.mask_patterns.clone());
        self.idempotency = over.idempotency.clone().or(self.idempotency.take());
        self.probe = over.probe.clone().or(self.probe.take());
        self.resource = over.resource.clone().or(self.resource.take());
        self.environment = over.environment.clone().or(self.environment.take());
        for (name, arg) in &over.args {
            let under = self.args.entry(name.clone()).or_default();
            let (secret, handle) = (under.secret || arg.secret, arg.handle.clone().or(under.handle.take()));
            let (target, text) = (under.target || arg.target, under.text || arg.text);
            if arg.kind.is_some() {
                under.clone_from(arg);
            }
            (under.secret, under.handle, under.target, under.text) = (secret, handle, target, text);
        }
    }
}

/// A list, which may be written as its one string.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct OneOrMany<T>(pub Vec<T>);

impl<'de, T: Deserialize<'de>> Deserialize<'de> for OneOrMany<T> {
    // Not `untagged`, which would replace the item's own error with "matched no variant".
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Either<T>(PhantomData<T>);

        impl<'de, T: Deserialize<'de>> de::Visitor<'de> for Either<T> {
            type Value = Vec<T>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a string or a list of strings")
            }

            fn visit_str<E: de::Error>(self, text: &str) -> Result<Vec<T>, E> {
                T::deserialize(de::value::StrDeserializer::new(text)).map(|one| vec![one])
            }

            fn visit_seq<A: de::SeqAccess<'de>>(self, access: A) -> Result<Vec<T>, A::Error> {
                Vec::deserialize(de::value::SeqAccessDeserializer::new(access))
            }
        }

        deserializer.deserialize_any(Either(PhantomData)).map(Self)
    }
}
