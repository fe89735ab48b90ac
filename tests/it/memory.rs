//! Large inputs under a limit on memory.
