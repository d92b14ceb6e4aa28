//! Reads TOML so that each error has a place and, for a misspelling, a suggestion.

use serde::de::DeserializeOwned;
use toml::de::{DeTable, DeValue};

use crate::{Place, Problem, SourceFile};

pub(crate) fn parse<T: DeserializeOwned>(file: &SourceFile) -> Result<T, Problem> {
    toml::from_str(&file.text).map_err(|error| {
        let message = error.message().trim();
        // serde words these as "unknown field `x`, expected one of `a`, `b`".
        let mut names = message.split('`').skip(1).step_by(2);
        let problem = match (message.split(" `").next(), names.next()) {
            (Some("unknown field"), Some(key)) => {
                Problem::error(format!("unknown key `{key}`")).suggest(key, names)
            }
            (Some("unknown variant"), Some(value)) => {
                Problem::error(format!("unknown value `{value}`")).suggest(value, names)
            }
            (Some("missing field"), Some(key)) => Problem::error(format!("the key `{key}` is required")),
            _ => {
                match message.strip_prefix("invalid type: ").and_then(|rest| rest.rsplit_once(", expected "))
                {
                    Some((_, wanted)) if wanted == "a map" || wanted.starts_with("struct ") => {
                        Problem::error("this must be a table").help("write it as { key = value }")
                    }
                    Some((_, "a sequence")) => {
                        Problem::error("this must be a list").help("write it as [one, two]")
                    }
                    Some((_, "a string")) => Problem::error("this must be a string")
                        .help("put it in quotes; a time has a unit, as in \"30s\""),
                    _ => Problem::error(message),
                }
            }
        };
        let place = file.place(error.span().unwrap_or(0..0));
        match place.excerpt.trim_start().strip_prefix("[tools.").filter(|rest| !rest.starts_with(['"', '\'']))
        {
            _ if file.text.contains('\0') => {
                Problem::error(format!("{} is not UTF-8 text", file.name)).help("save it as UTF-8")
            }
            Some(rest) => problem
                .help(format!(
                    "a tool's name goes in quotes: [tools.\"{}\"]",
                    rest.split(']').next().unwrap_or(rest)
                ))
                .at(place),
            None => problem.at(place),
        }
    })
}

/// Where the key at `path` is written, or as much of the path as is.
pub(crate) fn locate(file: &SourceFile, path: &[&str]) -> Option<Place> {
    spans(file, path).pop().map(|span| file.place(span))
}

/// None unless all of the path is written.
pub(crate) fn locate_exactly(file: &SourceFile, path: &[&str]) -> Option<Place> {
    spans(file, path).into_iter().nth(path.len().checked_sub(1)?).map(|span| file.place(span))
}

fn spans(file: &SourceFile, path: &[&str]) -> Vec<std::ops::Range<usize>> {
    let Ok(root) = DeTable::parse(&file.text) else { return Vec::new() };
    let mut table = Some(root.get_ref());
    let keys = path.iter().map_while(|name| {
        let (key, value) = table?.iter().find(|(key, _)| key.get_ref() == name)?;
        table = if let DeValue::Table(inner) = value.get_ref() { Some(inner) } else { None };
        Some(key.span())
    });
    keys.collect()
}
