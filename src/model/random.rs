//! Random ids.
//!
//! They come from the operating system each time. A generator in memory, which another crate can
//! choose for `uuid`, would repeat its parent's values in every forked child.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::UNIX_EPOCH;

use uuid::{Builder, Uuid};

use crate::error::{Error, Result};

fn bytes<const N: usize>() -> Result<[u8; N]> {
    let mut bytes = [0; N];
    getrandom::fill(&mut bytes).map_err(|error| Error::storage(format!("the system gave no random bytes: {error}")))?;
    Ok(bytes)
}

/// A number below 2^62.
pub fn number() -> Result<i64> {
    Ok((u64::from_ne_bytes(bytes()?) >> 2) as i64)
}

/// A number that this process has not given before. Beside an owner's id, that is unique.
pub fn token() -> i64 {
    static NEXT: AtomicI64 = AtomicI64::new(1);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

/// A uuid of version 7. Its first 12 random bits are the fraction of its millisecond, so that each
/// new one goes to the end of the uuid index.
pub fn uuid() -> Result<Uuid> {
    let (now, mut rest) = (UNIX_EPOCH.elapsed().unwrap_or_default(), bytes::<10>()?);
    let fraction = u64::from(now.subsec_nanos() % 1_000_000) * 4096 / 1_000_000;
    rest[..2].copy_from_slice(&(fraction as u16).to_be_bytes());
    Ok(Builder::from_unix_timestamp_millis(now.as_millis() as u64, &rest).into_uuid())
}
