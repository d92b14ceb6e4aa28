//! What one applied version changes from another.

use std::collections::HashSet;

use indexmap::IndexMap;
use sayso_core::{Applied, text::clip, tool::same_schema};
use serde::Serialize;
use serde_json::Value;
use similar::{ChangeTag, TextDiff};

use crate::{
    failure::Result,
    ui::{self, DIM, GREEN, RED, YELLOW, paint},
};

/// In each section. `--json` gives them all.
const MAX_SHOWN: usize = 60;

#[derive(Serialize)]
pub struct Change {
    what: &'static str,
    name: String,
    change: &'static str,
    note: String,
    /// Lines that start with `+` or `-`.
    diff: Vec<String>,
}

/// A thing's text, and a few words about it.
struct Entry {
    text: String,
    note: String,
}

type Entries = IndexMap<String, Entry>;

pub fn between(old: &Applied, new: &Applied) -> Vec<Change> {
    let mut changes = of_config(old, new);
    let (old_rules, new_rules) = (rules(old, new), rules(new, old));
    changes.extend(compare("rule", old_rules, new_rules, true));
    changes.extend(compare("tool", tools(old, new), tools(new, old), false));
    changes
}

pub fn of_config(old: &Applied, new: &Applied) -> Vec<Change> {
    let mut changes = compare("config", settings(old), settings(new), false);
    changes.iter_mut().for_each(|change| change.diff.clear());
    changes
}

fn compare(what: &'static str, mut old: Entries, new: Entries, show_added: bool) -> Vec<Change> {
    let mut changes = Vec::new();
    for (name, Entry { text, note }) in new {
        match old.swap_remove(&name) {
            Some(before) if before.text == text => {}
            Some(before) => {
                changes.push(Change { what, name, change: "changed", note, diff: diff(&before.text, &text) })
            }
            None => changes.push(Change {
                what,
                name,
                change: "added",
                note,
                diff: diff("", if show_added { &text } else { "" }),
            }),
        }
    }
    old.sort_keys();
    let removed = |(name, entry): (String, Entry)| Change {
        what,
        name,
        change: "removed",
        note: String::new(),
        diff: diff(if show_added { &entry.text } else { "" }, ""),
    };
    changes.extend(old.into_iter().map(removed));
    changes
}

fn diff(old: &str, new: &str) -> Vec<String> {
    let (old, new): (Vec<_>, Vec<_>) = (old.lines().collect(), new.lines().collect());
    let diff = TextDiff::from_slices(&old, &new);
    diff.iter_all_changes()
        .filter(|line| line.tag() != ChangeTag::Equal)
        .map(|line| format!("{} {}", line.tag(), line.value()))
        .collect()
}

fn settings(applied: &Applied) -> Entries {
    fn flatten(path: &[&str], value: &Value, entries: &mut Entries) {
        if let Some(table) = value.as_object().filter(|table| !table.is_empty()) {
            return table.iter().for_each(|(key, value)| flatten(&[path, &[key]].concat(), value, entries));
        }
        let text = value.to_string();
        let may_be_secret = matches!(
            path,
            ["servers" | "models", _, "env" | "headers" | "key", ..]
                | ["tools", _, "facts", _, "headers", ..]
        ) && !text.contains("${");
        let note = match value.as_str().and_then(|url| url.split_once('?')) {
            _ if may_be_secret => "= (not shown)".to_owned(),
            Some((address, _)) if path.last() == Some(&"url") => format!("= \"{address}?…\""),
            _ => format!("= {text}"),
        };
        let quote =
            |key: &&str| if key.contains(['.', '*']) { format!("\"{key}\"") } else { (*key).to_owned() };
        entries.insert(path.iter().map(quote).collect::<Vec<_>>().join("."), Entry { text, note });
    }
    let mut entries = Entries::new();
    if !applied.bundle().root.as_os_str().is_empty() {
        flatten(&["(folder)"], &applied.bundle().root.to_string_lossy().into(), &mut entries);
        flatten(&[], &serde_json::to_value(applied.config()).unwrap_or_default(), &mut entries);
    }
    entries
}

/// Less those that `other` has word for word: a rule with no @id is not changed by moving.
fn rules(applied: &Applied, other: &Applied) -> Entries {
    let unchanged: HashSet<_> = other.policy().rules().iter().map(|rule| rule.text()).collect();
    let rules = applied.policy().rules().iter().filter(|rule| !unchanged.contains(rule.text()));
    rules
        .map(|rule| (rule.id().to_owned(), Entry { text: rule.text().to_owned(), note: String::new() }))
        .collect()
}

fn tools(applied: &Applied, other: &Applied) -> Entries {
    let mut entries = Entries::new();
    for tool in applied.tools() {
        let description = tool.definition()["description"].as_str().unwrap_or_default();
        let note = match other.tool(tool.name()).map(|twin| same_schema(tool.definition(), twin.definition()))
        {
            None => {
                format!("{:5}  {}", tool.effect(), clip(description.lines().next().unwrap_or_default(), 70))
            }
            Some(true) => "its wording changed".to_owned(),
            Some(false) => "its schema changed".to_owned(),
        };
        let mut definition = tool.definition().clone();
        definition.sort_all_objects();
        entries.insert(tool.name().to_owned(), Entry { text: format!("{definition:#}"), note });
    }
    for (server, definition) in &applied.bundle().servers {
        let entry = |text: &String| Entry {
            text: text.clone(),
            note: clip(text.lines().next().unwrap_or_default(), 77).into_owned(),
        };
        entries.extend(
            definition.instructions.as_ref().map(|text| (format!("{server} (instructions)"), entry(text))),
        );
    }
    entries
}

pub fn show(changes: &[Change], json: bool) -> Result {
    if json {
        return changes.iter().try_for_each(ui::json);
    }
    for section in changes.chunk_by(|a, b| a.what == b.what) {
        ui::line(&paint(
            ui::BOLD,
            match section[0].what {
                "config" => "Config",
                "rule" => "Policy",
                _ => "Tools",
            },
        ))?;
        let width =
            section.iter().take(MAX_SHOWN).map(|change| ui::width(&change.name)).max().unwrap_or(0).min(48);
        for Change { name, change, note, diff, .. } in section.iter().take(MAX_SHOWN) {
            let (style, sign) = match *change {
                "added" => (GREEN, '+'),
                "removed" => (RED, '-'),
                _ => (YELLOW, '~'),
            };
            let name = if note.is_empty() { name.clone() } else { ui::pad(name, width) + " " };
            ui::line(&format!("  {}{}", paint(style, &format!("{sign} {name}")), paint(DIM, note)))?;
            for line in diff {
                ui::line(&format!(
                    "      {}",
                    paint(if line.starts_with('+') { GREEN } else { RED }, &line.replace('\t', "    "))
                ))?;
            }
        }
        if section.len() > MAX_SHOWN {
            ui::line(&format!("  … and {} more; --json lists them all", section.len() - MAX_SHOWN))?;
        }
    }
    Ok(())
}
