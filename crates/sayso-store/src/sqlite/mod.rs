//! The embedded store: one SQLite file in WAL mode, with its signing key in a file beside it.

mod files;
mod tables;

use std::{
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use rusqlite::{ErrorCode, OpenFlags, TransactionBehavior, config::DbConfig};
use sayso_core::ledger::{Result, StoreError};

pub use self::files::{key_path, own_files, read_key};
use self::tables::Sqlite;
use crate::{Ambient, Connection, Store, System, Writer};

/// The store's format. A change to it, or to any stored value, needs a migration here.
pub const FORMAT: i32 = 1;
/// "sayS", so that another program's database is never taken for a store.
const APPLICATION_ID: i32 = 0x7361_7953;
const OPEN_PATIENCE: Duration = Duration::from_secs(5);

/// `near` is the distance back to the first record of the same action, or else `far` is that record.
/// The payload comes last, so that reading any other column never walks over a large one.
const SCHEMA: &str = "
    CREATE TABLE records (
        seq     INTEGER PRIMARY KEY,
        near    INTEGER,
        far     INTEGER,
        peak    BLOB NOT NULL,
        seal    BLOB,
        leaf    TEXT NOT NULL,
        salt    BLOB,
        payload TEXT
    );
    CREATE INDEX records_far ON records (far) WHERE far IS NOT NULL;
    CREATE TABLE state (key TEXT PRIMARY KEY, value TEXT NOT NULL) WITHOUT ROWID;
    CREATE TABLE kept (key TEXT PRIMARY KEY, value TEXT NOT NULL);
";

/// Opens the store at `path`, creating it and its key if there is none.
pub fn open(path: &Path) -> Result<Store> {
    let (writer, reader) = open_parts(path, Arc::new(System))?;
    Store::start(writer, reader)
}

/// A writer and a reader, for [`Store::start`] or [`Store::by_hand`].
pub fn open_parts(path: &Path, ambient: Arc<dyn Ambient>) -> Result<(Writer, Box<dyn Connection>)> {
    files::create_private(path)?;
    let mut database = connect(path)?;
    if is_blank(&database, path)? {
        initialise(&mut database, path, &*ambient)?;
    }
    let signer = read_key(path)?.ok_or_else(|| {
        let key = key_path(path);
        StoreError::Unusable(format!(
            "its signing key {} is missing; restore it from a backup",
            key.display()
        ))
    })?;
    // The writer does its own waiting, so that each call has its own deadline.
    database.busy_timeout(Duration::ZERO).map_err(fault)?;
    let writer = Writer::new(Box::new(Sqlite::new(database, path)), Arc::new(signer), ambient);
    Ok((writer, Box::new(Sqlite::new(connect(path)?, path))))
}

/// Opens a store only to read it, which needs no key. None if there is no store there yet.
pub fn open_reader(path: &Path) -> Result<Option<Box<dyn Connection>>> {
    if !path.exists() {
        return Ok(None);
    }
    let database = connect(path)?;
    Ok((!is_blank(&database, path)?).then(|| Box::new(Sqlite::new(database, path)) as Box<dyn Connection>))
}

fn connect(path: &Path) -> Result<rusqlite::Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let database = rusqlite::Connection::open_with_flags(path, flags).map_err(fault)?;
    database.busy_timeout(OPEN_PATIENCE).map_err(fault)?;
    // Otherwise a statement with a range in it is planned again each time it is run.
    database.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true).map_err(fault)?;
    database.set_prepared_statement_cache_capacity(32);
    // On macOS a plain fsync leaves the data in the drive's cache. The size limit gives back the
    // space after one very large record. What is deleted is overwritten, so that erasing leaves no copy.
    database
        .execute_batch(
            "PRAGMA fullfsync = ON; PRAGMA journal_size_limit = 16777216; PRAGMA secure_delete = ON",
        )
        .map_err(fault)?;
    Ok(database)
}

/// Whether it is yet to be made a store. Anything but that, or a store of our format, is an error.
fn is_blank(database: &rusqlite::Connection, path: &Path) -> Result<bool> {
    let query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
                 FROM pragma_application_id, pragma_user_version";
    let header = database.query_row(query, [], |row| Ok((row.get(0)?, row.get(1)?, row.get::<_, i64>(2)?)));
    let path = path.display();
    match header.map_err(fault)? {
        (0, 0, 0) => Ok(true),
        (APPLICATION_ID, FORMAT, _) => Ok(false),
        (APPLICATION_ID, format, _) => Err(StoreError::Unusable(format!(
            "{path} has format {format}, and this version reads {FORMAT}; upgrade sayso"
        ))),
        _ => Err(StoreError::Unusable(format!("{path} is another program's database; choose another path"))),
    }
}

fn initialise(database: &mut rusqlite::Connection, path: &Path, ambient: &dyn Ambient) -> Result<()> {
    // Processes that start together race for this, and SQLite does not wait for the winner here.
    let deadline = Instant::now() + OPEN_PATIENCE;
    while let Err(error) = database.execute_batch("PRAGMA journal_mode = WAL").map_err(fault) {
        if error != StoreError::Locked || Instant::now() > deadline {
            return Err(error);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    let transaction = database.transaction_with_behavior(TransactionBehavior::Immediate).map_err(fault)?;
    if is_blank(&transaction, path)? {
        // Under the write lock, and before the commit: a store never exists without its key.
        files::create_key(path, ambient)?;
        let header = format!("PRAGMA application_id = {APPLICATION_ID}; PRAGMA user_version = {FORMAT};");
        transaction.execute_batch(&(header + SCHEMA)).map_err(fault)?;
    }
    transaction.commit().map_err(fault)
}

fn fault(error: rusqlite::Error) -> StoreError {
    match error.sqlite_error_code() {
        Some(ErrorCode::DatabaseBusy | ErrorCode::DatabaseLocked) => StoreError::Locked,
        Some(ErrorCode::DiskFull) => StoreError::Full,
        Some(ErrorCode::DatabaseCorrupt) | None => StoreError::Altered(error.to_string()),
        Some(ErrorCode::SystemIoFailure) => {
            StoreError::Unusable(format!("{error}; check the disk and its free space"))
        }
        Some(_) => StoreError::Unusable(format!("{error}; check its path and permissions")),
    }
}
