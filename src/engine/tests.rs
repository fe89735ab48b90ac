//! Orders of events that are too rare to meet from outside.

use super::*;
use crate::{InMemoryRepository, testing::ManualClock};

#[test]
fn a_caller_that_looks_just_before_its_answer_still_wakes_the_others() {
    let engine = Engine::new(Box::new(InMemoryRepository::new()), Arc::new(ManualClock::new()));
    // Their time is up and they are in no queue, so they keep looking, as members of a slow commit do.
    let [caller, other] = [(); 2].map(|()| {
        let request = Request::new(Commit::Lazy, false);
        Arc::new(Caller { job: None, request, deadline: Instant::now(), thread: None, state: Mutex::default() })
    });
    lock(&caller.state).others.push(other.clone());
    let queue = lock(&engine.queue);
    thread::scope(|scope| {
        scope.spawn(|| engine.wait_in_queue(&caller));
        thread::sleep(Duration::from_millis(100));
        caller.wake(Status::Done);
        drop(queue);
    });
    assert!(lock(&other.state).status == Status::Done);
}
