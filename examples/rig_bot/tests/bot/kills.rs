//! Whole conversations, with a SIGKILL at each step in turn.

use midturn::{Contexts, Stop};
use serde_json::json;

use crate::process::{Bot, Kill};
use crate::{IMAGE, stopped_dawdling};

/// Runs a scenario with a kill at each point, until it ends before the kill. It must have had `at_least` points.
fn sweep(point: fn(usize) -> Kill, at_least: usize, scenario: fn(&mut Bot, Kill)) {
    let is_killed = |at: &usize| {
        let mut bot = Bot::new();
        println!("{:?}", point(*at));
        scenario(&mut bot, point(*at));
        bot.was_killed
    };
    let kills = (1..).take_while(is_killed).count();
    assert!(kills >= at_least, "only {kills} kills");
}

/// A request that sets a reminder and starts a sub-agent, and is steered meanwhile.
fn conversation(bot: &mut Bot, kill: Kill) {
    bot.model.hold(true);
    bot.start(Some(kill));
    bot.say("plan");
    bot.until_requests(1);
    bot.post("/messages", json!({ "id": "2", "text": "look", "images": [IMAGE] }));
    bot.model.hold(false);
    bot.until_answer_to("bell");
    bot.until_answer_to("Re: dig");
    assert_eq!(bot.say("plan")["duplicate"], true);

    let lines = bot.settled();
    let count = |role: &str, word: &str| {
        lines.iter().filter(|line| line.starts_with(role)).map(|line| line.matches(word).count()).sum::<usize>()
    };
    for input in ["plan", "look", "bell", "Re: dig"] {
        assert_eq!((count("user", input), count("assistant", input)), (1, 1), "{input} in {lines:#?}");
    }
    assert_eq!((count("calls", "calls"), count("result", "result"), count("error", "error")), (1, 2, 0), "{lines:#?}");
    assert_eq!(json!(bot.entries()).to_string().matches(IMAGE).count(), 1);
}

#[test]
fn each_input_is_saved_and_answered_once_whichever_commit_was_the_last() {
    sweep(Kill::AtSync, 25, conversation);
}

#[test]
fn each_input_is_saved_and_answered_once_whichever_request_was_cut() {
    sweep(Kill::AtRequest, 4, conversation);
}

#[test]
fn a_stopped_turn_is_closed_once_whichever_commit_was_the_last() {
    sweep(Kill::AtSync, 15, |bot, kill| {
        bot.start(Some(kill));
        bot.say("dawdle");
        bot.until_lines(3);
        bot.post("/stop", json!({}));
        bot.say("next");
        bot.until_answer_to("next");
        assert_eq!(bot.settled(), stopped_dawdling());
    });
}

#[test]
fn a_turn_stopped_while_the_bot_was_down_is_closed_by_the_next() {
    sweep(Kill::AtSync, 7, |bot, kill| {
        bot.say("dawdle");
        bot.until_lines(3);
        bot.kill();
        assert!(bot.queue().interrupt(Contexts::All, Stop::Keep).unwrap());
        bot.start(Some(kill));
        bot.say("next");
        bot.until_answer_to("next");
        assert_eq!(bot.settled(), stopped_dawdling());
    });
}
