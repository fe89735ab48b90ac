//! What the operating system does to locks and descriptors, and the library's only `unsafe` code.
#![allow(unsafe_code)]

pub mod fork;
pub mod locks;
#[cfg(feature = "postgres")]
pub mod socket;
pub mod wal_hook;
