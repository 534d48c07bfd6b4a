//! Tests that cross services.

mod committer;
mod fuzz;
mod sidecar;
