//! What both ends of a connection need: dialling, TLS files, retries and rate limits.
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

/// The bytes that may be in flight on one HTTP/2 stream. The default of 64 KiB starves a pipeline.
/// This carries 100 MB a second over a round trip of 20 ms, and more would only hold a backlog twice.
pub const STREAM_WINDOW_BYTES: u32 = 2 << 20;
/// The same for a whole connection.
pub const CONNECTION_WINDOW_BYTES: u32 = 32 << 20;
/// The largest HTTP/2 frame. Large frames save system calls.
pub const FRAME_BYTES_MAX: u32 = 256 << 10;
