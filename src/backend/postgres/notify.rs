//! Hearing of other owners' changes, through LISTEN.

use std::sync::mpsc::{self, RecvTimeoutError, Sender, TryRecvError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use postgres::Client;
use postgres::fallible_iterator::FallibleIterator;

use super::connect::{Connector, translate};
use super::session::Session;
use crate::error::{Error, Result};
use crate::model::ContextId;
use crate::repository::Waker;

/// How often the thread looks up to see whether it should stop, and tries to reconnect.
const TICK: Duration = Duration::from_millis(250);

pub struct Subscription(Option<(Sender<()>, JoinHandle<()>)>);

impl Subscription {
    pub fn start(connector: Connector, on_change: Waker) -> Result<Self> {
        let (stop, stopped) = mpsc::channel();
        let work = move || {
            loop {
                if let Ok(mut client) = listen(&connector) {
                    // Whatever happened before this moment went unheard.
                    on_change(None);
                    while stopped.try_recv() == Err(TryRecvError::Empty) && relay(&mut client, &on_change) {}
                }
                if stopped.recv_timeout(TICK) != Err(RecvTimeoutError::Timeout) {
                    return;
                }
            }
        };
        let thread = thread::Builder::new().name("midturn-listen".into()).spawn(work).map_err(Error::storage)?;
        Ok(Self(Some((stop, thread))))
    }
}

fn listen(connector: &Connector) -> Result<Client> {
    let mut client = Session::open(connector)?.client;
    client.batch_execute("LISTEN midturn").map_err(translate)?;
    Ok(client)
}

/// Passes on at most one notification. False once the connection is lost.
fn relay(client: &mut Client, on_change: &Waker) -> bool {
    let heard = client.notifications().timeout_iter(TICK).next();
    if let Ok(Some(notification)) = &heard {
        on_change(ContextId::new(notification.payload()).ok().as_ref());
    }
    heard.is_ok() && !client.is_closed()
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if let Some((stop, thread)) = self.0.take() {
            drop(stop);
            let _ = thread.join();
        }
    }
}
