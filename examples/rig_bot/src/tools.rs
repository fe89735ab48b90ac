//! The tools. A crash can repeat a call, so a tool with an effect uses the name of its step as an idempotency key.

use std::convert::Infallible;
use std::time::Duration;

use midturn::tokio::Turn;
use midturn::{ContextId, Error, InputBuilder, Mode, QueuedInput};
use rig_agent::tool::{ToolContext, ToolSet};
use rig_core::completion::ToolDefinition;
use rig_core::message::{Message, ToolCall};
use rig_core::tool::PortableTool;
use rig_core::transcript::tool_result_output;
use serde::Deserialize;
use serde_json::{Value, json};

pub fn definitions(turn: &Turn) -> Vec<ToolDefinition> {
    Step { turn: turn.clone(), name: String::new() }.tools().tool_definitions()
}

/// Runs one call, and gives its result. The model is told of its own mistakes. After an error of the
/// storage it is unknown whether the call took effect, so that fails the turn, which repeats the step.
pub async fn run(turn: &Turn, step: String, call: ToolCall) -> Result<Message, Error> {
    let (tools, function) = (Step { turn: turn.clone(), name: step }.tools(), call.function);
    let arguments = function.invalid_arguments.unwrap_or_else(|| Value::from(function.arguments).to_string());
    let result = tools.execute(&function.name, arguments, &mut ToolContext::new()).await;
    match result.error().and_then(|error| error.downcast_ref()) {
        None | Some(Error::Invalid(_) | Error::TooLarge { .. } | Error::QueueFull { .. }) => {
            Ok(Message::User { content: vec![tool_result_output(call.id, function.name, &result)] })
        }
        Some(error) => Err(error.clone()),
    }
}

/// The chat that a sub-agent works for. A sub-agent's context is `task/STEP/PARENT`.
pub fn parent(context: &ContextId) -> Option<ContextId> {
    context.as_str().strip_prefix("task/")?.split_once('/')?.1.parse().ok()
}

#[derive(Clone)]
struct Step {
    turn: Turn,
    name: String,
}

impl Step {
    fn tools(self) -> ToolSet {
        let mut tools = ToolSet::from_tools(vec![Wait]);
        if parent(self.turn.context()).is_none() {
            tools.add_tool(Remind(self.clone()));
            tools.add_tool(Delegate(self));
        }
        tools
    }

    async fn enqueue_once(&self, input: InputBuilder) -> Result<(), Error> {
        self.turn.transaction().enqueue(input.key(&self.name).build()?).commit().await.map(drop)
    }
}

struct Remind(Step);

#[derive(Deserialize)]
struct RemindArgs {
    seconds: u32,
    text: String,
}

impl PortableTool for Remind {
    const NAME: &str = "remind";
    type Args = RemindArgs;
    type Output = &'static str;
    type Error = Error;

    fn description(&self) -> String {
        "Sends you a text after some seconds, so that you can remind the user.".into()
    }

    fn parameters(&self) -> Value {
        let properties = json!({ "seconds": { "type": "integer" }, "text": { "type": "string" } });
        json!({ "type": "object", "properties": properties, "required": ["seconds", "text"] })
    }

    async fn call(&self, args: RemindArgs) -> Result<&'static str, Error> {
        // The source keeps the model's own words from passing for the user's. A follow-up waits for a turn of its own.
        let reminder = QueuedInput::builder(self.0.turn.context(), args.text).source("reminder").mode(Mode::FollowUp);
        self.0.enqueue_once(reminder.delay(Duration::from_secs(args.seconds.into()))).await?;
        Ok("The reminder is set.")
    }
}

struct Delegate(Step);

#[derive(Deserialize)]
struct DelegateArgs {
    task: String,
}

impl PortableTool for Delegate {
    const NAME: &str = "delegate";
    type Args = DelegateArgs;
    type Output = &'static str;
    type Error = Error;

    fn description(&self) -> String {
        "Hands a task to a helper, whose report comes later as a message.".into()
    }

    fn parameters(&self) -> Value {
        json!({ "type": "object", "properties": { "task": { "type": "string" } }, "required": ["task"] })
    }

    async fn call(&self, args: DelegateArgs) -> Result<&'static str, Error> {
        let context = ContextId::new(format!("task/{}/{}", self.0.name, self.0.turn.context()))?;
        self.0.enqueue_once(QueuedInput::builder(&context, args.task)).await?;
        Ok("The helper has started.")
    }
}

/// A slow tool, which leaves time to steer the turn or to stop it.
struct Wait;

#[derive(Deserialize)]
struct WaitArgs {
    seconds: u16,
}

impl PortableTool for Wait {
    const NAME: &str = "wait";
    type Args = WaitArgs;
    type Output = &'static str;
    type Error = Infallible;

    fn description(&self) -> String {
        "Waits for some seconds.".into()
    }

    fn parameters(&self) -> Value {
        json!({ "type": "object", "properties": { "seconds": { "type": "integer" } }, "required": ["seconds"] })
    }

    async fn call(&self, args: WaitArgs) -> Result<&'static str, Infallible> {
        tokio::time::sleep(Duration::from_secs(args.seconds.into())).await;
        Ok("The time is up.")
    }
}
