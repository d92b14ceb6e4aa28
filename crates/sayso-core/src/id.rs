//! The name of one action.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

const PREFIX: &str = "act_";
/// Crockford's base 32: nothing that reads as another character.
const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
const RANDOM_BITS: u32 = 20;

/// The `seq` of an action's first record, so that finding it needs no index, then random bits, so
/// that a mistyped id, or one from another store, names nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct ActionId(u64);

impl ActionId {
    pub fn new(seq: u64, random: u64) -> Self {
        Self(seq << RANDOM_BITS | random & ((1 << RANDOM_BITS) - 1))
    }

    pub fn seq(self) -> u64 {
        self.0 >> RANDOM_BITS
    }
}

impl fmt::Display for ActionId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let len = (u64::BITS - self.0.leading_zeros()).div_ceil(5).max(7);
        let digits = to_base32(self.0);
        f.write_str(PREFIX)?;
        f.write_str(str::from_utf8(&digits[digits.len() - len as usize..]).map_err(|_| fmt::Error)?)
    }
}

impl FromStr for ActionId {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let digits = text.strip_prefix(PREFIX).filter(|digits| !digits.is_empty());
        let number = digits.and_then(from_base32);
        number.map(Self).ok_or_else(|| {
            format!("`{}` is not an action id; they look like act_00c7x2k", crate::text::clip(text, 40))
        })
    }
}

crate::as_text!(ActionId);

pub(crate) fn to_base32(number: u64) -> [u8; 13] {
    std::array::from_fn(|at| ALPHABET[(number >> (5 * (12 - at))) as usize % 32])
}

pub(crate) fn from_base32(digits: &str) -> Option<u64> {
    digits.bytes().try_fold(0u64, |number, digit| {
        Some(number.checked_mul(32)? + ALPHABET.iter().position(|&known| known == digit)? as u64)
    })
}
