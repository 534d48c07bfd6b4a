//! Clients of a Selvage ledger: REST, gRPC dialling, pool discovery and block delivery.

pub mod deliver;
pub mod grpc;
pub mod pool;
pub mod rest;

/// The settings that these clients take.
pub mod config {
    pub use selvage_config::{Client, Endpoint, Interval, Retry, Tls, TlsMode};
}
