//! Strict JSON, for input that two parsers must not be able to read differently.

use std::{cell::Cell, fmt};

use serde::{
    Deserialize, Serialize, Serializer,
    de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor},
    ser,
};
use serde_json::{Map, Number, Value, map::Entry, value::RawValue};

pub const MAX_BYTES: usize = 16 << 20;
pub const MAX_DEPTH: usize = 64;
/// A parsed value takes up to 50 times the bytes of its text, so their number is bounded too.
pub const MAX_VALUES: usize = 1_000_000;
/// Exact arithmetic on a number costs as much as its digits, written or implied by its exponent.
pub const MAX_DIGITS: usize = 1000;

/// serde_json presents a number that is no small integer as a map with this key.
const NUMBER_KEY: &str = "$serde_json::private::Number";
/// serde_json would read an object with such a key back as something else.
const RESERVED_PREFIX: &str = "$serde_json::private::";

pub type Object = Map<String, Value>;

/// The text of one JSON value.
#[derive(Clone, Debug, Deserialize)]
#[serde(from = "Box<RawValue>")]
pub enum Text {
    Read(Box<RawValue>),
    /// By sayso, so that it need not be parsed to know that it is JSON.
    Made(String),
}

impl Text {
    pub fn get(&self) -> &str {
        match self {
            Self::Read(raw) => raw.get(),
            Self::Made(text) => text,
        }
    }
}

impl From<Box<RawValue>> for Text {
    fn from(raw: Box<RawValue>) -> Self {
        Self::Read(raw)
    }
}

impl Serialize for Text {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Read(raw) => raw.serialize(serializer),
            Self::Made(text) => {
                serde_json::from_str::<&RawValue>(text).map_err(ser::Error::custom)?.serialize(serializer)
            }
        }
    }
}

#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum JsonError {
    #[error("the message is over the limit of {} MiB; send less at a time", MAX_BYTES >> 20)]
    TooLarge,
    #[error("the message is not valid JSON: {0}")]
    Syntax(String),
    #[error("the message is refused: {0}")]
    Refused(String),
}

/// Parses one value, refusing repeated keys and anything past the limits. No number is rounded.
pub fn parse(bytes: &[u8]) -> Result<Value, JsonError> {
    if bytes.len() > MAX_BYTES {
        return Err(JsonError::TooLarge);
    }
    let mut parser =
        serde_json::Deserializer::from_slice(bytes.strip_prefix(b"\xEF\xBB\xBF").unwrap_or(bytes));
    let value = Strict { depth: 0, values: &Cell::new(0) }.deserialize(&mut parser);
    value.and_then(|value| parser.end().map(|()| value)).map_err(|error| {
        if error.is_data() {
            JsonError::Refused(error.to_string())
        } else {
            JsonError::Syntax(error.to_string())
        }
    })
}

/// A string's text, or a number or a boolean as it is written.
pub fn scalar_text(value: &Value) -> Option<&str> {
    match value {
        Value::String(text) => Some(text),
        Value::Number(number) => Some(number.as_str()),
        Value::Bool(flag) => Some(if *flag { "true" } else { "false" }),
        Value::Null | Value::Array(_) | Value::Object(_) => None,
    }
}

#[derive(Clone, Copy)]
struct Strict<'a> {
    depth: usize,
    values: &'a Cell<usize>,
}

impl Strict<'_> {
    fn inner(self) -> Self {
        Self { depth: self.depth + 1, ..self }
    }

    fn check_depth<E: de::Error>(self) -> Result<(), E> {
        if self.depth < MAX_DEPTH {
            Ok(())
        } else {
            Err(E::custom(format!("it nests deeper than {MAX_DEPTH} levels")))
        }
    }
}

impl<'de> DeserializeSeed<'de> for Strict<'_> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        if self.values.replace(self.values.get() + 1) == MAX_VALUES {
            return Err(de::Error::custom(format!("it holds more than {MAX_VALUES} values")));
        }
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for Strict<'_> {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a JSON value")
    }

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_bool<E>(self, value: bool) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_i64<E>(self, value: i64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_u64<E>(self, value: u64) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_str<E>(self, value: &str) -> Result<Value, E> {
        Ok(value.into())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        self.check_depth()?;
        let mut items = Vec::new();
        while let Some(item) = access.next_element_seed(self.inner())? {
            items.push(item);
        }
        Ok(items.into())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut access: A) -> Result<Value, A::Error> {
        let mut next = access.next_key::<String>()?;
        if next.as_deref() == Some(NUMBER_KEY) {
            return access.next_value_seed(Digits).map(Value::Number);
        }
        self.check_depth()?;
        let mut object = Map::new();
        while let Some(key) = next {
            if key.starts_with(RESERVED_PREFIX) {
                return Err(reserved_key());
            }
            match object.entry(key) {
                Entry::Vacant(entry) => entry.insert(access.next_value_seed(self.inner())?),
                Entry::Occupied(entry) => {
                    let key = crate::text::clip(entry.key(), 80);
                    return Err(de::Error::custom(format!("the key `{key}` is repeated")));
                }
            };
            next = access.next_key()?;
        }
        Ok(object.into())
    }
}

fn reserved_key<E: de::Error>() -> E {
    E::custom(format!("keys that start with `{RESERVED_PREFIX}` are reserved"))
}

/// The value under [`NUMBER_KEY`]. A real number arrives as an owned string, which text from the
/// input never does; that tells it from an object that only spells the key.
struct Digits;

impl<'de> DeserializeSeed<'de> for Digits {
    type Value = Number;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Number, D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl Visitor<'_> for Digits {
    type Value = Number;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "no key that starts with `{RESERVED_PREFIX}`")
    }

    fn visit_str<E: de::Error>(self, _: &str) -> Result<Number, E> {
        Err(reserved_key())
    }

    fn visit_string<E: de::Error>(self, text: String) -> Result<Number, E> {
        let exponent = text.split_once(['e', 'E']).map_or("0", |(_, digits)| digits.trim_start_matches('-'));
        match exponent.parse::<usize>() {
            Ok(exponent) if exponent.max(text.len()) <= MAX_DIGITS => text.parse().map_err(E::custom),
            _ => Err(E::custom(format!("a number has more than {MAX_DIGITS} digits"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn nested(depth: usize, core: &str) -> String {
        format!("{}{core}{}", "[".repeat(depth), "]".repeat(depth))
    }

    #[test]
    fn values_come_back_as_written() {
        let numbers = r#"{"z":123456789012345678901234567890,"a":0.10000000000000000001,"__entity":-1.50}"#;
        for text in [numbers, &nested(64, "1.5"), &nested(63, "{}")] {
            assert_eq!(parse(text.as_bytes()).unwrap().to_string(), text);
        }
        assert_eq!(parse(b"\xEF\xBB\xBF 1\r\n"), Ok(1.into()));
    }

    #[test]
    fn refusals_name_their_cause() {
        for (text, cause) in [
            (r#"{"a":{"k":1,"\u006b":2}}"#.to_owned(), "the key `k` is repeated"),
            (nested(65, ""), "deeper than 64"),
            (nested(64, "{}"), "deeper than 64"),
            (r#"{"$serde_json::private::Number":"1"}"#.to_owned(), "$serde_json::private::"),
            (r#"{"$serde_json::private::RawValue":"1"}"#.to_owned(), "reserved"),
            ("1e999999999999999999999".to_owned(), "more than 1000 digits"),
            ("9".repeat(1001), "more than 1000 digits"),
            (format!("[{}0]", "0,".repeat(MAX_VALUES)), "more than 1000000 values"),
            ("{} {}".to_owned(), "not valid JSON"),
            (r#""\ud800""#.to_owned(), "not valid JSON"),
        ] {
            let error = parse(text.as_bytes()).unwrap_err().to_string();
            assert!(error.contains(cause), "{error}");
        }
    }
}
