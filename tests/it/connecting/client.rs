//! `test-client ROLE URL`: a process that connects to PostgreSQL, and reports on standard output.

#[path = "../../common/mod.rs"]
mod common;

use anyhow::{Result, bail};
use midturn::postgres::Client;
use midturn::{Claim, ContextId, Filter, MessageQueueManager, PostgresRepository, Priority, QueuedInput};

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    match (arguments[0].as_str(), &arguments[1]) {
        ("describe", url) => println!("{}", describe(url).unwrap_or_else(|error| format!("{error:#}"))),
        ("leak", url) => {
            let count = |what| std::fs::read_dir(format!("/proc/self/{what}")).unwrap().count();
            // The first runtime of a process opens a pair of descriptors for signals, and keeps them.
            drop(tokio::runtime::Builder::new_current_thread().enable_all().build()?);
            let before = (count("task"), count("fd"));
            for _ in 0..2 {
                println!("{}", PostgresRepository::connect(url).unwrap_err());
            }
            // A pool's own thread ends a moment after the pool.
            common::eventually(|| ((count("task"), count("fd")) == before).then_some(()));
        }
        #[cfg(unix)]
        ("hold-and-fork", url) => {
            let _held = claim(url)?;
            fork_and_wait();
        }
        // The server is held back until this has forked, which is after the owner's socket was made.
        #[cfg(unix)]
        ("fork-while-connecting", url) => {
            let (queue, main) = (open(url)?, ContextId::new("main")?);
            queue.enqueue(QueuedInput::builder(&main, "a").build()?)?;
            println!("open");
            cue();
            let forker = std::thread::spawn(|| (cue(), fork_and_wait()));
            let _held = queue.claim(&Filter::context(&main), Priority::Next)?;
            println!("held");
            let _ = forker.join();
        }
        _ => bail!("unknown role"),
    }
    Ok(())
}

fn open(url: &str) -> Result<MessageQueueManager> {
    Ok(MessageQueueManager::builder().reap_every(None).build(PostgresRepository::connect(url)?)?)
}

fn claim(url: &str) -> Result<(Claim, MessageQueueManager)> {
    let (queue, main) = (open(url)?, ContextId::new("main")?);
    queue.enqueue(QueuedInput::builder(&main, "a").build()?)?;
    Ok((queue.claim(&Filter::context(&main), Priority::Next)?, queue))
}

/// The version of TLS that the server sees, or `plain`.
fn describe(url: &str) -> Result<String> {
    let sql = "SELECT coalesce(version, 'plain') FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
    Ok(claim(url)?.0.ack_with(|db: &mut Client| db.query_one(sql, &[]))?.get(0))
}

#[cfg(unix)]
fn cue() {
    std::io::stdin().lines().next();
}

/// Both processes then live until standard input ends.
#[cfg(unix)]
fn fork_and_wait() {
    // SAFETY: the child makes only async-signal-safe calls, and the buffer holds the byte that is read.
    unsafe {
        let child = libc::fork();
        assert_ne!(child, -1);
        if child == 0 {
            libc::write(1, c"forked\n".as_ptr().cast(), 7);
        }
        while libc::read(0, [0u8].as_mut_ptr().cast(), 1) > 0 {}
        libc::_exit(0);
    }
}
