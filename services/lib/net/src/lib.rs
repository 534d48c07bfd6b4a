//! Networking code that clients and servers share: dialling, TLS files, retries and rate limits.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

pub mod grpc;
mod rate;
mod retry;
pub mod tls;

pub use rate::TokenBucket;
pub use retry::Backoff;

/// The header that carries an API key.
pub const KEY_HEADER: &str = "x-api-key";

/// The HTTP/2 flow-control window of one stream. The default of 64 KiB would starve a pipeline.
/// This size sustains 100 MB a second at a round-trip time of 20 ms, and a larger one would only
/// buffer a backlog a second time.
pub const STREAM_WINDOW_BYTES: u32 = 2 << 20;
/// The HTTP/2 flow-control window of a whole connection.
pub const CONNECTION_WINDOW_BYTES: u32 = 32 << 20;
/// The largest HTTP/2 frame. Large frames save system calls.
pub const FRAME_BYTES_MAX: u32 = 256 << 10;
