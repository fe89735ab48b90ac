use std::fmt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use super::{Fault, FaultyRepository};
use crate::repository::MessageQueueRepository;

/// Every point at which an agent can crash: before and after each of its commits, however many
/// there are. Run one trial for each, on a new store.
///
/// It ends after the first trial in which the agent made too few commits to reach its point.
///
/// ```
/// use midturn::testing::crash_points;
/// use midturn::{ContextId, InMemoryRepository, MessageQueueManager, QueuedInput};
///
/// let hello = QueuedInput::builder(&ContextId::new("main")?, "hello").build()?;
/// for point in crash_points() {
///     let store = InMemoryRepository::new();
///     let doomed = MessageQueueManager::new(point.arm(store.reopen()))?;
///     let _ = doomed.enqueue(hello.clone());
///
///     let restarted = MessageQueueManager::new(store.reopen())?;
///     restarted.enqueue(hello.clone())?;
///     assert_eq!(restarted.size()?, 1, "{point}");
/// }
/// # Ok::<(), midturn::Error>(())
/// ```
///
/// # Panics
///
/// If the first trial makes no commit at all, since the test would then show nothing.
pub fn crash_points() -> impl Iterator<Item = CrashPoint> {
    let point = |number| CrashPoint { number, was_reached: Arc::default() };
    let mut last: Option<CrashPoint> = None;
    std::iter::from_fn(move || {
        last = match &last {
            None => Some(point(0)),
            Some(last) if last.was_reached.load(Ordering::SeqCst) => Some(point(last.number + 1)),
            Some(last) => {
                assert!(last.number > 0, "nothing was committed through the repository that `arm` gave");
                return None;
            }
        };
        last.clone()
    })
}

/// One of the [`crash_points`]. It prints as where it is.
#[derive(Debug, Clone)]
pub struct CrashPoint {
    number: u64,
    was_reached: Arc<AtomicBool>,
}

impl CrashPoint {
    /// Wraps a repository so that its owner dies at this point, as by [`Faults::crash`](super::Faults::crash).
    pub fn arm(&self, repository: impl MessageQueueRepository) -> FaultyRepository {
        let (repository, faults) = FaultyRepository::new(repository);
        faults.plan(self.commit(), self.is_after(), Fault::Crash, self.was_reached.clone());
        repository
    }

    fn commit(&self) -> u64 {
        self.number / 2 + 1
    }

    fn is_after(&self) -> bool {
        self.number % 2 == 1
    }
}

impl fmt::Display for CrashPoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a crash {} commit {}", if self.is_after() { "after" } else { "before" }, self.commit())
    }
}
