//! Making tokens, and telling who holds one.

use sayso_core::ledger::{
    Result, grants,
    keys::{self, Key, KeyKind},
};
use sayso_store::Durability;

use crate::{Caller, Runtime};

/// Lets a secret scanner know a token when it sees one.
pub(crate) const TOKEN_PREFIX: &str = "sayso_";

impl Runtime {
    /// Returns the new key and its token, which is stored nowhere.
    pub async fn add_key(&self, kind: KeyKind, name: &str, by: &str) -> Result<(Key, String)> {
        let token = format!("{TOKEN_PREFIX}{}", self.secret().0);
        let (digest, name, by) = (keys::digest(&token), name.to_owned(), by.to_owned());
        let written =
            self.store().write(Durability::Synced, move |ledger| keys::add(ledger, kind, name, digest, &by));
        Ok((written.await?.value, token))
    }

    /// A token for the program that started this process. It is stored nowhere, and ends with the process.
    /// None if one has been made already.
    pub fn embed(&self, caller: Caller) -> Option<String> {
        let token = format!("{TOKEN_PREFIX}{}", self.secret().0);
        self.0.embedder.set((keys::digest(&token), caller)).ok().map(|()| token)
    }

    pub fn identify_embedder(&self, token: &str) -> Option<Caller> {
        let (digest, caller) = self.0.embedder.get()?;
        (*digest == keys::digest(token)).then(|| caller.clone())
    }

    /// Revokes the live keys with this id or name, and returns them.
    pub async fn revoke_keys(&self, id_or_name: &str, by: &str) -> Result<Vec<Key>> {
        let (wanted, by) = (id_or_name.to_owned(), by.to_owned());
        Ok(self
            .store()
            .write(Durability::Synced, move |ledger| keys::revoke(ledger, &wanted, &by))
            .await?
            .value)
    }

    /// The key that a token belongs to. It may have been revoked since it was last seen: the writer
    /// checks that for every decision, and anything else must ask [`is_live`](Self::is_live).
    pub async fn identify(&self, token: &str) -> Result<Option<Key>> {
        let digest = keys::digest(token);
        let known = self.0.known_keys.lock().get(&digest).cloned();
        if known.is_some() { Ok(known) } else { self.live_key(digest).await }
    }

    /// False once the key that identified this caller is revoked, or its grant has ended.
    pub async fn is_live(&self, caller: &Caller) -> Result<bool> {
        if caller.grant.is_some() {
            return Ok(self
                .store()
                .read(|tables| grants::check(tables, caller, self.now()))
                .await?
                .is_none());
        }
        let Some(digest) = caller.key else { return Ok(true) };
        Ok(self.live_key(digest).await?.is_some())
    }

    /// Asks the store, not the cache.
    pub async fn live_key(&self, digest: sayso_evidence::Hash) -> Result<Option<Key>> {
        let key = self.store().read(|tables| keys::live(tables, &digest)).await?;
        match &key {
            Some(key) => self.0.known_keys.lock().insert(digest, key.clone()),
            None => self.0.known_keys.lock().remove(&digest),
        };
        Ok(key)
    }
}
