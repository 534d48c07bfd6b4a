//! Fabric-X's protobuf messages and gRPC services, and Selvage's additions.
//!
//! Each module is one protobuf package. Selvage's additions are the fields numbered from 1000 up,
//! and the package [`selvage::v1`].

mod lenient;
mod schema;

pub use lenient::decode;
pub use packages::*;
pub use schema::is_streaming;

#[allow(missing_docs, clippy::all, reason = "generated code")]
mod packages {
    include!(concat!(env!("OUT_DIR"), "/packages.rs"));
}

/// A second version of the committer's batches and services, in which each transaction stays
/// encoded.
///
/// Both versions are identical on the wire. A decoded transaction takes five times the memory, so
/// the services queue and forward bytes, and decode them only while they need the content.
#[allow(missing_docs, clippy::all, reason = "generated code")]
pub mod packed {
    include!(concat!(env!("OUT_DIR"), "/packed/packages.rs"));
}

/// The largest gRPC message that any service sends or accepts.
pub const MESSAGE_BYTES_MAX: usize = 100 << 20;

/// The header in which a `BlockProcessing` call names the database incarnation that it expects.
pub const INCARNATION_HEADER: &str = "selvage-incarnation";

/// Raises a generated client's or server's limit on incoming messages to [`MESSAGE_BYTES_MAX`].
#[macro_export]
macro_rules! sized {
    ($service:expr) => {
        $service.max_decoding_message_size($crate::MESSAGE_BYTES_MAX)
    };
}
