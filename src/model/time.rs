//! The clock, and the whole milliseconds in which every time is stored.

use std::time::Duration;

use chrono::{DateTime, TimeDelta, Utc};

use crate::error::{Error, Result};

/// Milliseconds since the Unix epoch.
pub type Millis = i64;

/// The last instant that RFC 3339 can write, at the end of the year 9999.
pub(crate) const END: Millis = 253_402_300_799_999;

/// The source of the time, which decides TTLs, retention and delays but never the order of inputs.
pub trait Clock: Send + Sync + 'static {
    /// The current time. It may step in either direction.
    fn now(&self) -> DateTime<Utc>;
}

pub(crate) struct SystemClock;

impl Clock for SystemClock {
    fn now(&self) -> DateTime<Utc> {
        Utc::now()
    }
}

/// The system's time in microseconds, whatever the queue's clock says.
pub(crate) fn system_micros() -> i64 {
    std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_micros() as i64
}

pub(crate) fn date(time: Millis) -> DateTime<Utc> {
    DateTime::from_timestamp_millis(time.clamp(0, END)).unwrap_or_default()
}

/// A time that is too late to be told is the latest that can be, which is not [storable](storable_due).
pub(crate) fn date_after(time: DateTime<Utc>, delay: Duration) -> DateTime<Utc> {
    let later = TimeDelta::from_std(delay).ok().and_then(|delay| time.checked_add_signed(delay));
    later.unwrap_or(DateTime::<Utc>::MAX_UTC)
}

/// Rounds up, so that nothing is delivered early.
pub(crate) fn storable_due(time: DateTime<Utc>) -> Result<Millis> {
    let millis = time.timestamp_millis() + i64::from(!time.timestamp_subsec_nanos().is_multiple_of(1_000_000));
    let storable = Some(millis).filter(|millis| (0..=END).contains(millis));
    storable.ok_or_else(|| Error::Invalid("the due time is outside the years 1970 to 9999".into()))
}

/// Rounds up, so that a span is never cut short.
pub(crate) fn millis(span: Duration) -> i64 {
    span.as_nanos().div_ceil(1_000_000).min(END as u128) as i64
}

pub(crate) fn span(millis: i64) -> Duration {
    Duration::from_millis(millis.max(0) as u64)
}

pub(crate) fn after(time: Millis, span: Duration) -> Millis {
    time.saturating_add(millis(span)).min(END)
}
