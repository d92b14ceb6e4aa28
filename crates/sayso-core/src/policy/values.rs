//! JSON as Cedar values. They are built directly, so that a key such as `__entity` stays data.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use cedar_policy_core::{
    ast::{Name, PartialValue, Value},
    extensions::Extensions,
};
use serde_json::Value as Json;

use super::names;
use crate::{
    Timestamp,
    json::scalar_text,
    provenance::{History, RUN},
    tool::{Fields, Shape, Tool, types},
};

/// The paths, from `context`, of values that Cedar cannot hold as they are.
pub(super) type Misfits<'a> = Vec<Vec<&'a str>>;

pub(super) fn datetime(time: Timestamp) -> Option<Value> {
    construct(&names::DATETIME, time.to_string())
}

/// `context.run`. None if one of its values is not what the rules take it for.
pub(super) fn history(run: &History, tool: &Tool) -> Option<Value> {
    let names = |names: &BTreeSet<String>| Value::set(names.iter().map(|it| it.as_str().into()), None);
    let (shapes, mut values) =
        (tool.provenance_fields.known.get(RUN).and_then(|it| it.shape.member("values")), Vec::new());
    for (name, value) in &run.values {
        // A host or a result may give 7 where the tool takes "7", or the reverse.
        match (shapes.and_then(|it| it.member(name)), scalar_text(value)) {
            (Some(Shape::String), Some(text)) => values.push((name.as_str(), text.into())),
            (Some(shape), Some(text)) => {
                values.push((name, whole(shape, &serde_json::from_str(text).ok()?)?))
            }
            _ => {}
        }
    }
    Some(Value::record(
        [
            ("labels", names(&run.labels)),
            ("succeeded", names(&run.succeeded)),
            ("values", Value::record(values, None)),
        ],
        None,
    ))
}

/// The parts of `object`, which stands at `path`, for whose paths `wanted` holds.
pub(super) fn record<'a>(
    fields: &Fields,
    object: &'a Json,
    wanted: &dyn Fn(&[&str]) -> bool,
    path: &mut Vec<&'a str>,
    misfits: &mut Misfits<'a>,
) -> Value {
    let mut attributes = BTreeMap::new();
    for (name, value) in object.as_object().into_iter().flatten() {
        let field = fields.known.get(name);
        path.push(name);
        if value.is_null() || !wanted(path) || field.is_some_and(|field| field.secret) {
            path.pop();
            continue;
        }
        let converted = match field.map(|field| &field.shape) {
            Some(Shape::Record(inner)) if value.is_object() => {
                Some(record(inner, value, wanted, path, misfits))
            }
            Some(shape) => whole(shape, value),
            None => None,
        };
        // The stand-in answers `has`. A rule that could look closer is never evaluated.
        let stand_in = || {
            misfits.push(path.clone());
            Value::empty_record(None)
        };
        attributes.insert(name.into(), converted.unwrap_or_else(stand_in));
        path.pop();
    }
    Value::record_arc(Arc::new(attributes), None)
}

/// The value, if every part of it fits.
pub(super) fn whole(shape: &Shape, value: &Json) -> Option<Value> {
    match (shape, value) {
        (Shape::Declared(kind, _), _) => whole(&shape.seen(), &types::view(*kind, value)),
        (Shape::String, Json::String(text)) => Some(text.as_str().into()),
        (Shape::Bool, Json::Bool(flag)) => Some((*flag).into()),
        (Shape::Long, Json::Number(number)) => {
            let spelt_otherwise =
                || types::exact(number.as_str()).filter(|it| it.is_integer())?.try_into().ok();
            number.as_i64().or_else(spelt_otherwise).map(Value::from)
        }
        (Shape::Decimal, Json::Number(number)) => {
            let number = types::exact(number.as_str()).filter(|number| number.scale() <= 4)?;
            construct(&names::DECIMAL, format!("{number}{}", if number.is_integer() { ".0" } else { "" }))
        }
        (Shape::Set(item), Json::Array(items)) => {
            let items = items.iter().filter(|value| !value.is_null()).map(|value| whole(item, value));
            Some(Value::set(items.collect::<Option<Vec<_>>>()?, None))
        }
        (Shape::Set(item), one) => Some(Value::set([whole(item, one)?], None)),
        (Shape::Record(fields), Json::Object(_)) => {
            let mut misfits = Vec::new();
            Some(record(fields, value, &|_| true, &mut Vec::new(), &mut misfits))
                .filter(|_| misfits.is_empty())
        }
        _ => None,
    }
}

fn construct(function: &Name, text: String) -> Option<Value> {
    let function = Extensions::all_available().func(function).ok()?;
    match function.call(&[text.into()]).ok()? {
        PartialValue::Value(value) => Some(value),
        PartialValue::Residual(_) => None,
    }
}
