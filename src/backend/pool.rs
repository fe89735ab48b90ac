//! An r2d2 pool of slots, which their users fill with connections as they need them.
//!
//! If r2d2 connected, it would retry in silence until its timeout and then give only a string. Its
//! thread would also sleep in `parking_lot`, whose global table then points into that thread's
//! stack. A forked child gives the stack to a new thread, and crashes or hangs on the table.

use std::convert::Infallible;
use std::marker::PhantomData;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use r2d2::{ManageConnection, PooledConnection};
use scheduled_thread_pool::ScheduledThreadPool;

use crate::error::{Error, Result};

pub struct Pool<C: Send + 'static> {
    pool: r2d2::Pool<Slots<C>>,
    /// r2d2's thread sleeps on the other end of this, and so not in `parking_lot`.
    _keeps_thread: mpsc::SyncSender<()>,
}

impl<C: Send + 'static> Pool<C> {
    pub fn new(size: u32, timeout: Duration) -> Result<Self> {
        let thread =
            Arc::new(ScheduledThreadPool::builder().num_threads(1).thread_name_pattern("midturn-pool").build());
        let pool = r2d2::Pool::builder()
            .max_size(size)
            .idle_timeout(None)
            .max_lifetime(None)
            .test_on_check_out(false)
            .connection_timeout(timeout.max(Duration::from_secs(10)))
            .thread_pool(thread.clone())
            .build(Slots(PhantomData))
            .map_err(Error::storage)?;
        // Every slot exists now and none ever breaks, so the thread has no more work.
        let (keeps_thread, kept) = mpsc::sync_channel(0);
        thread.execute(move || kept.into_iter().for_each(drop));
        keeps_thread.send(()).map_err(Error::storage)?;
        Ok(Self { pool, _keeps_thread: keeps_thread })
    }

    /// The slot that was used last comes first, so few of them are ever filled.
    pub fn get(&self) -> Result<PooledConnection<Slots<C>>> {
        self.pool.get().map_err(Error::storage)
    }
}

pub struct Slots<C>(PhantomData<fn() -> C>);

impl<C: Send + 'static> ManageConnection for Slots<C> {
    type Connection = Option<C>;
    type Error = Infallible;

    fn connect(&self) -> Result<Option<C>, Infallible> {
        Ok(None)
    }

    fn is_valid(&self, _: &mut Option<C>) -> Result<(), Infallible> {
        Ok(())
    }

    fn has_broken(&self, _: &mut Option<C>) -> bool {
        false
    }
}
