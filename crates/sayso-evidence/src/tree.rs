//! The right edge of the Merkle tree, which is all that appending needs.

use crate::Hash;

/// The roots of the complete subtrees that make up a tree, largest first.
///
/// A record's *peak* is the root of the largest complete subtree that ends with it. Each entry of a
/// frontier is some record's peak, so a log that stores one peak a record needs no other tree node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Frontier {
    size: u64,
    peaks: Vec<Hash>,
}

impl Frontier {
    /// Rebuilds the frontier of the first `size` records from at most 64 of their peaks.
    pub fn restore<E>(size: u64, peak_of: impl FnMut(u64) -> Result<Hash, E>) -> Result<Self, E> {
        Ok(Self { size, peaks: last_records(size).map(peak_of).collect::<Result<_, _>>()? })
    }

    pub fn size(&self) -> u64 {
        self.size
    }

    /// Adds a leaf and returns its peak.
    pub fn push(&mut self, leaf: Hash) -> Hash {
        let kept = self.peaks.len() - self.size.trailing_ones() as usize;
        let peak = self.peaks.drain(kept..).rev().fold(leaf, |right, left| Hash::of_children(&left, &right));
        self.peaks.push(peak);
        self.size += 1;
        peak
    }

    pub fn root(&self) -> Hash {
        let root = self.peaks.iter().rev().copied().reduce(|right, left| Hash::of_children(&left, &right));
        root.unwrap_or_else(|| Hash::of(&[]))
    }

    /// The peak of record `seq`, if it is part of this frontier.
    pub fn peak(&self, seq: u64) -> Option<Hash> {
        last_records(self.size).position(|last| last == seq).map(|at| self.peaks[at])
    }
}

/// The last record of each complete subtree in a tree of `size`.
fn last_records(size: u64) -> impl Iterator<Item = u64> {
    let bits = u64::BITS - size.leading_zeros();
    (0..bits).rev().filter(move |bit| size >> bit & 1 == 1).map(move |bit| (size >> bit << bit) - 1)
}
