//! Where the queue is: in a file, or on a PostgreSQL server.

use std::path::Path;

use midturn::{Error, ManagerBuilder, MessageQueueManager, Result, SqliteRepository};

pub enum Location<'a> {
    File(&'a Path),
    Postgres(&'a str),
}

impl<'a> Location<'a> {
    /// Errors quote a file's name, so a value that may hold a password is never taken for one.
    pub fn new(db: &'a Path) -> Result<Self> {
        let text = db.to_string_lossy();
        match db.to_str() {
            Some(url) if url.starts_with("postgresql://") || url.starts_with("postgres://") => Ok(Self::Postgres(url)),
            _ if text.contains("://") || text.contains("password=") => Err(Error::Invalid(
                "the database must be a file's path, or a URL that begins with postgresql://".into(),
            )),
            _ => Ok(Self::File(db)),
        }
    }

    pub fn open(self, builder: ManagerBuilder, create: bool) -> Result<MessageQueueManager> {
        match self {
            Self::File(path) => builder.build(SqliteRepository::options().create(create).open(path)?),
            #[cfg(feature = "postgres")]
            Self::Postgres(url) if create => builder.build(midturn::PostgresRepository::connect(url)?),
            #[cfg(feature = "postgres")]
            Self::Postgres(url) => builder.build(midturn::PostgresRepository::connect_existing(url)?),
            #[cfg(not(feature = "postgres"))]
            Self::Postgres(_url) => Err(Error::Invalid(
                "this program was built without PostgreSQL; install it again with `--features postgres`".into(),
            )),
        }
    }
}
