//! Opening the file, and the settings of every connection.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use r2d2_sqlite::SqliteConnectionManager;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use super::errors::translate;
use super::tables::schema;
use super::{SqliteOptions, files};
use crate::backend::pool::Pool;
use crate::error::{Error, Result};
use crate::sync::lock;

/// No URI flag and no creation: a path is only ever the path of a file that exists.
const FLAGS: OpenFlags = OpenFlags::SQLITE_OPEN_READ_WRITE.union(OpenFlags::SQLITE_OPEN_NO_MUTEX);

/// Small pages make small commits. This applies only to a file that midturn creates.
const PAGE_SIZE: u32 = 2048;

/// Opens and migrates the file, and gives the writing connection and the canonical path.
pub fn open(path: &Path, options: &SqliteOptions) -> Result<(Connection, PathBuf)> {
    let refuse = |reason: String| Error::Open { location: path.display().to_string(), reason, source: None };
    let canonical = locate(path, options.create).map_err(refuse)?;
    let deadline = Instant::now() + options.busy_timeout;
    let connection = loop {
        // Switching to WAL does not wait for other connections, whatever the busy timeout.
        match prepare(&canonical, options) {
            Err(Error::Busy) if Instant::now() < deadline => std::thread::sleep(Duration::from_millis(2)),
            Err(Error::Storage(cause)) => return Err(refuse(cause.to_string())),
            Err(Error::Corrupt(cause)) => return Err(refuse(cause)),
            other => break other?,
        }
    };
    Ok((connection, canonical))
}

/// Finds or creates the file.
fn locate(path: &Path, create: bool) -> Result<PathBuf, String> {
    if path == Path::new(":memory:") {
        return Err("a queue in memory is InMemoryRepository, not a file name".into());
    }
    if create {
        // Closing a file drops this process's SQLite locks on it, so no other thread may get to
        // open the new file until it is closed. An existing file is never opened here.
        static CREATING: Mutex<()> = Mutex::new(());
        let _creating = lock(&CREATING);
        match files::private().create_new(true).open(path).map(drop) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Err("its folder does not exist".into());
            }
            Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                return Err(format!("cannot create a file in its folder: {error}"));
            }
            _ => {}
        }
    }
    let canonical = fs::canonicalize(path).map_err(|error| match error.kind() {
        ErrorKind::NotFound => "the file does not exist".into(),
        _ => error.to_string(),
    })?;
    match fs::metadata(&canonical).map_err(|error| error.to_string())? {
        metadata if !metadata.is_file() => Err("it is a folder or a device, not a file".into()),
        // SQLite takes a file of one byte for an empty one, and would overwrite it.
        metadata if metadata.len() == 1 => Err("file is not a database".into()),
        _ => Ok(canonical),
    }
}

fn prepare(path: &Path, options: &SqliteOptions) -> Result<Connection> {
    let had_wal = files::beside(path, "-wal").exists();
    let connection = Connection::open_with_flags(path, FLAGS).map_err(translate)?;
    // Closing checkpoints, which would change a file that is being refused.
    let keep_wal = |keep| connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, keep).map_err(translate);
    keep_wal(had_wal)?;
    if connection.is_readonly("main").map_err(translate)? {
        return Err(Error::storage("the file is read-only"));
    }
    configure(&connection, options.busy_timeout).map_err(|error| match error.sqlite_extended_error_code() {
        Some(rusqlite::ffi::SQLITE_READONLY_DIRECTORY) => Error::storage("its folder is read-only"),
        _ => translate(error),
    })?;
    if schema::version(&connection)? == 0 && !options.create {
        return Err(Error::storage("it holds no midturn queue"));
    }
    if pragma::<String>(&connection, "encoding")? != "UTF-8" {
        return Err(Error::storage("its text encoding is not UTF-8"));
    }
    keep_wal(false)?;

    if pragma::<u64>(&connection, "page_count")? == 0 {
        let layout = format!("PRAGMA page_size = {PAGE_SIZE}; PRAGMA auto_vacuum = INCREMENTAL");
        connection.execute_batch(&layout).map_err(translate)?;
    }
    if pragma::<String>(&connection, "journal_mode = WAL")? != "wal" {
        return Err(Error::storage("its file system does not support SQLite's WAL mode"));
    }
    schema::migrate(&connection)?;
    Ok(connection)
}

pub fn connection(path: &Path, busy_timeout: Duration) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(path, FLAGS)?;
    configure(&connection, busy_timeout)?;
    Ok(connection)
}

fn configure(connection: &Connection, busy_timeout: Duration) -> rusqlite::Result<()> {
    connection.busy_timeout(busy_timeout)?;
    connection.set_prepared_statement_cache_capacity(64);
    // Without this, a bound LIMIT prepares its statement again on every run.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    // SQLite ignores a pragma that it does not know, so each is read back.
    for (name, value) in [("synchronous", 2), ("fullfsync", 1), ("secure_delete", 1), ("temp_store", 2)] {
        connection.pragma_update(None, name, value)?;
        if connection.pragma_query_value(None, name, |row| row.get::<_, i64>(0))? != value {
            return Err(rusqlite::Error::InvalidParameterName(format!("PRAGMA {name} was ignored")));
        }
    }
    Ok(())
}

pub fn pragma<T: rusqlite::types::FromSql>(connection: &Connection, pragma: &str) -> Result<T> {
    connection.query_one(&format!("PRAGMA {pragma}"), (), |row| row.get(0)).map_err(translate)
}

pub type Readers = Arc<Pool<SqliteConnectionManager>>;

pub fn readers(path: &Path, busy_timeout: Duration) -> Readers {
    let manager = SqliteConnectionManager::file(path).with_flags(FLAGS).with_init(move |connection| {
        configure(connection, busy_timeout)?;
        connection.execute_batch("PRAGMA cache_size = -1024")
    });
    Arc::new(Pool::new(manager, busy_timeout))
}
