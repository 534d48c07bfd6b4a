//! Durable files for the ordering service and the sidecar. All I/O goes through the [`Disk`] trait.
//!
//! A [`Log`] is a sequence of numbered records. The Raft journal and the [`BlockStore`] are logs.
//! An [`Index`] maps keys to positions in logs, and a [`Table`] maps keys to values. Both can be
//! rebuilt from logs. Every file starts with the magic bytes and version of its [`Format`], and
//! everything that is read is checked against a checksum.
//!
//! All calls perform blocking I/O. Async code must make them on a dedicated thread or through
//! `spawn_blocking`.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

mod blocks;
mod bloom;
mod directory;
pub mod disk;
mod error;
mod format;
mod index;
mod log;
mod real_disk;
pub mod table;

pub use blocks::{BlockReader, BlockStore};
pub use bloom::BloomFilter;
pub use directory::Directory;
pub use disk::Disk;
pub use error::{Error, Result};
pub use format::Format;
pub use index::Index;
pub use log::{
    Log,
    reader::{LogReader, Segment},
};
pub use table::Table;
