//! Logs refused keys and tokens, at a bounded rate and without their secrets.

use std::{mem, net::SocketAddr};

use axum::extract::{ConnectInfo, MatchedPath};
use http::{Method, request::Parts};
use parking_lot::Mutex;
use selvage_config::RateLimit;
use selvage_net::TokenBucket;
use tokio::time::Instant;

use crate::api::error::Error;

/// How many lines may be logged.
const LINES: RateLimit = RateLimit { requests_per_second: 1, burst: 10 };

/// Where a request came from, and what it asked for.
pub(super) struct Origin {
    address: Option<ConnectInfo<SocketAddr>>,
    method: Method,
    /// The pattern of the request's path. The path itself could hold a secret.
    path: Option<MatchedPath>,
}

/// A refused request.
pub(super) struct Refusal {
    /// The caller's name, or the id of an unknown key.
    pub who: Option<String>,
    pub error: Error,
}

/// The lines that may still be logged, and the number of refusals since the last line.
pub(super) struct RefusalLog(Mutex<(TokenBucket, u64)>);

impl Origin {
    pub(super) fn of(Parts { extensions, method, .. }: &Parts) -> Self {
        let (address, path) = (extensions.get().copied(), extensions.get().cloned());
        Self { address, method: method.clone(), path }
    }
}

impl Refusal {
    pub(super) fn of(name: &str, error: Error) -> Self {
        Self { who: Some(name.into()), error }
    }
}

impl Default for RefusalLog {
    fn default() -> Self {
        Self(Mutex::new((TokenBucket::of(&LINES).expect("the rate is not 0"), 0)))
    }
}

impl RefusalLog {
    /// Logs a refusal, or counts it if too many have been logged lately.
    pub(super) fn note(&self, origin: &Origin, Refusal { who, error }: &Refusal) {
        let Some(not_logged) = self.take_line(Instant::now()) else { return };
        tracing::warn!(
            caller = who.as_deref(),
            from = origin.address.map(|it| tracing::field::display(it.0.ip())),
            status = error.status().as_u16(),
            cause = error.body()["message"].as_str(),
            not_logged = (not_logged > 0).then_some(not_logged),
            "refused {} {}",
            origin.method,
            origin.path.as_ref().map_or("", MatchedPath::as_str),
        );
    }

    /// If a line may be logged, returns how many refusals were left out since the last one.
    fn take_line(&self, now: Instant) -> Option<u64> {
        let (lines, skipped) = &mut *self.0.lock();
        if lines.take(now) {
            return Some(mem::take(skipped));
        }
        *skipped += 1;
        None
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_flood_gets_ten_lines_and_the_next_line_counts_the_rest() {
        let (log, now) = (RefusalLog::default(), Instant::now());
        assert_eq!(Vec::from_iter((0..1000).filter_map(|_| log.take_line(now))), [0; 10]);
        let later = now + Duration::from_secs(1);
        assert_eq!([log.take_line(later), log.take_line(later)], [Some(990), None]);
    }
}
