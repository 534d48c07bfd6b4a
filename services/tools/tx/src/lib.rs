//! A client that prepares, endorses and sends Fabric-X transactions, and waits for their status.
//!
//! It uses only Fabric-X's query and orderer APIs, so either service may be Selvage's or
//! Fabric-X's. It sends no metadata, so the signed bytes are the same in every Fabric-X release.
//!
//! Internal to Selvage: this crate's Rust API may change in any release.

mod broadcast;
mod draft;
mod history;
mod keys;
mod network;
mod policy;
mod rule;
mod wallet;

use std::{fs::File, io::Read, path::Path};

use anyhow::{Context, ensure};
pub use draft::{Draft, ExpectedVersion};
pub use network::{Namespace, Network, Outcome, Prepared, Settings};
pub use policy::Policy;
pub use rule::{Rule, RuleError};
pub use wallet::Wallet;

/// The size limit for a key file or a read-write set file.
const FILE_BYTES_MAX: u64 = 16 << 20;

/// Reads a text file, or standard input if `path` is `-`. A byte-order mark selects the encoding.
fn read_text(path: &Path) -> anyhow::Result<String> {
    let read = || {
        let source: Box<dyn Read> = match path.to_str() {
            Some("-") => Box::new(std::io::stdin()),
            _ => Box::new(File::open(path)?),
        };
        let mut bytes = Vec::new();
        source.take(FILE_BYTES_MAX + 1).read_to_end(&mut bytes)?;
        ensure!(bytes.len() as u64 <= FILE_BYTES_MAX, "it is over {} MiB", FILE_BYTES_MAX >> 20);
        let (text, _, is_damaged) = encoding_rs::UTF_8.decode(&bytes);
        ensure!(!is_damaged, "it is not text in UTF-8");
        Ok(text.into_owned())
    };
    read().with_context(|| format!("cannot read {}", path.display()))
}
