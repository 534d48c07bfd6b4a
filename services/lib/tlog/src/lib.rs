//! The formats of transparency logs, as [C2SP](https://c2sp.org) specifies them. This crate knows
//! nothing of blocks, holds no secrets and performs no I/O.
//!
//! | Specification | Here |
//! |---|---|
//! | `signed-note` | [`Note`], [`VerifierKey`] |
//! | `tlog-checkpoint` | [`Checkpoint`] |
//! | `tlog-cosignature` | [`Policy`] |
//! | `tlog-tiles` | [`Tile`], [`bundle`], and RFC 6962's proofs in [`tree`] |
//! | `tlog-witness` | [`witness`] |
//!
//! Internal to Selvage: the formats are stable, but this crate's Rust API is not.

pub mod bundle;
mod checkpoint;
mod key;
mod note;
mod policy;
#[cfg(test)]
mod tests;
mod text;
mod tile;
pub mod tree;
pub mod witness;

pub use checkpoint::Checkpoint;
pub use key::{KeyError, VerifierKey};
pub use note::{Note, NoteError};
pub use policy::{Cosigned, Policy, PolicyError, Unwitnessed};
pub use tile::{Level, Tile};
