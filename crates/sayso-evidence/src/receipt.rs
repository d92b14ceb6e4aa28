//! Proof that a log holds one record.

use serde::{Deserialize, Serialize};

use crate::{Broken, Checkpoint, Hash, PublicKey, SignedCheckpoint, proof};

/// A leaf, with its path to a signed checkpoint. It needs only the public key to check.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Receipt {
    pub seq: u64,
    /// The leaf's exact bytes. It is a string so that no JSON library reformats them.
    pub leaf: String,
    pub proof: Vec<Hash>,
    pub checkpoint: SignedCheckpoint,
}

impl Receipt {
    /// The checkpoint, if `key` signed it and it covers this leaf.
    pub fn open(&self, key: &PublicKey) -> Result<&Checkpoint, Broken> {
        let checkpoint = self.checkpoint.open(key)?;
        let root =
            proof::root_from_inclusion(Hash::of_leaf(&self.leaf), self.seq, checkpoint.size, &self.proof);
        if root == Some(checkpoint.root) { Ok(checkpoint) } else { Err(Broken::Receipt { seq: self.seq }) }
    }
}
