//! Small readers and writers that several crates share: DER, PEM and misspelt names. No I/O.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

pub mod der;
pub mod pem;
pub mod spelling;
