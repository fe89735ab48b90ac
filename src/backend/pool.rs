//! An r2d2 pool that opens connections only as they are needed, and has closed them once it is
//! dropped.

use std::sync::{Arc, mpsc};
use std::time::Duration;

use r2d2::{ManageConnection, PooledConnection};
use scheduled_thread_pool::ScheduledThreadPool;

use crate::error::{Error, Result};

pub struct Pool<M: ManageConnection> {
    pool: r2d2::Pool<M>,
    /// Where r2d2 connects.
    thread: Arc<ScheduledThreadPool>,
}

impl<M: ManageConnection> Pool<M> {
    pub fn new(manager: M, size: u32, timeout: Duration) -> Self {
        let thread =
            Arc::new(ScheduledThreadPool::builder().num_threads(1).thread_name_pattern("midturn-pool").build());
        let pool = r2d2::Pool::builder()
            .max_size(size)
            .min_idle(Some(0))
            .idle_timeout(None)
            .max_lifetime(None)
            .test_on_check_out(false)
            .connection_timeout(timeout.max(Duration::from_secs(1)))
            .thread_pool(thread.clone())
            .build_unchecked(manager);
        Self { pool, thread }
    }

    pub fn get(&self) -> Result<PooledConnection<M>> {
        self.pool.get().map_err(Error::storage)
    }
}

impl<M: ManageConnection> Drop for Pool<M> {
    /// The thread holds on to the whole pool while it connects, so this waits until it is idle.
    fn drop(&mut self) {
        let (sender, idle) = mpsc::channel::<()>();
        self.thread.execute(move || drop(sender));
        let _ = idle.recv_timeout(Duration::from_secs(1));
    }
}
