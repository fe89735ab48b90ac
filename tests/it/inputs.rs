//! What the builder accepts and refuses.

use std::time::Duration;

use midturn::{ContextId, Error, Filter, QueuedInput};
use serde_json::json;
use serde_json::value::RawValue;

use crate::support::*;

#[test]
fn bad_values_are_refused_with_their_cause() {
    let with = |text: &str| QueuedInput::builder(&id("main"), text);
    let nested = (0..101).fold(json!(0), |inner, _| json!([inner]));
    let refusals = [
        (with("").build().err(), "text is empty"),
        (with("a").source("").build().err(), "source is empty"),
        (with("a").key("").build().err(), "key is empty"),
        (with("a").ttl(Duration::ZERO).build().err(), "TTL is zero"),
        (with("a").attachment(nested).build().err(), "deeper than 100"),
        (with("a").attachment(json!({"$serde_json::private::RawValue": 1})).build().err(), "is reserved"),
        (with("a").metadata("k", "v".repeat(QueuedInput::MAX_BYTES)).build().err(), "limit of 16 MiB"),
        (ContextId::new("").err(), "context id is empty"),
        (ContextId::new(" \t\u{a0}").err(), "context id is blank"),
        (with("a").author("").build().err(), "author is empty"),
        (with("a").coalescing_key("k\0").build().err(), "coalescing key contains NUL"),
        (with("a").delay(Duration::MAX).build().err(), "due time"),
        (with("a").due_at(chrono::DateTime::<chrono::Utc>::MIN_UTC).build().err(), "due time"),
        ("7".parse::<midturn::EventCursor>().err(), "not an event cursor"),
        (ContextId::new("a\0").err(), "contains NUL"),
        (ContextId::new("x".repeat(1025)).err(), "limit of 1 KiB"),
        (Filter::prefix("").err(), "empty"),
    ];
    for (error, cause) in refusals {
        assert!(error.as_ref().is_some_and(|error| error.to_string().contains(cause)), "{cause}: {error:?}");
    }
}

#[test]
fn the_largest_input_and_the_longest_ttl_are_stored() {
    let (place, text) = (Place::new(), "x".repeat(QueuedInput::MAX_BYTES));
    let queue = place.open();
    let too_large = QueuedInput::builder(&id("main"), format!("{text}x")).build();
    assert!(matches!(too_large, Err(Error::TooLarge { .. })));
    queue.enqueue(QueuedInput::builder(&id("main"), &text).ttl(Duration::MAX).build().unwrap()).unwrap();
    assert!(texts(claim(&queue).inputs()) == [text]);
}

#[test]
fn typed_text_is_a_command_only_if_it_starts_with_a_slash_and_a_name() {
    let is_command =
        |text: &&str| QueuedInput::builder(&id("main"), *text).detect_command().build().unwrap().is_command();
    assert!(["/clear", "/model fast", "/plugin:run-it\nnow", "/도움말"].iter().all(is_command));
    assert!(
        !["/usr/bin/cc fails", "/", "// note", "/ clear", " /clear", "/notes.txt", "/2 of it", "a /b"]
            .iter()
            .any(is_command)
    );
}

#[test]
fn a_key_always_gives_the_same_uuid() {
    let input = QueuedInput::builder(&id("main"), "a").key("message-1").build().unwrap();
    assert_eq!(input.uuid().to_string(), "07fbc4a1-53e9-58bc-92f1-82f4ee7ead4d");
}

#[test]
fn inputs_are_equal_by_uuid_and_debug_shortens_them() {
    let long = input(&"한".repeat(1000));
    assert_eq!(long, QueuedInput::builder(&id("other"), "b").uuid(long.uuid()).build().unwrap());
    assert_ne!(input("a"), input("a"));
    assert!(format!("{long:?}").len() < 250);
}

#[test]
fn raw_json_joins_the_other_parts_and_loses_only_its_whitespace() {
    let raw = |json: &str| RawValue::from_string(json.into()).unwrap();
    let built = (QueuedInput::builder(&id("main"), "").attachments_json(&raw("[ ]")).attachment(json!(1)))
        .attachments_json(&raw("[\n\"a \\\" b\\\\\" , {\"z\": 18446744073709551616}\n]"))
        .attachments_json(&raw("[\n]"))
        .metadata("k", "new")
        .metadata_json(&raw(r#"{"k": "old", "l": " "}"#));
    let place = Place::new();
    let queue = place.open();
    queue.enqueue(built.build().unwrap()).unwrap();
    let stored = queue.snapshot().unwrap().remove(0);
    assert_eq!(stored.attachments_json().unwrap().get(), r#"[1,"a \" b\\",{"z":18446744073709551616}]"#);
    assert_eq!(stored.attachments()[..2], [json!(1), json!("a \" b\\")]);
    assert_eq!(json!(stored.metadata()), json!({"k": "new", "l": " "}));
    assert!(input("a").attachments_json().is_none() && input("a").metadata_json().is_none());
}

#[test]
fn attachments_that_are_accepted_can_be_read_back() {
    let with = |json: String| {
        QueuedInput::builder(&id("main"), "a").attachments_json(&RawValue::from_string(json).unwrap()).build()
    };
    let nested = |levels| "[".repeat(levels) + &"]".repeat(levels);
    assert_eq!(with(nested(101)).unwrap().attachments().len(), 1);
    for json in [nested(102), nested(100_000), "1".into()] {
        assert!(matches!(with(json), Err(Error::Invalid(_))));
    }
}
