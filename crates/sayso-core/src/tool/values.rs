//! What a template's holes are filled from: a call's admitted arguments, and its facts.

use serde_json::Value;

use super::{Fields, Shape, Tool, types};
use crate::{Template, World, facts::FACTS};

#[derive(Clone, Copy)]
pub(crate) struct Values<'a> {
    pub tool: &'a Tool,
    pub args: &'a Value,
    /// Null where facts are not yet known.
    pub facts: &'a Value,
}

impl<'a> Values<'a> {
    pub fn of_args(tool: &'a Tool, args: &'a Value) -> Self {
        Self { tool, args, facts: &Value::Null }
    }

    /// The path into the facts, if the hole reads them. An argument that is named `facts` wins.
    pub fn fact_path<'p>(tool: &Tool, path: &'p [String]) -> Option<&'p [String]> {
        path.split_first()
            .filter(|(first, _)| *first == FACTS && !tool.args.known.contains_key(FACTS))
            .map(|it| it.1)
    }

    /// Fills each string, at any depth. One that is a whole hole keeps its value's JSON type.
    pub fn fill(&self, value: &Value, world: &dyn World) -> Result<Value, String> {
        let template: Template = match value {
            Value::String(text) => text.parse()?,
            Value::Array(items) => return items.iter().map(|item| self.fill(item, world)).collect(),
            Value::Object(members) => {
                return members.iter().map(|(name, value)| Ok((name, self.fill(value, world)?))).collect();
            }
            _ => return Ok(value.clone()),
        };
        let whole = template.whole().and_then(|path| {
            let (root, path) =
                Self::fact_path(self.tool, path).map_or((self.args, path), |path| (self.facts, path));
            path.iter().try_fold(root, |value, name| value.get(name))
        });
        match whole {
            Some(whole) => Ok(whole.clone()),
            None => Ok(template.render(world, 1, |path| self.texts_at(path))?.concat().into()),
        }
    }

    pub fn texts_at(&self, path: &[String]) -> Result<Vec<String>, String> {
        let mut texts = Vec::new();
        let found = match Self::fact_path(self.tool, path) {
            Some(path) => collect(&Shape::Opaque, self.facts, path, &mut texts)
                .ok_or_else(|| format!("the facts have no `{}`", path.join("."))),
            None => collect_field(&self.tool.args, self.args, path, &mut texts).ok_or_else(|| {
                format!("the argument `{}` is needed, since the call is judged by it", path.join("."))
            }),
        };
        found.map(|()| texts)
    }
}

fn collect_field(fields: &Fields, object: &Value, path: &[String], texts: &mut Vec<String>) -> Option<()> {
    let (name, rest) = path.split_first()?;
    collect(fields.known.get(name)?.shape.item(), object.get(name)?, rest, texts)
}

/// Adds the text of each value at `path`, going through lists. `None` if one of them is missing.
fn collect(shape: &Shape, value: &Value, path: &[String], texts: &mut Vec<String>) -> Option<()> {
    match (shape, value, path) {
        (_, Value::Array(items), _) => {
            return items.iter().try_for_each(|item| collect(shape, item, path, texts));
        }
        (Shape::Record(fields), _, [_, ..]) => return collect_field(fields, value, path, texts),
        (Shape::Declared(kind, _), _, [_, ..]) => {
            return collect(&shape.seen(), &types::view(*kind, value), path, texts);
        }
        (Shape::Opaque, _, [name, rest @ ..]) => return collect(shape, value.get(name)?, rest, texts),
        (_, Value::String(text), []) => texts.push(text.clone()),
        (_, Value::Bool(flag), []) => texts.push(flag.to_string()),
        // 7, 7.0 and 0.7e1 are one resource.
        (_, Value::Number(number), []) => texts.push(types::exact(number.as_str())?.to_string()),
        _ => return None,
    }
    Some(())
}
