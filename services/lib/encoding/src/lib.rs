//! Small helpers without I/O that several crates share: DER, PEM, and suggestions for misspelt
//! names.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

pub mod der;
pub mod pem;
pub mod spelling;
