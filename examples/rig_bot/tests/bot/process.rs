//! The bot as a process, with a supervisor that restarts it and a platform that delivers webhooks again.

use std::io::{BufRead, BufReader};
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, LazyLock, Mutex};
use std::time::{Duration, Instant};

use midturn::{ContextStats, MessageQueueManager};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::model::{Model, text};

const PATIENCE: Duration = Duration::from_secs(120);

static KILLER: LazyLock<PathBuf> = LazyLock::new(|| {
    let library = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("kill_at_sync.so");
    let mut rustc = Command::new("rustc");
    rustc.args(["--edition=2024", "--crate-type=cdylib", "tests/bot/kill_at_sync.rs", "-o"]).arg(&library);
    assert!(rustc.status().unwrap().success());
    library
});

/// When a process gets SIGKILL, counted from 1.
#[derive(Debug, Clone, Copy)]
pub enum Kill {
    AtSync(usize),
    AtRequest(usize),
}

pub struct Bot {
    pub model: Model,
    pub grace: u32,
    /// Whether a [`Kill`] has come to pass.
    pub was_killed: bool,
    data: TempDir,
    child: Option<Child>,
    url: String,
    log: Arc<Mutex<String>>,
}

impl Bot {
    /// The process starts when it is first needed.
    pub fn new() -> Self {
        let (data, log) = (TempDir::new().unwrap(), Arc::default());
        Self { model: Model::start(), grace: 600, was_killed: false, data, child: None, url: String::new(), log }
    }

    pub fn start(&mut self, kill: Option<Kill>) {
        let mut command = Command::new(env!("CARGO_BIN_EXE_rig-bot"));
        command.env_clear().args(["--base-url", &self.model.url, "--model", "scripted", "--listen", "127.0.0.1:0"]);
        command.args(["--grace", &self.grace.to_string(), "--data"]).arg(self.data.path());
        match kill {
            Some(Kill::AtSync(at)) => _ = command.env("LD_PRELOAD", &*KILLER).env("KILL_AT_SYNC", at.to_string()),
            Some(Kill::AtRequest(at)) => self.model.script.send_modify(|script| script.hangs_at = Some(at)),
            None => {}
        }
        let child = self.child.insert(command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap());
        let (stderr, log) = (BufReader::new(child.stderr.take().unwrap()), self.log.clone());
        std::thread::spawn(move || {
            for line in stderr.lines().map_while(Result::ok) {
                eprintln!("{line}");
                log.lock().unwrap().push_str(&line);
            }
        });
        let mut line = String::new();
        BufReader::new(child.stdout.take().unwrap()).read_line(&mut line).unwrap();
        self.url = line.trim().trim_start_matches("listening on ").into();
    }

    pub fn kill(&mut self) {
        if let Some(mut child) = self.child.take() {
            child.kill().unwrap();
            child.wait().unwrap();
        }
    }

    pub fn terminate(&self) {
        let kill = format!("kill -TERM {}", self.child.as_ref().unwrap().id());
        assert!(Command::new("sh").args(["-c", &kill]).status().unwrap().success());
    }

    pub fn expect_clean_exit(&mut self) {
        let status = poll(|| self.child.as_mut().unwrap().try_wait().unwrap());
        assert!(status.success(), "{status}");
        self.child = None;
    }

    fn supervise(&mut self) {
        let requests = self.model.requests().len();
        let is_due = self.model.script.borrow().hangs_at.is_some_and(|at| at <= requests);
        let has_died = self.child.as_mut().and_then(|child| child.try_wait().unwrap());
        assert!(has_died.is_none_or(|status| status.signal() == Some(9)), "the bot ended by itself");
        if has_died.is_some() || is_due && !self.was_killed {
            self.was_killed = true;
            self.kill();
        }
        if self.child.is_none() {
            self.start(None);
        }
    }

    #[track_caller]
    pub fn until<T>(&mut self, mut condition: impl FnMut(&mut Self) -> Option<T>) -> T {
        poll(|| {
            self.supervise();
            assert_eq!(self.model.script.borrow().faults, [""; 0]);
            condition(self)
        })
    }

    /// Sends a request about the one chat until it gets a response, and gives its status and body.
    pub fn request(&mut self, path: &str, body: Option<Value>) -> (u16, String) {
        let config = ureq::config::Config::builder().proxy(None).http_status_as_error(false);
        let http = config.timeout_global(Some(PATIENCE)).build().new_agent();
        self.until(|bot| {
            let url = format!("{}/chats/1{path}", Some(&bot.url).filter(|url| !url.is_empty())?);
            let response = body.as_ref().map_or_else(|| http.get(&url).call(), |body| http.post(&url).send_json(body));
            response.and_then(|mut got| Ok((got.status().as_u16(), got.body_mut().read_to_string()?))).ok()
        })
    }

    fn json(&mut self, path: &str, body: Option<Value>) -> Value {
        let (status, body) = self.request(path, body);
        assert_eq!(status, 200, "{body}");
        serde_json::from_str(&body).unwrap()
    }

    pub fn post(&mut self, path: &str, body: Value) -> Value {
        self.json(path, Some(body))
    }

    pub fn say(&mut self, text: &str) -> Value {
        self.post("/messages", json!({ "id": text, "text": text }))
    }

    pub fn entries(&mut self) -> Vec<Value> {
        serde_json::from_value(self.json("", None)).unwrap()
    }

    /// The transcript, with a line for each entry.
    pub fn lines(&mut self) -> Vec<String> {
        let line = |message: &Value| match &message["content"][0] {
            part if part["type"] == "toolcall" => "calls".into(),
            part if part["type"] == "toolresult" && part["is_error"] == true => format!("error: {}", text(part)),
            part if part["type"] == "toolresult" => format!("result: {}", text(part)),
            _ => format!("{}: {}", message["role"].as_str().unwrap(), text(message)),
        };
        self.entries().iter().map(|entry| line(&entry["message"])).collect()
    }

    #[track_caller]
    pub fn until_requests(&mut self, count: usize) {
        self.until(|bot| (bot.model.requests().len() >= count).then_some(()));
    }

    #[track_caller]
    pub fn until_lines(&mut self, count: usize) {
        self.until(|bot| (bot.lines().len() >= count).then_some(()));
    }

    #[track_caller]
    pub fn until_answer_to(&mut self, word: &str) {
        let is_answer = |line: &String| line.starts_with("assistant: ") && line.contains(word);
        self.until(|bot| bot.lines().iter().any(is_answer).then_some(()));
    }

    #[track_caller]
    pub fn until_logged(&mut self, text: &str) {
        self.until(|bot| bot.log.lock().unwrap().contains(text).then_some(()));
    }

    /// The transcript once no input waits and no turn is owed.
    #[track_caller]
    pub fn settled(&mut self) -> Vec<String> {
        self.until(|bot| bot.stats().is_none().then_some(()));
        self.lines()
    }

    pub fn queue(&self) -> MessageQueueManager {
        MessageQueueManager::open(self.data.path().join("queue.db")).unwrap()
    }

    /// The first context that is not idle.
    pub fn stats(&self) -> Option<ContextStats> {
        self.queue().stats().unwrap().contexts.into_iter().next()
    }
}

impl Drop for Bot {
    fn drop(&mut self) {
        self.kill();
    }
}

#[track_caller]
fn poll<T>(mut condition: impl FnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(value) = condition() {
            return value;
        }
        assert!(Instant::now() < deadline, "a condition never came true");
        std::thread::sleep(Duration::from_millis(10));
    }
}
