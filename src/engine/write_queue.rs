//! The callers that wait to write, and which of them may begin.
//!
//! The first in the queue leads a commit and hands the lead on when it is done. A blocking caller
//! leads on its own thread, and an async one on a thread of the engine's. Where the repository
//! takes several writers, callers that cannot share a commit run beside the shared one.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex};
use std::task::Waker;
use std::thread::{self, Thread};
use std::time::Instant;

use super::call::SharedJob;
use super::op::Request;
use crate::error::{Error, Result};
use crate::repository::Commit;
use crate::sync::lock;

/// The most callers in one commit.
const MOST_MEMBERS: usize = 1024;

/// One caller's place in the queue.
pub struct Caller {
    /// `None` if the job cannot leave its caller's thread.
    pub job: Option<SharedJob>,
    pub request: Request,
    pub deadline: Instant,
    /// `None` for an async caller.
    pub thread: Option<Thread>,
    pub state: Mutex<CallerState>,
}

#[derive(Default)]
pub struct CallerState {
    pub status: Status,
    pub waker: Option<Waker>,
    /// The blocked callers that this one is to wake once it is woken.
    pub others: Vec<Arc<Caller>>,
    /// Why its commit, although it was made, may not last.
    pub sync_error: Option<Error>,
}

#[derive(Clone, Copy, PartialEq, Default)]
pub enum Status {
    #[default]
    Waiting,
    Leading,
    Syncing,
    Done,
}

impl Caller {
    /// Fails if the sync after its commit did.
    pub fn synced(&self) -> Result<()> {
        lock(&self.state).sync_error.take().filter(|_| !self.request.is_delivery).map_or(Ok(()), Err)
    }

    pub fn wake(&self, status: Status) {
        let mut state = lock(&self.state);
        state.status = status;
        let waker = state.waker.take();
        drop(state);
        waker.into_iter().for_each(Waker::wake);
        self.thread.iter().filter(|own| own.id() != thread::current().id()).for_each(Thread::unpark);
    }
}

pub struct WriteQueue {
    writers: usize,
    waiting: VecDeque<Arc<Caller>>,
    is_sharing: bool,
    /// The callers that are running alone.
    alone: Vec<Arc<Caller>>,
    /// How many callers have just been answered, and are probably on their way back.
    returning: usize,
}

impl WriteQueue {
    pub fn new(writers: usize) -> Self {
        Self { writers: writers.max(1), waiting: VecDeque::new(), is_sharing: false, alone: Vec::new(), returning: 0 }
    }

    /// Whether a caller would only wait for a lock that one of this process's own writes has.
    ///
    /// That cannot be known of callers that may wait for any context, so those get only half of the writers.
    fn is_blocked(&self, caller: &Caller) -> bool {
        let is_unplaced = |Caller { request, .. }: &Caller| {
            request.is_alone() && request.needs.contexts.is_empty() && !request.skips_locked
        };
        if is_unplaced(caller) {
            return 2 * self.alone.iter().filter(|other| is_unplaced(other)).count() >= self.writers;
        }
        self.alone
            .iter()
            .flat_map(|other| &other.request.needs.contexts)
            .any(|id| caller.request.needs.contexts.contains(id))
    }

    /// Gives a caller the lead if it may begin now. One writer is always left for shared commits.
    fn try_lead(&mut self, caller: &Arc<Caller>) -> bool {
        let has_room = match caller.request.is_alone() {
            _ if self.writers == 1 => !self.is_sharing && self.alone.is_empty(),
            true => self.alone.len() + 1 < self.writers,
            false => !self.is_sharing,
        };
        let leads = has_room && !self.is_blocked(caller);
        self.is_sharing |= leads && !caller.request.is_alone();
        self.alone.extend((leads && caller.request.is_alone()).then(|| caller.clone()));
        leads
    }

    /// Adds a caller, unless it may lead at once, which this then says.
    pub fn push(&mut self, caller: &Arc<Caller>) -> bool {
        self.returning = self.returning.saturating_sub(1);
        let leads = self.try_lead(caller);
        self.waiting.extend((!leads).then(|| caller.clone()));
        leads
    }

    /// Notes that callers are about to be answered.
    pub fn expect(&mut self, callers: usize) {
        self.returning += callers;
    }

    /// Notes that those who were expected have not come.
    pub fn expect_nobody(&mut self) {
        self.returning = 0;
    }

    /// Takes a caller out of the queue. False if it is already part of a commit.
    pub fn withdraw(&mut self, caller: &Arc<Caller>) -> bool {
        let at = self.waiting.iter().position(|other| Arc::ptr_eq(other, caller));
        at.and_then(|at| self.waiting.remove(at)).is_some()
    }

    /// Moves the callers that a shared commit of this kind can serve into it, and says whether more
    /// are expected.
    pub fn admit(&mut self, members: &mut Vec<Arc<Caller>>, commit: Commit) -> bool {
        let mut at = 0;
        while let Some(caller) = self.waiting.get(at).filter(|_| members.len() < MOST_MEMBERS) {
            if !caller.request.is_alone() && caller.request.commit <= commit && !self.is_blocked(caller) {
                members.extend(self.waiting.remove(at));
            } else if self.writers == 1 {
                break;
            } else {
                at += 1;
            }
        }
        self.waiting.is_empty() && members.len() < MOST_MEMBERS && self.returning > 0
    }

    /// Ends the write of a caller that led `alone`, or else the shared one, which has `served` some.
    /// Puts `retries` back at the front, and gives the callers that lead next.
    pub fn end(&mut self, alone: Option<&Arc<Caller>>, served: usize, retries: Vec<Arc<Caller>>) -> Vec<Arc<Caller>> {
        match alone {
            Some(leader) => self.alone.retain(|other| !Arc::ptr_eq(other, leader)),
            None => self.is_sharing = false,
        }
        self.expect(served);
        retries.into_iter().rev().for_each(|caller| self.waiting.push_front(caller));
        let (mut leaders, mut at) = (Vec::new(), 0);
        while self.alone.len() + usize::from(self.is_sharing) < self.writers
            && let Some(caller) = self.waiting.get(at).cloned()
        {
            if self.try_lead(&caller) {
                leaders.extend(self.waiting.remove(at));
            } else {
                at += 1;
            }
        }
        leaders
    }
}
