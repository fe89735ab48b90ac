//! Locks that outlast whatever else the process does with the files.
