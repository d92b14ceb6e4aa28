//! What the caller itself wrote in a call. It is echoed as sent: were it masked, sending a guess and
//! getting a handle back would confirm the guess.

use std::cell::OnceCell;

use foldhash::{HashMap, HashSet};
use regex_automata::meta::Regex;
use serde_json::Value;

use super::{
    Masks, Vault,
    reading::{Reading, Zone},
    vault::ValueId,
    view::Layers,
};
use crate::{Proposal, ToolRef, json};

/// Each part is worked out only if a message turns out to need it.
#[derive(Default)]
pub struct Sent<'a> {
    proposal: Option<&'a Proposal>,
    layers: OnceCell<Option<Layers>>,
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
    pub fn new(proposal: Option<&'a Proposal>) -> Self {
        Self { proposal, ..Self::default() }
    }

    /// Whether a declared field only repeats an argument: one of its own name, or the only one there is.
    /// Were any match enough, a list of guesses in some other argument would unmask every field.
    pub(super) fn is_echo(&self, name: &[u8], value: &[u8]) -> bool {
        let Arguments { names, lengths } = self.arguments.get_or_init(|| {
            let mut arguments = Arguments::default();
            let sent = self.proposal.into_iter().flat_map(|proposal| &proposal.args);
            sent.for_each(|(name, value)| arguments.add(name, value));
            arguments
        });
        lengths & 1 << (value.len() % 64) != 0
            && names.get(value).is_some_and(|under| names.len() == 1 || under.contains(name))
    }

    /// What a tool's patterns find in it.
    pub(super) fn matches(&self, regex: &Regex) -> HashSet<&[u8]> {
        self.texts().flat_map(|text| regex.find_iter(text).map(|found| &text[found.range()])).collect()
    }

    /// The run's values that are in it. Any that are missed are masked, which is the safe way round.
    pub(super) fn values(&self, vault: &Vault) -> HashSet<ValueId> {
        let mut found = HashSet::default();
        for text in self.texts() {
            let _ = vault.scan(text, |_, id| {
                found.insert(id);
                false
            });
        }
        found
    }

    fn texts(&self) -> impl Iterator<Item = &[u8]> {
        let layers = self.layers.get_or_init(|| {
            let Proposal { tool, args, justification, expect, .. } = self.proposal?;
            let (ToolRef::Named(name) | ToolRef::Exposed { name, .. }) = tool;
            let json = serde_json::to_vec(&(name, args, justification, expect)).ok()?;
            Reading::of_message(&json, Zone::Data, &Masks::default())?.view.map(Layers::of)
        });
        layers.iter().flat_map(Layers::texts)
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
