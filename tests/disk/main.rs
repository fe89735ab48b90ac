//! Power cuts and failing disks. This binary replaces the C library's write and sync functions, so
//! the SQLite inside it runs unchanged on a disk that is recorded and can fail.
#![cfg(target_os = "linux")]

#[path = "../common/mod.rs"]
mod common;
mod failures;
mod image;
mod power_cuts;
mod shared_syncs;
mod shim;
mod workload;
