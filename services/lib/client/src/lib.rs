//! Clients of a Selvage ledger: REST, gRPC dialling, pool discovery and block delivery.

mod bounded;
pub mod deliver;
pub mod pool;
pub mod rest;
pub mod witness;

pub use selvage_net::grpc;

/// The types of the settings that these clients take.
pub mod config {
    pub use selvage_config::{Client, Endpoint, Interval, ParseError, Retry, Tls, TlsMode};
}
