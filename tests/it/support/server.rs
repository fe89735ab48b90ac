//! A PostgreSQL server of one test's own, on loopback, in a temporary folder.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};

use tempfile::TempDir;

pub const PASSWORD: &str = "correct-horse-battery";

pub struct Server {
    folder: TempDir,
    pub port: u16,
}

impl Server {
    pub fn start() -> Self {
        let mut server = Self { folder: tempfile::tempdir().unwrap(), port: 0 };
        std::fs::write(server.folder.path().join("password"), PASSWORD).unwrap();
        #[cfg(unix)]
        if let Some(user) = unprivileged() {
            std::os::unix::fs::chown(server.folder.path(), Some(user), Some(user)).unwrap();
        }
        let initdb = "-D data -U midturn -E UTF8 --no-locale --no-sync --auth scram-sha-256 --pwfile password";
        server.run("initdb", initdb.split(' ')).unwrap();
        server.append_settings("unix_socket_directories = ''");
        // The system hands out no port below 32768 by itself, so none is taken while its server restarts.
        static STARTED: AtomicU32 = AtomicU32::new(0);
        for _ in 0..20 {
            let number = std::process::id() % 1000 * 997 + STARTED.fetch_add(1, Ordering::Relaxed);
            server.port = 10_000 + (number % 22_000) as u16;
            if server.try_up().is_ok() {
                return server;
            }
        }
        panic!("PostgreSQL does not start: {:?}", std::fs::read_to_string(server.folder.path().join("log")));
    }

    pub fn url(&self) -> String {
        format!("postgresql://midturn:{PASSWORD}@127.0.0.1:{}/postgres", self.port)
    }

    pub fn client(&self) -> midturn::postgres::Client {
        midturn::postgres::Client::connect(&self.url(), midturn::postgres::NoTls).unwrap()
    }

    /// A queue on it, without the background reaper.
    pub fn open(&self) -> midturn::MessageQueueManager {
        midturn::MessageQueueManager::builder().reap_every(None).build(self.repository()).unwrap()
    }

    pub fn repository(&self) -> midturn::PostgresRepository {
        midturn::PostgresRepository::connect(&self.url()).unwrap()
    }

    /// The first column of a query, as text.
    pub fn column(&self, sql: &str) -> Vec<String> {
        let sql = format!("WITH found (value) AS ({sql}) SELECT value::text FROM found");
        self.client().query(&sql, &[]).unwrap().iter().map(|row| row.get(0)).collect()
    }

    /// Stops it without a checkpoint, as a crash would.
    pub fn crash(&self) {
        self.run("pg_ctl", ["-D", "data", "-m", "immediate", "stop"]).unwrap();
    }

    pub fn up(&self) {
        self.try_up().unwrap();
    }

    pub fn data_folder(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    /// Writes a file into the data folder, for the server's eyes only.
    pub fn install(&self, name: &str, contents: impl AsRef<[u8]>) {
        let file = self.data_folder().join(name);
        std::fs::write(&file, contents).unwrap();
        #[cfg(unix)]
        {
            std::fs::set_permissions(&file, std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
            std::os::unix::fs::chown(&file, unprivileged(), unprivileged()).unwrap();
        }
    }

    /// Restarts it with more lines in `postgresql.conf`.
    pub fn restart_with(&self, settings: &str) {
        self.run("pg_ctl", ["-D", "data", "-m", "fast", "stop"]).unwrap();
        self.append_settings(settings);
        self.up();
    }

    fn append_settings(&self, settings: &str) {
        let old = std::fs::read_to_string(self.data_folder().join("postgresql.conf")).unwrap();
        self.install("postgresql.conf", format!("{old}{settings}\n"));
    }

    fn try_up(&self) -> Result<(), String> {
        let options = format!("-c listen_addresses=127.0.0.1 -c port={}", self.port);
        self.run("pg_ctl", ["-D", "data", "-l", "log", "-o", &options, "start"])
    }

    fn run<'a>(&self, program: &str, arguments: impl IntoIterator<Item = &'a str>) -> Result<(), String> {
        let mut command = Command::new(find(program));
        #[cfg(unix)]
        if let Some(user) = unprivileged() {
            use std::os::unix::process::CommandExt;
            command.uid(user).gid(user);
        }
        let output = command.args(arguments).current_dir(self.folder.path()).output();
        let output = output.map_err(|error| format!("cannot run {program}; is PostgreSQL installed? {error}"))?;
        if output.status.success() { Ok(()) } else { Err(String::from_utf8_lossy(&output.stderr).into()) }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.run("pg_ctl", ["-D", "data", "-m", "immediate", "stop"]);
    }
}

/// The user to run a program as, if this is root: PostgreSQL refuses root, and root ignores modes.
#[cfg(unix)]
pub fn unprivileged() -> Option<u32> {
    // SAFETY: geteuid takes nothing and cannot fail.
    (unsafe { libc::geteuid() } == 0).then_some(65534)
}

/// Debian keeps the server's programs off the PATH.
fn find(program: &str) -> PathBuf {
    let versions = Path::new("/usr/lib/postgresql").read_dir().into_iter().flatten().flatten();
    let installed = versions.map(|version| version.path().join("bin").join(program)).filter(|path| path.exists());
    installed.max().unwrap_or_else(|| program.into())
}
