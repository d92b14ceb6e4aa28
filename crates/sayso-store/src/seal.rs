//! The mark that each commit leaves on its last record.

use sayso_evidence::{Checkpoint, Hash, PublicKey, SignedCheckpoint, Signer};

/// No writer extends a tree whose head it cannot authenticate. Otherwise records added with
/// nothing but access to the database would be signed for by the next commit.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Seal {
    /// A checkpoint's signature, on a synced commit.
    Signed(Vec<u8>),
    /// A keyed digest, on one that is not synced. A signature there would fork the log in public if
    /// a power cut then took the records.
    Pending(Hash),
}

impl Seal {
    pub(crate) fn pending(signer: &Signer, size: u64, root: Hash) -> Self {
        Self::Pending(signer.mac("tree head", &[&size.to_be_bytes()[..], &root.0].concat()))
    }

    /// The checkpoint that this seal claims, unchecked.
    pub(crate) fn checkpoint(&self, key: &PublicKey, size: u64, root: Hash) -> Option<SignedCheckpoint> {
        let Self::Signed(signature) = self else { return None };
        Some(SignedCheckpoint::new(Checkpoint { origin: key.name().to_owned(), size, root }, key, signature))
    }

    pub(crate) fn vouches_for(&self, signer: &Signer, size: u64, root: Hash) -> bool {
        match self {
            // Ed25519 is deterministic, and signing is several times faster than verifying.
            Self::Signed(signature) => signer.sign(size, root).signature() == signature,
            Self::Pending(_) => *self == Self::pending(signer, size, root),
        }
    }

    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Signed(signature) => signature,
            Self::Pending(mac) => &mac.0,
        }
    }

    /// The length tells the two apart.
    pub fn from_bytes(bytes: Vec<u8>) -> Self {
        bytes.try_into().map_or_else(Self::Signed, |mac| Self::Pending(Hash(mac)))
    }
}
