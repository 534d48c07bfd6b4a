//! The REST API of the ordering service. It is a superset of HieraChain's routes and JSON formats.
//!
//! `openapi.yaml` is the contract, and the tests check every response against it. `routes.rs` maps
//! each path to its handler.
//!
//! Internal to Selvage: the routes are stable, but this crate's Rust API is not.

mod absence;
mod admission;
mod anchor;
mod api;
mod atomic;
mod backup;
mod batcher;
mod blocks;
mod body;
mod bounds;
mod chains;
mod committer;
mod config;
mod cross;
mod dry_run;
mod entity_history;
mod erasure;
mod error;
mod feed;
mod intake;
mod log;
mod object;
mod offload;
mod outcome;
mod parent;
mod receipt;
mod rejections;
mod relay;
mod replicas;
mod reveal;
mod routes;
mod server;
mod settle;
mod spans;
mod submit;
#[cfg(test)]
mod tests;
mod tracker;

pub use absence::CountWatcher;
pub use api::Api;
pub use chains::Create;
pub use parent::{MAIN_CHAIN, Parent, ParentError};
