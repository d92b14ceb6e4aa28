//! Checks a whole log in one pass.

use std::borrow::Cow;

use serde::Deserialize;

use crate::{
    Checkpoint, CheckpointError, Frontier, Hash, Payload, PublicKey, Record, SeqSet, SignedCheckpoint,
};

/// Why a log does not verify.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum Broken {
    #[error("record {seq} is not a record: {cause}")]
    Unreadable { seq: u64, cause: String },
    #[error("expected record {expected} but found record {found}: records were removed, added or reordered")]
    Order { expected: u64, found: u64 },
    #[error("the payload of record {seq} is not the one that was recorded")]
    Payload { seq: u64 },
    #[error("the payload of record {seq} is missing, and no record says that it was erased")]
    Unaccounted { seq: u64 },
    #[error("record {seq} was altered")]
    Leaf { seq: u64 },
    #[error("the log has {found} records, but its checkpoint signs {signed}")]
    Size { found: u64, signed: u64 },
    #[error("the records do not match the signed checkpoint: at least one was altered")]
    Root,
    #[error("the earlier checkpoint signs {signed} records, but the log has only {found}: it was truncated")]
    Truncated { found: u64, signed: u64 },
    #[error(
        "the first {size} records are not those that the earlier checkpoint signs: the log was rewritten"
    )]
    Rewritten { size: u64 },
    #[error("the receipt's proof does not lead from record {seq} to its checkpoint")]
    Receipt { seq: u64 },
    #[error(
        "the last {records} records are covered by no checkpoint, and were not written with this log's key"
    )]
    Unsigned { records: u64 },
    #[error("the first line is not the header of an export of this log")]
    Header,
    #[error("this export has format {0}, which this version cannot read; upgrade sayso")]
    Format(u64),
    #[error("the file ends after {records} records with no checkpoint: it is incomplete, or was cut short")]
    Unfinished { records: u64 },
    #[error("there are lines after the final checkpoint")]
    Trailing,
    #[error(transparent)]
    Checkpoint(#[from] CheckpointError),
}

/// A log that verified.
#[derive(Debug, PartialEq, Eq)]
pub struct Verified {
    pub checkpoint: Checkpoint,
    /// How many records an earlier checkpoint vouches for. Beyond it, a cut tail would not show.
    pub extends: Option<u64>,
    /// How many of its payloads were erased.
    pub erased: u64,
}

/// Takes a log's records in order, then its checkpoint.
pub struct Verifier {
    key: PublicKey,
    tree: Frontier,
    earlier: Option<Checkpoint>,
    /// Those whose payload is missing, until a later record says that it erased it.
    unaccounted: SeqSet,
    erased: u64,
}

/// All that is asked of a leaf, so that kinds of record added later still verify.
#[derive(Deserialize)]
struct Links<'a> {
    seq: u64,
    payload: Option<Hash>,
    #[serde(borrow, default)]
    kind: Cow<'a, str>,
}

/// The payload of a record of the kind `erase`.
#[derive(Deserialize)]
struct Erasure {
    records: Vec<u64>,
}

impl Verifier {
    /// `earlier` is a checkpoint kept elsewhere, already opened, which the log must extend.
    pub fn new(key: PublicKey, earlier: Option<Checkpoint>) -> Self {
        Self { key, tree: Frontier::default(), earlier, unaccounted: SeqSet::default(), erased: 0 }
    }

    pub fn origin(&self) -> &str {
        self.key.name()
    }

    /// How many records have passed.
    pub fn records(&self) -> u64 {
        self.tree.size()
    }

    pub fn push(&mut self, record: &Record<&str>) -> Result<(), Broken> {
        let seq = self.tree.size();
        let unreadable = |error: serde_json::Error| Broken::Unreadable { seq, cause: error.to_string() };
        let links: Links<'_> = serde_json::from_str(record.leaf).map_err(unreadable)?;
        if links.seq != seq {
            return Err(Broken::Order { expected: seq, found: links.seq });
        }
        if self.tree.push(Hash::of_leaf(record.leaf)) != record.peak {
            return Err(Broken::Leaf { seq });
        }
        match &record.payload {
            None if links.payload.is_some() => {
                self.unaccounted.insert(seq);
                self.erased += 1;
            }
            payload if links.payload != payload.as_ref().map(Payload::digest) => {
                return Err(Broken::Payload { seq });
            }
            Some(payload) if links.kind == "erase" => {
                let Erasure { records } = serde_json::from_str(payload.json).map_err(unreadable)?;
                records.into_iter().for_each(|seq| self.unaccounted.remove(seq));
            }
            _ => {}
        }
        match &self.earlier {
            Some(earlier) if earlier.size == self.tree.size() && earlier.root != self.tree.root() => {
                Err(Broken::Rewritten { size: earlier.size })
            }
            _ => Ok(()),
        }
    }

    /// The root of the records that have passed.
    pub fn root(&self) -> Hash {
        self.tree.root()
    }

    /// Holds the records so far against their checkpoint.
    pub fn finish(&self, checkpoint: &SignedCheckpoint) -> Result<Verified, Broken> {
        let found = self.tree.size();
        let extends = self.earlier.as_ref().map(|earlier| earlier.size);
        if let Some(signed) = extends.filter(|&signed| signed > found) {
            return Err(Broken::Truncated { found, signed });
        }
        let checkpoint = checkpoint.open(&self.key)?.clone();
        if checkpoint.size != found {
            return Err(Broken::Size { found, signed: checkpoint.size });
        }
        if checkpoint.root != self.tree.root() {
            return Err(Broken::Root);
        }
        self.check_erasures().map(|()| Verified { checkpoint, extends, erased: self.erased })
    }

    /// Whether each payload that is missing so far was erased on the record.
    pub fn check_erasures(&self) -> Result<(), Broken> {
        self.unaccounted.first().map_or(Ok(()), |seq| Err(Broken::Unaccounted { seq }))
    }
}
