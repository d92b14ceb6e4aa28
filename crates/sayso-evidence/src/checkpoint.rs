//! Signed tree heads, as c2sp.org/tlog-checkpoint and c2sp.org/signed-note define them.

use std::{fmt, str::FromStr};

use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

use crate::{Hash, PublicKey};

const SIGNATURE_PREFIX: &str = "\u{2014} ";

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum CheckpointError {
    #[error("not a checkpoint: expected an origin, a size, a root hash, an empty line and a signature")]
    Malformed,
    #[error("the checkpoint is for the log `{found}`, but the key is for `{expected}`")]
    OtherLog { found: String, expected: String },
    #[error("the checkpoint has no valid signature from the key `{0}`")]
    BadSignature(String),
}

/// The claim that a log's first `size` records have this root.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Checkpoint {
    pub origin: String,
    pub size: u64,
    pub root: Hash,
}

impl fmt::Display for Checkpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n{}\n{}\n", self.origin, self.size, self.root)
    }
}

/// A checkpoint whose signatures have not been checked: [`open`](Self::open) does that.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SignedCheckpoint {
    checkpoint: Checkpoint,
    signatures: Vec<Signature>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
struct Signature {
    name: String,
    key_id: [u8; 4],
    bytes: Vec<u8>,
}

impl SignedCheckpoint {
    pub fn new(checkpoint: Checkpoint, key: &PublicKey, signature: &[u8]) -> Self {
        let signature =
            Signature { name: key.name().to_owned(), key_id: key.id(), bytes: signature.to_vec() };
        Self { checkpoint, signatures: vec![signature] }
    }

    /// The checkpoint, if `key` signed it. Other signatures, such as a witness's, are passed over.
    pub fn open(&self, key: &PublicKey) -> Result<&Checkpoint, CheckpointError> {
        if self.checkpoint.origin != key.name() {
            let (found, expected) = (self.checkpoint.origin.clone(), key.name().to_owned());
            return Err(CheckpointError::OtherLog { found, expected });
        }
        let ours = self.signatures.iter().find(|line| line.name == key.name() && line.key_id == key.id());
        match ours {
            Some(line) if key.accepts(&self.checkpoint.to_string(), &line.bytes) => Ok(&self.checkpoint),
            _ => Err(CheckpointError::BadSignature(key.name().to_owned())),
        }
    }

    /// What the checkpoint claims, whoever signed it.
    pub fn unverified(&self) -> &Checkpoint {
        &self.checkpoint
    }

    /// The log's own signature, which comes first.
    pub fn signature(&self) -> &[u8] {
        self.signatures.first().map_or(&[], |line| &line.bytes)
    }
}

impl fmt::Display for SignedCheckpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.checkpoint)?;
        self.signatures.iter().try_for_each(|Signature { name, key_id, bytes }| {
            writeln!(f, "{SIGNATURE_PREFIX}{name} {}", BASE64_STANDARD.encode([&key_id[..], bytes].concat()))
        })
    }
}

impl FromStr for SignedCheckpoint {
    type Err = CheckpointError;

    fn from_str(text: &str) -> Result<Self, CheckpointError> {
        parse(text).ok_or(CheckpointError::Malformed)
    }
}

fn parse(text: &str) -> Option<SignedCheckpoint> {
    let mut lines = text.trim_end().lines();
    let origin = lines.next()?.to_owned();
    let checkpoint =
        Checkpoint { origin, size: lines.next()?.parse().ok()?, root: lines.next()?.parse().ok()? };
    lines.next().filter(|line| line.is_empty())?;
    let signatures = lines.map(|line| {
        let (name, encoded) = line.strip_prefix(SIGNATURE_PREFIX)?.split_once(' ')?;
        let decoded = BASE64_STANDARD.decode(encoded).ok()?;
        let (key_id, bytes) = decoded.split_first_chunk()?;
        Some(Signature { name: name.to_owned(), key_id: *key_id, bytes: bytes.to_vec() })
    });
    Some(SignedCheckpoint { checkpoint, signatures: signatures.collect::<Option<_>>()? })
}

impl Serialize for SignedCheckpoint {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for SignedCheckpoint {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        String::deserialize(deserializer)?.parse().map_err(de::Error::custom)
    }
}
