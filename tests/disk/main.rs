//! Power cuts and failing disks. This binary replaces the C library's write and sync functions, so
//! the SQLite inside it runs unchanged on a disk that is recorded and can fail.
#![cfg(target_os = "linux")]

mod failures;
mod image;
mod power_cuts;
mod shim;
mod workload;

fn setting(name: &str, default: u64) -> u64 {
    let value = std::env::var(name).map_or(default, |value| value.parse().unwrap());
    println!("{name}={value}");
    value
}
