//! The bodies of the REST API's requests and responses, which the server and the client share.
//!
//! Times are Unix seconds, and hashes are hex. Programs import these types from
//! `selvage_client::rest`, which re-exports all of them.

mod config;
mod erasure;
mod ledger;
mod lineage;
mod links;
mod log;
mod reads;
mod rejections;
mod replicas;
mod search;
mod status;

pub use config::*;
pub use erasure::*;
pub use ledger::*;
pub use lineage::*;
pub use links::*;
pub use log::*;
pub use reads::*;
pub use rejections::*;
pub use replicas::*;
pub use search::*;
pub use status::*;
