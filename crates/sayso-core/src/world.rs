//! What admission must ask the machine. The answers are recorded, so a replay never asks again.

use std::path::{Path, PathBuf};

pub trait World {
    /// An environment variable.
    fn var(&self, name: &str) -> Option<String>;

    /// An absolute path with its links and dots resolved. The file need not exist.
    fn resolve(&self, path: &Path) -> std::io::Result<PathBuf>;

    /// What is there, if anything. This and the next three are asked only for a shell command or a coding agent's file.
    fn entry(&self, _path: &Path) -> Option<Entry> {
        None
    }

    /// What is in a folder, by name. A link counts as a file.
    fn list(&self, _folder: &Path) -> Vec<(String, Entry)> {
        Vec::new()
    }

    /// None unless it is a regular file of text, of at most `most` bytes.
    fn read(&self, _path: &Path, _most: usize) -> Option<String> {
        None
    }

    /// Whether a resolved path is this process's config, store, key or program.
    fn is_own(&self, _path: &Path) -> bool {
        false
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Entry {
    File,
    Folder,
}

/// Leaves each variable as it is written, for text that is recorded.
pub(crate) struct Unexpanded;

impl World for Unexpanded {
    fn var(&self, name: &str) -> Option<String> {
        Some(format!("${{{name}}}"))
    }

    fn resolve(&self, path: &Path) -> std::io::Result<PathBuf> {
        Ok(path.to_owned())
    }
}

/// Replaces each `${NAME}` with that variable. `$${` stands for a literal `${`.
pub fn expand(text: &str, world: &dyn World) -> Result<String, String> {
    let mut expanded = String::with_capacity(text.len());
    let mut rest = text;
    while let Some(at) = rest.find('$') {
        expanded.push_str(&rest[..at]);
        rest = &rest[at..];
        if let Some((name, after)) = variable(rest) {
            expanded.push_str(&value_of(name, world)?);
            rest = after;
        } else {
            expanded.push('$');
            rest = &rest[if rest.starts_with("$${") { 2 } else { 1 }..];
        }
    }
    Ok(expanded + rest)
}

/// Splits a leading `${NAME}` into the name and what follows.
pub(crate) fn variable(text: &str) -> Option<(&str, &str)> {
    let (name, after) = text.strip_prefix("${")?.split_once('}')?;
    let is_name = !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
    is_name.then_some((name, after))
}

pub(crate) fn value_of(name: &str, world: &dyn World) -> Result<String, String> {
    world
        .var(name)
        .ok_or_else(|| format!("the environment variable {name} is not set; set it where sayso runs"))
}
