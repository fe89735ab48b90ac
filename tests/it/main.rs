//! Tests of the public API and the programs, in one binary so that they link once.

mod ack_with;
mod asynchronous;
mod batches;
mod browser;
mod cli;
#[path = "../common/mod.rs"]
mod common;
mod connecting;
mod contention;
mod contract;
mod damage;
mod deadlines;
mod drain;
mod examples;
mod fork;
mod format;
mod hand_edits;
mod import;
mod inputs;
mod kills;
mod locks;
mod memory;
mod migrations;
mod model;
mod observing;
mod opening;
mod postgres;
mod processes;
mod prompt;
mod restoring;
mod shell;
mod space;
mod stalls;
mod subscriptions;
mod support;
mod uncertain_commits;
