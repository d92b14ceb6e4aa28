//! Masks one message.

use std::{
    borrow::Cow,
    cell::{LazyCell, OnceCell},
    cmp::Reverse,
    ops::Range,
};

use base64::{Engine, prelude::BASE64_STANDARD};
use foldhash::HashSet;
use serde_json::Value;

use super::{
    Masks, Sent, Vault, Withheld,
    index::HEAD,
    reading::{Declared, Reading, Zone},
    vault::{KindId, ValueId},
    view::{Backslashes, GAP, Layers, unescaped},
};
use crate::{Selector, json};

#[derive(Clone, Copy, PartialEq)]
pub enum Message {
    /// A tool's result, in which its declared fields must be findable.
    Result,
    /// Anything else of MCP's: an error, progress, a log, a request.
    Other,
    /// sayso's own words or a fact, as JSON with none of MCP's structure.
    Data,
}

pub struct Masking<'a> {
    pub masks: &'a Masks,
    pub sent: Sent<'a>,
    pub vault: &'a mut Vault,
}

#[derive(Clone, Copy)]
struct Edit {
    start: u32,
    end: u32,
    put: Put,
}

#[derive(Clone, Copy)]
enum Put {
    Handle(ValueId),
    Text(&'static str),
}

impl Edit {
    fn new(range: Range<usize>, put: Put) -> Self {
        Self { start: range.start as u32, end: range.end as u32, put }
    }
}

/// A message whose values the vault has learnt.
struct Learnt {
    layers: Layers,
    /// In the message itself, and in its first layer: the declared fields, and the bare tokens.
    edits: [Vec<Edit>; 2],
    bare: [Vec<Range<usize>>; 2],
    /// The text blocks that are JSON, in the first layer.
    nested: Vec<Range<usize>>,
    /// Binary content that is really text.
    blobs: Vec<String>,
    /// Declared by a path that gives no places, and so masked even if the caller sent them.
    queried: HashSet<ValueId>,
    backslashes: Backslashes,
    message: Message,
}

impl Masking<'_> {
    /// The message with handles in place of values. None if it is fit to show as it is.
    pub fn mask(&mut self, json: &str, message: Message) -> Result<Option<String>, Withheld> {
        if self.masks.is_empty() && self.vault.is_empty() {
            return Ok(None);
        }
        let learnt = self.read(json, message)?;
        let edits = self.find(learnt)?;
        if edits.is_empty() {
            return Ok(None);
        }
        let (mut masked, mut from) = (Vec::with_capacity(json.len() + 16 * edits.len()), 0);
        for Edit { start, end, put } in edits {
            masked.extend_from_slice(&json.as_bytes()[from..from.max(start as usize)]);
            match put {
                Put::Handle(id) => self.vault.write_handle(id, &mut masked),
                Put::Text(text) => masked.extend_from_slice(text.as_bytes()),
            }
            from = from.max(end as usize);
        }
        masked.extend_from_slice(&json.as_bytes()[from..]);
        String::from_utf8(masked).map(Some).map_err(|_| Withheld::Unreadable)
    }

    /// Only learns its values: for a result that sayso reads and nobody is shown.
    pub fn learn(&mut self, result: &str) -> Result<(), Withheld> {
        if self.masks.is_empty() { Ok(()) } else { self.read(result, Message::Result).map(drop) }
    }

    fn read(&mut self, json: &str, message: Message) -> Result<Learnt, Withheld> {
        let (masks, zone) = (self.masks, if message == Message::Data { Zone::Data } else { Zone::Top });
        let kinds: Vec<KindId> = masks.kinds.iter().map(|kind| self.vault.kind(kind)).collect();
        let outer = Reading::of_message(json.as_bytes(), zone, masks).ok_or(Withheld::Unreadable)?;
        let (mut view, mut edits) = (outer.view.unwrap_or_default(), [Vec::new(), Vec::new()]);
        for field in &outer.declared {
            edits[0].extend(self.learn_field(json.as_bytes(), field, &kinds, unescaped)?);
        }

        // An SDK gives a tool's plain text a second time, as the one thing in its structured content.
        let first = outer.texts.first().map(|text| &view.text[text.clone()]);
        let is_wrapped = outer.declared.is_empty()
            && outer.outermost.iter().any(|it| Some(&view.text[it.clone()]) == first);
        let is_structured = outer.is_structured && !is_wrapped;
        let (mut nested, mut bare, mut has_root) =
            (Vec::new(), Vec::new(), is_structured || outer.blocks == Some(0));
        let is_sole = !is_structured && outer.blocks == Some(1);
        let strings = outer.outermost.into_iter().map(|text| (text, false));
        let mut texts: Vec<_> = outer.texts.into_iter().map(|text| (text, is_sole)).chain(strings).collect();
        texts.sort_by_key(|(text, _)| text.start);
        for (text, is_root) in texts {
            match (Reading::of_text(&view.text, text.clone(), masks), masks.start().kind) {
                (Some(inner), _) => {
                    for field in &inner.declared {
                        edits[1].extend(self.learn_field(&view.text, field, &kinds, unescaped)?);
                    }
                    bare.extend(inner.bare);
                    nested.push(text);
                }
                (None, Some(kind)) if is_root && message == Message::Result => {
                    let whole = Declared { range: text, name: 0..0, kind: kind.into() };
                    edits[1].extend(self.learn_field(&view.text, &whole, &kinds, |text| text.into())?);
                }
                (None, _) => continue,
            }
            has_root |= is_root;
        }
        if message == Message::Result && masks.has_fields() && !has_root {
            return Err(Withheld::NotJson);
        }
        let needs_root = message == Message::Result && outer.blocks != Some(0);
        let queried = self.learn_queries(json, (needs_root, is_wrapped), &kinds)?;

        let decoded =
            outer.blobs.iter().filter_map(|blob| BASE64_STANDARD.decode(&view.text[blob.clone()]).ok());
        let blobs = decoded.filter_map(|bytes| String::from_utf8(bytes).ok()).collect();
        let dealt_with = edits[1].iter().map(|edit| edit.start as usize..edit.end as usize);
        dealt_with.chain(outer.blobs).for_each(|range| view.text[range].fill(GAP));
        let learnt = Learnt {
            layers: Layers::of(view),
            edits,
            bare: [outer.bare, bare],
            nested,
            blobs,
            queried,
            backslashes: Backslashes::default(),
            message,
        };
        self.learn_patterns(&learnt, &kinds).map(|()| learnt)
    }

    fn learn_field(
        &mut self,
        text: &[u8],
        Declared { range, name, kind }: &Declared,
        kinds: &[KindId],
        decode: impl Fn(&[u8]) -> Cow<'_, [u8]>,
    ) -> Result<Option<Edit>, Withheld> {
        let value = decode(&text[range.clone()]);
        if self.sent.is_echo(&text[name.clone()], &value) {
            return Ok(None);
        }
        Ok(Some(Edit::new(range.clone(), Put::Handle(self.vault.learn(&value, kinds[*kind])?))))
    }

    fn learn_queries(
        &mut self,
        json: &str,
        (needs_root, is_wrapped): (bool, bool),
        kinds: &[KindId],
    ) -> Result<HashSet<ValueId>, Withheld> {
        let (masks, mut learnt) = (self.masks, HashSet::default());
        if masks.queries.is_empty() {
            return Ok(learnt);
        }
        let mut result: Value = serde_json::from_str(json).map_err(|_| Withheld::Unreadable)?;
        if is_wrapped {
            result["structuredContent"] = Value::Null;
        }
        let root = Selector::root(result);
        if needs_root && root.as_ref().is_none_or(Value::is_string) {
            return Err(Withheld::NotJson);
        }
        for (selector, kind) in &masks.queries {
            let mut pending = root.as_ref().map_or(Vec::new(), |root| selector.select_loosely(root));
            while let Some(value) = pending.pop() {
                let text = json::scalar_text(value).filter(|text| !text.is_empty());
                match (value, text) {
                    (Value::Array(items), _) => pending.extend(items),
                    (Value::Object(members), _) => pending.extend(members.values()),
                    (_, Some(text)) if !self.sent.is_echo(b"", text.as_bytes()) => {
                        learnt.insert(self.vault.learn(text.as_bytes(), kinds[*kind])?);
                    }
                    _ => {}
                }
            }
        }
        Ok(learnt)
    }

    fn learn_patterns(&mut self, learnt: &Learnt, kinds: &[KindId]) -> Result<(), Withheld> {
        let Some((patterns, first_kind)) = self.masks.patterns()? else { return Ok(()) };
        let echoes = LazyCell::new(|| self.sent.matches(patterns, learnt.message));
        let texts = learnt.layers.texts().chain(learnt.blobs.iter().map(String::as_bytes));
        texts.enumerate().try_for_each(|(layer, text)| {
            patterns.search(text, |range, pattern| {
                let (echoes, value) = (echoes.as_ref().map_err(|why| *why)?, &text[range.clone()]);
                if !learnt.splits_escape(layer, range.start) && (echoes.is_empty() || !echoes.contains(value))
                {
                    self.vault.learn(value, kinds[first_kind + pattern])?;
                }
                Ok(())
            })
        })
    }

    /// The edits to the message, in order.
    fn find(&self, mut learnt: Learnt) -> Result<Vec<Edit>, Withheld> {
        let ([mut in_message, declared], vault) = (std::mem::take(&mut learnt.edits), &*self.vault);
        let echoes = OnceCell::new();
        let is_wanted = |id| match echoes.get_or_init(|| self.sent.values(vault, learnt.message)) {
            Ok(echoes) => echoes.is_empty() || !echoes.contains(&id) || learnt.queried.contains(&id),
            Err(_) => true,
        };
        let mut in_binary = false;
        for blob in &learnt.blobs {
            vault.scan(blob.as_bytes(), |_, id| is_wanted(id) && !std::mem::replace(&mut in_binary, true))?;
        }
        if in_binary {
            return Err(Withheld::InBinary);
        }

        let mut found = vec![Vec::new(); learnt.layers.0.len()];
        found[0] = declared;
        for (at, layer) in learnt.layers.0.iter().enumerate().rev() {
            let mut edits = std::mem::take(&mut found[at]);
            vault.scan(&layer.view.text, |range, id| {
                let is_taken = is_wanted(id) && !learnt.splits_escape(at, range.start);
                edits.extend(is_taken.then(|| Edit::new(range, Put::Handle(id))));
                is_taken
            })?;
            let edits = arrange(edits, if at == 0 { &learnt.bare[1] } else { &[] }, r#"\""#);
            let mut origin = layer.view.origins();
            let moved = edits.into_iter().map(|edit| Edit {
                start: origin(edit.start),
                end: origin(edit.end),
                ..edit
            });
            if at == 0 { &mut in_message } else { &mut found[layer.source] }.extend(moved);
        }
        // Masking what it sent would confirm a guess.
        echoes.into_inner().transpose().map(|_| arrange(in_message, &learnt.bare[0], "\""))
    }
}

impl Learnt {
    /// In a text block that is JSON, `\name` does not hold `name`. The next layer has what it does hold.
    fn splits_escape(&self, layer: usize, at: usize) -> bool {
        let is_nested = || {
            let next = self.nested.partition_point(|text| text.end <= at);
            self.nested.get(next).is_some_and(|text| text.contains(&at))
        };
        layer == 0 && self.backslashes.escape(&self.layers.0[0].view.text, at) && is_nested()
    }
}

/// Puts edits in order, drops each that lies inside another, and quotes the `bare` tokens that have any.
/// Two that only overlap both stay, so that no part of either value is left.
fn arrange(mut edits: Vec<Edit>, bare: &[Range<usize>], quote: &'static str) -> Vec<Edit> {
    // An opening quotation mark comes before the handle at its place.
    edits.sort_by_key(|edit| (edit.start, edit.start != edit.end, Reverse(edit.end)));
    let (mut arranged, mut reached) = (Vec::with_capacity(edits.len()), 0);
    let (mut bare, mut open) = (bare.iter().peekable(), None);
    let quote_at = |at: usize| Edit::new(at..at, Put::Text(quote));
    for edit in edits {
        let range = edit.start as usize..edit.end as usize;
        if !range.is_empty() && range.end <= reached {
            continue;
        }
        arranged.extend(open.take_if(|end| *end <= range.start).map(quote_at));
        while bare.next_if(|token| token.end <= range.start).is_some() {}
        match bare.peek().filter(|token| token.start <= range.start && range.end <= token.end) {
            // The 5 in 1.5 is not the value 5.
            Some(token) if range.len() < HEAD && range != **token => continue,
            Some(token) if open.replace(token.end).is_none() => arranged.push(quote_at(token.start)),
            _ => {}
        }
        reached = reached.max(range.end);
        arranged.push(edit);
    }
    arranged.extend(open.map(quote_at));
    arranged
}
