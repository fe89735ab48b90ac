//! Public values through serde.

use std::fmt::Debug;
use std::sync::mpsc;
use std::time::Duration;

use midturn::{Contexts, Edit, Event, EventCursor, Mode, Policy, Position, QueuedInput, Stop, TurnOptions, prompt};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, from_value, json};

use crate::support::*;

#[track_caller]
fn comes_back<T: Serialize + DeserializeOwned + PartialEq + Debug>(value: T) -> Value {
    let back: T = serde_json::from_str(&serde_json::to_string(&value).unwrap()).unwrap();
    assert_eq!((&back, json!(back)), (&value, json!(value)));
    json!(value)
}

#[test]
fn what_a_queue_gives_comes_back_unchanged() {
    let place = Place::new();
    let (queue, (sender, events)) = (place.open(), mpsc::channel());
    queue.add_listener(move |event: &Event| drop(sender.send(event.clone())));
    let input = QueuedInput::builder(&id("main"), "/a").author("Kim").mode(Mode::FollowUp).detect_command();
    let input =
        input.metadata("k", "v").attachment(json!({"n": 1.5})).coalescing_key("c").ttl(PATIENCE).build().unwrap();
    let receipt = queue.enqueue(input.clone()).unwrap();
    queue.enqueue(QueuedInput::builder(&id("main"), "b").delay(PATIENCE).build().unwrap()).unwrap();
    assert_eq!(comes_back(input)["mode"], "follow-up");
    assert_eq!(comes_back(receipt)["state"], "pending");
    comes_back(prompt::merge(&comes_back_all(queue.snapshot().unwrap())));

    let turn = queue.next_turn(id("main"), Duration::ZERO).unwrap().unwrap();
    queue.pause(Contexts::All).unwrap();
    assert_eq!(comes_back(queue.stats().unwrap())["contexts"][0]["turn"], turn.id().to_string());
    turn.take_seed().ack().unwrap();
    assert_eq!(comes_back(queue.status(receipt.uuid()).unwrap())["input"]["text"], "");
    assert_eq!(comes_back_all(events.try_iter().collect()).len(), 3);
    assert_eq!(comes_back_all(queue.follow(Contexts::All, &mut { EventCursor::START }, PATIENCE).unwrap()).len(), 5);
    comes_back((queue.policy().unwrap(), queue.reap().unwrap(), Stop::Keep, Position::After(receipt.uuid())));
    comes_back(TurnOptions::default().debounce(PATIENCE, PATIENCE));
}

fn comes_back_all<T: Serialize + DeserializeOwned + PartialEq + Debug + Clone>(values: Vec<T>) -> Vec<T> {
    from_value(comes_back(values)).unwrap()
}

#[test]
fn a_request_needs_few_fields_and_is_checked() {
    let input: QueuedInput = from_value(json!({"context_id": "main", "text": "a", "priority": "NOW"})).unwrap();
    let place = Place::new();
    let queue = place.open();
    let edit: Edit = from_value(json!({"text": "b", "position": "front"})).unwrap();
    assert_eq!(queue.edit(queue.enqueue(input).unwrap().uuid(), edit).unwrap().text(), "b");
    assert_eq!(from_value::<Policy>(json!({})).unwrap(), Policy::default());
    for (request, cause) in [
        (json!({"text": "a"}), "context_id"),
        (json!({"context_id": " ", "text": "a"}), "blank"),
        (json!({"context_id": "main"}), "text is empty"),
        (json!({"context_id": "main", "text": "a", "mode": "loud"}), "unknown mode"),
    ] {
        assert!(from_value::<QueuedInput>(request).unwrap_err().to_string().contains(cause), "{cause}");
    }
    let erased = from_value(json!({"context_id": "main", "sequence": 7})).unwrap();
    assert!(queue.enqueue(erased).unwrap_err().to_string().contains("text is empty"));
}
