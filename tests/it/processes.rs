//! Several real processes on one store. The functions that take a location also run on PostgreSQL.

use std::collections::BTreeSet;

use midturn::{MessageQueueManager, Priority, QueuedInput, State};

use crate::support::*;

#[test]
fn of_ten_inputs_the_nine_unacked_come_back_in_order_after_a_kill() {
    let place = Place::new();
    let mut agent = Process::actor(place.location(), &["ack-one-of-ten"]);
    agent.until("ready");
    agent.kill();
    assert_eq!(texts(claim(&place.open()).inputs()).concat(), "123456789");
}

/// Gives a process that holds the one input of `queue`, and has started a child.
pub fn holder(location: &str, queue: &MessageQueueManager) -> Process {
    let mut holder = Process::actor(location, &["hold"]);
    put(queue, "a");
    holder.until("ready");
    queue.reap().unwrap();
    assert!(claim(queue).is_empty() && queue.begin_turn(&id("main")).unwrap().is_none());
    holder
}

#[test]
fn a_killed_holders_claim_returns_at_once_while_its_child_lives() {
    let place = Place::new();
    let queue = place.open();
    let mut holder = holder(place.location(), &queue);
    assert_eq!(place.column("SELECT holder_pid FROM midturn_contexts"), [holder.child.id().to_string()]);
    holder.kill();
    assert_eq!(claim(&queue).inputs().iter().map(QueuedInput::is_repeat).collect::<Vec<_>>(), [true]);
    assert!(queue.begin_turn(&id("main")).unwrap().unwrap().is_resumed());
    // Only the child still has this pipe open, so the write shows that it is alive.
    holder.say("");
}

#[test]
fn a_waiter_gets_input_from_another_process_and_from_a_dying_one() {
    let place = Place::new();
    let queue = place.open();
    let wait = || queue.wait_and_claim(&main_filter(), Priority::Next, PATIENCE).unwrap();
    let mut holder = holder(place.location(), &queue);
    std::thread::scope(|scope| {
        scope.spawn(|| holder.kill());
        assert_eq!(texts(wait().inputs()), ["a"]);
    });
    queue.clear(&id("main")).unwrap();
    let _producer = Process::start(&mut place.command("enqueue --context main b"));
    assert_eq!(texts(wait().inputs()), ["b"]);
}

/// Starts actors that each say when they are ready, sets all off at once, and gathers their lines.
fn all_at_once(mut actors: Vec<Process>) -> Vec<String> {
    actors.iter_mut().for_each(|actor| drop(actor.until("ready")));
    actors.iter_mut().for_each(|actor| actor.say("go"));
    let finished = actors.iter_mut().map(Process::rest);
    finished.inspect(|(_, status)| assert!(status.success())).flat_map(|(lines, _)| lines).collect()
}

pub fn create_and_drain_together(location: &str, count: usize) {
    let drained = all_at_once((0..count).map(|name| Process::actor(location, &["crowd", &name.to_string()])).collect());
    assert_eq!((drained.len(), BTreeSet::from_iter(&drained).len()), (count * 20, count * 20));
}

#[test]
fn sixteen_processes_create_one_file_at_once_and_drain_it() {
    for _ in 0..3 {
        let place = Place::new();
        create_and_drain_together(place.location(), 16);
        assert_eq!(place.column("SELECT * FROM pragma_auto_vacuum"), ["2"]);
        assert_eq!(place.run("check").ok(), "ok\n");
    }
}

#[test]
fn two_processes_racing_at_the_cap_never_pass_it() {
    let place = Place::new();
    place.open().update_policy(|policy| policy.cap = Some(150)).unwrap();
    let depths = all_at_once(Vec::from([(); 2].map(|()| Process::actor(place.location(), &["fill"]))));
    let mut depths: Vec<u64> = depths.iter().map(|depth| depth.parse().unwrap()).collect();
    depths.sort_unstable();
    assert_eq!(depths, Vec::from_iter(1..=150));
}

#[test]
fn an_input_that_crashes_every_consumer_dies_and_its_neighbours_are_delivered() {
    let place = Place::new();
    let queue = place.open();
    let poison = put(&queue, "a poison b")[1];
    let mut command = example("test-actor");
    command.current_dir(place.folder.path()).args([place.location(), "choke"]);
    assert_eq!(Vec::from_iter((0..8).flat_map(|_| Process::start(&mut command).rest().0)), ["a", "b"]);
    assert_eq!(queue.status(poison).unwrap().unwrap().state, State::Dead);
}

#[test]
fn a_faulty_repository_aborts_the_process_around_the_chosen_commit() {
    for (when, stored) in [("before", "a"), ("after", "ab")] {
        let place = Place::new();
        let mut command = example("test-actor");
        assert_eq!(
            finish(command.current_dir(place.folder.path()).args([place.location(), "abort", when, "2"]), b"").code,
            None
        );
        assert_eq!(texts(&place.open().snapshot().unwrap()).concat(), stored);
    }
}

/// After each round every process is idle, so all that was submitted must have been answered.
pub fn race_submit_and_finish(location: &str, count: usize, rounds: usize) {
    let marker = Place::new();
    let mut actors: Vec<_> = (0..count).map(|_| Process::actor(location, &["race", marker.location()])).collect();
    for _ in 0..rounds {
        actors.iter_mut().for_each(|actor| actor.say("go"));
        let answered =
            actors.iter_mut().map(|actor| actor.line().expect("two turns at once").parse::<usize>().unwrap());
        assert_eq!(answered.sum::<usize>(), 3 * count);
    }
}

#[test]
fn submit_and_finish_across_processes_never_overlap_or_strand() {
    race_submit_and_finish(Place::new().location(), 3, 500);
}
