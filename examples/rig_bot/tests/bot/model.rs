//! A scripted OpenAI-compatible server, which refuses an invalid transcript.

use std::collections::VecDeque;
use std::sync::Arc;

use axum::extract::{DefaultBodyLimit, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use serde_json::{Value, json};
use tokio::runtime::Runtime;
use tokio::sync::watch;

#[derive(Default)]
pub struct Script {
    /// The messages of each request so far.
    pub requests: Vec<Vec<Value>>,
    /// Why requests were refused as invalid.
    pub faults: Vec<String>,
    /// While this is set, no request gets its reply.
    pub holds: bool,
    /// The number of a request that never gets one.
    pub hangs_at: Option<usize>,
    /// The status and the `Retry-After` of the next replies.
    pub errors: VecDeque<(u16, String)>,
}

pub struct Model {
    pub url: String,
    pub script: Arc<watch::Sender<Script>>,
    _runtime: Runtime,
}

impl Model {
    pub fn start() -> Self {
        let (runtime, script) = (Runtime::new().unwrap(), Arc::new(watch::Sender::default()));
        let listener = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url = format!("http://{}/v1", listener.local_addr().unwrap());
        let routes = Router::new().route("/v1/chat/completions", post(complete)).with_state(script.clone());
        runtime.spawn(axum::serve(listener, routes.layer(DefaultBodyLimit::disable())).into_future());
        Self { url, script, _runtime: runtime }
    }

    pub fn hold(&self, holds: bool) {
        self.script.send_modify(|script| script.holds = holds);
    }

    pub fn fail_once(&self, status: u16, retry_after: &str) {
        self.script.send_modify(|script| script.errors.push_back((status, retry_after.into())));
    }

    pub fn requests(&self) -> Vec<Vec<Value>> {
        self.script.borrow().requests.clone()
    }
}

async fn complete(State(script): State<Arc<watch::Sender<Script>>>, Json(request): Json<Value>) -> Response {
    let messages = request["messages"].as_array().unwrap();
    let (mut number, mut error) = (0, None);
    script.send_modify(|script| {
        script.requests.push(messages.clone());
        script.faults.extend(fault(messages).map(|fault| format!("{fault}: {request}")));
        (number, error) = (script.requests.len(), fault(messages).map(|_| (400, String::new())));
        error = error.take().or_else(|| script.errors.pop_front());
    });
    drop(script.subscribe().wait_for(|script| !script.holds && script.hangs_at != Some(number)).await);
    if let Some((status, retry_after)) = error {
        let body = Json(json!({ "error": { "message": "no" } }));
        return (StatusCode::from_u16(status).unwrap(), [("retry-after", retry_after)], body).into_response();
    }
    let message = reply(messages);
    let reason = if message["tool_calls"].is_array() { "tool_calls" } else { "stop" };
    let choices = json!([{ "index": 0, "message": message, "finish_reason": reason }]);
    Json(json!({ "id": "1", "object": "chat.completion", "created": 0, "model": "scripted", "choices": choices }))
        .into_response()
}

/// The text of a message, whose content is a string or a list of parts.
pub fn text(message: &Value) -> String {
    match &message["content"] {
        Value::Array(parts) => Vec::from_iter(parts.iter().filter_map(|part| part["text"].as_str())).join("\n"),
        content => content.as_str().unwrap_or_default().into(),
    }
}

fn fault(messages: &[Value]) -> Option<&'static str> {
    let (mut open, mut previous) = (VecDeque::new(), "");
    for message in messages {
        let role = message["role"].as_str().unwrap();
        if role == "tool" {
            // This is what rig makes up for a call that has no result.
            if text(message).contains(rig_core::completion::history::NO_RESULT_PROVIDED)
                || open.pop_front() != Some(&message["tool_call_id"])
            {
                return Some("a result does not answer the next open call");
            }
        } else if !open.is_empty() {
            return Some("a tool call has no result");
        } else if role == previous {
            return Some("two messages in a row have one role");
        }
        open.extend(message["tool_calls"].as_array().into_iter().flatten().map(|call| &call["id"]));
        previous = role;
    }
    (!open.is_empty() || !matches!(previous, "user" | "tool")).then_some("nothing is there to be answered")
}

/// Some words call tools. Otherwise the answer repeats all that was said since the last one.
fn reply(messages: &[Value]) -> Value {
    let is_answer = |message: &Value| message["role"] == "assistant" && !message["tool_calls"].is_array();
    let since = messages.rsplit(is_answer).next().unwrap();
    let said = Vec::from_iter(since.iter().filter(|message| message["role"] == "user").map(text)).join(" + ");
    let is_first = |word| said.contains(word) && since.iter().all(|message| message["role"] != "tool");
    let calls: &[_] = if is_first("plan") {
        &[("remind", r#"{"seconds": 0, "text": "bell"}"#), ("delegate", r#"{"task": "dig"}"#)]
    } else if is_first("schedule") {
        &[("remind", r#"{"seconds": 3600, "text": "gong"}"#), ("remind", r#"{"seconds": 1, "text": "bell"}"#)]
    } else if is_first("dawdle") {
        &[("wait", r#"{"seconds": 0}"#), ("wait", r#"{"seconds": 3600}"#), ("delegate", r#"{"task": "dig"}"#)]
    } else if is_first("fumble") {
        &[
            ("fly", "{}"),
            ("remind", r#"{"seconds": -1}"#),
            ("delegate", r#"{"task": "di"#),
            ("delegate", r#"{"task": ""}"#),
        ]
    } else if said.contains("forever") {
        &[("wait", r#"{"seconds": 0}"#)]
    } else {
        let answer = if said.contains("hush") { String::new() } else { format!("Re: {said}") };
        return json!({ "role": "assistant", "content": answer });
    };
    // The ids start again in each reply, as those of some real servers do.
    let calls = calls.iter().enumerate().map(|(at, (name, arguments))| {
        json!({ "id": format!("call_{at}"), "type": "function", "function": { "name": name, "arguments": arguments } })
    });
    json!({ "role": "assistant", "content": null, "tool_calls": Vec::from_iter(calls) })
}
