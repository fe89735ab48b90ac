//! What is typed arrives once, or comes back.

use std::time::Duration;

use midturn::{Priority, WaitReason};

use super::*;

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn lines_and_markup_arrive_as_typed_and_a_blank_message_is_refused() {
    let chat @ Chat { page, .. } = &Chat::answering(&[]);
    chat.send(&format!(" {SHIFT_ENTER} "));
    page.shows("#error", &["The message is blank."]);
    page.eval("$('#text').value = ''");
    let url = format!("{}/sends/1?chat=demo", chat.link.url);
    assert_eq!(http().put(&url).send_json(json!({"text": " \n"})).unwrap().status(), 400);

    let code = "  fn main() {\n\tlet a: Vec<u8> = b && c;\n\n    <img src=x onerror=\"document.title='markup'\">\n}";
    chat.send(&format!("one{SHIFT_ENTER}two"));
    page.devtools("Input.insertText", json!({"text": code}));
    chat.send("");
    chat.waits(&["one\ntwo", code]);
    page.shows("#error", &[""]);
    assert_eq!(page.eval("$('#waiting p').innerText"), "one\ntwo");

    // Enter confirms what an IME has composed, and sends nothing.
    page.devtools("Input.imeSetComposition", json!({"text": "부산", "selectionStart": 2, "selectionEnd": 2}));
    page.devtools("Input.dispatchKeyEvent", json!({"type": "rawKeyDown", "key": "Enter"}));
    assert_eq!(page.eval(BOX), "부산");

    page.click("#waiting .edit");
    page.has_focus_on("#waiting textarea");
    page.keys("#waiting textarea", &format!("{SHIFT_ENTER}three{ENTER}"));
    chat.waits(&["one\ntwo\nthree", code]);
    page.click("#stop");
    chat.has_merged(1, &["one\ntwo\nthree", code]);
    assert_eq!(page.eval("[document.images.length, document.title]"), json!([0, "demo – midturn chat"]));
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_message_that_waits_says_why_and_a_send_lifts_no_pause_or_delay() {
    let mut chat = Chat::new(ENDLESS);
    let later = QueuedInput::builder(&chat.context, "some day").priority(Priority::Later).build().unwrap();
    chat.queue.enqueue(later.clone()).unwrap();
    chat.page.shows("#status", &["1 waiting. Nothing is due yet."]);
    chat.queue.remove(later.uuid()).unwrap();

    for worker in 0..16 {
        let other = id(&format!("chat/{worker}"));
        chat.queue.enqueue(QueuedInput::builder(&other, "hello").build().unwrap()).unwrap();
        eventually(|| chat.queue.context_stats(&other).unwrap().turn);
    }
    chat.send("a");
    chat.waits(&["a"]);
    chat.page.shows("#status", &["1 waiting. No worker is free yet."]);

    chat.queue.pause(midturn::Contexts::prefix("chat/").unwrap()).unwrap();
    chat.send("b");
    chat.waits(&["a", "b"]);
    chat.page.shows("#status", &["2 waiting. The chat is paused."]);
    assert_eq!(chat.queue.context_stats(&chat.context).unwrap().wait_reason, Some(WaitReason::Paused));

    // Another worker meets a rate limit.
    chat.kill();
    chat.queue.resume(&chat.context).unwrap();
    let turn = chat.queue.next_turn(&chat.context, PATIENCE).unwrap().unwrap();
    turn.suspend(Some(Duration::from_secs(3600))).unwrap();
    let delay = chat.queue.context_stats(&chat.context).unwrap().wait_reason;
    chat.restart();
    chat.send("c");
    chat.waits(&["a", "b", "c"]);
    chat.page.until("$('#status').textContent.split(' until ')[0]", "3 waiting. The answer is put off");
    assert_eq!(chat.queue.context_stats(&chat.context).unwrap().wait_reason, delay);
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_send_whose_reply_is_lost_is_stored_and_shown_once() {
    let chat @ Chat { page, link, .. } = &Chat::new(ENDLESS);
    link.set(Fault::LosesReplies);
    chat.send("first");
    page.shows(SENT, &["first"]);
    chat.waits(&[]);
    chat.send("once");
    chat.send("once");
    chat.waits(&["once", "once"]);

    link.set(Fault::LosesRepliesAndUpdates);
    chat.send("repeated");
    page.shows("#unsent small", &["Not sent yet. The server cannot be reached."]);
    eventually(|| (chat.stored().len() == 3).then_some(()));
    link.set(Fault::None);
    chat.send("last");
    chat.waits(&["once", "once", "repeated", "last"]);
    assert_eq!(chat.stored(), ["once", "once", "repeated", "last"]);
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_send_is_handed_back_only_once_it_is_cancelled() {
    let chat @ Chat { page, link, .. } = &Chat::answering(&[]);
    let take_back_unheard = |text: &str, meanwhile: &dyn Fn()| {
        link.set(Fault::LosesRepliesAndUpdates);
        chat.send(text);
        eventually(|| (chat.stored() == [text]).then_some(()));
        link.set(Fault::Down);
        meanwhile();
        page.keys("#unsent button", ENTER);
        assert_eq!(page.eval(BOX), "");
        link.set(Fault::None);
        chat.waits(&[]);
    };
    take_back_unheard("taken", &|| {
        chat.end_answer();
        eventually(|| (chat.place.column("SELECT text FROM messages").len() == 3).then_some(()));
    });
    page.shows("#error", &["Too late: the message has left the queue."]);
    page.shows(SENT, &["first", "taken"]);

    take_back_unheard("oops", &|| ());
    page.until(BOX, "oops");
    assert_eq!(chat.stored(), [""; 0]);
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn the_keys_of_an_ime_neither_send_nor_close_an_edit() {
    let chat @ Chat { page, .. } = &Chat::answering(&["a"]);
    page.keys("#text", "draft");
    page.ime_key("Enter");
    assert_eq!(page.eval(BOX), "draft");
    chat.edit("b");
    page.ime_key("Enter");
    page.ime_key("Escape");
    page.keys(":focus", &format!("c{ENTER}"));
    chat.waits(&["abc"]);
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn closing_the_tab_warns_of_an_open_edit_or_an_unsent_message() {
    let chat @ Chat { page, link, .. } = &Chat::answering(&["a"]);
    assert!(!page.warns_of_closing());
    chat.edit("b");
    assert!(page.warns_of_closing());
    page.keys(":focus", ENTER);
    page.has_focus_on("#waiting .edit");
    assert!(!page.warns_of_closing());
    link.set(Fault::Down);
    chat.send("unsent");
    assert!(page.warns_of_closing());
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn what_the_queue_gives_up_stays_in_view_and_can_be_sent_again() {
    let mut chat = Chat::new(ENDLESS);
    chat.kill();
    chat.enqueue("a");
    chat.enqueue("b");
    chat.queue.next_turn(&chat.context, PATIENCE).unwrap().unwrap().suspend(Some(Duration::from_secs(3600))).unwrap();
    chat.restart();
    let chat @ Chat { page, .. } = &chat;
    chat.waits(&["a", "b"]);
    page.click("#stop");
    page.shows("#dropped p", &["a", "b"]);
    chat.load();
    page.shows("#dropped small", &["Not answered: its turn was stopped."; 2]);

    page.keys("#dropped > :last-child .dismiss", ENTER);
    page.shows("#dropped p", &["a"]);
    page.keys("#dropped .again", ENTER);
    page.shows(SENT, &["a"]);
    chat.load();
    page.shows(SENT, &["a"]);
    page.shows("#dropped p", &[]);
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_send_that_is_refused_is_handed_back_ahead_of_what_was_typed_since() {
    let chat @ Chat { page, link, .. } = &Chat::answering(&["a"]);
    chat.queue.update_policy(|policy| policy.cap = Some(1)).unwrap();
    link.set(Fault::Down);
    chat.send("refused");
    chat.send("too");
    page.keys("#text", "typed on");
    link.set(Fault::None);
    page.until(BOX, "refused\ntoo\ntyped on");
    page.until("$('#error').textContent.includes('full')", true);
    chat.waits(&["a"]);
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_question_whose_answer_is_given_up_says_so_and_is_not_taken_up_again() {
    let mut chat = Chat::answering(&[]);
    chat.kill();
    chat.end_answer();
    chat.restart();
    chat.page.shows("#status", &["The last message was not answered."]);
    chat.send("second");
    chat.page.shows("#transcript p", &["first", "(not answered)", "second"]);
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_message_stays_in_view_when_it_is_stored_and_no_update_comes() {
    let chat @ Chat { page, link, .. } = &Chat::answering(&[]);
    link.set(Fault::LosesUpdates);
    chat.send("a");
    page.shows("#unsent small", &["Sent."]);
    assert!(!page.warns_of_closing());
    link.set(Fault::None);
    chat.waits(&["a"]);
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn the_error_of_a_lost_reply_clears_although_the_page_was_never_offline() {
    let chat @ Chat { page, link, .. } = &Chat::answering(&["a"]);
    link.set(Fault::LosesReplies);
    page.keys("#waiting .cancel", ENTER);
    page.shows("#error", &["The server cannot be reached."]);
    page.shows("#error", &[""]);
    chat.waits(&[]);
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_killed_server_gives_a_notice_that_clears_and_loses_nothing() {
    let mut chat = Chat::answering(&["a"]);
    chat.kill();
    chat.page.shows("#offline", &["The connection is lost. Trying again…"]);
    chat.send("b");
    chat.page.shows("#unsent small", &["Not sent yet. The server cannot be reached."]);
    chat.page.click("#waiting .cancel");
    chat.page.shows("#error", &["The server cannot be reached."]);

    chat.restart();
    chat.page.shows("[role=alert]", &["", ""]);
    chat.waits(&["a", "b"]);
    chat.page.shows("#status", &["2 waiting. The agent is answering."]);
    chat.page.click("#stop");
    chat.has_merged(1, &["a", "b"]);
    chat.page.shows(ANSWERED, &[STOPPED]);
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn another_chat_is_apart_and_the_draft_and_unsent_messages_await_the_way_back() {
    let mut chat = Chat::answering(&[]);
    chat.page.shows("h1", &["Chat: demo"]);
    chat.kill();
    chat.send("unsent");
    chat.page.keys("#text", "a draft");
    chat.page.post("url", json!({"url": "about:blank"}));
    chat.restart();

    let chat @ Chat { page, .. } = &chat;
    page.post("url", json!({"url": format!("{}/?chat=second", chat.link.url)}));
    page.keys("header input", &format!("../<b>&부산?{ENTER}"));
    eventually(|| page.get("url").as_str().filter(|url| !url.ends_with("second")).map(drop));
    page.shows("h1", &["Chat: ../<b>&부산?"]);
    chat.send("elsewhere");
    page.shows(SENT, &["elsewhere"]);
    assert_eq!(chat.place.column("SELECT chat FROM messages ORDER BY id"), ["chat/demo", "chat/../<b>&부산?"]);
    chat.load();
    page.shows(SENT, &["first"]);
    chat.waits(&["unsent"]);
    assert_eq!(page.eval(BOX), "a draft");
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn seven_tabs_do_not_starve_send() {
    let chat @ Chat { page, .. } = &Chat::answering(&[]);
    let mut tabs = Vec::new();
    for _ in 1..7 {
        tabs.push(page.new_tab());
        chat.load();
    }
    chat.send("from the last tab");
    chat.waits(&["from the last tab"]);
    for tab in &tabs {
        page.turn_to(tab);
        chat.waits(&["from the last tab"]);
    }
}

#[test]
fn other_sites_and_other_chats_are_refused() {
    let (place, link) = (Place::new(), Link::new());
    let (_server, queue) = (serve(&place, &link, ENDLESS), place.open());
    let live = http().get(format!("{}/live?chat=demo&after=0", link.url));
    assert_eq!(live.header("origin", "http://127.0.0.1:1").call().unwrap().status(), 403);
    assert_eq!(http().get(&link.url).header("host", "elsewhere.test").call().unwrap().status(), 403);

    let uuid = put(&queue, "private")[0];
    let url = format!("{}/waiting/{uuid}?chat=demo", link.url);
    assert_eq!(http().delete(&url).call().unwrap().status(), 404);
    assert_eq!(http().patch(&url).send_json(json!({"text": "changed"})).unwrap().status(), 404);
    assert_eq!(texts(&queue.snapshot().unwrap()), ["private"]);
}
