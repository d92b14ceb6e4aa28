//! Finds the config and the store, and reads the files.

use std::{
    collections::BTreeMap,
    env, fs,
    io::{self, Write},
    os::unix::fs::{DirBuilderExt, PermissionsExt},
    path::{Path, PathBuf},
};

use sayso_core::{Bundle, Problems, SourceFile, World, config::Config, tool::Definitions, world};
use sayso_evidence::Hash;
use sayso_runtime::{Machine, Runtime};
use sayso_store::{Connection, sqlite};

use crate::{
    cli::Global,
    failure::{Failure, Result},
};

pub const CONFIG: &str = "sayso.toml";
const TESTS: &str = "sayso.tests.toml";
const STORE: &str = "store.db";

pub struct Project {
    config: Option<PathBuf>,
    store: Option<PathBuf>,
    pub json: bool,
}

/// What the user wrote. It is only a proposal until it is applied.
pub struct Files {
    pub root: PathBuf,
    pub config_file: SourceFile,
    pub config: Config,
    pub policy: Vec<SourceFile>,
    /// The policy's file or folder, from `root`.
    pub policy_path: PathBuf,
}

impl Project {
    /// `beside` is one more folder to look in, before the user's own.
    pub fn locate(global: Global, beside: Option<&Path>) -> Result<Self> {
        let given = |path: Option<PathBuf>| path.filter(|path| !path.as_os_str().is_empty());
        let found = || {
            let here = env::current_dir().unwrap_or_default();
            let own = base_folder("XDG_CONFIG_HOME", ".config").map(|folder| folder.join("sayso"));
            here.ancestors()
                .chain(beside)
                .chain(own.as_deref())
                .map(|folder| folder.join(CONFIG))
                .find(|path| path.is_file())
        };
        let config = given(global.config).or_else(found).map(|path| identity(&path)).transpose()?;
        let project = Self { config, store: given(global.store), json: global.json };
        if let Ok(store) = project.store_path() {
            Machine::supply(project.private()?);
            Machine::claim([store].into_iter().chain(project.config.clone()).chain(env::current_exe().ok()));
        }
        Ok(project)
    }

    /// For clients that have no project.
    pub fn of_user(json: bool) -> Result<Self> {
        let folder =
            base_folder("XDG_CONFIG_HOME", ".config").ok_or_else(|| Failure::usage("HOME is not set"))?;
        Self::locate(
            Global { config: Some(Machine.resolve(&folder.join("sayso"))?.join(CONFIG)), store: None, json },
            None,
        )
    }

    pub fn root(&self) -> Result<&Path> {
        Ok(self.config_path()?.parent().unwrap_or(Path::new("/")))
    }

    /// The values that `init` took out of the clients' files, by the variable that stands for each.
    fn private(&self) -> Result<BTreeMap<String, String>> {
        let path = self.store_path()?.with_added_extension("env");
        let unreadable = |_| Failure::usage(format!("{} is not a JSON object of strings", path.display()));
        fs::read_to_string(&path)
            .map_or(Ok(BTreeMap::new()), |text| serde_json::from_str(&text).map_err(unreadable))
    }

    pub fn keep_private(&self, values: BTreeMap<String, String>) -> Result {
        if values.is_empty() {
            return Ok(());
        }
        let all: BTreeMap<_, _> = self.private()?.into_iter().chain(values).collect();
        replace_file(
            &self.store_path()?.with_added_extension("env"),
            &(serde_json::to_string_pretty(&all)? + "\n"),
            true,
        )
    }

    /// What another program needs in order to find the same store from anywhere.
    pub fn full_options(&self) -> Result<Vec<String>> {
        let paths = self
            .config
            .iter()
            .map(|path| ("--config", path.clone()))
            .chain([("--store", std::path::absolute(self.store_path()?)?)]);
        Ok(paths
            .flat_map(|(option, path)| [option.to_owned(), path.to_string_lossy().into_owned()])
            .collect())
    }

    pub fn store_path(&self) -> Result<PathBuf> {
        match &self.store {
            Some(url) if url.to_str().is_some_and(|url| url.contains("://")) => {
                Err(Failure::usage("this version stores only in SQLite").with_help("give --store a path"))
            }
            Some(path) if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") => {
                Ok(path.join(STORE))
            }
            Some(path) => Ok(path.clone()),
            None => {
                let config = self.config_path()?;
                let state = base_folder("XDG_STATE_HOME", ".local/state");
                let state = state
                    .ok_or_else(|| Failure::usage("HOME is not set").with_help("set it, or give --store"))?;
                let folder = config.parent().and_then(Path::file_name).unwrap_or_default().to_string_lossy();
                let digest = hex::encode(&Hash::of(&[config.as_os_str().as_encoded_bytes()]).0[..8]);
                Ok(state
                    .join("sayso")
                    .join(format!("{}-{digest}", sayso_core::text::clip(&folder, 40)))
                    .join(STORE))
            }
        }
    }

    /// Makes the store if there is none.
    pub async fn runtime(&self) -> Result<Runtime> {
        // A mistyped --config would otherwise get a new, empty store.
        if self.store.is_none() && !self.store_path()?.exists() {
            self.files()?;
        }
        Ok(Runtime::open(&self.store_path()?).await?)
    }

    pub fn reader(&self) -> Result<Option<Box<dyn Connection>>> {
        Ok(sqlite::open_reader(&self.store_path()?)?)
    }

    /// For a command that means nothing without a log.
    pub fn existing_reader(&self) -> Result<Box<dyn Connection>> {
        let path = self.store_path()?;
        let missing = || Failure::usage(format!("there is no store at {}", path.display()));
        self.reader()?
            .ok_or_else(|| missing().with_help("run `sayso apply` first, or check --config and --store"))
    }

    pub fn has_config(&self) -> bool {
        self.config.is_some()
    }

    pub fn config_path(&self) -> Result<&Path> {
        let missing = || Failure::usage(format!("there is no {CONFIG} here or in a parent folder"));
        self.config
            .as_deref()
            .ok_or_else(|| missing().with_help("write one, or give --config; `sayso demo` shows an example"))
    }

    /// What another command needs in order to find the same store from this folder.
    pub fn options(&self) -> String {
        let found = Self::locate(Global { config: None, store: None, json: false }, None)
            .ok()
            .and_then(|it| it.config);
        let option = |name, variable, path: &PathBuf| {
            let given = || format!(" --{name} {}", crate::ui::shell_word(&path.to_string_lossy()));
            env::var_os(variable).map_or_else(given, |_| String::new())
        };
        let config = self
            .config
            .iter()
            .filter(|_| self.config != found)
            .map(|path| option("config", "SAYSO_CONFIG", path));
        config.chain(self.store.iter().map(|path| option("store", "SAYSO_STORE", path))).collect()
    }

    /// None if there is no such file.
    pub fn config_at_hand(&self) -> Result<Option<Config>> {
        self.config.as_ref().filter(|path| path.exists()).map(|_| Ok(self.read_config()?.2)).transpose()
    }

    /// With its folder and its text.
    fn read_config(&self) -> Result<(PathBuf, SourceFile, Config)> {
        let path = self.config_path()?;
        let root = path.parent().unwrap_or(Path::new("/")).to_owned();
        let file = read(&root, Path::new(path.file_name().unwrap_or_default()))?;
        let config = Config::parse(&file).map_err(|Problems(problems)| Failure::Usage(problems))?;
        Ok((root, file, config))
    }

    pub fn files(&self) -> Result<Files> {
        let (root, config_file, config) = self.read_config()?;
        let policy_path = PathBuf::from(world::expand(&config.policy, &Machine).map_err(Failure::usage)?);
        let policy = read_policy(&root, &policy_path)?;
        Ok(Files { root, config_file, config, policy, policy_path })
    }
}

impl Files {
    pub fn bundle(&self, servers: Definitions) -> Bundle {
        Bundle { root: self.root.clone(), config: self.config.clone(), policy: self.policy.clone(), servers }
    }

    pub fn are_applied(&self, applied: &Bundle) -> bool {
        (&self.root, &self.config, &self.policy) == (&applied.root, &applied.config, &applied.policy)
    }

    pub fn tests(&self) -> Result<Option<SourceFile>> {
        let name = self.config.tests.as_deref().or(self.root.join(TESTS).exists().then_some(TESTS));
        name.map(|name| read(&self.root, Path::new(name))).transpose()
    }
}

/// The path that names a config's store. Its last step is not resolved: whoever can write the
/// project could otherwise swap the file for a link, and get a fresh store that applies it.
fn identity(config: &Path) -> Result<PathBuf> {
    let path = std::path::absolute(config)?;
    let path = if path.is_dir() { path.join(CONFIG) } else { path };
    let folder = path.parent().and_then(|folder| folder.canonicalize().ok());
    Ok(folder.zip(path.file_name()).map_or(path.clone(), |(folder, name)| folder.join(name)))
}

fn base_folder(variable: &str, under_home: &str) -> Option<PathBuf> {
    let set = env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute());
    set.or_else(|| Some(env::home_dir()?.join(under_home)))
}

/// A file, or a folder's `.cedar` files.
pub fn read_policy(root: &Path, path: &Path) -> Result<Vec<SourceFile>> {
    let mut names = Vec::new();
    policy_files(root, path, &mut names).map_err(|error| cannot_read(&root.join(path), &error))?;
    names.iter().map(|name| read(root, name)).collect()
}

/// Subfolders count: a rule that was passed over in silence might be a forbid.
fn policy_files(root: &Path, name: &Path, found: &mut Vec<PathBuf>) -> io::Result<()> {
    if !root.join(name).is_dir() {
        found.push(name.to_owned());
        return Ok(());
    }
    let mut entries =
        fs::read_dir(root.join(name))?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    entries.sort();
    for entry in entries
        .iter()
        .filter(|entry| !entry.as_encoded_bytes().starts_with(b"."))
        .map(|entry| name.join(entry))
    {
        if root.join(&entry).is_dir()
            || entry.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("cedar"))
        {
            policy_files(root, &entry, found)?;
        }
    }
    Ok(())
}

pub fn read(root: &Path, name: &Path) -> Result<SourceFile> {
    Ok(SourceFile::new(name.to_string_lossy(), &read_text(&root.join(name))?))
}

pub fn read_text(path: &Path) -> Result<String> {
    fs::read_to_string(path).map_err(|error| cannot_read(path, &error))
}

/// In one step, keeping its mode and any link to it. A new one, and its folder, are the user's alone if it `is_private`.
pub fn replace_file(path: &Path, text: &str, is_private: bool) -> Result {
    let replace = || -> io::Result<()> {
        let path = Machine.resolve(&std::path::absolute(path)?)?;
        let folder = path.parent().unwrap_or(&path);
        fs::DirBuilder::new().recursive(true).mode(if is_private { 0o700 } else { 0o777 }).create(folder)?;
        let mode = fs::Permissions::from_mode(if is_private { 0o600 } else { 0o666 });
        let mut draft = tempfile::Builder::new().permissions(mode).tempfile_in(folder)?;
        path.metadata().map_or(Ok(()), |old| draft.as_file().set_permissions(old.permissions()))?;
        draft.write_all(text.as_bytes())?;
        draft.as_file().sync_all()?;
        Ok(draft.persist(&path).map(drop)?)
    };
    replace().map_err(|error| Failure::usage(format!("{} cannot be written: {error}", path.display())))
}

pub fn cannot_read(path: &Path, error: &io::Error) -> Failure {
    match error.kind() {
        io::ErrorKind::InvalidData => {
            Failure::usage(format!("{} is not UTF-8 text", path.display())).with_help("save it as UTF-8")
        }
        _ => Failure::usage(format!("{} cannot be read: {error}", path.display())),
    }
}

/// Who is acting on the store, for the record.
pub fn administrator() -> String {
    let uid = rustix::process::getuid().as_raw();
    env::var("USER").map_or(format!("uid {uid}"), |user| format!("{user} (uid {uid})"))
}
