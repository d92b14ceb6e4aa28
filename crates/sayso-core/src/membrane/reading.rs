//! One pass over a message's JSON: where its data is, and which of that is declared.

use std::ops::Range;

use jiter::{Jiter, Peek};

use super::{
    masks::{Masks, Position},
    view::{Escape, View, unescaped},
};
use crate::selector::{Test, WRAPPER};

const MAX_DEPTH: usize = 128;

/// The sort of place in a message that a value stands in.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Zone {
    /// MCP's own structure, at its top or further in. A masked value may well be `text` or `1`, and
    /// replacing those here would break every later message.
    Top,
    Protocol,
    Fixed,
    /// The text of a content block.
    Text,
    Base64,
    Data,
}

#[derive(Clone, Copy)]
struct Place {
    zone: Zone,
    position: Position,
    /// The name of the member that it is, or is in a list of.
    name: (u32, u32),
    level: Level,
}

/// How near a value is to `$`. See [`Selector::select_loosely`](crate::Selector::select_loosely).
#[derive(Clone, Copy, PartialEq)]
enum Level {
    /// It is `$`, or may stand for it.
    Root,
    Member,
    Other,
}

pub(super) struct Declared {
    pub range: Range<usize>,
    pub name: Range<usize>,
    pub kind: usize,
}

#[derive(Default)]
pub(super) struct Reading {
    /// Every key, string and number that is data and is not declared, if the view was asked for.
    pub view: Option<View>,
    pub declared: Vec<Declared>,
    /// Numbers, and declared booleans: a handle in their place needs quotation marks.
    pub bare: Vec<Range<usize>>,
    /// The places in the view of the text blocks, and of binary content.
    pub texts: Vec<Range<usize>>,
    pub blobs: Vec<Range<usize>>,
    /// The same of the strings that are `$` or its members. Such a one may only wrap a text block.
    pub outermost: Vec<Range<usize>>,
    pub is_structured: bool,
    /// None if it has no list of content blocks.
    pub blocks: Option<usize>,
}

impl Reading {
    /// None if it is not JSON.
    pub fn of_message(json: &[u8], zone: Zone, masks: &Masks) -> Option<Self> {
        u32::try_from(json.len()).ok()?;
        let reading = Self { view: Some(View::with_capacity(json.len())), ..Self::default() };
        reading.read(
            json,
            0,
            Place { zone, position: Position::default(), name: (0, 0), level: Level::Other },
            masks,
        )
    }

    /// Of the JSON at `range` of `text`, as `$`. Its places are places in `text`.
    pub fn of_text(text: &[u8], range: Range<usize>, masks: &Masks) -> Option<Self> {
        let json = text[range.clone()].strip_prefix("\u{feff}".as_bytes()).unwrap_or(&text[range.clone()]);
        json.trim_ascii_start().first().filter(|first| b"{[".contains(first))?;
        let place = Place { zone: Zone::Data, position: masks.start(), name: (0, 0), level: Level::Root };
        Self::default().read(&text[..range.end], range.end - json.len(), place, masks)
    }

    fn read(self, text: &[u8], offset: usize, place: Place, masks: &Masks) -> Option<Self> {
        let mut reader = Reader { jiter: parser(&text[offset..]), text, offset, masks, reading: self };
        let first = reader.jiter.peek().ok()?;
        reader.value(first, place, 0)?;
        reader.jiter.finish().ok().map(|()| reader.reading)
    }
}

fn parser(json: &[u8]) -> Jiter<'_> {
    Jiter::new(json).with_allow_inf_nan()
}

struct Reader<'a> {
    jiter: Jiter<'a>,
    text: &'a [u8],
    /// Where in `text` the JSON starts.
    offset: usize,
    masks: &'a Masks,
    reading: Reading,
}

impl Reader<'_> {
    fn value(&mut self, peek: Peek, mut place: Place, depth: usize) -> Option<()> {
        let (text, start) = (self.text, self.offset + self.jiter.current_index());
        let locate = |key: &[u8]| {
            let start = key.as_ptr().addr() - text.as_ptr().addr();
            start..start + key.len()
        };
        match peek {
            Peek::Object | Peek::Array if depth == MAX_DEPTH => return None,
            Peek::Object => {
                if place.level == Level::Root {
                    place.position = place.position.or(self.masks.in_item());
                }
                let mut next = self.jiter.next_object_bytes().ok()?.map(locate);
                while let Some(key) = next {
                    let peek = self.jiter.peek().ok()?;
                    let member = self.member(place, key, peek);
                    self.value(peek, member, depth + 1)?;
                    next = self.jiter.next_key_bytes().ok()?.map(locate);
                }
            }
            Peek::Array => {
                let (mut next, mut index) = (self.jiter.known_array().ok()?, 0);
                while let Some(peek) = next {
                    let position = self.masks.advance(place.position, |test| *test == Test::Index(index));
                    let item = match place.level {
                        Level::Root => Place { position: position.or(self.masks.start()), ..place },
                        _ => Place { position, level: Level::Other, ..place },
                    };
                    self.value(peek, item, depth + 1)?;
                    (next, index) = (self.jiter.array_step().ok()?, index + 1);
                }
                if place.zone == Zone::Protocol {
                    *self.reading.blocks.get_or_insert(0) += index;
                }
            }
            // Most of a message's bytes. Copying them finds their end, so the parser is started again there.
            Peek::String
                if place.zone != Zone::Fixed
                    && place.position.kind.is_none()
                    && let Some(view) = &mut self.reading.view =>
            {
                let (placed, end) = view.push_until_quote(text, start + 1..text.len(), Escape::Json);
                (self.jiter, self.offset) = (parser(text.get(end + 1..)?), end + 1);
                self.note(place, placed);
            }
            Peek::String => {
                let range = locate(self.jiter.known_bytes().ok()?);
                self.leaf(place, range);
            }
            _ => {
                self.jiter.known_skip(peek).ok()?;
                let range = start..self.offset + self.jiter.current_index();
                let is_declared = place.position.kind.is_some() && peek != Peek::Null;
                if is_declared || peek.is_num() && place.zone != Zone::Fixed {
                    self.reading.bare.push(range.clone());
                    self.leaf(place, range);
                }
            }
        }
        Some(())
    }

    fn member(&mut self, parent: Place, key: Range<usize>, value: Peek) -> Place {
        let span = (key.start as u32, key.end as u32);
        let mut level = if parent.level == Level::Root { Level::Member } else { Level::Other };
        if parent.zone == Zone::Data && parent.position.is_at_end() && parent.level != Level::Root {
            return Place { zone: self.data(key), name: span, level, ..parent };
        }
        let name = unescaped(&self.text[key.clone()]);
        let is_named = |test: &Test| matches!(test, Test::Name(wanted) if wanted.as_bytes() == &*name);
        let mut position = self.masks.advance(parent.position, is_named);
        if parent.level == Level::Root && *name == *WRAPPER.as_bytes() {
            (position, level) = (position.or(self.masks.start()), Level::Root);
        }
        let zone = match &*name {
            _ if parent.zone == Zone::Fixed => Zone::Fixed,
            _ if !matches!(parent.zone, Zone::Top | Zone::Protocol) => self.data(key),
            b"structuredContent" if parent.zone == Zone::Top => {
                self.reading.is_structured = value != Peek::Null;
                (position, level) = (self.masks.start(), Level::Root);
                Zone::Data
            }
            b"content" | b"contents" | b"messages" | b"resource" | b"completion" => Zone::Protocol,
            b"text" => Zone::Text,
            b"blob" => Zone::Base64,
            // An image or a sound. At the top it is an error's, or a log's.
            b"data" if parent.zone == Zone::Protocol => Zone::Fixed,
            b"type" | b"mimeType" | b"role" | b"annotations" | b"resultType" | b"cacheScope" | b"level"
            | b"mode" => Zone::Fixed,
            b"code" | b"progress" | b"total" | b"size" | b"ttlMs" | b"maxTokens" if value.is_num() => {
                Zone::Fixed
            }
            b"isError" | b"_meta" | b"data" | b"message" | b"name" | b"title" | b"description" | b"uri"
            | b"values" => Zone::Data,
            _ => self.data(key),
        };
        Place { zone, position, name: span, level }
    }

    /// For a key that is not MCP's, and so may itself be a value to mask.
    fn data(&mut self, key: Range<usize>) -> Zone {
        if let Some(view) = &mut self.reading.view {
            view.push(self.text, key, Escape::Json);
        }
        Zone::Data
    }

    fn leaf(&mut self, Place { zone, position, name, .. }: Place, range: Range<usize>) {
        match (position.kind, &mut self.reading.view) {
            _ if range.is_empty() || zone == Zone::Fixed => {}
            (Some(kind), _) => self.reading.declared.push(Declared {
                range,
                name: name.0 as usize..name.1 as usize,
                kind: kind.into(),
            }),
            (None, Some(view)) => drop(view.push(self.text, range, Escape::Json)),
            (None, None) => {}
        }
    }

    /// For a string that now stands there in the view.
    fn note(&mut self, place: Place, placed: Range<usize>) {
        match place.zone {
            _ if placed.is_empty() => {}
            Zone::Text => self.reading.texts.push(placed),
            Zone::Base64 => self.reading.blobs.push(placed),
            _ if place.level != Level::Other => self.reading.outermost.push(placed),
            _ => {}
        }
    }
}
