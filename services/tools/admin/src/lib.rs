//! Administrative operations on a whole chain: backup, restore, config changes, audit, replay and
//! comparison.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

pub mod audit;
pub mod backup;
pub mod compare;
pub mod database_audit;
pub mod export;
pub mod log_audit;
pub mod reconfigure;
pub mod replay;
pub mod restore;
