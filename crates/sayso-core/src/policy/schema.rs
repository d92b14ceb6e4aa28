//! The Cedar schema of a set of tools.

use std::collections::BTreeSet;

use cedar_policy_core::validator::{RawName, json_schema::Fragment};
use serde_json::{Map, Value, json};

use super::rule::REVIEW_ACTIONS;
use crate::{
    Applied,
    facts::FACTS,
    tool::{Field, Fields, Shape, Tool},
};

/// The schema in Cedar's own syntax.
pub fn schema_text(applied: &Applied) -> Result<String, String> {
    let tools: Vec<_> = applied.tools().map(|tool| &**tool).collect();
    let schema = Builder::new(applied).tools(&tools).reviews(&tools).finish();
    let fragment = Fragment::<RawName>::from_json_value(schema).map_err(|error| error.to_string())?;
    fragment.to_cedarschema().map_err(|error| error.to_string())
}

/// Builds the schema in Cedar's JSON form.
pub(super) struct Builder(Map<String, Value>);

impl Builder {
    pub fn new(applied: &Applied) -> Self {
        let groups = ["read", "write"].into_iter().chain(applied.config().groups());
        Self(Map::new()).names(groups.chain(REVIEW_ACTIONS))
    }

    /// Actions that rules may name, and that apply to nothing.
    pub fn names<'a>(mut self, names: impl IntoIterator<Item = &'a str>) -> Self {
        for name in names {
            self.0.entry(name).or_insert(json!({}));
        }
        self
    }

    pub fn tools(mut self, tools: &[&Tool]) -> Self {
        for tool in tools {
            let groups = Vec::from_iter(tool.groups().map(|id| json!({ "id": id })));
            let applies_to = applies_to("Caller", &context_of_call(tool), None);
            self.0.insert(tool.name().to_owned(), json!({ "memberOf": groups, "appliesTo": applies_to }));
        }
        self
    }

    /// Approving and reconciling, for calls to `tools`.
    pub fn reviews(mut self, tools: &[&Tool]) -> Self {
        let caller = json!({ "type": "Entity", "name": "Caller" });
        let applies_to = applies_to("Approver", &review_context_of(tools), Some(caller));
        self.0.extend(REVIEW_ACTIONS.map(|action| (action.to_owned(), json!({ "appliesTo": applies_to }))));
        self
    }

    pub fn finish(self) -> Value {
        let with =
            |attribute: &str| json!({ "type": "Record", "attributes": { attribute: { "type": "String" } } });
        let entities = json!({
            "Role": {},
            "Caller": { "memberOfTypes": ["Role"], "shape": with("source") },
            "Approver": { "memberOfTypes": ["Role"], "shape": with("source") },
            "Resource": { "shape": with("id") },
        });
        json!({ "": { "entityTypes": entities, "actions": self.0 } })
    }
}

pub(super) fn context_of_call(tool: &Tool) -> Fields {
    let mut context = context_of(tool.args(), tool.fact_fields());
    context.known.extend(crate::parts::details(tool).known);
    let unread =
        tool.provenance_fields.known.is_empty().then(|| crate::provenance::fields(tool, Fields::default()));
    context.known.extend(unread.unwrap_or_else(|| tool.provenance_fields.clone()).known);
    context
}

/// `now` is opaque here only because no argument can be a datetime.
fn context_of(args: &Fields, facts: &Fields) -> Fields {
    let fields = [
        ("args", Shape::Record(args.clone())),
        (FACTS, Shape::Record(facts.clone())),
        ("environment", Shape::String),
        ("now", Shape::Opaque),
        ("count", Shape::Long),
        ("approved", Shape::Bool),
    ];
    Fields {
        known: fields.map(|(name, shape)| (name.to_owned(), Field::new(shape, true))).into(),
        open: false,
    }
}

/// The context in which an approver reviews a call to any of `tools`.
///
/// `context.tool` is a string, so testing it cannot narrow the type of `args`. An argument counts
/// as required if any of the tools requires it; a rule that reads one that is absent fails, and denies.
pub(super) fn review_context_of(tools: &[&Tool]) -> Fields {
    let of_any = |part: fn(&Tool) -> &Fields| {
        let mut all = tools.iter().map(|tool| part(tool).clone()).reduce(Fields::or).unwrap_or_default();
        let fields = tools.iter().flat_map(|tool| &part(tool).known);
        let required: BTreeSet<_> =
            fields.filter(|(_, field)| field.required).map(|(name, _)| name).collect();
        all.known.iter_mut().for_each(|(name, field)| field.required = required.contains(name));
        all
    };
    let mut context = context_of(&of_any(Tool::args), &of_any(Tool::fact_fields));
    let more = [("tool", Shape::String), ("source", Shape::String), ("caller", Shape::Opaque)];
    context.known.extend(more.map(|(name, shape)| (name.to_owned(), Field::new(shape, true))));
    context
}

fn applies_to(principal: &str, context: &Fields, caller: Option<Value>) -> Value {
    let mut context = record_type(context);
    context["attributes"]["now"] = json!({ "type": "Extension", "name": "datetime" });
    if let Some(caller) = caller {
        context["attributes"]["caller"] = caller;
    }
    json!({ "principalTypes": [principal], "resourceTypes": ["Resource"], "context": context })
}

fn record_type(fields: &Fields) -> Value {
    let attributes = fields.known.iter().filter(|(_, field)| !field.secret).map(|(name, field)| {
        let mut attribute = cedar_type(&field.shape);
        attribute["required"] = field.required.into();
        (name.clone(), attribute)
    });
    json!({ "type": "Record", "attributes": attributes.collect::<Map<_, _>>() })
}

fn cedar_type(shape: &Shape) -> Value {
    match shape {
        Shape::Declared(..) => cedar_type(&shape.seen()),
        Shape::String => json!({ "type": "String" }),
        Shape::Bool => json!({ "type": "Boolean" }),
        Shape::Long => json!({ "type": "Long" }),
        Shape::Decimal => json!({ "type": "Extension", "name": "decimal" }),
        Shape::Set(item) => json!({ "type": "Set", "element": cedar_type(item) }),
        Shape::Record(fields) => record_type(fields),
        Shape::Opaque => record_type(&Fields::default()),
    }
}
