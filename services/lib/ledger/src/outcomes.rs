//! What a Committer signs about a block's statuses: the Merkle root of its entries' outcomes.

use bytes::Bytes;
use sha2::{Digest, Sha256};

use crate::Hash;

/// Keeps a signature on a statement from being valid for anything else.
const CONTEXT: &[u8] = b"selvage outcomes v1\n";

/// Returns the leaf that says that `entry` has the status byte `status`.
///
/// The leaf names the entry, and not only its position. Otherwise an orderer could sign a second
/// stamp for the same header, and give a made-up entry the status of a real one.
pub fn leaf(entry: &[u8], status: u8) -> [u8; 33] {
    let mut leaf = [status; 33];
    leaf[..32].copy_from_slice(&Sha256::digest(entry));
    leaf
}

/// Returns the leaves of a block, or `None` unless every entry has one status.
pub fn leaves(entries: &[Bytes], statuses: &[u8]) -> Option<Vec<[u8; 33]>> {
    let leaves = entries.iter().zip(statuses).map(|(entry, status)| leaf(entry, *status));
    (entries.len() == statuses.len()).then(|| leaves.collect())
}

/// Returns the bytes to sign, which bind the `root` of a block's leaves to its chain and its block.
pub fn statement(genesis_hash: &Hash, block_hash: &Hash, root: &Hash) -> Vec<u8> {
    [CONTEXT, &genesis_hash[..], &block_hash[..], &root[..]].concat()
}
