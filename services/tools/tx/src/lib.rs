//! A client that prepares, endorses and sends Fabric-X transactions, and waits for their status.
//!
//! It uses only Fabric-X's query and orderer APIs, so either service may be Selvage's or
//! Fabric-X's. It sends no metadata, so the signed bytes are the same in every Fabric-X release.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

mod draft;
mod file;
mod keyring;
mod keys;
mod network;
mod orderers;
mod policy;
mod rule;

pub use draft::{Draft, ExpectedVersion};
pub use keyring::Keyring;
pub use network::{Namespace, Network, Outcome, Prepared, Settings};
pub use policy::Policy;
pub use rule::{Rule, RuleError};
