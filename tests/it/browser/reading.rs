//! What the page shows, and how.

use super::*;

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn what_another_process_enqueues_is_shown_and_its_attachments_are_kept() {
    let chat @ Chat { page, .. } = &Chat::answering(&[]);
    chat.place.run("enqueue --context chat/demo hello").ok();
    chat.waits(&["hello"]);
    let picture = QueuedInput::builder(&chat.context, "look").attachment(json!({"file": "map.png"}));
    chat.queue.enqueue(picture.build().unwrap()).unwrap();
    page.click("#stop");
    chat.has_merged(1, &["hello", "look\n(with attachments)"]);
    assert_eq!(chat.place.column("SELECT attachments FROM messages WHERE id = 3"), [r#"[{"file":"map.png"}]"#]);
}

#[test]
fn a_change_reaches_a_page_without_waiting_for_the_heartbeat() {
    use std::io::{BufRead, BufReader, Write};

    let (place, link) = (Place::new(), Link::new());
    let (_server, queue, chat) = (serve(&place, &link, ENDLESS), place.open(), id("chat/demo"));
    let mut socket = std::net::TcpStream::connect(&link.url["http://".len()..]).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    let headers = "Host: localhost\r\nConnection: upgrade\r\nUpgrade: websocket\r\nSec-WebSocket-Version: 13";
    write!(socket, "GET /live?chat=demo&after=0 HTTP/1.1\r\n{headers}\r\nSec-WebSocket-Key: key\r\n\r\n").unwrap();
    let mut pieces = BufReader::new(socket).split(b'}').map(Result::unwrap);
    queue.pause(&chat).unwrap();
    // Heartbeats alone would take twice the test's patience for this many rounds.
    let mut rounds = (0..25).map(|round| {
        let text = format!("round {round}.");
        queue.enqueue(QueuedInput::builder(&chat, &text).build().unwrap()).unwrap();
        assert!(pieces.any(|piece| String::from_utf8_lossy(&piece).contains(&text)));
    });
    eventually(|| rounds.next().is_none().then_some(()));
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn an_answer_that_ends_while_the_connection_is_lost_shows_once() {
    let chat @ Chat { page, link, .. } = &Chat::answering(&[]);
    link.set(Fault::Down);
    chat.end_answer();
    eventually(|| chat.queue.context_stats(&chat.context).unwrap().turn.is_none().then_some(()));
    link.set(Fault::None);
    page.shows("main p", &["first", STOPPED, ""]);
    page.until("$('#stop').ariaDisabled", "true");
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_connection_that_falls_silent_is_noticed() {
    let chat @ Chat { page, link, .. } = &Chat::answering(&[]);
    link.set(Fault::Silent);
    page.shows("#offline", &["The connection is lost. Trying again…"]);
    chat.enqueue("meanwhile");
    link.set(Fault::None);
    chat.waits(&["meanwhile"]);
    page.shows("#offline", &[""]);
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn the_transcript_follows_its_end_until_one_scrolls_up() {
    let chat @ Chat { page, .. } = &Chat::new(10);
    let is_at_end = "$('main').scrollHeight - $('main').clientHeight - $('main').scrollTop < 2";
    let has_answered = |count: usize| page.until(&format!("$$('{ANSWERED}').length"), count);
    chat.enqueue(&"line\n".repeat(100));
    has_answered(1);
    page.until(is_at_end, true);

    page.eval("$('main').scrollTop = 200");
    page.next_frame();
    chat.enqueue("more");
    has_answered(2);
    page.next_frame();
    assert_eq!(page.eval("$('main').scrollTop"), 200);

    chat.send("and mine");
    has_answered(3);
    page.until(is_at_end, true);
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn a_screen_reader_is_given_each_message_once() {
    let chat @ Chat { page, link, .. } = &Chat::new(10);
    page.eval(
        "(window.changes = [], new MutationObserver((all) => changes.push(...all))
            .observe($('[role=log]'), { childList: true, characterData: true, subtree: true }))",
    );
    for count in [2, 4] {
        chat.send("hello");
        page.until("$$('#transcript p').length", count);
        link.set(Fault::Down);
        link.set(Fault::None);
    }
    let changes = page.eval("changes.map((change) => [change.addedNodes.length, change.removedNodes.length])");
    assert_eq!(changes, json!([[1, 0], [1, 0], [1, 0], [1, 0]]));
    assert_eq!(page.eval("$('#answer').closest('[role], [aria-live]')"), json!(null));
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn every_control_is_in_view_on_a_narrow_screen() {
    let long = "wide".repeat(200);
    let chat @ Chat { page, .. } = &Chat::answering(&[]);
    chat.enqueue(&long);
    chat.waits(&[&long]);
    // A control is in view if it is what a finger would hit near both its ends.
    let hidden = "$$('button, input, textarea').filter((control) => {
        const { left, right, top, bottom, width } = control.getBoundingClientRect();
        const hits = (x) => document.elementFromPoint(x, (top + bottom) / 2) === control;
        return control.checkVisibility() && !(width >= 24 && hits(left + 2) && hits(right - 2));
    }).map((control) => control.outerHTML)";
    let check = |what| {
        for (width, height) in [(320, 568), (390, 664), (1000, 700)] {
            page.resize(width, height);
            page.next_frame();
            page.screenshot(&format!("{what}-{width}"));
            assert_eq!(page.eval(hidden), json!([]), "{what} at {width} px");
            assert_eq!(page.eval("document.documentElement.scrollWidth"), width);
        }
    };
    check("waiting");
    page.click("#waiting .edit");
    page.has_focus_on("#waiting textarea");
    check("editing");

    page.resize(320, 568);
    ["a", "b", "c", "d"].iter().for_each(|text| chat.send(text));
    chat.waits(&[&long, "a", "b", "c", "d"]);
    let is_in_view = "$('#waiting > :last-child .cancel').getBoundingClientRect().bottom <= \
                      $('#queue').getBoundingClientRect().bottom";
    page.until(is_in_view, true);
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn what_waits_is_merged_and_answered_word_by_word() {
    let chat @ Chat { page, .. } = &Chat::new(100);
    page.resize(760, 560);
    page.eval(
        "(window.drafts = new Set(), new MutationObserver(() => drafts.add($('#answer').textContent))
            .observe($('#answer'), { childList: true }))",
    );
    chat.queue.pause(&chat.context).unwrap();
    let parts = ["Plan a weekend in Busan", "Make it three days"];
    parts.iter().for_each(|text| chat.send(text));
    chat.waits(&parts);
    chat.queue.resume(&chat.context).unwrap();
    chat.has_merged(0, &parts);
    chat.send("And find a hotel near the beach");
    chat.send("We go by train");
    page.until("[...drafts].some((draft) => draft.includes('while I talk'))", true);
    page.screenshot("chat");
}
