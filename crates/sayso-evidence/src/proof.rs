//! Inclusion and consistency proofs (RFC 6962 sections 2.1.1 and 2.1.2).

use std::ops::Range;

use crate::Hash;

/// Where the hashes of a log's records are kept.
pub trait Nodes {
    type Error;
    fn leaf(&self, seq: u64) -> Result<Hash, Self::Error>;
    /// See [`Frontier`](crate::Frontier).
    fn peak(&self, seq: u64) -> Result<Hash, Self::Error>;
}

/// Proves that record `seq` is in the tree of the first `size` records. Needs `seq < size`.
pub fn inclusion<N: Nodes>(nodes: &N, seq: u64, size: u64) -> Result<Vec<Hash>, N::Error> {
    siblings(seq, size).into_iter().map(|range| subtree(nodes, range)).collect()
}

/// Proves that the tree of `size` records extends the tree of `old`. Needs `old <= size`.
pub fn consistency<N: Nodes>(nodes: &N, old: u64, size: u64) -> Result<Vec<Hash>, N::Error> {
    if old == 0 {
        return Ok(Vec::new());
    }
    let mut ranges = Vec::new();
    let mut span = 0..size;
    while span.end != old {
        ranges.push(descend(&mut span, old - 1));
    }
    // The verifier already holds the old root, so it is left out.
    if span.start != 0 {
        ranges.push(span);
    }
    ranges.into_iter().rev().map(|range| subtree(nodes, range)).collect()
}

/// The root that an inclusion proof leads to, if it has the right length for `seq` and `size`.
pub fn root_from_inclusion(leaf: Hash, seq: u64, size: u64, proof: &[Hash]) -> Option<Hash> {
    let ranges = (seq < size).then(|| siblings(seq, size)).filter(|ranges| ranges.len() == proof.len())?;
    Some(ranges.iter().zip(proof).fold(leaf, |node, (range, sibling)| {
        if range.start > seq { Hash::of_children(&node, sibling) } else { Hash::of_children(sibling, &node) }
    }))
}

/// The subtrees beside the path from record `seq` up to the root.
fn siblings(seq: u64, size: u64) -> Vec<Range<u64>> {
    let mut ranges = Vec::new();
    let mut span = 0..size;
    while span.end - span.start > 1 {
        ranges.push(descend(&mut span, seq));
    }
    ranges.reverse();
    ranges
}

/// Narrows `span` to its child that holds `seq`, and returns the other child.
fn descend(span: &mut Range<u64>, seq: u64) -> Range<u64> {
    let (left, right) = children(span);
    let (inside, outside) = if seq < left.end { (left, right) } else { (right, left) };
    *span = inside;
    outside
}

fn children(span: &Range<u64>) -> (Range<u64>, Range<u64>) {
    let middle = span.start + (1 << (span.end - span.start - 1).ilog2());
    (span.start..middle, middle..span.end)
}

fn subtree<N: Nodes>(nodes: &N, span: Range<u64>) -> Result<Hash, N::Error> {
    let len = span.end - span.start;
    if len == 1 << span.end.trailing_zeros() {
        nodes.peak(span.end - 1)
    } else if len == 1 {
        nodes.leaf(span.start)
    } else {
        let (left, right) = children(&span);
        Ok(Hash::of_children(&subtree(nodes, left)?, &subtree(nodes, right)?))
    }
}
