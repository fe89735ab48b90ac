//! Keeping the events of one input or turn in order, although each call's own thread announces them.
//!
//! A rule reserves a place for each event before it commits, and so before any other call can build on
//! its change. An event whose predecessor is still to be announced is left for that one's thread. Nobody
//! waits, so a listener may block, or call the queue.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex};

use super::listeners::Listeners;
use crate::rules::Notice;
use crate::sync::lock;

/// The places that are reserved, for each subject.
#[derive(Default)]
pub struct Reservations(Mutex<Lines>);

#[derive(Default)]
struct Lines {
    by_subject: HashMap<u128, VecDeque<Place>>,
    last_ticket: u64,
}

struct Place {
    ticket: u64,
    /// What its call has left for the thread ahead. A run that was rolled back leaves `Some(None)`.
    left: Option<Option<Box<Notice>>>,
}

/// The events of one call. Dropping it calls the listeners, so that no place stays reserved.
#[derive(Default)]
pub struct Announcement {
    listeners: Option<Arc<Listeners>>,
    /// The subject and ticket of each event of each run.
    places: Vec<(u128, u64)>,
    /// The events of the last run, which have the last places.
    notices: Vec<Notice>,
    is_committed: bool,
}

impl Announcement {
    /// Takes the events of a run, in place of those of any earlier one.
    pub fn reserve(&mut self, listeners: &Arc<Listeners>, notices: Vec<Notice>) {
        if !notices.is_empty() {
            let Lines { by_subject, last_ticket } = &mut *lock(&listeners.reservations.0);
            for subject in notices.iter().map(subject) {
                *last_ticket += 1;
                let line = by_subject.entry(subject).or_insert_with(|| VecDeque::with_capacity(1));
                line.push_back(Place { ticket: *last_ticket, left: None });
                self.places.push((subject, *last_ticket));
            }
            self.listeners = Some(listeners.clone());
        }
        self.notices = notices;
    }

    /// Notes that the last run was committed. Otherwise its events are never announced.
    pub fn confirm(&mut self) {
        self.is_committed = true;
    }

    #[cfg(feature = "tokio")]
    pub fn is_empty(&self) -> bool {
        self.places.is_empty()
    }
}

impl Drop for Announcement {
    fn drop(&mut self) {
        let Some(listeners) = &self.listeners else { return };
        self.notices.retain(|_| self.is_committed);
        let rolled_back = std::iter::repeat_with(|| None).take(self.places.len() - self.notices.len());
        for (&(subject, ticket), notice) in self.places.iter().zip(rolled_back.chain(self.notices.drain(..).map(Some)))
        {
            let mut next = listeners.reservations.arrive(subject, ticket, notice);
            while let Some(notice) = next {
                notice.inspect(|notice| listeners.notify(notice));
                next = listeners.reservations.leave(subject);
            }
        }
    }
}

impl Reservations {
    /// Gives an event back if it is first in its line, and otherwise leaves it there.
    fn arrive(&self, subject: u128, ticket: u64, notice: Option<Notice>) -> Option<Option<Notice>> {
        let mut lines = lock(&self.0);
        let line = lines.by_subject.get_mut(&subject)?;
        match line.iter().position(|place| place.ticket == ticket)? {
            0 => return Some(notice),
            at => line[at].left = Some(notice.map(Box::new)),
        }
        None
    }

    /// Frees the first place of a line, and gives what was left at the next.
    fn leave(&self, subject: u128) -> Option<Option<Notice>> {
        let by_subject = &mut lock(&self.0).by_subject;
        let line = by_subject.get_mut(&subject)?;
        line.pop_front();
        if let Some(next) = line.front_mut() {
            return next.left.take().map(|left| left.map(|notice| *notice));
        }
        by_subject.remove(&subject);
        if by_subject.is_empty() {
            by_subject.shrink_to(64);
        }
        None
    }
}

fn subject(notice: &Notice) -> u128 {
    match notice {
        Notice::Input(event) => event.input().uuid().as_u128(),
        Notice::Turn(event) => event.turn.0 as u128,
        Notice::Pause(_) => 0,
    }
}
