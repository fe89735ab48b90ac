//! The `chat_server` example, in headless Chromium. Set `MIDTURN_SCREENSHOT` to a path to renew the
//! picture in the docs.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::*;

/// Just enough of WebDriver.
struct Browser {
    session: String,
    _driver: Process,
}

fn http() -> ureq::Agent {
    ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into()
}

fn post(url: &str, body: Value) -> Value {
    let mut response = http().post(url).send_json(body).unwrap();
    let value = response.body_mut().read_json::<Value>().unwrap()["value"].take();
    assert_eq!(response.status(), 200, "{value}");
    value
}

impl Browser {
    fn open(url: &str) -> Self {
        let mut driver = Process::start(Command::new("chromedriver").arg("--port=0"));
        let started = driver.until("started successfully").pop().unwrap();
        let base = format!("http://127.0.0.1:{}/session", started.rsplit(' ').next().unwrap().trim_end_matches('.'));
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --no-proxy-server --window-size=760,760";
        let mut flags = Vec::from_iter(flags.split(' '));
        flags.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        // Chromium's sandbox does not run as root.
        #[cfg(unix)]
        flags.extend(unprivileged().map(|_| "--no-sandbox"));
        let session = post(&base, json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": flags}}}}));
        let browser = Self { session: format!("{base}/{}", session["sessionId"].as_str().unwrap()), _driver: driver };
        browser.call("url", json!({"url": url}));
        browser
    }

    fn call(&self, path: &str, body: Value) -> Value {
        post(&format!("{}/{path}", self.session), body)
    }

    fn on(&self, selector: &str, action: &str, body: Value) {
        let found = self.call("element", json!({"using": "css selector", "value": selector}));
        let element = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.call(&format!("element/{element}/{action}"), body);
    }

    /// Types, and presses Enter.
    fn enter(&self, selector: &str, text: &str) {
        self.on(selector, "value", json!({"text": format!("{text}\u{e007}")}));
    }

    fn eval(&self, expression: &str) -> Value {
        self.call("execute/sync", json!({"script": format!("return {expression}"), "args": []}))
    }

    /// Waits until an element's text contains `text`, and gives all of it.
    #[track_caller]
    fn shows(&self, selector: &str, text: &str) -> String {
        let script = format!("document.querySelector('{selector}')?.textContent");
        eventually(|| self.eval(&script).as_str().filter(|shown| shown.contains(text)).map(Into::into))
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = http().delete(&self.session).call();
    }
}

#[test]
#[ignore = "needs Chromium and chromedriver"]
fn the_chat_page_queues_edits_cancels_stops_and_merges() {
    let place = Place::new();
    let mut server = Process::start(example("chat_server").arg(&place.file).arg("0"));
    let url = server.line().unwrap();
    let page = Browser::open(&url);
    eventually(|| (page.eval("events.readyState") == 1).then_some(()));
    page.eval("(window.depths = [], events.addEventListener('queued', (e) => depths.push(JSON.parse(e.data).depth)))");

    page.enter("#text", "Plan a weekend in Busan");
    page.shows("#answer", "I read");
    let markup = "<img src=x onerror=\"document.title='hacked'\">";
    for (depth, text) in [(1, "Make it three days"), (2, markup), (3, "never mind")] {
        page.enter("#text", text);
        page.shows("#depth", &format!("Queued: {depth}"));
    }
    assert_eq!(page.eval("depths"), json!([1, 2, 3]));
    page.on("#waiting form:last-child .cancel", "click", json!({}));
    page.shows("#depth", "Queued: 2");
    page.enter("#waiting input", ", by train");
    eventually(|| place.column("SELECT text FROM midturn_pending")[0].ends_with("train").then_some(()));

    page.on("#stop", "click", json!({}));
    page.shows("#transcript .assistant", "(stopped)");
    let merged = page.shows("#transcript p:nth-child(3)", markup);
    assert!(
        merged.starts_with("Make it three days, by train\n\n[") && merged.ends_with(&format!("later]\n{markup}")),
        "{merged}"
    );
    assert_eq!(page.eval("[document.images.length, document.title]"), json!([0, "midturn chat"]));
    assert_eq!(place.column("SELECT role FROM transcript"), ["user", "assistant", "user"]);

    let stop = http()
        .post(format!("{url}/chats/demo/turns/0000000000000001/stop"))
        .header("origin", "http://127.0.0.1:1")
        .send_empty()
        .unwrap();
    assert_eq!(stop.status(), 403);

    if let Some(path) = std::env::var_os("MIDTURN_SCREENSHOT") {
        page.enter("#text", "And find a hotel near the beach");
        page.shows("#answer", "while I talk");
        let picture =
            http().get(format!("{}/screenshot", page.session)).call().unwrap().body_mut().read_json::<Value>().unwrap();
        let mut decode = Command::new("sh");
        finish(decode.args(["-c", "base64 -d > \"$0\""]).arg(path), picture["value"].as_str().unwrap().as_bytes()).ok();
    }
}
