//! Which of the machine's files a worker can read: what programs need in order to run, and what its workload names.

use std::{
    collections::BTreeMap,
    env, fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use sayso_core::Problem;

/// Not all of /etc, which holds credentials.
const SYSTEM: &str = "/usr /bin /sbin /lib /lib32 /lib64 /nix/store /etc/alternatives /etc/ld.so.cache /etc/ld.so.conf \
    /etc/ld.so.conf.d /etc/localtime /etc/passwd /etc/group /etc/nsswitch.conf /etc/mime.types /etc/ssl/openssl.cnf \
    /etc/ssl/certs /etc/os-release";
/// Of the folder that a program's `bin` is in.
const INSTALLATION: [&str; 5] = ["bin", "lib", "lib64", "libexec", "pyvenv.cfg"];
const MAX_LINKS: usize = 40;

pub(crate) struct View {
    hidden: Vec<PathBuf>,
    /// Where each is shown, and where it really is.
    paths: BTreeMap<PathBuf, PathBuf>,
}

impl View {
    /// The folders of other workers are hidden too.
    pub fn of_system(hidden: &[PathBuf]) -> Self {
        let hidden =
            hidden.iter().cloned().chain([env::temp_dir()]).filter_map(|path| path.canonicalize().ok());
        let mut view = Self { hidden: hidden.collect(), paths: BTreeMap::new() };
        for path in SYSTEM.split(' ') {
            view.add_around_hidden(Path::new(path), false);
        }
        view
    }

    /// A project may lie in a system folder, such as /usr/src/app. Then all is added but that.
    fn add_around_hidden(&mut self, path: &Path, is_entry: bool) {
        let Ok(real) = path.canonicalize() else { return };
        // A link among the entries may lead anywhere.
        if self.hidden.contains(&real) || is_entry && path.is_symlink() {
            return;
        }
        if self.hidden.iter().any(|hidden| hidden.starts_with(&real)) {
            fs::read_dir(path)
                .into_iter()
                .flatten()
                .flatten()
                .for_each(|entry| self.add_around_hidden(&entry.path(), true));
        } else if !self.paths.keys().any(|shown| path.starts_with(shown)) {
            self.paths.insert(path.to_owned(), real);
        }
    }

    /// Where a path that the workload names really is, unless it would show what is hidden.
    pub fn check(&self, path: &Path) -> Result<PathBuf, Problem> {
        let real = path
            .canonicalize()
            .map_err(|error| Problem::error(format!("{} cannot be read: {error}", path.display())))?;
        match self.hidden.iter().find(|hidden| hidden.starts_with(&real)) {
            Some(hidden) => Err(Problem::error(format!(
                "{} would show it {}, which is sayso's",
                path.display(),
                hidden.display()
            ))
            .help("name only the files and folders that the worker needs")),
            None => Ok(real),
        }
    }

    pub fn add(&mut self, path: &Path) -> Result<(), Problem> {
        self.check(path).map(|real| self.add_around_hidden(&real, false))
    }

    /// Finds a program, and adds it with the installation that it is part of, through each link on the way.
    pub fn add_program(&mut self, name: &str, root: &Path) -> Result<PathBuf, Problem> {
        let found = if name.contains('/') {
            Some(root.join(name)).filter(|path| is_program(path))
        } else {
            on_path(name)
        };
        let missing = || {
            Problem::error(format!("the program `{name}` was not found"))
                .help("give its own path; a version manager's shim cannot run in the sandbox")
        };
        let program = found.ok_or_else(missing)?;
        self.check(&program)?;
        let follow =
            |link: &PathBuf| Some(link.parent()?.canonicalize().ok()?.join(fs::read_link(link).ok()?));
        for step in std::iter::successors(Some(program.clone()), follow).take(MAX_LINKS) {
            if !step.parent().is_some_and(|folder| self.add_installation(folder)) {
                self.add_around_hidden(&tidy(&step), false);
            }
        }
        Ok(tidy(&program))
    }

    /// A folder of programs.
    pub fn add_folder(&mut self, folder: &Path) {
        if !self.add_installation(folder) && self.check(folder).is_ok() {
            self.add_around_hidden(&tidy(folder), false);
        }
    }

    /// False unless `folder` is the `bin` of one.
    fn add_installation(&mut self, folder: &Path) -> bool {
        let prefix = folder.parent().filter(|it| {
            folder.ends_with("bin") && it.canonicalize().is_ok_and(|real| !self.hidden.contains(&real))
        });
        prefix
            .inspect(|prefix| {
                INSTALLATION.iter().for_each(|part| self.add_around_hidden(&tidy(&prefix.join(part)), false))
            })
            .is_some()
    }

    /// Each comes after those that it is under.
    pub fn into_paths(self) -> Vec<(PathBuf, PathBuf)> {
        self.paths.into_iter().collect()
    }
}

/// With no `..` in it, so that it can be mounted at.
fn tidy(path: &Path) -> PathBuf {
    let climbs = path.components().any(|step| step == std::path::Component::ParentDir);
    let real = path
        .parent()
        .filter(|_| climbs)
        .and_then(|folder| Some(folder.canonicalize().ok()?.join(path.file_name()?)));
    real.unwrap_or_else(|| path.components().collect())
}

/// A version manager's shims are passed over: they need the user's home folder.
pub(super) fn on_path(name: &str) -> Option<PathBuf> {
    let folders = env::split_paths(&env::var_os("PATH")?).collect::<Vec<_>>();
    let usable = folders.iter().filter(|folder| folder.is_absolute() && !folder.ends_with("shims"));
    usable.map(|folder| folder.join(name)).find(|path| is_program(path))
}

fn is_program(path: &Path) -> bool {
    path.metadata().is_ok_and(|file| file.is_file() && file.permissions().mode() & 0o111 != 0)
}
