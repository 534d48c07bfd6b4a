//! Proofs that can be verified without trusting a server. This crate performs no I/O.
//!
//! All trust starts from a chain's [`Genesis`], which says who may sign its blocks, and a
//! [`ConfigPath`] carries it across changes of the keys. A [`Receipt`] shows that one event is in a
//! signed block and what became of it, and a [`bundle`] does so for many. An [`Audit`] shows that a
//! whole chain consists of signed, linked blocks. An [`Anchor`] in another chain, or a witnessed
//! [`SignedCheckpoint`], shows that not even the holder of the signing key has replaced them.
//!
//! Internal to Selvage: the formats are stable, but this crate's Rust API is not.

mod anchor;
mod audit;
pub mod bundle;
mod config;
mod config_path;
mod finding;
mod genesis;
mod log;
mod receipt;
mod receipt_error;
mod restore;
mod signed_block;
mod text;
pub mod zk;

pub use anchor::{Anchor, AnchorFinder, Head, HeadError, VerifiedAnchor};
pub use audit::{Audit, Summary};
pub use config::Config;
pub use config_path::{ConfigBlocks, ConfigPath, PathError};
pub use finding::{Fault, Finding};
pub use genesis::{Genesis, GenesisError};
pub use log::*;
pub use receipt::{Outcome, Proved, Receipt, Require, Sender, Shortfall, Trust, Unproved};
pub use receipt_error::ReceiptError;
pub use restore::Restored;
pub use text::{Hex, TextError};
