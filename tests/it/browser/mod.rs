//! The `chat_server` example, in headless Chromium. `MIDTURN_SCREENSHOTS` names a folder for pictures,
//! of which `chat.png` is the one in the docs.

mod driver;
mod link;
mod reading;
mod sending;
mod waiting;

use midturn::{ContextId, MessageQueueManager, QueuedInput, Record, Stop, Uuid};
use serde_json::json;

use self::driver::*;
use self::link::{Fault, Link};
use crate::support::*;

/// With an hour between words, an answer is "I " until it is stopped. So no test races one.
const ENDLESS: u32 = 3_600_000;
const STOPPED: &str = "I (stopped)";

const SENT: &str = "#transcript .user";
const ANSWERED: &str = "#transcript .assistant";
const WAITING: &str = "#waiting p";
const EDITOR: &str = ".editing textarea";
const BOX: &str = "$('#text').value";

/// A server, a page that shows its chat `demo`, and the queue as another process has it.
struct Chat {
    page: Browser,
    link: Link,
    server: Process,
    queue: MessageQueueManager,
    context: ContextId,
    place: Place,
}

fn serve(place: &Place, link: &Link, word_ms: u32) -> Process {
    let mut server =
        Process::start(example("chat_server").arg(&place.file).arg("0").env("WORD_MS", word_ms.to_string()));
    link.lead_to(server.line().unwrap().rsplit(':').next().unwrap().parse().unwrap());
    server
}

impl Chat {
    fn new(word_ms: u32) -> Self {
        let (place, link) = (Place::new(), Link::new());
        let server = serve(&place, &link, word_ms);
        let chat = Self { page: Browser::start(), link, server, queue: place.open(), context: id("chat/demo"), place };
        chat.load();
        chat
    }

    /// A chat in the middle of its answer to "first", with these messages waiting.
    fn answering(waiting: &[&str]) -> Self {
        let chat = Self::new(ENDLESS);
        chat.send("first");
        chat.page.shows("#answer", &["I "]);
        waiting.iter().for_each(|text| chat.send(text));
        chat.waits(waiting);
        chat
    }

    fn load(&self) {
        self.page.post("url", json!({"url": self.link.url}));
        self.page.until("$('#status').textContent === 'Connecting…'", false);
    }

    fn kill(&mut self) {
        self.link.lead_to(0);
        self.server.kill();
    }

    fn restart(&mut self) {
        self.server = serve(&self.place, &self.link, ENDLESS);
    }

    fn send(&self, text: &str) {
        self.page.keys("#text", &format!("{text}{ENTER}"));
    }

    /// Opens the editor of the first waiting message, and types at its end. It uses the keyboard, since a
    /// click can miss a row that moves.
    fn edit(&self, keys: &str) {
        self.page.until("$('#waiting .edit')?.ariaDisabled", "false");
        self.page.keys("#waiting .edit", ENTER);
        self.page.has_focus_on(EDITOR);
        self.page.keys(EDITOR, keys);
    }

    /// Waits until the page shows these as waiting, and nothing as unsent.
    #[track_caller]
    fn waits(&self, texts: &[&str]) {
        self.page.shows(WAITING, texts);
        self.page.shows("#unsent p", &[]);
    }

    fn enqueue(&self, text: &str) -> Uuid {
        self.queue.enqueue(QueuedInput::builder(&self.context, text).build().unwrap()).unwrap().uuid()
    }

    /// Ends the running answer from outside the page.
    fn end_answer(&self) {
        assert!(self.queue.interrupt(&self.context, Stop::Keep).unwrap());
    }

    fn pending(&self) -> Vec<Record> {
        self.queue.list(&midturn::Filter::context(&self.context)).map(Result::unwrap).collect()
    }

    /// The texts that wait in the queue itself.
    fn stored(&self) -> Vec<String> {
        self.pending().iter().map(|record| record.input.text().into()).collect()
    }

    /// Waits until the page's message with this number, from 0, is a merge of these parts.
    #[track_caller]
    fn has_merged(&self, number: usize, parts: &[&str]) {
        self.page.until(&format!(r"$$('{SENT}')[{number}]?.textContent.split(/\n\n\[\d+ seconds? later\]\n/)"), parts);
    }
}
