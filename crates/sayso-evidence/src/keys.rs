//! Ed25519 keys in the text form of C2SP signed notes.

use std::{fmt, str::FromStr};

use aws_lc_rs::{
    hmac,
    signature::{ED25519, Ed25519KeyPair, KeyPair, UnparsedPublicKey},
};
use base64::{Engine, prelude::BASE64_STANDARD};

use crate::{Checkpoint, Hash, SignedCheckpoint, hash::decode_exact};

const ED25519_TYPE: u8 = 1;
const PRIVATE_PREFIX: &str = "PRIVATE+KEY+";

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("not a public key: expected NAME+ID+BASE64, as `sayso key public` prints it")]
    NotPublic,
    #[error("not a signing key: expected PRIVATE+KEY+NAME+ID+BASE64")]
    NotPrivate,
}

/// Checks a log's checkpoints. Its name is the log's origin.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PublicKey {
    name: String,
    id: [u8; 4],
    bytes: [u8; 32],
}

impl PublicKey {
    fn new(name: &str, bytes: [u8; 32]) -> Self {
        let [a, b, c, d, ..] = Hash::of(&[name.as_bytes(), b"\n", &[ED25519_TYPE], &bytes]).0;
        Self { name: name.to_owned(), id: [a, b, c, d], bytes }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    pub(crate) fn id(&self) -> [u8; 4] {
        self.id
    }

    pub(crate) fn accepts(&self, text: &str, signature: &[u8]) -> bool {
        UnparsedPublicKey::new(&ED25519, &self.bytes).verify(text.as_bytes(), signature).is_ok()
    }

    fn encode(&self, key: &[u8; 32]) -> String {
        let typed = [&[ED25519_TYPE], key.as_slice()].concat();
        format!("{}+{}+{}", self.name, hex::encode(self.id), BASE64_STANDARD.encode(typed))
    }
}

impl fmt::Display for PublicKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.encode(&self.bytes))
    }
}

impl FromStr for PublicKey {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        let (name, id, bytes) = decode(text).ok_or(KeyError::NotPublic)?;
        Some(Self::new(name, bytes)).filter(|key| hex::encode(key.id) == id).ok_or(KeyError::NotPublic)
    }
}

/// Signs a log's checkpoints.
pub struct Signer {
    seed: [u8; 32],
    pair: Ed25519KeyPair,
    public: PublicKey,
    mac: hmac::Key,
}

impl Signer {
    /// `name` becomes the log's origin, and must hold no space or `+`.
    pub fn new(name: &str, seed: [u8; 32]) -> Result<Self, KeyError> {
        let pair = Ed25519KeyPair::from_seed_unchecked(&seed).map_err(|_| KeyError::NotPrivate)?;
        let bytes = pair.public_key().as_ref().try_into().map_err(|_| KeyError::NotPrivate)?;
        let mac = hmac::Key::new(hmac::HMAC_SHA256, &Hash::of(&[b"sayso mac key\n", &seed]).0);
        Ok(Self { seed, pair, public: PublicKey::new(name, bytes), mac })
    }

    pub fn public(&self) -> &PublicKey {
        &self.public
    }

    /// The key as it is kept on disk.
    pub fn to_secret_text(&self) -> String {
        format!("{PRIVATE_PREFIX}{}", self.public.encode(&self.seed))
    }

    pub fn sign(&self, size: u64, root: Hash) -> SignedCheckpoint {
        let checkpoint = Checkpoint { origin: self.public.name.clone(), size, root };
        let signature = self.pair.sign(checkpoint.to_string().as_bytes());
        SignedCheckpoint::new(checkpoint, &self.public, signature.as_ref())
    }

    /// A keyed digest that only a holder of this key can make or check. Unlike a signature it
    /// commits the log to nothing in public, so it can mark records that a power cut may yet take.
    pub fn mac(&self, purpose: &str, data: &[u8]) -> Hash {
        let mut context = hmac::Context::with_key(&self.mac);
        for part in [purpose.as_bytes(), b"\n", data] {
            context.update(part);
        }
        let mut tag = [0; 32];
        tag.copy_from_slice(context.sign().as_ref());
        Hash(tag)
    }
}

impl FromStr for Signer {
    type Err = KeyError;

    fn from_str(text: &str) -> Result<Self, KeyError> {
        let fields = text.trim().strip_prefix(PRIVATE_PREFIX).and_then(decode);
        let (name, id, seed) = fields.ok_or(KeyError::NotPrivate)?;
        Some(Self::new(name, seed)?)
            .filter(|key| hex::encode(key.public.id) == id)
            .ok_or(KeyError::NotPrivate)
    }
}

fn decode(text: &str) -> Option<(&str, &str, [u8; 32])> {
    let (name, rest) = text.trim().split_once('+')?;
    let (id, key) = rest.split_once('+')?;
    let [kind, key @ ..] = decode_exact::<33>(key)?;
    (kind == ED25519_TYPE).then_some((name, id, key))
}
