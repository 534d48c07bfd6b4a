//! Certification: the checks that an accepted event must pass before it enters a block.
//!
//! [`Certifier`] makes the checks of a chain's `certification` settings, and [`Rule`] is the
//! interface for further checks in Rust. The operator links this crate to check those settings
//! before it starts any pod, and [`offline`] tries them without a chain.

mod certifier;
mod correction;
mod error;
mod expressions;
mod facts;
pub mod offline;
mod rule;
#[cfg(test)]
mod tests;
mod text;

pub use certifier::Certifier;
pub use correction::WriteLimits;
pub use error::{CertificationError, Rejection, UntrustedSigner};
pub use facts::Facts;
pub use rule::{Candidate, Rule};
