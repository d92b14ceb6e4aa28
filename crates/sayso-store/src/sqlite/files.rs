//! The store's files, which only their owner may read.

use std::{
    fs::{self, DirBuilder, File, OpenOptions},
    io::{self, ErrorKind, Write},
    os::unix::fs::{DirBuilderExt, OpenOptionsExt},
    path::{Path, PathBuf},
};

use sayso_core::ledger::{Result, StoreError};
use sayso_evidence::Signer;

use crate::Ambient;

pub fn key_path(store: &Path) -> PathBuf {
    store.with_added_extension("key")
}

/// The database, and the two files that SQLite keeps beside it while it is open.
pub fn own_files(store: &Path) -> [PathBuf; 3] {
    ["", "-wal", "-shm"].map(|ending| {
        let mut path = store.as_os_str().to_owned();
        path.push(ending);
        path.into()
    })
}

/// The store's signing key, if it is there.
pub fn read_key(store: &Path) -> Result<Option<Signer>> {
    let path = key_path(store);
    match fs::read_to_string(&path) {
        Ok(text) => text.parse().map(Some).map_err(|error| unusable(&path, error)),
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        Err(error) => Err(unusable(&path, error)),
    }
}

/// Makes the database's file before SQLite does, which then gives its own files the same mode.
pub(super) fn create_private(path: &Path) -> Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder(path))
        .map_err(|error| unusable(folder(path), error))?;
    // Never open one that exists: closing it would drop this process's SQLite locks on it.
    match private().create_new(true).open(path) {
        Err(error) if error.kind() != ErrorKind::AlreadyExists => Err(unusable(path, error)),
        _ => Ok(()),
    }
}

/// Makes a signing key, unless the user put one there.
pub(super) fn create_key(store: &Path, ambient: &dyn Ambient) -> Result<()> {
    if read_key(store)?.is_some() {
        return Ok(());
    }
    let (path, mut seed) = (key_path(store), [0; 32]);
    seed.copy_from_slice([ambient.random(), ambient.random()].as_flattened());
    let origin = format!("sayso/{}", hex::encode(&ambient.random()[..8]));
    let signer = Signer::new(&origin, seed).map_err(|error| unusable(&path, error))?;
    write_durably(&path, &signer.to_secret_text()).map_err(|error| unusable(&path, error))
}

fn write_durably(path: &Path, line: &str) -> io::Result<()> {
    let draft = path.with_added_extension("new");
    let mut file = private().create(true).truncate(true).open(&draft)?;
    writeln!(file, "{line}")?;
    file.sync_all()?;
    fs::rename(draft, path)?;
    File::open(folder(path))?.sync_all()
}

fn private() -> OpenOptions {
    let mut options = OpenOptions::new();
    options.write(true).mode(0o600);
    options
}

fn folder(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

fn unusable(path: &Path, error: impl std::fmt::Display) -> StoreError {
    StoreError::Unusable(format!("{}: {error}", path.display()))
}
