//! Tokens. Only their digests are stored, and a token is found by its digest, so that no
//! comparison ever runs over a secret.

use sayso_evidence::Hash;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Kind, Ledger, Result, View, load, load_all, record_act, save};
use crate::{Approver, ApproverSource, Caller, Reason, Refusal, Source, Timestamp};

const PREFIX: &str = "key/";

crate::codes! {
    pub enum KeyKind {
        Caller = "caller",
        /// A program that an agent runs in. It may also name runs.
        Host = "host",
        Approver = "approver",
        Viewer = "viewer",
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key {
    /// Names the key in lists and records. It gives no access.
    pub id: String,
    pub kind: KeyKind,
    pub name: String,
    pub digest: Hash,
    pub created: Timestamp,
    pub revoked: Option<Timestamp>,
}

impl Key {
    /// The caller that it identifies, if it is a caller's.
    pub fn caller(&self) -> Option<Caller> {
        let caller = || Caller {
            source: Source::Key,
            key: Some(self.digest),
            is_host: self.kind == KeyKind::Host,
            ..Caller::local(&self.name)
        };
        matches!(self.kind, KeyKind::Caller | KeyKind::Host).then(caller)
    }

    /// The approver that it identifies, if it is an approver's.
    pub fn approver(&self) -> Option<Approver> {
        (self.kind == KeyKind::Approver).then(|| Approver {
            name: self.name.clone(),
            source: ApproverSource::Key,
            key: Some(self.digest),
        })
    }
}

pub fn digest(token: &str) -> Hash {
    Hash::of(&[token.as_bytes()])
}

pub fn add(ledger: &mut dyn Ledger, kind: KeyKind, name: String, digest: Hash, by: &str) -> Result<Key> {
    let id = format!("key_{}", hex::encode(&digest.0[..5]));
    let key = Key { id, kind, name, digest, created: ledger.now(), revoked: None };
    store(ledger, &key, "add", by).map(|()| key)
}

/// Revokes the live keys with this id or name, and returns them.
pub fn revoke(ledger: &mut dyn Ledger, id_or_name: &str, by: &str) -> Result<Vec<Key>> {
    let mut keys = list(ledger)?;
    keys.retain(|key| key.revoked.is_none() && (key.id == id_or_name || key.name == id_or_name));
    for key in &mut keys {
        key.revoked = Some(ledger.now());
        store(ledger, key, "revoke", by)?;
    }
    Ok(keys)
}

/// The key with this digest, unless it is revoked.
pub fn live(view: &dyn View, digest: &Hash) -> Result<Option<Key>> {
    Ok(load::<Key>(view, &format!("{PREFIX}{digest}"))?.filter(|key| key.revoked.is_none()))
}

/// The refusal, if the key that identified this caller is revoked. It is quick enough for every call.
pub(super) fn check(view: &dyn View, caller: &Caller) -> Result<Option<Refusal>> {
    let is_revoked = caller.key.map(|digest| is_live(view, &digest)).transpose()? == Some(false);
    Ok(is_revoked.then(|| Refusal::new(Reason::KeyRevoked, "this token was revoked")))
}

pub(super) fn is_live(view: &dyn View, digest: &Hash) -> Result<bool> {
    #[derive(Deserialize)]
    struct Revocation {
        revoked: Option<serde::de::IgnoredAny>,
    }
    Ok(load::<Revocation>(view, &format!("{PREFIX}{digest}"))?.is_some_and(|key| key.revoked.is_none()))
}

/// Oldest first.
pub fn list(view: &dyn View) -> Result<Vec<Key>> {
    let mut keys: Vec<Key> = load_all(view, PREFIX, usize::MAX)?;
    keys.sort_by_key(|key| key.created);
    Ok(keys)
}

fn store(ledger: &mut dyn Ledger, key: &Key, act: &str, by: &str) -> Result<()> {
    let payload = json!({ "act": act, "key": key.id, "for": key.kind, "name": key.name, "by": by });
    record_act(ledger, Kind::Key, &payload)?;
    save(ledger, &format!("{PREFIX}{}", key.digest), key)
}
