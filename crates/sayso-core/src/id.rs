//! The names of actions and of grants.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};

/// Crockford's base 32: nothing that reads as another character.
const ALPHABET: &[u8; 32] = b"0123456789abcdefghjkmnpqrstvwxyz";
const RANDOM_BITS: u32 = 20;

macro_rules! id {
    ($name:ident, $prefix:literal, $noun:literal) => {
        /// The `seq` of its first record, so that finding it needs no index, then random bits, so that a
        /// mistyped id, or one from another store, names nothing.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        #[serde(try_from = "String", into = "String")]
        pub struct $name(u64);

        impl $name {
            pub fn new(seq: u64, random: u64) -> Self {
                Self(seq << RANDOM_BITS | random & ((1 << RANDOM_BITS) - 1))
            }

            pub fn seq(self) -> u64 {
                self.0 >> RANDOM_BITS
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write_id($prefix, self.0, f)
            }
        }

        impl FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> Result<Self, String> {
                let digits = text.strip_prefix($prefix).filter(|digits| !digits.is_empty());
                digits.and_then(from_base32).map(Self).ok_or_else(|| {
                    let shown = crate::text::clip(text, 40);
                    format!("`{shown}` is not {} id; they look like {}00c7x2k", $noun, $prefix)
                })
            }
        }

        crate::as_text!($name);
    };
}

id!(ActionId, "act_", "an action");
id!(GrantId, "grt_", "a grant");

/// The `seq` of the first record that has this id, whatever it names.
pub fn first_record(id: &str) -> Option<u64> {
    from_base32(id.split_once('_')?.1).map(|number| number >> RANDOM_BITS)
}

fn write_id(prefix: &str, number: u64, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let len = (u64::BITS - number.leading_zeros()).div_ceil(5).max(7);
    let digits = to_base32(number);
    f.write_str(prefix)?;
    f.write_str(str::from_utf8(&digits[digits.len() - len as usize..]).map_err(|_| fmt::Error)?)
}

pub(crate) fn to_base32(number: u64) -> [u8; 13] {
    std::array::from_fn(|at| ALPHABET[(number >> (5 * (12 - at))) as usize % 32])
}

pub(crate) fn from_base32(digits: &str) -> Option<u64> {
    digits.bytes().try_fold(0u64, |number, digit| {
        Some(number.checked_mul(32)? + ALPHABET.iter().position(|&known| known == digit)? as u64)
    })
}
