//! The role in which a test names each step, over a socket. A forked child gets a socket of its own.

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::io::{BufRead, BufReader, Write};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::ptr::null_mut;
use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use midturn::repository::MessageQueueRepository;
use midturn::rusqlite::Connection;
use midturn::{Claim, ContextId, Filter, MessageQueueManager, Priority, QueuedInput, SqliteRepository, Turn};

#[derive(Default)]
struct State {
    queues: Vec<MessageQueueManager>,
    repository: Option<SqliteRepository>,
    claim: Option<Claim>,
    turn: Option<Turn>,
    /// The user's own connections, on midturn's SQLite.
    connections: Vec<Connection>,
    second_copy: Option<SecondCopy>,
    /// A thread inside a write transaction, which commits when the sender is dropped.
    writing: Option<(Sender<()>, JoinHandle<midturn::Result<()>>)>,
}

pub fn serve(file: &str, socket: &str) -> Result<()> {
    State::default().serve(file, socket)
}

impl State {
    fn serve(&mut self, file: &str, socket: &str) -> Result<()> {
        let stream = UnixStream::connect(socket)?;
        for line in BufReader::new(&stream).lines() {
            let line = line?;
            let (step, argument) = line.split_once(' ').unwrap_or((&line, ""));
            // SAFETY: what a child can do after a fork is the subject of the tests.
            if step == "fork" && unsafe { libc::fork() } == 0 {
                let served = self.serve(file, socket);
                unsafe { libc::_exit(served.is_err().into()) }
            }
            let answer = self.step(file, step, argument).unwrap_or_else(|error| format!("error: {error}"));
            writeln!(&stream, "{answer}")?;
        }
        Ok(())
    }

    fn step(&mut self, file: &str, step: &str, argument: &str) -> Result<String> {
        let main = ContextId::new("main")?;
        let queue = self.queues.last().context("no queue is open");
        let input = |text: &str| QueuedInput::builder(&main, text).build();
        match step {
            "fork" => {}
            "search" => crate::common::search(Path::new(file).parent().context("no folder")?),
            "descriptors" => return Ok(std::fs::read_dir("/dev/fd")?.count().to_string()),

            "open" => {
                let repository = SqliteRepository::options().busy_timeout(Duration::from_millis(100)).open(file)?;
                self.queues.push(MessageQueueManager::builder().reap_every(None).build(repository)?);
            }
            "close" => drop(self.queues.pop()),
            "put" => argument
                .split(' ')
                .try_for_each(|text| self.queues[self.queues.len() - 1].enqueue(input(text)?).map(drop))?,
            "texts" => return Ok(queue?.snapshot()?.iter().map(QueuedInput::text).collect()),
            "reap" => drop(queue?.reap()?),
            "claim" => {
                let claim = self.claim.insert(queue?.claim(&Filter::context(&main), Priority::Next)?);
                return Ok(claim.inputs().iter().map(QueuedInput::text).collect());
            }
            "ack" => self.claim.take().context("no claim")?.ack()?,
            "begin-turn" => self.turn = Some(queue?.begin_turn(&main)?.context("it is held")?),
            "steer" => drop(self.turn.as_mut().context("no turn")?.steer()?),
            "drop-all" => *self = Self::default(),
            "keep-putting" => {
                let (queue, input) = (queue?.clone(), input("x")?);
                std::thread::spawn(move || while queue.enqueue(input.clone()).is_err() {});
            }
            "keep-reading" => {
                // A thread that is still starting holds a lock of the standard library's, which a fork would keep.
                let (queue, (started, has_started)) = (queue?.clone(), std::sync::mpsc::channel::<()>());
                std::thread::spawn(move || {
                    drop(started);
                    while queue.check().is_ok() {}
                });
                let _ = has_started.recv();
            }

            "begin-write" => {
                let (claim, (began, has_begun), (end, has_ended)) =
                    (self.claim.take().context("no claim")?, channel(), channel());
                let wait = move |_: &mut Connection| began.send(()).map(|()| _ = has_ended.recv());
                self.writing = Some((end, std::thread::spawn(move || claim.ack_with(wait))));
                has_begun.recv()?;
            }
            "end-write" => self.writing.take().map(|(_, thread)| thread).context("no write")?.join().unwrap()?,

            "open-repository" => self.repository = Some(SqliteRepository::open(file)?),
            "read-repository" => self.repository.as_ref().context("no repository")?.read(&mut |_| {})?,
            "compact-repository" => {
                self.repository.as_ref().context("no repository")?.compact(Some(std::time::Instant::now()))?;
            }

            "connect" => {
                let connection = Connection::open(if argument.is_empty() { file } else { argument })?;
                connection.busy_timeout(Duration::ZERO)?;
                self.connections.push(connection);
            }
            "sql" => self.connections.last().context("no connection")?.execute_batch(argument)?,
            "disconnect" => drop(self.connections.pop()),

            "second-connect" => self.second_copy = Some(SecondCopy::open(file)?),
            "second-sql" => self.second_copy.as_ref().context("no connection")?.run(argument)?,
            "second-disconnect" => self.second_copy = None,
            _ => bail!("unknown step"),
        }
        Ok("ok".into())
    }
}

/// A connection on the system's SQLite, which is another copy than midturn's, as Python's would be.
struct SecondCopy(*mut c_void);

// SAFETY, for the rest of this file: each function of SQLite is called with its documented signature.

impl SecondCopy {
    unsafe fn function<F>(name: &CStr) -> F {
        let library = if cfg!(target_os = "linux") { c"libsqlite3.so.0" } else { c"libsqlite3.dylib" };
        let library = unsafe { libc::dlopen(library.as_ptr(), libc::RTLD_NOW) };
        assert!(!library.is_null(), "the system's SQLite is not installed");
        unsafe { std::mem::transmute_copy(&libc::dlsym(library, name.as_ptr())) }
    }

    fn open(file: &str) -> Result<Self> {
        let open: unsafe extern "C" fn(*const c_char, *mut *mut c_void) -> c_int =
            unsafe { Self::function(c"sqlite3_open") };
        let mut connection = null_mut();
        ensure!(unsafe { open(CString::new(file)?.as_ptr(), &mut connection) } == 0, "cannot open");
        Ok(Self(connection))
    }

    fn run(&self, sql: &str) -> Result<()> {
        let exec: unsafe extern "C" fn(*mut c_void, *const c_char, usize, usize, usize) -> c_int =
            unsafe { Self::function(c"sqlite3_exec") };
        match unsafe { exec(self.0, CString::new(sql)?.as_ptr(), 0, 0, 0) } {
            0 => Ok(()),
            5 => bail!("database is locked"),
            code => bail!("code {code}"),
        }
    }
}

impl Drop for SecondCopy {
    fn drop(&mut self) {
        unsafe { Self::function::<unsafe extern "C" fn(*mut c_void) -> c_int>(c"sqlite3_close")(self.0) };
    }
}
