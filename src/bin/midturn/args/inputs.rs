//! The options that describe, name or change one input.

use std::time::Duration;

use chrono::{DateTime, Utc};
use clap::ArgGroup;
use midturn::{ContextId, Mode, Priority, Uuid};

use super::Context;
use super::values::{modes, priorities, tag, time};

const MODE_HELP: &str = "How turns take it: steer joins the running turn, follow-up waits for the next, \
                         and passive only goes along with other input";

#[derive(clap::Args)]
pub struct Enqueue {
    #[command(flatten)]
    pub context: Context,
    /// How urgent it is
    #[arg(long, default_value = "next", value_parser = priorities(), ignore_case = true)]
    pub priority: Priority,
    #[arg(long, default_value = "steer", value_parser = modes(), ignore_case = true, help = MODE_HELP)]
    pub mode: Mode,
    /// Its uuid; a second copy is not stored
    #[arg(long, conflicts_with = "key")]
    pub uuid: Option<Uuid>,
    /// Your own id for it, from which the uuid is derived
    #[arg(long, allow_negative_numbers = true)]
    pub key: Option<String>,
    /// The person who wrote it, as in a group chat
    #[arg(long, value_name = "NAME", allow_negative_numbers = true)]
    pub author: Option<String>,
    /// The agent that sends it, if it is not the person
    #[arg(long)]
    pub source: Option<String>,
    /// A tag; may be repeated
    #[arg(long, value_name = "K=V", value_parser = tag)]
    pub meta: Vec<(String, String)>,
    /// Hold it back until this time, such as 2030-01-31T09:00:00+01:00
    #[arg(long, value_name = "TIME", value_parser = time, conflicts_with = "delay")]
    pub at: Option<DateTime<Utc>>,
    /// Hold it back this long, such as 10m
    #[arg(long, value_name = "D", value_parser = humantime::parse_duration)]
    pub delay: Option<Duration>,
    /// How long it may wait once it is due, such as 30m
    #[arg(long, value_name = "D", value_parser = humantime::parse_duration)]
    pub ttl: Option<Duration>,
    /// Replace the context's waiting input that has this coalescing key, so that heartbeats do not pile up
    #[arg(long, value_name = "KEY", allow_negative_numbers = true)]
    pub coalescing_key: Option<String>,
    /// Store nothing and exit with 4 if the context is paused, or has a turn or input that waits for one
    #[arg(long)]
    pub reject_if_busy: bool,
    /// Mark it as a command, which runs as a turn of its own
    #[arg(long, conflicts_with_all = ["source", "detect_command"])]
    pub command: bool,
    /// Mark it as a command if its text starts like one, as /clear does and /usr/bin does not
    #[arg(long)]
    pub detect_command: bool,
    /// Print the receipt as JSON, in place of the uuid
    #[arg(long)]
    pub json: bool,
    /// The text, or - for standard input, byte for byte
    pub text: String,
}

/// The two ways to name an input.
pub enum InputId {
    Uuid(Uuid),
    Key(ContextId, String),
}

#[derive(clap::Args)]
pub struct Target {
    /// The input; or name it with --context and --key
    #[arg(required_unless_present_any = ["context", "key"], conflicts_with_all = ["context", "key"])]
    uuid: Option<Uuid>,
    /// The context of the input that has --key
    #[arg(long, value_name = "C", requires = "key", allow_negative_numbers = true)]
    context: Option<ContextId>,
    /// The key that the input was, or will be, enqueued with
    #[arg(long, requires = "context", allow_negative_numbers = true)]
    key: Option<String>,
}

impl Target {
    /// The usage lines of a command, one for each way to name its input.
    pub fn usage(command: &str, options: &str) -> String {
        format!("midturn {command} <UUID> {options}\n       midturn {command} --context <C> --key <KEY> {options}")
    }

    pub fn id(self) -> InputId {
        let by_key = self.context.zip(self.key).map(|(context, key)| InputId::Key(context, key));
        by_key.or(self.uuid.map(InputId::Uuid)).expect("clap requires one of them")
    }
}

#[derive(clap::Args)]
#[command(group = ArgGroup::new("change").required(true).multiple(true))]
#[command(group = ArgGroup::new("move").args(["front", "back", "before", "after"]))]
pub struct Edit {
    #[command(flatten)]
    pub target: Target,
    /// The new text, or - for standard input
    #[arg(long, group = "change", help_heading = "Changes", allow_hyphen_values = true)]
    pub text: Option<String>,
    /// The new priority
    #[arg(long, group = "change", help_heading = "Changes", value_parser = priorities(), ignore_case = true)]
    pub priority: Option<Priority>,
    #[arg(long, group = "change", help_heading = "Changes", value_parser = modes(), ignore_case = true)]
    #[arg(help = MODE_HELP)]
    pub mode: Option<Mode>,
    /// Make it due at this time, such as 2030-01-31T09:00:00+01:00
    #[arg(long, group = "change", help_heading = "Changes", value_name = "TIME", value_parser = time)]
    pub at: Option<DateTime<Utc>>,
    /// Make it due this long from now, such as 10m; 0s makes it due at once
    #[arg(long, group = "change", help_heading = "Changes", value_name = "D", conflicts_with = "at")]
    #[arg(value_parser = humantime::parse_duration)]
    pub delay: Option<Duration>,
    /// Move it ahead of the other waiting inputs of its context and priority
    #[arg(long, group = "change", help_heading = "Changes")]
    pub front: bool,
    /// Move it behind them
    #[arg(long, group = "change", help_heading = "Changes")]
    pub back: bool,
    /// Move it just ahead of this input
    #[arg(long, group = "change", help_heading = "Changes", value_name = "UUID")]
    pub before: Option<Uuid>,
    /// Move it just behind this input
    #[arg(long, group = "change", help_heading = "Changes", value_name = "UUID")]
    pub after: Option<Uuid>,
}
