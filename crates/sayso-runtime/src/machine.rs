//! The real environment and file system.

use std::{
    ffi::OsString,
    fs,
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use sayso_core::World;

/// As in Linux.
const MAX_LINKS: usize = 40;

pub struct Machine;

impl World for Machine {
    fn var(&self, name: &str) -> Option<String> {
        std::env::var(name).ok()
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
