//! Processes that fork.
