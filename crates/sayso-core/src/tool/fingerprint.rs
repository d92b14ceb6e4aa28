//! A digest that is the same for every spelling of one value.

use sayso_evidence::Hash;
use serde_json::Value;

use super::types;

/// The order of keys and the spelling of numbers do not count. Each piece carries its length, so
/// no two different inputs are written alike. Digests are stored, so this must never change.
pub fn of(labels: &[&str], value: &Value) -> Hash {
    let mut bytes = Vec::with_capacity(256);
    labels.iter().for_each(|label| piece(b'l', label, &mut bytes));
    write(value, &mut bytes);
    Hash::of(&[&bytes])
}

fn piece(tag: u8, text: &str, bytes: &mut Vec<u8>) {
    header(tag, text.len(), bytes);
    bytes.extend(text.as_bytes());
}

fn header(tag: u8, len: usize, bytes: &mut Vec<u8>) {
    bytes.push(tag);
    bytes.extend((len as u64).to_be_bytes());
}

fn write(value: &Value, bytes: &mut Vec<u8>) {
    match value {
        Value::Null => bytes.push(b'0'),
        Value::Bool(flag) => bytes.push(if *flag { b't' } else { b'f' }),
        Value::Number(number) if number.is_u64() => piece(b'n', number.as_str(), bytes),
        Value::Number(number) => {
            piece(b'n', &types::exact(number.as_str()).map_or(number.to_string(), |it| it.to_string()), bytes)
        }
        Value::String(text) => piece(b's', text, bytes),
        Value::Array(items) => {
            header(b'a', items.len(), bytes);
            items.iter().for_each(|item| write(item, bytes));
        }
        Value::Object(members) => {
            header(b'o', members.len(), bytes);
            let mut members: Vec<_> = members.iter().collect();
            members.sort_unstable_by_key(|(key, _)| *key);
            for (key, value) in members {
                piece(b'k', key, bytes);
                write(value, bytes);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_text(text: &str) -> Hash {
        of(&["label"], &serde_json::from_str(text).unwrap())
    }

    #[test]
    fn spellings_agree_and_values_differ() {
        assert_eq!(of_text(r#"{"a":500,"b":[0.10]}"#), of_text(r#"{"b":[1e-1],"a":5.0e2}"#));
        let different = [
            r#"["a","b"]"#,
            r#"["b","a"]"#,
            r#"["ab"]"#,
            "500",
            r#""500""#,
            "{}",
            r#"{"a":null}"#,
            "9007199254740993",
            "9007199254740992",
        ];
        assert_eq!(
            different.map(of_text).into_iter().collect::<std::collections::HashSet<_>>().len(),
            different.len()
        );
    }
}
