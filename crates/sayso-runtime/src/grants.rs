//! Delegation, context and the return gate. Calls under a grant go through the same [pipeline](Runtime::call).

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use sayso_core::{
    Caller, GrantId,
    grant::{Amounts, Grant, GrantState, Terms},
    json::Object,
    ledger::{
        Granted, Ledger, Result,
        artifacts::{self, Artifact},
        grants::{self, Recipient, Standing},
        keys, meters,
    },
};
use sayso_evidence::Hash;
use sayso_store::Durability;
use serde_json::Value;

use crate::{Runtime, keys::TOKEN_PREFIX};

/// The random part of a token.
pub struct Secret(pub(crate) String);

impl Secret {
    pub fn digest(&self) -> Hash {
        keys::digest(&self.0)
    }

    /// It names its grant, so that the store needs no index of them.
    pub fn token(&self, grant: GrantId) -> String {
        format!("{TOKEN_PREFIX}{grant}.{}", self.0)
    }
}

impl Runtime {
    pub fn secret(&self) -> Secret {
        let bytes = [self.store().ambient().random(), self.store().ambient().random()];
        Secret(BASE64_URL_SAFE_NO_PAD.encode(bytes.as_flattened()))
    }

    /// The caller that a grant's token stands for. The grant may have ended: each decision checks that, and
    /// anything else must ask [`is_live`](Self::is_live).
    pub async fn identify_grant(&self, token: &str) -> Result<Option<Caller>> {
        let parts = token.strip_prefix(TOKEN_PREFIX).and_then(|rest| rest.split_once('.'));
        let Some((Ok(id), secret)) = parts.map(|(id, secret)| (id.parse(), secret)) else { return Ok(None) };
        self.store().read(|tables| grants::holder(tables, id, Some(secret))).await
    }

    /// The caller that acts under a grant, if that is `asker`'s own or below it.
    pub async fn holder(&self, asker: &Caller, id: GrantId) -> Result<Option<Caller>> {
        self.store().read(|tables| grants::within_reach(tables, asker, id)).await
    }

    /// Makes a grant below `parent`'s, or a root if it has none. Returns its holder, and the token for that.
    /// `asker` is who gets them, and `terms` have been [checked](Terms::check).
    pub async fn delegate(&self, asker: &Caller, parent: Caller, terms: Terms) -> Granted<(Caller, String)> {
        let (secret, to) =
            (self.secret(), if asker.grant.is_some() { Recipient::OfParent } else { Recipient::OfProgram });
        let digest = secret.digest();
        let made = self.synced(move |ledger| grants::make(ledger, &parent, &terms, to, Some(digest))).await?;
        Ok(made.map(|holder| {
            let token = holder.grant.as_ref().map(|grant| secret.token(grant.id));
            (holder, token.unwrap_or_default())
        }))
    }

    /// In force for it and its descendants from their next decision. A call that is running is not stopped.
    pub async fn revoke_grant(&self, holder: Caller, by: String) -> Result<()> {
        self.synced(move |ledger| grants::end(ledger, &holder, GrantState::Revoked, Some(&by))).await
    }

    pub async fn standing(&self, grant: &Grant) -> Result<Standing> {
        self.store().read(|tables| grants::standing(tables, grant, self.now())).await
    }

    /// What it was given, and what its children have returned.
    pub async fn context(&self, grant: &Grant) -> Result<Object> {
        self.store().read(|tables| artifacts::context(tables, grant.id)).await
    }

    /// The return gate. Once an artifact has passed, the grant is finished.
    pub async fn publish(&self, holder: Caller, kind: Option<String>, value: Value) -> Granted<Artifact> {
        let published =
            self.synced(move |ledger| artifacts::publish(ledger, &holder, kind.as_deref(), &value));
        Ok(published.await?.map(|(_, artifact)| artifact))
    }

    pub async fn collect(&self, asker: &Caller, child: GrantId) -> Granted<Artifact> {
        self.store().read(|tables| artifacts::collect(tables, asker, child)).await
    }

    /// Charges what the holder is about to spend elsewhere: all of it, or none.
    pub async fn spend(&self, holder: Caller, amounts: Amounts) -> Granted<()> {
        self.synced(move |ledger| meters::spend(ledger, &holder, &amounts)).await
    }

    async fn synced<T: Send + 'static>(
        &self,
        transition: impl FnOnce(&mut dyn Ledger) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        Ok(self.store().write(Durability::Synced, transition).await?.value)
    }
}
