//! One entry of the log.

use serde::{Deserialize, Serialize};

use crate::{Frontier, Hash};

/// Keeps a payload's digest from confirming a guess once the payload is gone.
pub type Salt = [u8; 16];

/// The part of a record that the tree covers: ids, verdicts, codes and the payload's digest.
///
/// The fields are in alphabetical order and hold only strings and small integers. For such values
/// compact JSON is the RFC 8785 form, so no canonicalising pass is needed. Keep it so.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Leaf {
    /// The version of the config, policy and tool definitions that was in force.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub applied: Option<u64>,
    /// How a person's approval stood.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approval: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approver: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub caller: Option<String>,
    /// The version of sayso that decided.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engine: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gate: Option<String>,
    /// The grant that its caller acted under.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grant: Option<String>,
    /// The action or the grant that this record is about.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub id: Option<String>,
    pub kind: String,
    /// `observe` when the verdict was recorded and not enforced.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mode: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub payload: Option<Hash>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rules: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub run: Option<String>,
    pub seq: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub source: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<String>,
    /// Of a workload.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
    /// RFC 3339, in UTC, to the millisecond.
    pub time: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub verdict: Option<String>,
}

/// What a record says beyond its leaf: one line of JSON, covered byte for byte by its digest.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Payload<S = String> {
    pub salt: Salt,
    pub json: S,
}

impl<S: AsRef<str>> Payload<S> {
    pub fn digest(&self) -> Hash {
        Hash::of(&[&self.salt, self.json.as_ref().as_bytes()])
    }
}

/// A record as it is stored and exported.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record<S = String> {
    /// The bytes of a [`Leaf`].
    pub leaf: S,
    pub payload: Option<Payload<S>>,
    /// See [`Frontier`].
    pub peak: Hash,
}

impl Record {
    /// Makes the next record of `tree`, giving the leaf its `seq` and its payload's digest. Also
    /// returns the leaf's hash.
    pub fn append(
        tree: &mut Frontier,
        mut leaf: Leaf,
        payload: Option<Payload>,
    ) -> serde_json::Result<(Self, Hash)> {
        leaf.seq = tree.size();
        leaf.payload = payload.as_ref().map(Payload::digest);
        let mut bytes = Vec::with_capacity(512);
        serde_json::to_writer(&mut bytes, &leaf)?;
        let leaf = String::from_utf8(bytes).map_err(serde::ser::Error::custom)?;
        let hash = Hash::of_leaf(&leaf);
        Ok((Self { leaf, payload, peak: tree.push(hash) }, hash))
    }

    pub fn as_ref(&self) -> Record<&str> {
        let payload = self.payload.as_ref().map(|it| Payload { salt: it.salt, json: it.json.as_str() });
        Record { leaf: &self.leaf, payload, peak: self.peak }
    }
}

impl Record<&str> {
    pub fn to_owned(&self) -> Record {
        let payload = self.payload.as_ref().map(|it| Payload { salt: it.salt, json: it.json.to_owned() });
        Record { leaf: self.leaf.to_owned(), payload, peak: self.peak }
    }
}
