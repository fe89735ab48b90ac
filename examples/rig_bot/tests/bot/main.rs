//! The bot as a real process, against a scripted model on loopback.

mod kills;
mod model;
mod process;

use std::time::{Duration, SystemTime};

use midturn::{Contexts, QueuedInput, WaitReason};
use serde_json::json;

use crate::process::Bot;

const IMAGE: &str = "data:image/gif;base64,R0lGODlhAQABAAAAACwAAAAAAQABAAACAkQBADs=";
const HOUR: Duration = Duration::from_secs(3600);

const STOPPED: &str = "assistant: [Stopped. I will not go on with this request unless I am asked again.]";
const REFUSED: &str = "assistant: [The model could not answer. If this goes on, send /clear.]";

/// A turn that was stopped in the second of its three tool calls, and the turn after it.
fn stopped_dawdling() -> [&'static str; 8] {
    let cut = "error: Interrupted. The call may or may not have taken effect.";
    ["user: dawdle", "calls", "result: The time is up.", cut, cut, STOPPED, "user: next", "assistant: Re: next"]
}

fn steering(text: &str) -> String {
    format!("<system-reminder key=\"user-mid-turn-message\">\n{text}\n</system-reminder>")
}

#[test]
fn a_webhook_that_is_delivered_again_is_answered_once() {
    let mut bot = Bot::new();
    assert_eq!([bot.say("hi"), bot.say("hi")], [json!({ "duplicate": false }), json!({ "duplicate": true })]);
    bot.settled();
    bot.kill();
    assert_eq!(bot.say("hi")["duplicate"], true);
    assert_eq!(bot.settled(), ["user: hi", "assistant: Re: hi"]);
}

#[test]
fn a_bad_webhook_is_refused_and_stores_nothing() {
    let mut bot = Bot::new();
    for (body, why) in [
        (json!({ "id": "1", "text": " \r\n" }), "the message is blank"),
        (json!({ "id": "", "text": "hi" }), "the key is empty"),
        (json!({ "id": "1", "images": [bot.model.url] }), "an image must be a data:image/ URL"),
    ] {
        assert_eq!(bot.request("/messages", Some(body)), (400, why.into()));
    }
    assert_eq!(bot.settled(), [""; 0]);
}

#[test]
fn steering_reaches_the_model_after_the_tool_results_with_its_image() {
    let mut bot = Bot::new();
    bot.model.hold(true);
    bot.say("schedule");
    bot.until_requests(1);
    bot.post("/messages", json!({ "id": "2", "text": "use Vec<u8>", "images": [IMAGE] }));
    bot.model.hold(false);
    bot.until_requests(2);
    let request = &bot.model.requests()[1];
    let roles = Vec::from_iter(request.iter().map(|message| &message["role"]));
    assert_eq!(roles, ["system", "user", "assistant", "tool", "tool", "user"]);
    assert_eq!(model::text(&request[5]), steering("use Vec<u8>"));
    assert_eq!(request[5]["content"][1]["image_url"]["url"], IMAGE);
}

#[test]
fn an_image_needs_no_text() {
    let mut bot = Bot::new();
    bot.post("/messages", json!({ "id": "1", "images": [IMAGE] }));
    assert_eq!(bot.settled(), ["user: ", "assistant: Re: "]);
    assert_eq!(bot.model.requests()[0][1]["content"][0]["image_url"]["url"], IMAGE);
}

#[test]
fn a_photo_may_be_as_large_as_the_queue_allows() {
    let mut bot = Bot::new();
    let photo = |bytes| format!("data:image/jpeg;base64,{}", "A".repeat(bytes));
    bot.post("/messages", json!({ "id": "1", "images": [photo(3 << 20)] }));
    bot.until_requests(1);
    assert!(bot.model.requests()[0][1]["content"][0]["image_url"]["url"] == photo(3 << 20));
    let (status, why) = bot.request("/messages", Some(json!({ "id": "2", "images": [photo(QueuedInput::MAX_BYTES)] })));
    assert_eq!(status, 400, "{why}");
}

#[test]
fn a_reminder_comes_when_it_is_due_and_no_sooner() {
    let mut bot = Bot::new();
    bot.say("schedule");
    bot.until_answer_to("bell");
    let lines = bot.lines();
    let bell = "<sub-agent source=\"reminder\">\n> bell\n</sub-agent>";
    assert_eq!(lines[4..], ["assistant: Re: schedule", &format!("user: {bell}"), &format!("assistant: Re: {bell}")]);
    assert_eq!(bot.stats().unwrap().pending, 1);
}

#[test]
fn stop_answers_every_tool_call_and_a_late_one_spares_the_next_turn() {
    let mut bot = Bot::new();
    bot.say("dawdle");
    bot.until_lines(3);
    let stop = json!({ "turn": bot.entries()[0]["turn"] });
    assert_eq!(bot.post("/stop", stop.clone())["stopped"], true);
    assert_eq!(bot.settled(), stopped_dawdling()[..6]);

    bot.model.hold(true);
    bot.say("next");
    bot.until_requests(2);
    assert_eq!(bot.post("/stop", stop)["stopped"], false);
    bot.model.hold(false);
    assert_eq!(bot.settled(), stopped_dawdling());
}

#[test]
fn stop_does_not_wait_for_the_model() {
    let mut bot = Bot::new();
    bot.model.hold(true);
    bot.say("hi");
    bot.until_requests(1);
    bot.post("/stop", json!({}));
    assert_eq!(bot.settled(), ["user: hi", STOPPED]);
}

fn until_suspended(bot: &mut Bot) -> SystemTime {
    let reason = bot.until(|bot| bot.stats()?.wait_reason.filter(|reason| reason.until().is_some()));
    assert!(matches!(reason, WaitReason::Suspended { .. }), "{reason:?}");
    reason.until().unwrap().into()
}

#[test]
fn a_rate_limit_suspends_the_turn_for_its_retry_after() {
    for is_date in [false, true] {
        let (mut bot, due) = (Bot::new(), SystemTime::now() + HOUR);
        bot.model.fail_once(429, &if is_date { httpdate::fmt_http_date(due) } else { "3600".into() });
        bot.say("hi");
        let until = until_suspended(&mut bot);
        assert!((due - Duration::from_secs(2)..SystemTime::now() + HOUR).contains(&until));

        bot.kill();
        bot.say("more");
        assert_eq!((until_suspended(&mut bot), bot.model.requests().len()), (until, 1));
        bot.queue().resume(Contexts::All).unwrap();
        let more = steering("more");
        assert_eq!(bot.settled(), ["user: hi", &format!("user: {more}"), &format!("assistant: Re: hi\n{more}")]);
    }
}

#[test]
fn a_turn_comes_back_by_itself_after_a_rate_limit_or_an_outage() {
    for (status, retry_after) in [(429, "1"), (429, "soon"), (503, "")] {
        let mut bot = Bot::new();
        bot.model.fail_once(status, retry_after);
        bot.say("hi");
        assert_eq!(bot.settled(), ["user: hi", "assistant: Re: hi"]);
        assert_eq!(bot.model.requests().len(), 2);
    }
}

fn give_up_a_sub_agent(bot: &Bot) {
    let (queue, task) = (bot.queue(), "task/1/chat/1".parse().unwrap());
    queue.enqueue(QueuedInput::builder(&task, "dig").build().unwrap()).unwrap();
    queue.begin_turn(&task).unwrap().unwrap().abandon("an hour of errors").unwrap();
}

#[test]
fn a_report_that_meets_a_full_queue_comes_once_there_is_room() {
    let (mut bot, chat) = (Bot::new(), "chat/1".parse().unwrap());
    bot.queue().update_policy(|policy| policy.cap = Some(1)).unwrap();
    bot.queue().pause(&chat).unwrap();
    bot.queue().enqueue(QueuedInput::builder(&chat, "hi").build().unwrap()).unwrap();
    give_up_a_sub_agent(&bot);
    bot.until_logged("full");
    bot.queue().resume(&chat).unwrap();
    bot.until_answer_to("could not do the task");
}

#[test]
fn a_sub_agent_that_was_given_up_is_reported_once() {
    let mut bot = Bot::new();
    give_up_a_sub_agent(&bot);
    bot.until_answer_to("could not do the task");
    bot.settled();
    bot.kill();
    bot.say("hi");
    bot.until_answer_to("hi");
    assert_eq!(bot.settled().iter().filter(|line| line.starts_with("user: ") && line.contains("could not")).count(), 1);
}

#[test]
fn a_turn_stopped_during_a_rate_limit_is_not_taken_up_again() {
    let mut bot = Bot::new();
    bot.model.fail_once(429, "3600");
    bot.say("hi");
    until_suspended(&mut bot);
    bot.post("/stop", json!({}));
    bot.say("next");
    assert_eq!(bot.settled(), ["user: hi", STOPPED, "user: next", "assistant: Re: next"]);
}

#[test]
fn a_refusal_or_an_empty_reply_is_told_and_clear_starts_afresh() {
    let mut bot = Bot::new();
    bot.model.fail_once(400, "");
    bot.say("hi");
    bot.settled();
    bot.say("hush");
    assert_eq!(bot.settled(), ["user: hi", REFUSED, "user: hush", REFUSED]);
    bot.say("/Clear\r\n");
    bot.say("next");
    assert_eq!(bot.settled(), ["user: next", "assistant: Re: next"]);
}

#[test]
fn the_model_is_told_of_its_bad_tool_calls() {
    let mut bot = Bot::new();
    bot.say("fumble");
    let lines = bot.settled();
    assert!(lines[2..6].iter().all(|line| line.starts_with("error: ")), "{lines:#?}");
    assert_eq!(lines[6..], ["assistant: Re: fumble"]);
}

#[test]
fn a_model_that_never_stops_calling_tools_is_cut_off() {
    let mut bot = Bot::new();
    bot.say("forever");
    assert_eq!(bot.settled()[41..], ["assistant: [I gave up on this request, because it took too many steps.]"]);
}

#[test]
fn a_shutdown_lets_a_running_turn_finish() {
    let mut bot = Bot::new();
    bot.model.hold(true);
    bot.say("hi");
    bot.until_requests(1);
    bot.terminate();
    assert_eq!(bot.say("hi")["duplicate"], true);
    bot.model.hold(false);
    bot.expect_clean_exit();
    assert_eq!(bot.stats(), None);
    assert_eq!(bot.lines(), ["user: hi", "assistant: Re: hi"]);
}

#[test]
fn a_turn_that_outlasts_the_grace_resumes_with_no_failure() {
    let mut bot = Bot::new();
    bot.grace = 0;
    bot.model.hold(true);
    bot.say("hi");
    bot.until_requests(1);
    bot.terminate();
    bot.expect_clean_exit();
    let stats = bot.stats().unwrap();
    assert_eq!((stats.turn.is_some(), stats.turn_since, stats.last_error), (true, None, None));
    bot.model.hold(false);
    assert_eq!(bot.settled(), ["user: hi", "assistant: Re: hi"]);
}
