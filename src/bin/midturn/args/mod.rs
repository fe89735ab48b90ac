//! The grammar of the command line, and its help.

mod inputs;
mod values;

use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, Subcommand, ValueEnum};
use midturn::prompt::Language;
use midturn::{ContextId, Contexts, EventCursor, Overflow, Priority, State, TurnId, Uuid};

pub use self::inputs::{Edit, Enqueue, InputId, Target};
pub use self::values::time;
use self::values::{OrOff, cursor, file, languages, one_of, or_off, priorities, states};

const EXAMPLES: &str = "\
Examples:
  export MIDTURN_DB=agent.db
  midturn enqueue --context main 'use lib.rs instead'
  midturn list
  midturn drain --context main --wait 30s --json -- ./agent

Exit codes: 0 done (an empty queue too), 1 failed, 2 usage, 3 queue full, 4 context busy.";

/// A durable queue for what people type while an agent is working.
#[derive(Parser)]
#[command(version, after_help = EXAMPLES)]
pub struct Args {
    /// The SQLite file, or a postgresql:// URL; only init, enqueue and import create the queue
    #[arg(long, global = true, env = "MIDTURN_DB", hide_env_values = true, value_name = "FILE", value_parser = file())]
    pub db: Option<PathBuf>,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Subcommand)]
pub enum Command {
    /// Create the queue, in a new or an existing database
    Init,
    /// Store one input and print its uuid
    #[command(after_help = "Examples:
  midturn enqueue --context main --priority now 'stop, wrong file'
  midturn enqueue --context chat/1 --author Kim --mode passive 'lunch, anyone?'
  midturn enqueue --context main --delay 10m 'see if the build is green'
  git diff | midturn enqueue --context main --source reviewer --key review-7 -")]
    Enqueue(Enqueue),
    /// Store a file of JSON Lines, all or nothing
    #[command(after_help = r#"Only context_id and text are required. It reads what `list --json` writes.
A context_id, key, author or coalescing_key may be an integer, and a metadata value any number.

Example:
  echo '{"context_id": "main", "text": "hello"}' | midturn import -"#)]
    Import {
        /// The file, or - for standard input
        file: PathBuf,
    },
    /// Show inputs in drain order
    #[command(after_help = "Examples:\n  midturn list --context main\n  midturn list --state dead --json")]
    List {
        /// Only this context
        #[arg(long, value_name = "C", allow_negative_numbers = true)]
        context: Option<ContextId>,
        /// The state to show
        #[arg(long, default_value = "pending", value_parser = states(), ignore_case = true)]
        state: State,
        /// Print JSON Lines
        #[arg(long)]
        json: bool,
    },
    /// Take a context's waiting inputs; they are acked only once they are written
    #[command(after_help = "Examples:
  midturn drain --context main --merge
  midturn drain --context main --wait 30s -- python agent.py")]
    Drain(Drain),
    /// Follow the events of inputs, turns and pauses, from any process
    #[command(after_help = "Examples:
  midturn watch --prefix chat/
  midturn watch --from start --no-wait --json")]
    Watch(Watch),
    /// Show what became of one input
    #[command(override_usage = Target::usage("status", "[OPTIONS]"))]
    Status {
        #[command(flatten)]
        target: Target,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Cancel one pending input
    #[command(override_usage = Target::usage("cancel", "[OPTIONS]"))]
    #[command(after_help = "By key, an input can be cancelled before it arrives. It is then never delivered.")]
    Cancel(Target),
    /// Change or move one pending input, which keeps its uuid and sequence
    #[command(override_usage = Target::usage("edit", "<CHANGES>"))]
    #[command(after_help = "By key, the text can be changed before the input arrives. It gets that text when it does.

Examples:
  midturn edit --context chat/1 --key 4711 --text 'use main.rs instead'
  midturn edit 07fbc4a1-53e9-58bc-92f1-82f4ee7ead4d --front")]
    Edit(Edit),
    /// Make a dead, drained, expired or evicted input pending again
    Requeue {
        /// The input
        uuid: Uuid,
    },
    /// Cancel every pending input of a context
    Clear(Context),
    /// Make a context accept input but hand out none
    Pause(Scope),
    /// Lift a context's pause, back-off or delay
    Resume(Scope),
    /// Press Stop on a context's current turn
    Interrupt {
        #[command(flatten)]
        scope: Scope,
        /// Only if this is still the turn; stats shows its id
        #[arg(long, value_name = "ID", conflicts_with = "prefix")]
        turn: Option<TurnId>,
        /// What to do with the input that is waiting
        #[arg(long, value_enum, default_value = "keep", ignore_case = true)]
        waiting: Waiting,
    },
    /// Take a context's claims and turn from a hung agent
    Release(Context),
    /// Show the stored policy, or change it
    #[command(after_help = "Examples:
  midturn policy --ttl 30m --cap 50 --overflow drop-oldest
  midturn policy --ttl off")]
    Policy(PolicyChange),
    /// Run the reaper once: expire, trim, free, prune and compact
    Reap {
        /// Print each input that it removed, as JSON Lines
        #[arg(long)]
        json: bool,
    },
    /// Delete every input in one state of history
    Purge {
        /// The state to delete
        #[arg(long, value_parser = states(), ignore_case = true)]
        state: State,
    },
    /// Count inputs by state and by context
    Stats {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Check the database and every live input
    Check {
        /// First count every context's inputs afresh, while other writers wait
        #[arg(long)]
        repair: bool,
    },
    /// Copy the database to a new file, while others use it
    Backup {
        /// The file to create
        #[arg(value_parser = file())]
        file: PathBuf,
    },
    /// Replace the SQLite file with a backup, once no process has it open
    Restore {
        /// The backup, which is only read
        #[arg(value_parser = file())]
        file: PathBuf,
    },
    /// Print a completion script
    #[command(after_help = "Example:\n  source <(midturn completions bash)")]
    Completions {
        /// The shell to complete in
        shell: clap_complete::Shell,
    },
}

#[derive(clap::Args)]
pub struct Context {
    /// The context
    #[arg(long = "context", value_name = "C", allow_negative_numbers = true)]
    pub id: ContextId,
}

#[derive(clap::Args)]
#[group(required = true, multiple = false)]
pub struct Scope {
    /// The context
    #[arg(long, value_name = "C", allow_negative_numbers = true)]
    context: Option<ContextId>,
    /// Every context whose id starts with this
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    prefix: Option<ContextId>,
}

impl Scope {
    pub fn contexts(self) -> Contexts {
        self.context.map(Contexts::One).or(self.prefix.map(Contexts::Prefix)).expect("clap requires one of them")
    }
}

#[derive(clap::Args)]
pub struct Drain {
    #[command(flatten)]
    pub context: Context,
    /// The least urgent priority to take
    #[arg(long, default_value = "next", value_parser = priorities(), ignore_case = true)]
    pub max_priority: Priority,
    /// Take at most this many
    #[arg(long, value_name = "N")]
    pub limit: Option<usize>,
    /// Wait this long for input, such as 30s
    #[arg(long, value_name = "D", value_parser = humantime::parse_duration)]
    pub wait: Option<Duration>,
    /// Write JSON Lines, the default with a command; with --reminder or --merge, each line
    /// is a message with its uuids and attachments
    #[arg(long)]
    pub json: bool,
    /// Write each input as a system reminder, in the order of arrival
    #[arg(long, conflicts_with = "merge")]
    pub reminder: bool,
    /// Write the batch as one message, with time markers in English or in this language
    #[arg(long, value_name = "LANGUAGE", value_parser = languages(), ignore_case = true)]
    #[arg(num_args = 0..=1, default_missing_value = "english")]
    pub merge: Option<Language>,
    /// How long the command's processes have to end, once told to, before they are killed
    #[arg(long, value_name = "D", default_value = "5s", value_parser = humantime::parse_duration)]
    pub grace: Duration,
    /// Pipe the batch to this command, whose exit code 0 acks it and 65 abandons it; any other fails it
    #[arg(last = true)]
    pub command: Vec<OsString>,
}

#[derive(clap::Args)]
pub struct Watch {
    /// Only this context
    #[arg(long, value_name = "C", allow_negative_numbers = true, conflicts_with = "prefix")]
    context: Option<ContextId>,
    /// Only the contexts whose id starts with this
    #[arg(long, value_name = "P", allow_negative_numbers = true)]
    prefix: Option<ContextId>,
    /// Begin after a cursor that --json printed, or at `start`, the oldest event kept [default: now]
    #[arg(long, value_name = "CURSOR", value_parser = cursor)]
    pub from: Option<EventCursor>,
    /// Stop after the events so far, instead of waiting for more; needs --from
    #[arg(long, requires = "from")]
    pub no_wait: bool,
    /// Print JSON Lines, each with its cursor
    #[arg(long)]
    pub json: bool,
}

impl Watch {
    pub fn contexts(&self) -> Contexts {
        self.context.clone().map(Contexts::One).or(self.prefix.clone().map(Contexts::Prefix)).unwrap_or(Contexts::All)
    }
}

#[derive(clap::Args)]
pub struct PolicyChange {
    /// How long a new input may wait, such as 30m, or off
    #[arg(long, value_name = "D", value_parser = |text: &str| or_off(text, humantime::parse_duration))]
    pub ttl: Option<OrOff<Duration>>,
    /// The most live inputs in one context, or off
    #[arg(long, value_name = "N", value_parser = |text: &str| or_off(text, str::parse::<u64>))]
    pub cap: Option<OrOff<u64>>,
    /// The most live inputs in all, or off
    #[arg(long, value_name = "N", value_parser = |text: &str| or_off(text, str::parse::<u64>))]
    pub total_cap: Option<OrOff<u64>>,
    /// What happens at a cap
    #[arg(long, value_parser = one_of::<Overflow>(["reject", "drop-oldest"]), ignore_case = true)]
    pub overflow: Option<Overflow>,
    /// The crashes, or the errors, at which an input or a turn is given up
    #[arg(long, value_name = "N")]
    pub max_failures: Option<u32>,
    /// How long errors are retried at least, such as 1h
    #[arg(long, value_name = "D", value_parser = humantime::parse_duration)]
    pub retry_for: Option<Duration>,
    /// How long history is kept, such as 7d
    #[arg(long, value_name = "D", value_parser = humantime::parse_duration)]
    pub retention: Option<Duration>,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Waiting {
    /// Run it as the next turn
    Keep,
    /// Keep it, and pause the context
    Pause,
    /// Cancel it
    Discard,
}
