//! What a commit added to the tree.

use sayso_evidence::{
    Frontier, Hash, Receipt, SignedCheckpoint,
    proof::{self, Nodes},
};

/// Enough to make a receipt for any of a commit's records without reading the store.
#[derive(Debug)]
pub struct Batch {
    pub(crate) before: Frontier,
    pub(crate) added: Vec<Added>,
    pub(crate) checkpoint: Option<SignedCheckpoint>,
}

#[derive(Debug)]
pub(crate) struct Added {
    pub leaf: String,
    pub hash: Hash,
    pub peak: Hash,
}

impl Batch {
    /// None unless the commit was synced and added this record.
    pub fn receipt(&self, seq: u64) -> Option<Receipt> {
        let (checkpoint, leaf) = (self.checkpoint.clone()?, self.added(seq)?.leaf.clone());
        Some(Receipt {
            seq,
            leaf,
            proof: proof::inclusion(self, seq, checkpoint.unverified().size).ok()?,
            checkpoint,
        })
    }

    fn added(&self, seq: u64) -> Option<&Added> {
        self.added.get(usize::try_from(seq.checked_sub(self.before.size())?).ok()?)
    }
}

impl Nodes for Batch {
    type Error = ();

    fn leaf(&self, seq: u64) -> Result<Hash, ()> {
        self.added(seq).map(|added| added.hash).ok_or(())
    }

    fn peak(&self, seq: u64) -> Result<Hash, ()> {
        self.added(seq).map(|added| added.peak).or_else(|| self.before.peak(seq)).ok_or(())
    }
}
