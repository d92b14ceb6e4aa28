//! What a coding agent sees of the machine. Unlike a worker it keeps its terminal and the network, and works in the real project.

use std::{
    collections::BTreeMap,
    env,
    path::{Path, PathBuf},
};

use sayso_core::Problem;
use serde::{Deserialize, Serialize};

use super::View;

/// Beyond what a worker sees. The last is where /etc/resolv.conf often leads.
const SYSTEM: [&str; 4] = ["/opt", "/sys", "/home/linuxbrew", "/run/systemd/resolve/stub-resolv.conf"];

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Access {
    Read,
    Write,
    /// A file that it may change, for as long as it runs.
    Copy,
    /// It is seen to be there, and cannot be opened.
    None,
}

#[derive(Serialize, Deserialize)]
pub struct Room {
    /// It is empty but for what is shown in it, and what is written there does not last.
    pub(super) home: PathBuf,
    project: PathBuf,
    /// By where each is shown: where it really is. Each comes after those that it is under.
    pub(super) paths: BTreeMap<PathBuf, (PathBuf, Access)>,
}

impl Room {
    pub fn new(home: &Path, project: &Path) -> Self {
        Self { home: home.to_owned(), project: project.to_owned(), paths: BTreeMap::new() }
    }

    /// The system, all that is on PATH, and the command.
    pub fn add_programs(&mut self, command: &str) -> Result<(), Problem> {
        let mut view = View::of_system(&[self.home.clone(), self.project.clone()]);
        SYSTEM.iter().for_each(|path| drop(view.add(path.as_ref())));
        env::split_paths(&env::var_os("PATH").unwrap_or_default())
            .filter(|it| it.is_absolute())
            .for_each(|folder| view.add_folder(&folder));
        if command.contains('/') || super::view::on_path(command).is_some() {
            let real = view
                .add_program(command, &env::current_dir().unwrap_or_default())?
                .canonicalize()
                .unwrap_or_default();
            real.ancestors()
                .filter(|it| it.ends_with("node_modules"))
                .last()
                .map(|packages| view.add(packages));
        }
        let outside = view.into_paths().into_iter().filter(|(shown, _)| !shown.starts_with(&self.project));
        self.paths.extend(Vec::from_iter(outside.map(|(shown, real)| (shown, (real, Access::Read)))));
        Ok(())
    }

    /// Nothing happens if it is not there. For a link within what is shown, this is done to where it leads.
    pub fn set(&mut self, path: &Path, access: Access) {
        let Ok(real) = path.canonicalize() else { return };
        let outer = self.covering(path.parent().unwrap_or(path));
        if outer.is_some() && path.is_symlink() {
            if access != Access::None || self.covering(&real).is_some() {
                self.set(&real, access);
            }
        } else if access != Access::None || outer.is_some_and(|it| it != Access::None) {
            // A folder that is not a mount of its own could be renamed, and another put in its place.
            if let Some(folder) =
                path.parent().filter(|it| outer == Some(Access::Write) && !self.paths.contains_key(*it))
            {
                self.set(folder, Access::Write);
            }
            self.paths.insert(path.to_owned(), (real, access));
        }
    }

    pub fn show_as(&mut self, shown: &Path, real: &Path) {
        self.paths.insert(shown.to_owned(), (real.to_owned(), Access::Read));
    }

    /// Wherever this real folder would show, under whatever name.
    pub fn hide(&mut self, folder: &Path) {
        let routes = self
            .paths
            .iter()
            .filter_map(|(shown, (real, _))| Some(shown.join(folder.strip_prefix(real).ok()?)));
        Vec::from_iter(routes).iter().for_each(|route| self.set(route, Access::None));
    }

    fn covering(&self, path: &Path) -> Option<Access> {
        path.ancestors().find_map(|it| Some(self.paths.get(it)?.1))
    }

    /// The hidden files that are not in a hidden folder.
    pub(super) fn hidden_files(&self) -> impl Iterator<Item = (&PathBuf, &PathBuf)> {
        let is_hidden = |shown: &Path, real: &Path| {
            real.is_file() && shown.parent().and_then(|it| self.covering(it)) != Some(Access::None)
        };
        self.paths
            .iter()
            .filter(move |(shown, (real, access))| *access == Access::None && is_hidden(shown, real))
            .map(|(shown, (real, _))| (shown, real))
    }
}
