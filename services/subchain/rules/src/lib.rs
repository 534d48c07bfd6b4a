//! Certification: the checks that an accepted event must pass before it enters a block.
//!
//! [`Rule`] is the interface, and [`Certifier`] implements it for a chain's `certification` settings.
//! The operator links this crate to check those settings before it starts any pod.

mod certifier;
mod error;
mod expressions;
mod rule;
#[cfg(test)]
mod tests;

pub use certifier::Certifier;
pub use error::{CertificationError, UntrustedSigner};
pub use rule::{Candidate, Rule};
