//! A tool as a model is shown it: with handles for values, and with the arguments that are sayso's.

use serde_json::{Value, json};

use super::Tool;
use crate::{Applied, config::Expect, facts::Claim, json::Object, membrane};

const JUSTIFICATION: &str = "justification";
const EXPECT: &str = "expect";

/// What a call says in the arguments that sayso added.
pub(crate) struct Added {
    pub justification: Option<String>,
    pub expect: Vec<Value>,
}

impl Tool {
    /// Its entry in a list of tools.
    pub fn exposed(&self, applied: &Applied) -> Value {
        let mut definition = self.definition.clone();
        if let Some(schema) =
            definition.get_mut("outputSchema").filter(|_| applied.has_membrane() && !self.is_hosted)
        {
            membrane::loosen(schema);
        }
        let Some(schema) = definition.get_mut("inputSchema").filter(|schema| schema.is_object()) else {
            return definition;
        };
        for (path, kind) in
            self.config.args.iter().filter_map(|(path, arg)| Some((path, arg.handle.as_ref()?)))
        {
            membrane::take_handles(schema, &self.args.split_path(path), kind);
        }
        for name in self.added_arguments() {
            let words =
                "Why you are making this call. It is recorded, and shown to the person who approves it.";
            let property = if name == EXPECT {
                Claim::schema(self)
            } else {
                json!({ "type": "string", "description": words })
            };
            if let Some(properties) = member(schema, "properties", json!({})).as_object_mut() {
                properties.insert(name.into(), property);
            }
        }
        if !self.required_claims().is_empty() {
            member(schema, "required", json!([]))
                .as_array_mut()
                .into_iter()
                .for_each(|names| names.push(EXPECT.into()));
        }
        definition
    }

    pub(crate) fn added_arguments(&self) -> impl Iterator<Item = &'static str> {
        let expects = self.config.expect.as_ref().is_some_and(|expect| *expect != Expect::Offered(false));
        (self.config.justification == Some(true))
            .then_some(JUSTIFICATION)
            .into_iter()
            .chain(expects.then_some(EXPECT))
    }

    /// Takes them out, so that neither policy nor the tool sees them.
    pub(crate) fn take_added(&self, args: &mut Object) -> Result<Added, String> {
        let mut added = Added { justification: None, expect: Vec::new() };
        for name in self.added_arguments() {
            match (name, args.shift_remove(name)) {
                (_, None | Some(Value::Null)) => {}
                (JUSTIFICATION, Some(Value::String(words))) => added.justification = Some(words),
                (EXPECT, Some(Value::Array(claims))) => added.expect = claims,
                _ => {
                    return Err(format!(
                        "the argument `{name}` must be a {}",
                        if name == EXPECT { "list" } else { "string" }
                    ));
                }
            }
        }
        Ok(added)
    }
}

fn member<'a>(object: &'a mut Value, name: &str, default: Value) -> &'a mut Value {
    if object[name].is_null() {
        object[name] = default;
    }
    &mut object[name]
}
