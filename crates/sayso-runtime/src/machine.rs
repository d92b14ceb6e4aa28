//! The real environment and file system.

use std::{
    collections::BTreeMap,
    ffi::OsString,
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use parking_lot::RwLock;
use sayso_core::{World, world::Entry};

/// As in Linux.
const MAX_LINKS: usize = 40;

static SUPPLIED: RwLock<BTreeMap<String, String>> = RwLock::new(BTreeMap::new());
static OWN: RwLock<Vec<PathBuf>> = RwLock::new(Vec::new());

pub struct Machine;

impl Machine {
    /// Variables for this process's config, where the environment has none. No child inherits them.
    pub fn supply(variables: impl IntoIterator<Item = (String, String)>) {
        SUPPLIED.write().extend(variables);
    }

    /// Files and folders that policy is to see as sayso's own. What is named after one, such as a store's key, counts too.
    pub fn claim(paths: impl IntoIterator<Item = PathBuf>) {
        OWN.write()
            .extend(paths.into_iter().filter_map(|path| Self.resolve(&std::path::absolute(path).ok()?).ok()));
    }
}

impl World for Machine {
    fn var(&self, name: &str) -> Option<String> {
        std::env::var(name).ok().or_else(|| SUPPLIED.read().get(name).cloned())
    }

    fn entry(&self, path: &Path) -> Option<Entry> {
        path.metadata().ok().map(|it| if it.is_dir() { Entry::Folder } else { Entry::File })
    }

    fn list(&self, folder: &Path) -> Vec<(String, Entry)> {
        let entry = |it: fs::DirEntry| {
            let kind =
                if it.file_type().is_ok_and(|kind| kind.is_dir()) { Entry::Folder } else { Entry::File };
            (it.file_name().to_string_lossy().into_owned(), kind)
        };
        let mut entries: Vec<_> = fs::read_dir(folder).into_iter().flatten().flatten().map(entry).collect();
        entries.sort_unstable();
        entries
    }

    fn read(&self, path: &Path, most: usize) -> Option<String> {
        // Closing the store's file would drop this process's locks on it.
        path.metadata()
            .ok()
            .filter(|it| it.is_file() && (1..=most as u64).contains(&it.len()) && !self.is_own(path))?;
        fs::read_to_string(path).ok()
    }

    fn is_own(&self, path: &Path) -> bool {
        let bytes = path.as_os_str().as_encoded_bytes();
        OWN.read().iter().any(|own| {
            let rest = bytes.strip_prefix(own.as_os_str().as_encoded_bytes());
            rest.is_some_and(|rest| {
                matches!(rest.first(), None | Some(b'.' | b'/')) || rest == b"-wal" || rest == b"-shm"
            })
        })
    }

    /// Walks the path as the kernel would. `canonicalize` alone fails on a file that is yet to be
    /// made, and on a link to one, through which a write would still land.
    fn resolve(&self, path: &Path) -> io::Result<PathBuf> {
        let steps = |path: &Path| path.iter().rev().map(OsString::from).collect::<Vec<_>>();
        let (mut resolved, mut pending, mut links) = (PathBuf::new(), steps(path), 0);
        while let Some(step) = pending.pop() {
            if step == ".." {
                resolved.pop();
            } else if step != "." {
                resolved.push(step);
                match fs::read_link(&resolved) {
                    Ok(_) if links == MAX_LINKS => {
                        return Err(io::Error::new(ErrorKind::InvalidInput, "too many links"));
                    }
                    Ok(target) => {
                        links += 1;
                        resolved.pop();
                        pending.extend(steps(&target));
                    }
                    Err(error) if matches!(error.kind(), ErrorKind::InvalidInput | ErrorKind::NotFound) => {}
                    Err(error) => return Err(error),
                }
            }
        }
        Ok(if cfg!(target_os = "macos") { true_case(resolved) } else { resolved })
    }
}

/// Where the file system ignores case, `.ENV` is `.env`; spells what exists as the disk does.
fn true_case(path: PathBuf) -> PathBuf {
    let respelt = path.ancestors().find_map(|existing| {
        let rest = path.strip_prefix(existing).ok()?;
        Some(existing.canonicalize().ok()?.components().chain(rest.components()).collect())
    });
    respelt.unwrap_or(path)
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::symlink;

    use super::*;

    #[test]
    fn paths_resolve_to_where_a_write_would_land() {
        let folder = tempfile::tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        fs::create_dir_all(root.join("project")).unwrap();
        fs::create_dir_all(root.join("outside/deep")).unwrap();
        symlink("../outside/deep", root.join("project/link")).unwrap();
        symlink(root.join("outside/new"), root.join("project/dangling")).unwrap();
        symlink("loop", root.join("project/loop")).unwrap();
        for (path, expected) in [
            ("project/./a//b/", "project/a/b"),
            ("project/../outside/x", "outside/x"),
            ("project/link/x", "outside/deep/x"),
            ("project/link/../x", "outside/x"),
            ("project/missing/../link/x", "outside/deep/x"),
            ("project/dangling", "outside/new"),
        ] {
            let resolved = Machine.resolve(&root.join(path)).unwrap();
            assert_eq!(resolved.as_os_str(), root.join(expected).as_os_str(), "{path}");
            assert_eq!(true_case(resolved.clone()).as_os_str(), resolved.as_os_str());
        }
        assert!(Machine.resolve(&root.join("project/loop/x")).is_err());
        assert_eq!(Machine.resolve(Path::new("/../..")).unwrap(), Path::new("/"));
    }
}
