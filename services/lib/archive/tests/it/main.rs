//! Tests of buckets and archives.

#![allow(clippy::unwrap_used, reason = "a test fails by panicking")]

mod archives;
mod buckets;
