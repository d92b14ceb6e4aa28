//! Finds any of very many values in a text.
//!
//! An automaton would have to be built again for each new value. Here a value costs one insertion, and
//! three bytes of text one test of a Bloom filter, whatever the number of values.

use std::{collections::BTreeSet, ops::Range};

use foldhash::{HashMap, HashSet};

use super::{Withheld, vault::ValueId};

/// A value of this many bytes is found anywhere, by that many at its head. A shorter one is found only as
/// a whole word, since it would turn up inside others by chance.
pub(super) const HEAD: usize = 6;
/// A head holds this many runs of four bytes, so only one place in that many needs looking at.
const STRIDE: usize = HEAD - 3;
/// In a set of lengths, bit `n` is for `HEAD + n`, and this one for all that are longer.
const LONGER: usize = 63;
/// Text can be made to resemble many values at every byte. It may cost this many times its length.
const MAX_EFFORT: usize = 256;

#[derive(Default)]
pub(super) struct Index {
    /// Over the heads, and over each four bytes of them. It has a word for each head.
    filter: Vec<u64>,
    /// By head.
    lengths: HashMap<u64, u64>,
    longer: HashMap<u64, BTreeSet<usize>>,
    /// The two ends and the length of each of those, which is cheaper to test than the whole.
    outlines: HashSet<(u64, u64, usize)>,
    /// By first byte, the lengths of the short values. Empty while there are none.
    short: Vec<u8>,
}

impl Index {
    pub fn insert(&mut self, value: &[u8]) {
        if value.len() < HEAD {
            self.short.resize(256, 0);
            return value
                .first()
                .into_iter()
                .for_each(|&first| self.short[first as usize] |= 1 << value.len());
        }
        let (head, bit) = (head_of(value), (value.len() - HEAD).min(LONGER));
        *self.lengths.entry(head).or_default() |= 1 << bit;
        if bit == LONGER {
            self.longer.entry(head).or_default().insert(value.len());
            self.outlines.insert(outline(value));
        }
        if self.lengths.len() <= self.filter.len() {
            return note(&mut self.filter, head);
        }
        self.filter = vec![0; self.lengths.len().next_power_of_two().max(512)];
        self.lengths.keys().for_each(|&head| note(&mut self.filter, head));
    }

    pub fn scan(
        &self,
        text: &[u8],
        find: impl Fn(&[u8]) -> Option<ValueId>,
        mut take: impl FnMut(Range<usize>, ValueId) -> bool,
    ) -> Result<(), Withheld> {
        let mut offer = |range: Range<usize>| find(&text[range.clone()]).is_some_and(|id| take(range, id));
        let (mut from, mut effort) = (STRIDE - 1, 0);
        while let Some(suspect) = self.next_suspect(text, from) {
            for at in (suspect + 1 - STRIDE..=suspect).filter(|at| at + HEAD <= text.len()) {
                effort += self.offer_at(text, at, &mut offer);
            }
            if effort > MAX_EFFORT * (text.len() + 4096) {
                return Err(Withheld::TooCostly);
            }
            from = suspect + STRIDE;
        }
        if !self.short.is_empty() {
            self.scan_short(text, offer);
        }
        Ok(())
    }

    /// The next place, in strides from `at`, whose four bytes may be part of a head.
    fn next_suspect(&self, text: &[u8], mut at: usize) -> Option<usize> {
        let filter = Some(&self.filter[..]).filter(|filter| !filter.is_empty())?;
        while !may_hold(filter, u32::from_le_bytes(*text.get(at..)?.first_chunk()?).into()) {
            at += STRIDE;
        }
        Some(at)
    }

    /// Offers what may be a value that starts here, longest first. Returns roughly how many bytes that compared.
    #[inline]
    fn offer_at(&self, text: &[u8], at: usize, offer: &mut impl FnMut(Range<usize>) -> bool) -> usize {
        let (head, mut effort) = (head_of(&text[at..]), 0);
        let mut lengths =
            if may_hold(&self.filter, head) { self.lengths.get(&head).copied().unwrap_or(0) } else { 0 };
        while let Some(bit) = lengths.checked_ilog2().map(|bit| bit as usize) {
            let is_taken = if bit == LONGER {
                self.longer[&head].range(..=text.len() - at).rev().any(|&len| {
                    let is_alike = self.outlines.contains(&outline(&text[at..at + len]));
                    effort += if is_alike { len } else { 16 };
                    is_alike && offer(at..at + len)
                })
            } else {
                effort += HEAD + bit;
                at + HEAD + bit <= text.len() && offer(at..at + HEAD + bit)
            };
            lengths = if is_taken { 0 } else { lengths ^ 1 << bit };
        }
        effort
    }

    fn scan_short(&self, text: &[u8], mut offer: impl FnMut(Range<usize>) -> bool) {
        let joins = |at: usize| {
            at > 0 && text.get(at - 1..=at).is_some_and(|two| two.iter().all(u8::is_ascii_alphanumeric))
        };
        for (at, &first) in text.iter().enumerate() {
            let lengths = self.short[first as usize];
            if lengths != 0 && !joins(at) {
                let fits =
                    |&len: &usize| lengths & 1 << len != 0 && at + len <= text.len() && !joins(at + len);
                (1..HEAD).rev().filter(fits).any(|len| offer(at..at + len));
            }
        }
    }
}

#[inline]
fn head_of(bytes: &[u8]) -> u64 {
    let mut word = [0; 8];
    word[..HEAD].copy_from_slice(&bytes[..HEAD]);
    u64::from_le_bytes(word)
}

fn outline(value: &[u8]) -> (u64, u64, usize) {
    (head_of(value), head_of(&value[value.len() - HEAD..]), value.len())
}

fn note(filter: &mut [u64], head: u64) {
    for key in (0..STRIDE).map(|skipped| head >> (8 * skipped) & 0xffff_ffff).chain([head]) {
        let (word, bits) = place(key, filter.len());
        filter[word] |= bits;
    }
}

#[inline]
fn may_hold(filter: &[u64], key: u64) -> bool {
    let (word, bits) = place(key, filter.len());
    filter[word] & bits == bits
}

/// A word of a filter whose size is a power of two, and two bits in it.
#[inline]
fn place(key: u64, words: usize) -> (usize, u64) {
    let hash = key.wrapping_mul(0x9e37_79b9_7f4a_7c15);
    ((hash >> 32) as usize & (words - 1), 1 << (hash >> 58) | 1 << (hash >> 52 & 63))
}
