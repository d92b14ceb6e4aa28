//! Finds any of very many values in a text.
//!
//! An automaton would have to be built again for each new value. Here a value costs one insertion, and
//! a byte of text one test of a Bloom filter, whatever the number of values.

use std::{collections::BTreeSet, ops::Range};

use foldhash::HashMap;

use super::{Withheld, vault::ValueId};

/// A value of this many bytes is found anywhere. A shorter one is found only as a whole word, since
/// it would turn up inside others by chance.
pub(super) const WINDOW: usize = 6;
/// In a set of lengths, bit `n` is for `WINDOW + n`, and this one for all that are longer.
const LONGER: usize = 63;
/// Text can be made to resemble many values at every byte. It may cost this many times its length.
const MAX_EFFORT: usize = 256;

#[derive(Default)]
pub(super) struct Index {
    /// Over each value's first bytes, and over those with its length and its last bytes.
    filter: Vec<u64>,
    /// By a value's first bytes.
    lengths: HashMap<u64, u64>,
    longer: HashMap<u64, BTreeSet<usize>>,
    /// By first byte, the lengths of the short values. Empty while there are none.
    short: Vec<u8>,
}

impl Index {
    /// `all` is every value, with this one.
    pub fn insert<'a>(&mut self, value: &[u8], all: impl ExactSizeIterator<Item = &'a [u8]>) {
        if value.len() < WINDOW {
            self.short.resize(256, 0);
            return value
                .first()
                .into_iter()
                .for_each(|&first| self.short[first as usize] |= 1 << value.len());
        }
        let (head, bit) = (window(value), (value.len() - WINDOW).min(LONGER));
        *self.lengths.entry(head).or_default() |= 1 << bit;
        if bit == LONGER {
            self.longer.entry(head).or_default().insert(value.len());
        }
        if all.len() <= self.filter.len() * 2 {
            return self.note(value);
        }
        self.filter = vec![0; all.len().next_power_of_two().max(512)];
        all.filter(|value| value.len() >= WINDOW).for_each(|value| self.note(value));
    }

    fn note(&mut self, value: &[u8]) {
        for key in [window(value), outline(value)] {
            let (word, bits) = place(key, self.filter.len());
            self.filter[word] |= bits;
        }
    }

    #[inline]
    fn may_hold(&self, key: u64) -> bool {
        let (word, bits) = place(key, self.filter.len());
        self.filter[word] & bits == bits
    }

    pub fn scan(
        &self,
        text: &[u8],
        find: impl Fn(&[u8]) -> Option<ValueId>,
        mut take: impl FnMut(Range<usize>, ValueId) -> bool,
    ) -> Result<(), Withheld> {
        let mut offer = |range: Range<usize>| find(&text[range.clone()]).is_some_and(|id| take(range, id));
        let (mut from, mut effort) = (0, 0);
        while let Some((at, head)) = self.next_head(text, from) {
            let mut try_length = |len: usize| {
                let candidate = text.get(at..at + len).filter(|candidate| self.may_hold(outline(candidate)));
                effort += 4 + candidate.map_or(0, <[u8]>::len);
                candidate.is_some() && offer(at..at + len)
            };
            let mut lengths = self.lengths.get(&head).copied().unwrap_or(0);
            while let Some(bit) = lengths.checked_ilog2().map(|bit| bit as usize) {
                let is_taken = match bit {
                    LONGER => self.longer[&head].range(..=text.len() - at).rev().any(|&len| try_length(len)),
                    _ => try_length(WINDOW + bit),
                };
                lengths = if is_taken { 0 } else { lengths ^ 1 << bit };
            }
            if effort > MAX_EFFORT * (text.len() + 4096) {
                return Err(Withheld::TooCostly);
            }
            from = at + 1;
        }
        let joins = |at: usize| {
            at > 0 && text.get(at - 1..=at).is_some_and(|two| two.iter().all(u8::is_ascii_alphanumeric))
        };
        for (at, &first) in text.iter().enumerate().take(if self.short.is_empty() { 0 } else { usize::MAX }) {
            let lengths = self.short[first as usize];
            if lengths != 0 && !joins(at) {
                let fits =
                    |&len: &usize| lengths & 1 << len != 0 && at + len <= text.len() && !joins(at + len);
                (1..WINDOW).rev().filter(fits).any(|len| offer(at..at + len));
            }
        }
        Ok(())
    }

    /// The next place from `from` on whose bytes may start a value.
    fn next_head(&self, text: &[u8], from: usize) -> Option<(usize, u64)> {
        if self.filter.is_empty() {
            return None;
        }
        // Eight bytes are one load, which the last two places cannot have.
        let loads = text.get(from..)?.array_windows().map(|bytes| u64::from_le_bytes(*bytes) << 16 >> 16);
        let last = || {
            (text.len().saturating_sub(7).max(from)..(text.len() + 1).saturating_sub(WINDOW))
                .map(|at| (at, window(&text[at..])))
        };
        let may_start = |&(_, head): &(usize, u64)| self.may_hold(head);
        (from..).zip(loads).find(may_start).or_else(|| last().find(may_start))
    }
}

fn window(bytes: &[u8]) -> u64 {
    let mut word = [0; 8];
    word[..WINDOW].copy_from_slice(&bytes[..WINDOW]);
    u64::from_le_bytes(word)
}

fn outline(value: &[u8]) -> u64 {
    window(value).rotate_left(29) ^ window(&value[value.len() - WINDOW..]) ^ (value.len() as u64) << 48
}

/// A word of a filter whose size is a power of two, and two bits in it.
#[inline]
fn place(key: u64, words: usize) -> (usize, u64) {
    let hash = key.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((hash >> 32) as usize & (words - 1), 1 << (hash >> 58) | 1 << (hash >> 52 & 63))
}
