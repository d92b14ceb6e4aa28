//! Text with one layer of escapes taken off, and the way back to where each byte came from.

use std::{borrow::Cow, cell::Cell, ops::Range};

use memchr::{memchr, memchr3, memrchr3};
use serde::Serialize;

use super::{
    Masks,
    reading::{Reading, Zone},
};

/// Between the pieces of a view. It is in no UTF-8 text, so nothing is ever found across it.
pub(super) const GAP: u8 = 0xff;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Escape {
    Json = b'\\' as isize,
    Percent = b'%' as isize,
}

#[derive(Default)]
pub(super) struct View {
    pub text: Vec<u8>,
    /// Places in `text` with the same places in its source. From each to the next, the two run alike.
    marks: Vec<(u32, u32)>,
}

impl View {
    pub fn with_capacity(bytes: usize) -> Self {
        Self { text: Vec::with_capacity(bytes + 8), marks: Vec::with_capacity(bytes / 8) }
    }

    /// Adds a piece of the source, decoded, and returns where it now stands.
    #[inline]
    pub fn push(&mut self, source: &[u8], range: Range<usize>, escape: Escape) -> Range<usize> {
        self.push_until_quote(source, range, escape).0
    }

    /// It stops early at a bare quotation mark, and also returns where in the source it stopped.
    #[inline(always)]
    pub fn push_until_quote(
        &mut self,
        source: &[u8],
        range: Range<usize>,
        escape: Escape,
    ) -> (Range<usize>, usize) {
        let (start, mut from) = (self.text.len(), range.start);
        let quote = if escape == Escape::Json { b'"' } else { escape as u8 };
        self.marks.push((start as u32, from as u32));
        // In JSON the next escape or end is a few bytes on, and a call to search or copy costs more than
        // that. So eight bytes are copied at a time, and those past it are taken back.
        while from < range.end {
            let word = word_at(source, from);
            let plain = position_in(word, [escape as u8, quote]).min(range.end - from);
            self.text.extend_from_slice(&word);
            self.text.truncate(self.text.len() - (word.len() - plain));
            from += plain;
            if plain < word.len() && from < range.end {
                if source[from] != escape as u8 {
                    break;
                }
                from += decode(&source[from..range.end], escape, &mut self.text).unwrap_or_else(|| {
                    self.text.push(escape as u8);
                    1
                });
                self.marks.push((self.text.len() as u32, from as u32));
            }
        }
        self.text.push(GAP);
        (start..self.text.len() - 1, from)
    }

    /// The stretches of this text that hold such escapes, decoded. None if there are none. An escaped
    /// copy of a value holds no bare quotation mark or line break, so a stretch ends at those.
    pub fn inner(&self, escape: Escape) -> Option<Self> {
        let (text, mut inner, mut from, mut scratch) = (&self.text[..], Self::default(), 0, Vec::new());
        let mut floor = 0;
        while let Some(at) = memchr(escape as u8, &text[from..]).map(|at| from + at) {
            scratch.clear();
            from = at + 1;
            if decode(&text[at..], escape, &mut scratch).is_none() {
                continue;
            }
            let start =
                memrchr3(b'"', b'\n', GAP, &text[floor..at]).map_or(floor, |before| floor + before + 1);
            let end = loop {
                match memchr3(b'"', b'\n', GAP, &text[from..]).map(|next| from + next) {
                    Some(next) if text[next] == b'"' && Backslashes::default().escape(text, next) => {
                        from = next + 1
                    }
                    next => break next.unwrap_or(text.len()),
                }
            };
            inner.push(text, start..end, escape);
            (from, floor) = (end, end);
        }
        Some(inner).filter(|inner| !inner.text.is_empty())
    }

    /// Turns places in this text into places in its source. It is quickest when they come in order.
    pub fn origins(&self) -> impl FnMut(u32) -> u32 {
        let mut mark = 0;
        move |at| {
            while self.marks.get(mark + 1).is_some_and(|next| next.0 <= at) {
                mark += 1;
            }
            while self.marks[mark].0 > at {
                mark -= 1;
            }
            self.marks[mark].1 + (at - self.marks[mark].0)
        }
    }
}

/// The content of a JSON string.
#[inline]
pub(super) fn unescaped(string: &[u8]) -> Cow<'_, [u8]> {
    if !string.contains(&b'\\') {
        return string.into();
    }
    let mut view = View::default();
    let range = view.push(string, 0..string.len(), Escape::Json);
    view.text.truncate(range.end);
    view.text.into()
}

/// Remembers the last run of them in one text, so that many places in a long run cost one walk.
#[derive(Default)]
pub(super) struct Backslashes(Cell<(usize, usize)>);

impl Backslashes {
    /// Whether an odd number comes right before this place.
    #[inline]
    pub fn escape(&self, text: &[u8], at: usize) -> bool {
        let is_one = |byte: &&u8| **byte == b'\\';
        if !text[..at].ends_with(b"\\") {
            return false;
        }
        if !(self.0.get().0 < at && at <= self.0.get().1) {
            let before = text[..at].iter().rev().take_while(is_one).count();
            self.0.set((at - before, at + text[at..].iter().take_while(is_one).count()));
        }
        (at - self.0.get().0) % 2 == 1
    }
}

/// Eight bytes from a place, filled up with zeros at the end of the text.
#[inline]
fn word_at(text: &[u8], at: usize) -> [u8; 8] {
    let padded = || std::array::from_fn(|offset| text.get(at + offset).copied().unwrap_or(0));
    text[at..].first_chunk().copied().unwrap_or_else(padded)
}

/// Of the first that is either. Eight if there is none.
#[inline]
fn position_in(word: [u8; 8], wanted: [u8; 2]) -> usize {
    let [one, other] = wanted.map(|byte| {
        let zero_where_found = u64::from_le_bytes(word) ^ u64::from_le_bytes([byte; 8]);
        zero_where_found.wrapping_sub(u64::from_le_bytes([1; 8])) & !zero_where_found
    });
    ((one | other) & u64::from_le_bytes([0x80; 8])).trailing_zeros() as usize / 8
}

/// Decodes the escape that `text` starts with, and returns its length. None if it is not one.
#[inline(always)]
fn decode(text: &[u8], escape: Escape, out: &mut Vec<u8>) -> Option<usize> {
    let hex = |range: Range<usize>| {
        text.get(range)?
            .iter()
            .try_fold(0u16, |sum, &digit| Some(sum << 4 | char::from(digit).to_digit(16)? as u16))
    };
    let (byte, len) = match (escape, *text.get(1)?) {
        (Escape::Percent, _) => (hex(1..3)? as u8, 3),
        (_, byte @ (b'"' | b'\\' | b'/' | b'\'')) => (byte, 2),
        (_, b'n') => (b'\n', 2),
        (_, b'r') => (b'\r', 2),
        (_, b't') => (b'\t', 2),
        (_, b'b') => (8, 2),
        (_, b'f') => (12, 2),
        (_, b'u') => {
            let second = hex(8..12).filter(|_| text[6..].starts_with(b"\\u"));
            let decoded = char::decode_utf16([hex(2..6)?].into_iter().chain(second)).next()?.ok()?;
            out.extend_from_slice(decoded.encode_utf8(&mut [0; 4]).as_bytes());
            return Some(6 * decoded.len_utf16());
        }
        _ => return None,
    };
    out.push(byte);
    Some(len)
}

/// A view, and all that lie inside it.
pub(super) struct Layers(pub Vec<Layer>);

pub(super) struct Layer {
    pub view: View,
    /// The layer that is its source, which comes before it. The first one's is the message.
    pub source: usize,
}

impl Layers {
    /// JSON inside a message's strings, to this depth. At each, a URL may be encoded this many times.
    const JSON_DEPTH: usize = 6;
    const PERCENT_DEPTH: usize = 2;

    pub fn of(view: View) -> Self {
        let mut layers = Self(vec![Layer { view, source: 0 }]);
        layers.peel(0, Escape::Json, Self::JSON_DEPTH);
        (0..layers.0.len()).for_each(|at| layers.peel(at, Escape::Percent, Self::PERCENT_DEPTH));
        layers
    }

    /// Of every key, string and number in some data.
    pub fn of_data(data: &impl Serialize) -> Option<Self> {
        let json = serde_json::to_vec(data).ok()?;
        Reading::of_message(&json, Zone::Data, &Masks::default())?.view.map(Self::of)
    }

    fn peel(&mut self, mut source: usize, escape: Escape, depth: usize) {
        for _ in 0..depth {
            let Some(view) = self.0[source].view.inner(escape) else { return };
            self.0.push(Layer { view, source });
            source = self.0.len() - 1;
        }
    }

    pub fn texts(&self) -> impl Iterator<Item = &[u8]> {
        self.0.iter().map(|layer| &layer.view.text[..])
    }
}
