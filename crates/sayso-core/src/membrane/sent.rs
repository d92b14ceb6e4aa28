//! What the caller itself wrote in a call. It is echoed as sent: were it masked, sending a guess and
//! getting a handle back would confirm the guess.

use std::cell::OnceCell;

use foldhash::{HashMap, HashSet};
use serde_json::Value;

use super::{Message, Vault, Withheld, patterns::Patterns, vault::ValueId, view::Layers};
use crate::{Proposal, ToolRef, json, tool::Tool};

/// Each part is worked out only if a message turns out to need it.
#[derive(Default)]
pub struct Sent<'a> {
    proposal: Option<&'a Proposal>,
    tool: Option<&'a Tool>,
    /// What a tool could echo, and what sayso could.
    layers: [OnceCell<Option<Layers>>; 2],
    arguments: OnceCell<Arguments<'a>>,
}

#[derive(Default)]
struct Arguments<'a> {
    /// Each value, with the names that it was sent under.
    names: HashMap<&'a [u8], HashSet<&'a [u8]>>,
    /// A bit for each value's length, which rules out most fields with no look-up.
    lengths: u64,
}

impl<'a> Sent<'a> {
    /// `tool` is the one that it names, if there is one.
    pub fn new(proposal: Option<&'a Proposal>, tool: Option<&'a Tool>) -> Self {
        Self { proposal, tool, ..Self::default() }
    }

    /// Whether a declared field only repeats an argument: one of its own name, or the only one there is.
    /// Were any match enough, a list of guesses in some other argument would unmask every field.
    pub(super) fn is_echo(&self, name: &[u8], value: &[u8]) -> bool {
        let Arguments { names, lengths } = self.arguments.get_or_init(|| {
            let mut arguments = Arguments::default();
            self.forwarded().for_each(|(name, value)| arguments.add(name, value));
            arguments
        });
        lengths & 1 << (value.len() % 64) != 0
            && names.get(value).is_some_and(|under| names.len() == 1 || under.contains(name))
    }

    /// What a tool's patterns find in it.
    pub(super) fn matches(&self, patterns: &Patterns, message: Message) -> Result<HashSet<&[u8]>, Withheld> {
        let mut found = HashSet::default();
        for text in self.texts(message) {
            patterns.search(text, |range, _| {
                found.insert(&text[range]);
                Ok(())
            })?;
        }
        Ok(found)
    }

    /// The run's values that are in it.
    pub(super) fn values(&self, vault: &Vault, message: Message) -> Result<HashSet<ValueId>, Withheld> {
        vault.values_in(self.texts(message))
    }

    /// Only what the message's author was given can be an echo. Anything more, such as a justification,
    /// would be a free place for a list of guesses.
    fn texts(&self, message: Message) -> impl Iterator<Item = &[u8]> {
        let is_own = message == Message::Data;
        let layers = self.layers[usize::from(is_own)].get_or_init(|| {
            let Proposal { tool, args, expect, .. } = self.proposal?;
            let (ToolRef::Named(name) | ToolRef::Exposed { name, .. }) = tool;
            let claims =
                expect.iter().chain(args.get("expect").and_then(Value::as_array).into_iter().flatten());
            let paths: Vec<_> = claims.filter(|_| is_own).map(|claim| &claim["fact"]).collect();
            Layers::of_data(&(name, self.forwarded().collect::<Vec<_>>(), paths))
        });
        layers.iter().flat_map(Layers::texts)
    }

    fn forwarded(&self) -> impl Iterator<Item = (&'a String, &'a Value)> {
        let is_added = |name: &str| self.tool.is_some_and(|tool| tool.added_arguments().any(|it| it == name));
        self.proposal.into_iter().flat_map(|proposal| &proposal.args).filter(move |(name, _)| !is_added(name))
    }
}

impl<'a> Arguments<'a> {
    fn add(&mut self, name: &'a str, value: &'a Value) {
        match value {
            Value::Array(items) => items.iter().for_each(|item| self.add(name, item)),
            Value::Object(members) => members.iter().for_each(|(name, value)| self.add(name, value)),
            _ if let Some(text) = json::scalar_text(value) => {
                self.lengths |= 1 << (text.len() % 64);
                self.names.entry(text.as_bytes()).or_default().insert(name.as_bytes());
            }
            _ => {}
        }
    }
}
