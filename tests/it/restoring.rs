//! Moved files, copied backups and stale WALs.
