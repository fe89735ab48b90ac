//! Opening the file, and the settings of every connection.

use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use r2d2::ManageConnection;
use r2d2_sqlite::SqliteConnectionManager;
use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use super::errors::{extended_code, from_io, translate};
use super::files::Files;
use super::header::{self, Header};
use super::recovery::{InUse, Opening};
use super::stat::{is_disk_full, stat};
use super::tables::schema;
use super::writer::Writer;
use super::{SqliteOptions, disk};
use crate::backend::pool::Pool;
use crate::error::{Error, Result};
use crate::model::random;
use crate::sys::locks;

/// No URI flag and no creation: a path is only ever the path of a file that exists.
const FLAGS: OpenFlags = OpenFlags::SQLITE_OPEN_READ_WRITE.union(OpenFlags::SQLITE_OPEN_NO_MUTEX);

/// Small pages make small commits. This applies only to a file that midturn creates.
const PAGE_SIZE: u32 = 2048;

/// Openers take turns, so each waits at least this long, whatever its busy timeout.
const LEAST_PATIENCE: Duration = Duration::from_secs(1);

/// Opens and migrates the file, and gives its writer.
pub fn open(path: &Path, options: &SqliteOptions) -> Result<Writer> {
    let deadline = Instant::now() + options.busy_timeout.max(LEAST_PATIENCE);
    loop {
        match try_open(path, options) {
            Ok(Ok(opened)) => return Ok(opened),
            // Neither the opening lock nor the switch to WAL waits by itself.
            Ok(Err(InUse(_))) | Err(Error::Busy) if Instant::now() < deadline => {}
            Ok(Err(InUse(reason))) => return Err(refusal(path, Error::storage(reason))),
            Err(error) => return Err(refusal(path, error)),
        }
        std::thread::sleep(Duration::from_millis(2));
    }
}

/// Names the file in an error that would not say what it is about.
pub fn refusal(path: &Path, error: Error) -> Error {
    let reason = match error {
        Error::Storage(cause) => cause.to_string(),
        Error::Corrupt(cause) => cause,
        error => return error,
    };
    Error::Open { location: path.display().to_string(), reason, source: None }
}

fn try_open(path: &Path, options: &SqliteOptions) -> Result<Result<Writer, InUse>> {
    let path = locate(path, options.create)?;
    let opening = Opening::begin(&path)?;
    if let Err(in_use) = opening.pair_with_wal()? {
        return Ok(Err(in_use));
    }
    let is_wal_left_over =
        stat(&disk::beside(&path, "-wal")).is_ok_and(|(_, length)| length > 0) && !opening.is_in_use();
    let connection = prepare(&path, &opening, options).map_err(|error| match error {
        // SQLite does not say why it could not create a file.
        Error::Storage(cause) if cause.to_string().contains("unable to open") && is_disk_full(&path) => Error::DiskFull,
        error => error,
    })?;
    let files = Files::note(path.clone())?;
    // The writer makes the folder of lock files, which has its permissions before the next opener looks.
    let mut writer = Writer::new(connection, Arc::new(files), *options)?;
    if is_wal_left_over {
        let rewrite = |writer: &mut Writer| writer.wal.sync.rewrite().map(|()| false);
        // A full disk must not keep the queue from being read.
        if let Err(error) = writer.locked(Instant::now() + LEAST_PATIENCE, rewrite) {
            tracing::warn!(%error, "a WAL that was left over may not all be on the disk");
        }
    }
    writer.files.mark_wal()?;
    opening.finish()?;
    Ok(Ok(writer))
}

/// Finds or creates the file, and gives its canonical path.
pub fn locate(path: &Path, create: bool) -> Result<PathBuf> {
    if path == Path::new(":memory:") {
        return Err(Error::storage("a queue in memory is InMemoryRepository, not a file name"));
    }
    if create {
        match locks::create(disk::private().create_new(true), path) {
            Err(error) if error.kind() == ErrorKind::NotFound => {
                return Err(Error::storage("its folder does not exist"));
            }
            Err(error) if error.kind() != ErrorKind::AlreadyExists => {
                return Err(from_io("create a file in its folder", error));
            }
            _ => {}
        }
    }
    let canonical = fs::canonicalize(path).map_err(|error| match error.kind() {
        ErrorKind::NotFound => Error::storage("the file does not exist"),
        _ => Error::storage(error),
    })?;
    match fs::metadata(&canonical).map_err(Error::storage)? {
        metadata if !metadata.is_file() => Err(Error::storage("it is a folder or a device, not a file")),
        // SQLite takes a file of one byte for an empty one, and would overwrite it.
        metadata if metadata.len() == 1 => Err(Error::storage("file is not a database")),
        _ => Ok(canonical),
    }
}

fn prepare(path: &Path, opening: &Opening<'_>, options: &SqliteOptions) -> Result<Connection> {
    let had_wal = disk::beside(path, "-wal").exists();
    let connection = Connection::open_with_flags(path, FLAGS).map_err(translate)?;
    // Closing checkpoints, which would change a file that is being refused.
    let keep_wal = |keep| connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, keep).map_err(translate);
    keep_wal(had_wal)?;
    configure(&connection, options.busy_timeout).map_err(|error| match error.sqlite_error().map(extended_code) {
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

    if pragma::<i64>(&connection, "page_count")? == 0 {
        let layout = format!("PRAGMA page_size = {PAGE_SIZE}; PRAGMA auto_vacuum = INCREMENTAL");
        connection.execute_batch(&layout).map_err(translate)?;
        // Without this the file works as well, but another new file's WAL may seem to fit it.
        if let Ok(Some(_)) = Header::read(opening.database.file()) {
            let _ = header::set_counter(opening.database.file(), random::number()? as u32);
        }
    }
    if pragma::<String>(&connection, "journal_mode = WAL")? != "wal" {
        return Err(Error::storage("its file system does not support SQLite's WAL mode"));
    }
    // A power cut can undo the switch and leave the WAL, which SQLite then uses without switching
    // again. Closing removes that WAL, so the next attempt does switch.
    if Header::read(opening.database.file()).is_ok_and(|header| header.is_some_and(|header| !header.is_wal_mode)) {
        return Err(Error::Busy);
    }
    schema::migrate(&connection)?;
    Ok(connection)
}

pub fn reader(path: &Path, busy_timeout: Duration) -> rusqlite::Result<Connection> {
    let connection = Connection::open_with_flags(path, FLAGS)?;
    configure_reader(&connection, busy_timeout)?;
    Ok(connection)
}

fn configure_reader(connection: &Connection, busy_timeout: Duration) -> rusqlite::Result<()> {
    // Only the writer knows whether a closing checkpoint is safe.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
    configure(connection, busy_timeout)
}

fn configure(connection: &Connection, busy_timeout: Duration) -> rusqlite::Result<()> {
    connection.busy_timeout(busy_timeout)?;
    connection.set_prepared_statement_cache_capacity(64);
    // Without this, a bound LIMIT prepares its statement again on every run.
    connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
    // SQLite ignores a pragma that it does not know, so each is read back.
    let pragmas =
        [("synchronous", 2), ("fullfsync", 1), ("secure_delete", 1), ("temp_store", 2), ("wal_autocheckpoint", 0)];
    for (name, value) in pragmas {
        connection.pragma_update(None, name, value)?;
        if connection.pragma_query_value(None, name, |row| row.get::<_, i64>(0))? != value {
            return Err(rusqlite::Error::InvalidParameterName(format!("PRAGMA {name} was ignored")));
        }
    }
    Ok(())
}

/// Runs a pragma to its end, where the commit of one that writes can still fail, and gives its value.
pub fn pragma<T: rusqlite::types::FromSql>(connection: &Connection, pragma: &str) -> Result<T> {
    let mut statement = connection.prepare(&format!("PRAGMA {pragma}")).map_err(translate)?;
    let values = statement.query_map((), |row| row.get(0)).and_then(Iterator::collect::<rusqlite::Result<Vec<T>>>);
    values.and_then(|mut values| values.pop().ok_or(rusqlite::Error::QueryReturnedNoRows)).map_err(translate)
}

/// The connections that only read.
#[derive(Clone)]
pub struct Readers(Arc<(Pool<Connection>, SqliteConnectionManager)>);

impl Readers {
    pub fn new(path: &Path, busy_timeout: Duration) -> Result<Self> {
        let manager = SqliteConnectionManager::file(path).with_flags(FLAGS).with_init(move |connection| {
            configure_reader(connection, busy_timeout)?;
            connection.execute_batch("PRAGMA cache_size = -1024")
        });
        Ok(Self(Arc::new((Pool::new(8, busy_timeout)?, manager))))
    }

    pub fn with<T>(&self, work: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let (pool, manager) = &*self.0;
        match &mut *pool.get()? {
            Some(connection) => work(connection),
            empty => work(empty.insert(manager.connect().map_err(translate)?)),
        }
    }
}
