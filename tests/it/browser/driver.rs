//! Just enough of WebDriver.

use std::process::Command;
use std::time::Instant;

use serde_json::{Value, json};

use crate::support::*;

pub const ENTER: &str = "\u{e007}";
pub const SHIFT_ENTER: &str = "\u{e008}\u{e007}\u{e000}";
pub const ESCAPE: &str = "\u{e00c}";

pub struct Browser {
    session: String,
    _driver: Process,
}

pub fn http() -> ureq::Agent {
    ureq::Agent::config_builder().proxy(None).http_status_as_error(false).build().into()
}

#[track_caller]
fn value(mut response: ureq::http::Response<ureq::Body>) -> Value {
    let value = response.body_mut().read_json::<Value>().unwrap()["value"].take();
    assert_eq!(response.status(), 200, "{value}");
    value
}

/// chromedriver picks a port that is free on IPv6, and exits if that port is taken on IPv4.
fn start_driver() -> Option<(Process, u16)> {
    let mut driver = Process::start(Command::new("chromedriver").arg("--port=0"));
    let started = std::iter::from_fn(|| driver.line()).find(|line| line.contains("started successfully"))?;
    Some((driver, started.rsplit(' ').next().unwrap().trim_end_matches('.').parse().unwrap()))
}

impl Browser {
    pub fn start() -> Self {
        let (driver, port) = (0..10).find_map(|_| start_driver()).expect("chromedriver does not start");
        let base = format!("http://127.0.0.1:{port}/session");
        let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                     --disable-component-update --disable-sync --no-proxy-server --window-size=760,800";
        let mut flags = Vec::from_iter(flags.split(' '));
        flags.push("--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1");
        // With these, Chromium needs no port of its own, and no room in a container's small /dev/shm.
        flags.extend(["--remote-debugging-pipe", "--disable-dev-shm-usage"]);
        // Chromium's sandbox does not run as root.
        #[cfg(unix)]
        flags.extend(unprivileged().map(|_| "--no-sandbox"));
        let wanted = json!({"capabilities": {"alwaysMatch": {"goog:chromeOptions": {"args": flags}}}});
        let session = value(http().post(&base).send_json(wanted).unwrap());
        let browser = Self { session: format!("{base}/{}", session["sessionId"].as_str().unwrap()), _driver: driver };
        // A page's warning opens no dialog, which would race the next command.
        let source = "addEventListener('beforeunload', (event) => event.isTrusted && event.stopImmediatePropagation())";
        browser.devtools("Page.addScriptToEvaluateOnNewDocument", json!({"source": source}));
        browser
    }

    pub fn get(&self, path: &str) -> Value {
        value(http().get(format!("{}/{path}", self.session)).call().unwrap())
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: Value) -> Value {
        value(http().post(format!("{}/{path}", self.session)).send_json(body).unwrap())
    }

    /// Runs a command of the DevTools protocol.
    pub fn devtools(&self, command: &str, parameters: Value) {
        self.post("goog/cdp/execute", json!({"cmd": command, "params": parameters}));
    }

    /// Opens a tab, turns to it, and gives the handle of the one before.
    pub fn new_tab(&self) -> Value {
        let before = self.get("window");
        self.turn_to(&self.post("window/new", json!({"type": "tab"}))["handle"]);
        before
    }

    pub fn turn_to(&self, tab: &Value) {
        self.post("window", json!({"handle": tab}));
    }

    pub fn resize(&self, width: u32, height: u32) {
        let metrics = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": false});
        self.devtools("Emulation.setDeviceMetricsOverride", metrics);
    }

    /// Evaluates an expression, in which `$` finds one element and `$$` all.
    #[track_caller]
    pub fn eval(&self, expression: &str) -> Value {
        let helpers = "const $ = (s) => document.querySelector(s), $$ = (s) => [...document.querySelectorAll(s)]";
        self.post("execute/sync", json!({"script": format!("{helpers}; return {expression}"), "args": []}))
    }

    /// Waits until an expression has a value.
    #[track_caller]
    pub fn until(&self, expression: &str, wanted: impl Into<Value>) {
        let (wanted, start) = (wanted.into(), Instant::now());
        let settled = |found: &Value| *found == wanted || start.elapsed() > PATIENCE / 4 * 3;
        assert_eq!(eventually(|| Some(self.eval(expression)).filter(settled)), wanted, "{expression}");
    }

    /// Waits until the elements that match have exactly these texts.
    #[track_caller]
    pub fn shows(&self, selector: &str, texts: &[&str]) {
        self.until(&format!("$$('{selector}').map((element) => element.textContent)"), texts);
    }

    #[track_caller]
    pub fn has_focus_on(&self, selector: &str) {
        self.until(&format!("document.activeElement === $('{selector}')"), true);
    }

    /// Waits until the page has been drawn, and has heard of any scrolling.
    pub fn next_frame(&self) {
        self.eval("new Promise((done) => requestAnimationFrame(() => requestAnimationFrame(done)))");
    }

    #[track_caller]
    fn on(&self, selector: &str, action: &str, body: Value) {
        let found = self.post("element", json!({"using": "css selector", "value": selector}));
        let element = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
        self.post(&format!("element/{element}/{action}"), body);
    }

    #[track_caller]
    pub fn click(&self, selector: &str) {
        self.on(selector, "click", json!({}));
    }

    #[track_caller]
    pub fn keys(&self, selector: &str, keys: &str) {
        self.on(selector, "value", json!({"text": keys}));
    }

    /// Presses a key as Safari does just after an IME's composition has ended.
    pub fn ime_key(&self, key: &str) {
        let event = json!({"type": "rawKeyDown", "key": key, "windowsVirtualKeyCode": 229});
        self.devtools("Input.dispatchKeyEvent", event);
    }

    /// Whether the page would have the browser ask before the tab is closed.
    pub fn warns_of_closing(&self) -> bool {
        self.eval("dispatchEvent(new Event('beforeunload', { cancelable: true }))") == false
    }

    /// Double-clicks the place of an element, and lets the page change `between` the clicks.
    pub fn double_click(&self, selector: &str, between: impl FnOnce()) {
        let place = self.eval(&format!("$('{selector}').getBoundingClientRect().toJSON()"));
        let [x, y] = ["x", "y"].map(|axis| place[axis].as_f64().unwrap() + 10.0);
        let click = |count| {
            for kind in ["mousePressed", "mouseReleased"] {
                let event = json!({"type": kind, "x": x, "y": y, "button": "left", "clickCount": count});
                self.devtools("Input.dispatchMouseEvent", event);
            }
        };
        click(1);
        between();
        click(2);
    }

    /// Saves a picture in the folder that `MIDTURN_SCREENSHOTS` names, if it is set.
    pub fn screenshot(&self, name: &str) {
        if let Some(folder) = std::env::var_os("MIDTURN_SCREENSHOTS") {
            let (mut decode, picture) = (Command::new("sh"), self.get("screenshot"));
            decode.current_dir(folder).args(["-c", "base64 -d > \"$0.png\"", name]);
            finish(&mut decode, picture.as_str().unwrap().as_bytes()).ok();
        }
    }
}

impl Drop for Browser {
    fn drop(&mut self) {
        let _ = http().delete(&self.session).call();
    }
}
