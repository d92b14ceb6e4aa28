//! One of a tool's facts: what it is made from, and how it is read out of an answer.

use indexmap::IndexMap;
use serde_json::{Value, json};

use super::FACTS;
use crate::{
    Reason, Selector, Span, Template,
    config::{FactConfig, LEFT_OUT},
    json,
    membrane::Masks,
    selector::Test,
    tool::{Definitions, Shape, fingerprint},
};

const DEFAULT_TIMEOUT: Span = Span::seconds(5);

pub struct Fact {
    pub name: String,
    pub config: FactConfig,
    /// Its declared type, else what its tool's output schema says, else opaque.
    pub shape: Shape,
    /// The facts that its templates read.
    pub needs: Vec<String>,
    /// The paths of the arguments that they read.
    pub arguments: Vec<Vec<String>>,
    pub has_variables: bool,
    /// For a URL's answer.
    pub masks: Masks,
    /// A short digest of how it is fetched and read, by which a replay knows whether a recorded fact is
    /// this one. The URL's part comes last, and is missing in a config from the log, which has no URLs.
    pub recipe: String,
}

/// Why an answer gives no fact, and a few words on it for people.
pub(super) type Unread = (Reason, String);

impl Fact {
    pub fn new(name: &str, config: &FactConfig, definitions: &Definitions) -> Self {
        let by_schema = || {
            let (server, tool) = config.tool.as_ref()?.split_once('.')?;
            selected(Shape::of_output(definitions.get(server)?.tools.get(tool)?)?, config.select.as_ref())
        };
        let mut fact = Self {
            name: name.to_owned(),
            shape: config
                .kind
                .as_ref()
                .map(|kind| kind.shape.clone())
                .or_else(by_schema)
                .unwrap_or(Shape::Opaque),
            needs: Vec::new(),
            arguments: Vec::new(),
            has_variables: false,
            recipe: recipe(config),
            masks: Masks::new(&config.mask, &[], &IndexMap::new()),
            config: config.clone(),
        };
        for template in fact.templates().into_iter().flatten() {
            let read =
                template.holes().filter(|path| path[0] == FACTS).filter_map(|path| path.get(1).cloned());
            fact.needs.extend(read);
            fact.arguments.extend(template.holes().filter(|path| path[0] != FACTS).map(<[_]>::to_vec));
            fact.has_variables |= template.variables().next().is_some();
        }
        fact
    }

    pub fn timeout(&self) -> Span {
        self.config.timeout.unwrap_or(DEFAULT_TIMEOUT)
    }

    pub fn templates(&self) -> Vec<Result<Template, String>> {
        let in_args = self.config.args.values().flat_map(Template::all_in);
        in_args.chain(self.config.url.clone().map(Ok)).collect()
    }

    /// `expected` is the fact as the rules read it. Whatever is doubtful is no fact, so that unknown
    /// never becomes false or empty.
    pub(super) fn read(&self, result: &str, expected: &Shape) -> Result<Value, Unread> {
        let unavailable = |why: &str| (Reason::StateUnavailable, why.to_owned());
        let result = json::parse(result.as_bytes()).map_err(|error| unavailable(&error.to_string()))?;
        let root = Selector::root(result)
            .ok_or_else(|| unavailable("its answer has no structured content, nor one text"))?;
        let mut value = match &self.config.select {
            // A text such as a version number only looks like JSON.
            None if self.shape == Shape::String
                && let Some(text) = json::scalar_text(&root) =>
            {
                text.into()
            }
            None => root,
            Some(select) => {
                let is_list = !select.is_single() && matches!(self.shape, Shape::Set(_) | Shape::Opaque);
                match &select.select(&root)[..] {
                    [] if !(root.is_object() || root.is_array()) => {
                        return Err(unavailable("its answer is not JSON"));
                    }
                    [] if is_list && !select.can_search(&root) => {
                        return Err(unavailable("its answer lacks the list that `select` searches"));
                    }
                    all if is_list => all.iter().copied().cloned().collect(),
                    [] => Value::Null,
                    [one] => (*one).clone(),
                    _ => {
                        return Err(unavailable(
                            "`select` finds several values, and its `type` is not a list",
                        ));
                    }
                }
            }
        };
        if let Some(text) =
            value.as_str().filter(|_| self.config.kind.is_some() && self.shape != Shape::String)
        {
            value = json::parse(text.as_bytes()).map_err(|_| unavailable("its answer is not JSON"))?;
        }
        if value.is_null() {
            return Err((Reason::TargetMissing, "its answer has nothing there".into()));
        }
        let keep_declared = self.config.kind.is_some();
        match conform(&self.shape, &mut value, keep_declared) {
            Err(path) => {
                Err(unavailable(&format!("`{}{path}` is missing, or is not of its type", self.name)))
            }
            Ok(()) if matches!(expected, Shape::Record(_)) && !value.is_object() => {
                Err(unavailable("its answer is not a JSON object"))
            }
            Ok(()) => Ok(value),
        }
    }
}

fn recipe(FactConfig { tool, args, url, select, kind, .. }: &FactConfig) -> String {
    let digest = |value: Value| hex::encode(&fingerprint::of(&[], &value).0[..3]);
    let url = url.as_ref().map(Template::to_string).filter(|url| url != LEFT_OUT);
    digest(json!([tool, args, select, kind])) + &url.map(|url| digest(url.into())).unwrap_or_default()
}

/// The shape of what `select` picks out of a result of this shape.
fn selected(mut shape: Shape, select: Option<&Selector>) -> Option<Shape> {
    let Some(select) = select else { return Some(shape) };
    for step in select.steps()? {
        shape = match (shape, &step.test) {
            _ if step.descends => return None,
            (Shape::Record(mut fields), Test::Name(name)) => fields.known.remove(name)?.shape,
            (Shape::Set(item), Test::Index(_) | Test::Any) => *item,
            _ => return None,
        };
    }
    Some(if select.is_single() { shape } else { Shape::Set(Box::new(shape)) })
}

/// The path to the first part that is absent or of another kind. With `trim`, drops what is not declared.
fn conform(shape: &Shape, value: &mut Value, trim: bool) -> Result<(), String> {
    match (shape, value) {
        (Shape::Record(fields), Value::Object(members)) => {
            members.retain(|name, _| !trim || fields.known.contains_key(name));
            fields.known.iter().try_for_each(|(name, field)| {
                match members.get_mut(name).filter(|value| !value.is_null()) {
                    Some(value) => conform(&field.shape, value, trim),
                    None if field.required && field.shape != Shape::Opaque => Err(String::new()),
                    None => Ok(()),
                }
                .map_err(|path| format!(".{name}{path}"))
            })
        }
        (Shape::Set(item), Value::Array(items)) => items
            .iter_mut()
            .filter(|value| trim || !value.is_null())
            .try_for_each(|value| conform(item, value, trim)),
        // An output schema may allow one item in place of a list.
        (Shape::Set(item), one) if !trim => conform(item, one, trim),
        (Shape::String, Value::String(_))
        | (Shape::Bool, Value::Bool(_))
        | (Shape::Long | Shape::Decimal, Value::Number(_))
        | (Shape::Opaque, _) => Ok(()),
        _ => Err(String::new()),
    }
}
