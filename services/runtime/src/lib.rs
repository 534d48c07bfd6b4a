//! What every service needs to serve: listeners, TLS, health, telemetry, queues and shutdown.
//!
//! A service's entry point is `serve(config, listener, stop)`. It takes a bound [`Listener`], says
//! when it is ready through [`Listener::readiness`], and returns soon after `stop` is cancelled.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

pub mod api;
mod health;
mod limits;
mod listener;
pub mod logging;
pub mod metrics;
pub mod queue;
mod retry;
pub mod shutdown;
pub mod tls;
pub mod trace;

use std::{error::Error, fmt};

pub use health::Readiness;
pub use listener::{ListenError, Listener};
pub use retry::Backoff;

/// The bytes that may be in flight on one HTTP/2 stream. The default of 64 KiB starves a pipeline.
/// This carries 100 MB a second over a round trip of 20 ms, and more would only hold a backlog twice.
pub const STREAM_WINDOW_BYTES: u32 = 2 << 20;
/// The same for a whole connection.
pub const CONNECTION_WINDOW_BYTES: u32 = 32 << 20;
/// The largest HTTP/2 frame. Large frames save system calls.
pub const FRAME_BYTES_MAX: u32 = 256 << 10;

/// Shows an error followed by its causes, on one line.
pub struct Causes<'a>(pub &'a (dyn Error + 'static));

impl fmt::Display for Causes<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = String::new();
        for error in std::iter::successors(Some(self.0), |&error| error.source()) {
            let text = match error.downcast_ref::<tonic::Status>() {
                Some(status) if status.message().is_empty() => status.code().to_string(),
                Some(status) => status.message().to_owned(),
                None => error.to_string(),
            };
            // Many errors repeat their cause in their own text.
            if !shown.contains(&text) {
                shown += if shown.is_empty() { "" } else { ": " };
                shown += &text;
            }
        }
        f.write_str(&shown)
    }
}
