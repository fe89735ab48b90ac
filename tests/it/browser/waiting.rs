//! Cancelling, moving and editing what waits.

use std::time::Duration;

use midturn::Edit;

use super::*;

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_double_click_cancels_one_message_and_stops_one_answer() {
    let chat @ Chat { page, .. } = &Chat::answering(&["a", "b", "c"]);
    page.eval(
        "(window.calls = [], window.real = fetch, fetch = (url, how) => (calls.push(how.method), real(url, how)))",
    );
    page.double_click("#waiting > :last-child .cancel", || chat.waits(&["a", "b"]));
    page.double_click("#stop", || {
        chat.has_merged(1, &["a", "b"]);
        page.shows("#answer", &["I "]);
    });
    assert_eq!(page.eval("calls"), json!(["DELETE", "POST"]));
    page.shows(ANSWERED, &[STOPPED]);
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn the_keyboard_moves_cancels_and_stops_and_keeps_its_focus() {
    let chat @ Chat { page, .. } = &Chat::answering(&["a", "b", "c", "d"]);
    page.keys("#waiting > :nth-child(1) .down", ENTER);
    chat.waits(&["b", "a", "c", "d"]);
    page.has_focus_on("#waiting > :nth-child(2) .down");
    page.keys("#waiting > :nth-child(3) .up", " ");
    chat.waits(&["b", "c", "a", "d"]);
    page.keys(":focus", ENTER);
    chat.waits(&["c", "b", "a", "d"]);
    page.has_focus_on("#waiting > :nth-child(1) .up[aria-disabled=true]");

    page.keys("#waiting > :last-child .cancel", ENTER);
    chat.waits(&["c", "b", "a"]);
    page.has_focus_on("#text");
    page.keys("#stop", ENTER);
    chat.has_merged(1, &["c", "b", "a"]);
    page.has_focus_on("#text");
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_message_is_held_in_its_place_while_it_is_edited() {
    let chat @ Chat { page, .. } = &Chat::answering(&["three days", "no, four"]);
    chat.edit(", by");
    let held_until = chat.pending()[0].held_until.unwrap();
    chat.end_answer();
    page.shows("#status", &["2 waiting. A message is being edited."]);
    eventually(|| chat.pending()[0].held_until.filter(|renewed| *renewed > held_until));
    page.keys(":focus", &format!(" train{ENTER}"));
    chat.has_merged(1, &["three days, by train", "no, four"]);
    page.has_focus_on("#text");
    assert_eq!(page.eval(BOX), "");
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn an_edit_that_is_given_up_frees_its_message() {
    let chat @ Chat { page, link, .. } = &Chat::answering(&["a"]);
    let is_freed = || eventually(|| chat.pending()[0].held_until.is_none().then_some(()));
    chat.edit(&format!(" discarded{ESCAPE}"));
    page.has_focus_on("#waiting .edit");
    is_freed();

    chat.edit(" cut off");
    link.set(Fault::Down);
    chat.end_answer();
    eventually(|| {
        // The test shortens the hold, and does so again if a last renewal was still on its way.
        let (Some(held), second) = (chat.pending().pop(), Duration::from_secs(1)) else { return Some(()) };
        if held.held_until.is_some_and(|until| until > chrono::Utc::now() + second) {
            chat.queue.edit(held.input.uuid(), Edit::new().hold_for(second)).unwrap();
        }
        None
    });
    link.set(Fault::None);
    page.shows(SENT, &["first", "a"]);
    page.until(BOX, "a cut off");
    page.shows("#error", &["The message changed or left the queue. Your edit is in the box."]);
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn an_edit_and_its_hold_outlast_a_reload() {
    let chat @ Chat { page, .. } = &Chat::answering(&["a"]);
    chat.edit(" before");
    chat.end_answer();
    page.shows("#status", &["1 waiting. A message is being edited."]);
    chat.load();
    page.until(&format!("[$('{EDITOR}')?.value, {BOX}]"), json!(["a before", ""]));
    page.has_focus_on(EDITOR);
    page.keys(":focus", &format!(" and after{ENTER}"));
    page.shows(SENT, &["first", "a before and after"]);
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_save_whose_reply_is_lost_is_not_handed_back() {
    let chat @ Chat { page, link, .. } = &Chat::answering(&["a"]);
    chat.edit(" saved");
    chat.end_answer();
    page.shows("#status", &["1 waiting. A message is being edited."]);
    link.set(Fault::LosesRepliesAndUpdates);
    page.keys(":focus", ENTER);
    eventually(|| (chat.place.column("SELECT text FROM messages").len() == 3).then_some(()));
    link.set(Fault::None);
    page.shows(SENT, &["first", "a saved"]);
    page.until(&format!("[$('{EDITOR}'), {BOX}, $('#error').textContent]"), json!([null, "", ""]));
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn two_tabs_and_another_process_agree_on_an_edit() {
    let chat @ Chat { page, .. } = &Chat::answering(&["a"]);
    chat.edit(" one");
    let first = page.new_tab();
    chat.load();
    page.until("$('#waiting .edit').ariaDisabled", "true");
    let second = page.get("window");
    page.turn_to(&first);
    page.click(".save");
    chat.waits(&["a one"]);

    page.turn_to(&second);
    chat.waits(&["a one"]);
    chat.edit(" two");
    chat.queue.edit(chat.pending()[0].input.uuid(), Edit::new().text("from outside")).unwrap();
    page.until(BOX, "a one two");
    for tab in [second, first] {
        page.turn_to(&tab);
        chat.waits(&["from outside"]);
        page.shows(EDITOR, &[]);
    }
}
