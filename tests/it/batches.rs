//! Seeds, steering and claims are bounded in bytes, and the rest follows in order.

use midturn::{Claim, MessageQueueManager, QueuedInput, TurnOptions};

use crate::support::*;

const MIB: usize = 1 << 20;

/// Enqueues texts of these sizes, each of which begins with its number in three digits.
fn fill(queue: &MessageQueueManager, sizes: &[usize]) {
    for (number, size) in sizes.iter().enumerate() {
        queue.enqueue(input(&(format!("{number:03}") + &"x".repeat(size - 3)))).unwrap();
    }
}

fn ack(claim: Claim) -> Vec<usize> {
    let numbers = claim.inputs().iter().map(|input| input.text()[..3].parse().unwrap()).collect();
    claim.ack().unwrap();
    numbers
}

/// A seed, two steering batches, and the next turn's seed.
fn batches(options: TurnOptions, sizes: &[usize]) -> [Vec<usize>; 4] {
    let builder = MessageQueueManager::builder().turns(options);
    let queue = builder.build(midturn::InMemoryRepository::new()).unwrap();
    fill(&queue, sizes);
    let turn = queue.next_turn(id("main"), PATIENCE).unwrap().unwrap();
    let [seed, first, second] = [ack(turn.take_seed()), ack(turn.steer().unwrap()), ack(turn.steer().unwrap())];
    [seed, first, second, ack(turn.finish().unwrap().unwrap().take_seed())]
}

#[test]
fn seeds_and_steering_hold_16_mib_at_most_whatever_is_asked() {
    for options in [TurnOptions::default(), TurnOptions::default().max_batch_bytes(usize::MAX)] {
        let sizes = [8 * MIB, 8 * MIB, 3, 16 * MIB, 3, 3];
        assert_eq!(batches(options, &sizes), [&[0, 1][..], &[2], &[3], &[4, 5]]);
    }
}

#[test]
fn a_lower_bound_still_lets_one_input_through() {
    let options = TurnOptions::default().max_batch_bytes(10);
    assert_eq!(batches(options, &[50, 5, 5, 50, 4, 4, 4]), [&[0][..], &[1, 2], &[3], &[4, 5]]);
}

#[test]
fn a_plain_claim_holds_64_mib_at_most() {
    let queue = MessageQueueManager::new(midturn::InMemoryRepository::new()).unwrap();
    fill(&queue, &[16 * MIB, 16 * MIB, 16 * MIB, 16 * MIB, 3]);
    assert_eq!([ack(claim(&queue)), ack(claim(&queue))], [&[0, 1, 2, 3][..], &[4]]);
}

#[test]
fn a_plain_claim_holds_65_536_inputs_at_most() {
    let queue = MessageQueueManager::new(midturn::InMemoryRepository::new()).unwrap();
    queue.import((0..=65_536).map(|_| Ok(input("a")))).unwrap();
    let first = claim(&queue);
    assert_eq!([first.len(), claim(&queue).len()], [65_536, 1]);
}

#[cfg(target_os = "linux")]
fn a_small_worker_serves_every_chat(location: &str, queue: &MessageQueueManager) {
    use rustix::process::{Resource, Rlimit, setrlimit};
    use std::os::unix::process::CommandExt;

    let count = setting("MIDTURN_LARGE_TEXTS", 20) as usize;
    fill(queue, &vec![15 * MIB; count]);
    queue.enqueue(QueuedInput::builder(&id("other"), "hi").build().unwrap()).unwrap();
    let (mut worker, limit) = (example("test-actor"), Some(256 * MIB as u64));
    // SAFETY: between fork and exec this makes one system call, and neither locks nor allocates.
    unsafe { worker.pre_exec(move || Ok(setrlimit(Resource::Data, Rlimit { current: limit, maximum: limit })?)) };
    let served = finish(worker.args([location, "work"]), b"").ok();
    let (other, large): (Vec<_>, Vec<_>) = served.lines().partition(|line| *line == "hi");
    assert_eq!(large, Vec::from_iter((0..count).map(|number| format!("{number:03}"))));
    assert!(other.len() == 1 && served.lines().last() != Some("hi"));
}

#[test]
#[cfg(target_os = "linux")]
fn a_worker_with_256_mib_serves_twenty_texts_of_15_mib_on_sqlite() {
    let place = Place::new();
    a_small_worker_serves_every_chat(place.location(), &place.open());
}

#[test]
#[cfg(target_os = "linux")]
#[ignore = "needs PostgreSQL"]
fn a_worker_with_256_mib_serves_twenty_texts_of_15_mib_on_postgresql() {
    let server = Server::start();
    a_small_worker_serves_every_chat(&server.url(), &server.open());
}
