//! Decides who may sign what, from channel configs, membership service providers (MSPs) and
//! namespace policies. This crate performs no I/O and reads no clock.
//!
//! Transaction statuses depend on whether a config or policy is valid, and on whether signatures
//! satisfy it. The rules here are therefore Fabric-X's, even where another rule would be simpler.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

mod channel;
mod msp;
mod namespace;
mod rule;
mod set;
mod x509;

pub use channel::{BlockError, ChannelConfig, ConfigError, OrdererEndpoint, last_config_index};
pub use channel::{
    CHANGE_BYTES_MAX, CONSENSUS_TYPE, ChangeError, Difference, Forbidden, KeyRole, PolicyUpdate,
    Right, config_id,
};
pub use msp::MspError;
pub use namespace::{NamespacePolicy, PolicyError};
pub use rule::RuleError;
pub use selvage_signature::Checker;
pub use set::{PolicySet, UpdateError};
pub use x509::CertificateError;

#[cfg(test)]
mod tests;
