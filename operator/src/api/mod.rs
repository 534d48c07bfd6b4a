//! The Rust types of the custom resources in `selvage.dev/v1alpha1`. Their doc comments become the
//! descriptions in the CRDs, which `kubectl explain` shows.

mod access;
mod archive;
mod backup;
mod committer;
mod config;
mod links;
mod reference;
mod schema;
mod section;
mod shared;
mod status;
mod subchain;
mod telemetry;
mod webhook;
mod witness;

pub use access::*;
pub use archive::*;
pub use backup::*;
pub use committer::*;
pub use config::*;
pub use links::*;
pub use reference::*;
#[cfg(test)]
pub(crate) use schema::NAME_LENGTH_MAX;
pub use schema::definitions;
pub(crate) use schema::without_nulls;
pub use shared::*;
pub use status::*;
pub use subchain::*;
pub use telemetry::*;
pub use webhook::*;
pub use witness::*;
