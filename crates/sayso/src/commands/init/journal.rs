//! What `init` changed, so that it can be undone. It is kept beside the store, since a client's old settings may hold credentials.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{
    agents::{
        CLIENTS,
        entries::{CONNECTION, is_gateway},
        settings::{Settings, read_if_there},
    },
    failure::Result,
    project::replace_file,
};

#[derive(Default, Serialize, Deserialize)]
pub struct Journal {
    files: BTreeMap<PathBuf, Change>,
    folders: Vec<PathBuf>,
}

#[derive(Serialize, Deserialize)]
struct Change {
    /// Each text that `init` found there and did not write itself, oldest first. None if there was no file.
    before: Vec<Option<String>>,
    after: String,
}

pub enum Undone {
    Restored,
    Removed,
    /// It was edited since, so only sayso's entries were taken out.
    Mended,
    /// It is sayso's own, and was edited since.
    Kept,
}

impl Journal {
    pub fn path(store: &Path) -> PathBuf {
        store.with_added_extension("undo")
    }

    pub fn open(store: &Path) -> Result<Self> {
        Ok(read_if_there(&Self::path(store))?
            .map(|text| serde_json::from_str(&text))
            .transpose()?
            .unwrap_or_default())
    }

    /// Must be saved before the file is written.
    pub fn note(&mut self, path: &Path, before: Option<String>, after: &str) {
        let change = self
            .files
            .entry(path.to_owned())
            .or_insert(Change { before: vec![before.clone()], after: before.clone().unwrap_or_default() });
        if before.as_deref().unwrap_or_default() != change.after {
            change.before.push(before);
        }
        after.clone_into(&mut change.after);
        self.folders
            .extend(path.ancestors().skip(1).take_while(|folder| !folder.exists()).map(Path::to_owned));
    }

    pub fn moved(self, from: &Path, to: &Path) -> Self {
        let moved = |path: PathBuf| path.strip_prefix(from).map_or(path.clone(), |rest| to.join(rest));
        Self {
            files: self.files.into_iter().map(|(path, change)| (moved(path), change)).collect(),
            folders: self.folders.into_iter().map(moved).collect(),
        }
    }

    pub fn save(&self, store: &Path) -> Result {
        replace_file(&Self::path(store), &serde_json::to_string(self)?, true)
    }

    pub fn files(&self) -> impl Iterator<Item = &PathBuf> {
        self.files.keys()
    }

    pub fn undo(mut self, store: &Path) -> Result<Vec<(PathBuf, Undone)>> {
        let mut done = Vec::new();
        for (path, change) in &self.files {
            let Some(now) =
                read_if_there(path)?.filter(|now| change.before.first() != Some(&Some(now.clone())))
            else {
                continue;
            };
            let undone = match &change.before[..] {
                [Some(before)] if now == change.after => {
                    replace_file(path, before, false).map(|()| Undone::Restored)?
                }
                [None] if now == change.after => fs::remove_file(path).map(|()| Undone::Removed)?,
                _ if path.ends_with(crate::project::CONFIG)
                    || path.extension().is_some_and(|it| it == "cedar") =>
                {
                    Undone::Kept
                }
                _ => mend(path, change).map(|()| Undone::Mended)?,
            };
            done.push((path.clone(), undone));
        }
        self.folders.sort_by_key(|folder| std::cmp::Reverse(folder.iter().count()));
        self.folders.iter().for_each(|folder| drop(fs::remove_dir(folder)));
        fs::remove_file(Self::path(store))?;
        Ok(done)
    }
}

fn mend(path: &Path, change: &Change) -> Result {
    let mut settings = Settings::open(path)?;
    let earlier = change
        .before
        .iter()
        .rev()
        .map(|text| Ok(Settings::of(path, text.clone())?.value()))
        .collect::<Result<Vec<_>>>()?;
    for client in &CLIENTS {
        client.host.into_iter().for_each(|host| host.uninstall(&mut settings));
        let (key, now) = (client.servers_key(), settings.value());
        for (name, _) in now[key].as_object().into_iter().flatten().filter(|(_, entry)| is_gateway(entry)) {
            let old: Option<&Value> =
                earlier.iter().map(|it| &it[key][name]).find(|entry| entry.is_object() && !is_gateway(entry));
            old.iter().try_for_each(|old| {
                CONNECTION.iter().try_for_each(|part| settings.set(&[key, name, part], &old[part]))
            })?;
        }
    }
    settings.after().map_or(Ok(()), |text| replace_file(path, &text, false))
}
