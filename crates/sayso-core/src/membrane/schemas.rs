//! A tool's schemas as a model must see them. Clients check values against these, and a handle is a
//! string that has none of its value's format.

use serde_json::{Value, json};

const BRANCHES: [&str; 3] = ["anyOf", "oneOf", "allOf"];
/// References can go round in a circle.
const MAX_DEPTH: usize = 24;

/// Makes the argument at `path` a handle, or a list of them.
pub fn take_handles(schema: &mut Value, path: &[&str], kind: &str) {
    rewrite(schema, &schema.clone(), path, kind, 0);
}

fn rewrite(schema: &mut Value, root: &Value, path: &[&str], kind: &str, depth: usize) {
    let Some(members) = schema.as_object_mut().filter(|_| depth < MAX_DEPTH) else { return };
    // What it refers to may serve other arguments too, so it gets a copy of its own.
    let reference =
        members.get("$ref").and_then(|it| root.pointer(it.as_str()?.strip_prefix('#')?)?.as_object());
    if let Some(target) = reference {
        members.remove("$ref");
        for (key, value) in target {
            members.entry(key).or_insert(value.clone());
        }
    }
    let mut is_leaf = path.is_empty() && members.get("type").is_none_or(|kind| kind != "null");
    for (key, inner) in members.iter_mut() {
        let inner = match key.as_str() {
            "items" => Some((std::slice::from_mut(inner), path)),
            "properties" => path
                .split_first()
                .and_then(|(name, rest)| Some((std::slice::from_mut(inner.get_mut(name)?), rest))),
            key => inner
                .as_array_mut()
                .filter(|_| BRANCHES.contains(&key))
                .map(|branches| (&mut branches[..], path)),
        };
        let Some((inner, path)) = inner else { continue };
        is_leaf = false;
        inner.iter_mut().for_each(|inner| rewrite(inner, root, path, kind, depth + 1));
    }
    if is_leaf {
        let is_nullable =
            members.get("type").and_then(Value::as_array).is_some_and(|all| all.contains(&"null".into()));
        members.retain(|key, _| matches!(key.as_str(), "title" | "description" | "x-mcp-header"));
        let words = members.get("description").and_then(Value::as_str).unwrap_or_default();
        let words = format!("{words} Give the `{kind}` handle exactly as an earlier result showed it.");
        members.insert("description".into(), words.trim_start().into());
        members.insert("type".into(), if is_nullable { json!(["string", "null"]) } else { json!("string") });
    } else if path.is_empty() {
        members.retain(|key, _| !matches!(key.as_str(), "default" | "examples"));
    }
}

/// Lets every string and number of a result be a handle, since a known value is masked wherever it is.
pub fn loosen(schema: &mut Value) {
    let members = match schema {
        Value::Array(schemas) => return schemas.iter_mut().for_each(loosen),
        Value::Object(members) => members,
        _ => return,
    };
    let strict =
        ["pattern", "format", "minLength", "maxLength", "enum", "const", "propertyNames", "discriminator"];
    members
        .retain(|key, _| !strict.contains(&key.as_str()) && !matches!(key.as_str(), "default" | "examples"));
    // Branches that those told apart may now both match.
    if !members.contains_key("anyOf")
        && let Some(branches) = members.remove("oneOf")
    {
        members.insert("anyOf".into(), branches);
    }
    for (key, inner) in members {
        match (key.as_str(), inner) {
            ("type", kind) => {
                let mut kinds = kind.as_array().cloned().unwrap_or(vec![kind.clone()]);
                let is_bare =
                    kinds.iter().any(|kind| matches!(kind.as_str(), Some("integer" | "number" | "boolean")));
                if is_bare && !kinds.contains(&"string".into()) {
                    kinds.push("string".into());
                    *kind = kinds.into();
                }
            }
            ("properties" | "patternProperties" | "$defs" | "definitions", Value::Object(schemas)) => {
                schemas.values_mut().for_each(loosen)
            }
            (_, inner) => loosen(inner),
        }
    }
}
