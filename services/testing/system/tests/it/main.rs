//! Tests that involve several services.

#![allow(clippy::unwrap_used, reason = "only tests run this code")]

mod committer;
mod layout;
mod sidecar;
