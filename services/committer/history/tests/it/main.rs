//! The history service over real connections, on both stores.

#![allow(clippy::unwrap_used, reason = "helpers of tests")]

mod chain;
mod embedded;
mod entities;
mod postgres;
mod property;
mod rules;
mod service;
mod sidecar;
