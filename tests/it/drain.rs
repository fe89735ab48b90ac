//! `midturn drain` and its command.
