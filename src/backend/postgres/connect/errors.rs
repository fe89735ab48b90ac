//! Errors that keep their cause and SQLSTATE, and show neither the password nor a person's text.

use std::error::Error as _;
use std::pin::pin;
use std::task::{Context, Poll, Waker};

use postgres::NoTls;
use postgres::error::SqlState;

use super::dial::Failure;
use super::hosts::Endpoint;
use crate::error::{BoxError, Cause, Error};

pub fn translate(error: postgres::Error) -> Error {
    match error.code() {
        Some(&SqlState::LOCK_NOT_AVAILABLE) => Error::Busy,
        Some(&SqlState::DISK_FULL) => Error::DiskFull,
        _ => Error::storage(Described(without_detail(error))),
    }
}

/// The driver's error under a fuller message. Its own is only "db error".
#[derive(Debug, thiserror::Error)]
#[error("PostgreSQL: {}", describe(.0))]
struct Described(#[source] postgres::Error);

fn describe(error: &postgres::Error) -> String {
    match (error.as_db_error(), Failure::behind(error), error.source()) {
        (Some(error), ..) => format!("{} (SQLSTATE {})", error.message(), error.code().code()),
        (_, Some(failure), _) => failure.to_string(),
        (.., Some(cause)) => format!("{error}: {cause}"),
        _ => error.to_string(),
    }
}

/// Cuts a server's error down to its severity, code and message. Its detail and context can quote
/// a row, and whatever prints a chain of sources would show them.
///
/// The driver has no constructor for its errors, so it is made to read this one as a refused login.
fn without_detail(error: postgres::Error) -> postgres::Error {
    let Some(full) = error.as_db_error() else { return error };
    let severity = full.parsed_severity().map(|severity| format!("V{severity}\0")).unwrap_or_default();
    let fields = format!("S{}\0{severity}C{}\0M{}\0\0", full.severity(), full.code().code(), full.message());
    let response = [b"E", &(fields.len() as u32 + 4).to_be_bytes()[..], fields.as_bytes()].concat();

    let mut config = tokio_postgres::Config::new();
    let login = config.user("midturn").connect_raw(tokio::io::join(&response[..], Vec::new()), NoTls);
    // Reading and writing memory never waits, so one poll is enough.
    match pin!(login).poll(&mut Context::from_waker(Waker::noop())) {
        Poll::Ready(Err(short)) => short,
        _ => error,
    }
}

/// What went wrong in each attempt of one call to connect.
#[derive(Default)]
pub struct Failures {
    /// Each endpoint that was tried, with a reason.
    reasons: Vec<(String, String)>,
    last: Option<BoxError>,
}

impl Failures {
    pub fn add(&mut self, endpoint: &Endpoint, error: BoxError) {
        let (reason, error): (_, BoxError) = match error.downcast::<postgres::Error>() {
            Ok(error) => (describe(&error), without_detail(*error).into()),
            Err(error) => (error.to_string(), error),
        };
        self.reasons.push((endpoint.to_string(), reason));
        self.reasons.dedup();
        self.last = Some(error);
    }

    pub fn last_reason(&self) -> Option<&str> {
        self.reasons.last().map(|(_, reason)| reason.as_str())
    }

    /// Whether the last attempt ended in SQLSTATE class 28, after which libpq tries no other host.
    pub fn is_login_refused(&self) -> bool {
        let code = self.last.as_ref().and_then(|error| error.downcast_ref::<postgres::Error>()?.code());
        code.is_some_and(|code| code.code().starts_with("28"))
    }

    /// Gives every reason, and the last error as the source.
    pub fn into_error(self, location: String, names_endpoints: bool) -> Error {
        let Some(last) = self.last else {
            let reason = "name a host, and either one port or one for each host; a hostaddr is for each host too";
            return Error::Open { location, reason: reason.into(), source: None };
        };
        let line = |(endpoint, reason)| if names_endpoints { format!("{endpoint}: {reason}") } else { reason };
        let reasons: Vec<_> = self.reasons.into_iter().map(line).collect();
        Error::Open { location, reason: reasons.join("; "), source: Some(Cause::new(last)) }
    }
}
