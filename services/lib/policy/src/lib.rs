//! Who may sign what: channel configs, MSPs and namespace policies. No I/O, and no clock.
//!
//! Whether a config or policy is usable, and whether signatures satisfy it, decides statuses. So the
//! rules here are Fabric-X's, also where another rule would be simpler.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

mod channel;
mod msp;
mod namespace;

mod rule;
mod set;
mod x509;

pub use channel::{BlockError, ChannelConfig, ConfigError, OrdererEndpoint, last_config_index};
pub use msp::MspError;
pub use namespace::{NamespacePolicy, PolicyError};
pub use rule::RuleError;
pub use selvage_signature::Checker;
pub use set::{PolicySet, UpdateError};
pub use x509::CertificateError;

#[cfg(test)]
mod tests;
