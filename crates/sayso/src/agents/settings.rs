//! A client's JSON or TOML file, edited in place: its comments, order and line endings stay.

use std::{
    io,
    path::{Path, PathBuf},
};

use jsonc_parser::{
    ParseOptions,
    cst::{CstInputValue, CstObject, CstRootNode},
};
use serde_json::Value;
use toml_edit::{DocumentMut, Item, TableLike};

use crate::{
    failure::{Failure, Result},
    project::cannot_read,
};

pub struct Settings {
    pub path: PathBuf,
    /// As it is on the disk. None if it is not there.
    pub before: Option<String>,
    document: Document,
    is_changed: bool,
}

enum Document {
    Json(CstRootNode),
    Toml(DocumentMut),
}

/// None if it is not there.
pub fn read_if_there(path: &Path) -> Result<Option<String>> {
    match std::fs::read_to_string(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        read => read.map(Some).map_err(|error| cannot_read(path, &error)),
    }
}

/// `text` with the byte order mark and the line endings of `old`.
pub fn saved_like(old: &str, text: &str) -> String {
    let text = text.trim_start_matches('\u{feff}');
    let text =
        if old.contains("\r\n") { text.replace("\r\n", "\n").replace('\n', "\r\n") } else { text.to_owned() };
    if old.starts_with('\u{feff}') { format!("\u{feff}{text}") } else { text }
}

impl Settings {
    pub fn open(path: &Path) -> Result<Self> {
        Self::of(path, read_if_there(path)?)
    }

    pub fn of(path: &Path, before: Option<String>) -> Result<Self> {
        let text = before.as_deref().unwrap_or_default().trim_start_matches('\u{feff}');
        let options = ParseOptions { allow_missing_commas: false, ..ParseOptions::default() };
        let document = match path.extension().is_some_and(|it| it == "toml") {
            // Its own message would quote the line, which may hold a credential.
            true => text.parse().map(Document::Toml).map_err(|error: toml_edit::TomlError| {
                format!(
                    "{} on line {}",
                    error.message(),
                    text[..error.span().map_or(0, |it| it.start)].matches('\n').count() + 1
                )
            }),
            false => {
                CstRootNode::parse(text, &options).map(Document::Json).map_err(|error| error.to_string())
            }
        };
        let unreadable = |why| {
            Failure::usage(format!("{} cannot be read: {why}", path.display()))
                .with_help("mend it, and run this again")
        };
        Ok(Self { path: path.to_owned(), document: document.map_err(unreadable)?, before, is_changed: false })
    }

    pub fn value(&self) -> Value {
        match &self.document {
            Document::Json(root) => root.to_serde_value().unwrap_or_default(),
            Document::Toml(document) => toml::from_str(&document.to_string()).unwrap_or_default(),
        }
    }

    /// None if nothing was changed.
    pub fn after(&self) -> Option<String> {
        let text = match &self.document {
            Document::Json(root) => root.to_string(),
            Document::Toml(document) => document.to_string(),
        };
        Some(saved_like(self.before.as_deref().unwrap_or_default(), &text))
            .filter(|text| self.is_changed && Some(text) != self.before.as_ref())
    }

    /// Null removes the key.
    pub fn set(&mut self, keys: &[&str], value: &Value) -> Result {
        let Some((key, parents)) = keys.split_last() else { return Ok(()) };
        if keys.iter().fold(&self.value(), |it, key| &it[key]) == value {
            return Ok(());
        }
        let misshapen = self.misshapen(parents, "an object");
        match &mut self.document {
            Document::Json(root) => {
                let object = object_at(root, parents).ok_or(misshapen)?;
                match object.get(key) {
                    Some(member) if value.is_null() => member.remove(),
                    Some(member) => member.set_value(json_input(value)),
                    None => drop(object.append(key, json_input(value))),
                }
            }
            Document::Toml(document) => {
                let top: &mut dyn TableLike = document.as_table_mut();
                let table = parents.iter().try_fold(top, |table, key| {
                    table.entry(key).or_insert(toml_edit::table()).as_table_like_mut()
                });
                let table = table.ok_or(misshapen)?;
                match (table.get_mut(key).and_then(Item::as_value_mut), toml_input(value)) {
                    (_, None) => drop(table.remove(key)),
                    (Some(old), Some(mut new)) => {
                        *new.decor_mut() = old.decor().clone();
                        *old = new;
                    }
                    (None, Some(new)) => drop(table.insert(key, Item::Value(new))),
                }
            }
        }
        self.is_changed = true;
        Ok(())
    }

    /// Adds to a JSON list, which is made if it is not there.
    pub fn push(&mut self, keys: &[&str], value: &Value) -> Result {
        let (Document::Json(root), Some((key, parents))) = (&self.document, keys.split_last()) else {
            return Ok(());
        };
        let object = object_at(root, parents).ok_or(self.misshapen(parents, "an object"))?;
        object.array_value_or_create(key).ok_or(self.misshapen(keys, "a list"))?.append(json_input(value));
        self.is_changed = true;
        Ok(())
    }

    pub fn remove_items(&mut self, keys: &[&str], is_unwanted: impl Fn(&Value) -> bool) {
        let (Document::Json(root), Some((key, parents))) = (&self.document, keys.split_last()) else {
            return;
        };
        let list = root
            .object_value()
            .and_then(|top| parents.iter().try_fold(top, |it, key| it.object_value(key))?.array_value(key));
        for item in list
            .iter()
            .flat_map(|list| list.elements())
            .filter(|it| it.to_serde_value().is_some_and(|it| is_unwanted(&it)))
        {
            item.remove();
            self.is_changed = true;
        }
    }

    fn misshapen(&self, keys: &[&str], shape: &str) -> Failure {
        let part = if keys.is_empty() { "the whole".into() } else { format!("`{}`", keys.join(".")) };
        Failure::usage(format!("in {}, {part} is not {shape}", self.path.display()))
            .with_help("mend it, and run this again")
    }
}

fn object_at(root: &CstRootNode, keys: &[&str]) -> Option<CstObject> {
    keys.iter().try_fold(root.object_value_or_create()?, |object, key| object.object_value_or_create(key))
}

fn json_input(value: &Value) -> CstInputValue {
    match value {
        Value::Null => CstInputValue::Null,
        Value::Bool(flag) => CstInputValue::Bool(*flag),
        Value::Number(number) => CstInputValue::Number(number.to_string()),
        Value::String(text) => CstInputValue::String(text.clone()),
        Value::Array(items) => CstInputValue::Array(items.iter().map(json_input).collect()),
        Value::Object(members) => {
            CstInputValue::Object(members.iter().map(|(key, it)| (key.clone(), json_input(it))).collect())
        }
    }
}

fn toml_input(value: &Value) -> Option<toml_edit::Value> {
    Some(match value {
        Value::Null => return None,
        Value::Bool(flag) => (*flag).into(),
        Value::Number(number) => number.to_string().parse().ok()?,
        Value::String(text) => text.into(),
        Value::Array(items) => items.iter().filter_map(toml_input).collect(),
        Value::Object(members) => {
            members.iter().filter_map(|(key, it)| Some((key.as_str(), toml_input(it)?))).collect()
        }
    })
}
