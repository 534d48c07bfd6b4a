//! Tests that cross services.

mod committer;
mod sidecar;
