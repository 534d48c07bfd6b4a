//! Merkle trees and inclusion proofs, as in RFC 6962.

use sha2::{Digest, Sha256};

use crate::Hash;

const LEAF: u8 = 0;
const NODE: u8 = 1;

/// Returns the root hash of the tree over `entries`.
pub fn root(entries: &[impl AsRef<[u8]>]) -> Hash {
    match entries {
        [] => Sha256::digest([]).into(),
        [entry] => leaf(entry.as_ref()),
        _ => {
            let (left, right) = entries.split_at(left_size(entries.len()));
            node(&root(left), &root(right))
        }
    }
}

/// Returns the inclusion proof of entry `index`: the hashes of its sibling subtrees, from the leaf
/// up.
pub fn path(entries: &[impl AsRef<[u8]>], index: usize) -> Vec<Hash> {
    if entries.len() < 2 {
        return Vec::new();
    }
    let (left, right) = entries.split_at(left_size(entries.len()));
    let (mut below, beside) = match index.checked_sub(left.len()) {
        None => (path(left, index), right),
        Some(index) => (path(right, index), left),
    };
    below.push(root(beside));
    below
}

/// Computes the root from `entry` and its inclusion proof. Returns `None` if the proof has the
/// wrong length for position `index` in a tree of `count` entries.
pub fn root_from_proof(entry: &[u8], index: usize, count: usize, path: &[Hash]) -> Option<Hash> {
    match (count, path) {
        (1, []) => (index == 0).then(|| leaf(entry)),
        (2.., [below @ .., beside]) => {
            let left = left_size(count);
            Some(match index.checked_sub(left) {
                None => node(&root_from_proof(entry, index, left, below)?, beside),
                Some(index) => node(beside, &root_from_proof(entry, index, count - left, below)?),
            })
        }
        _ => None,
    }
}

/// Returns the size of the left subtree, which is the largest power of two below `count`.
fn left_size(count: usize) -> usize {
    count.next_power_of_two() / 2
}

/// Returns the hash of the leaf that holds `entry`.
pub fn leaf(entry: &[u8]) -> Hash {
    Sha256::new_with_prefix([LEAF]).chain_update(entry).finalize().into()
}

/// Returns the hash of the node whose children have these hashes.
pub fn node(left: &Hash, right: &Hash) -> Hash {
    Sha256::new_with_prefix([NODE]).chain_update(left).chain_update(right).finalize().into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_leads_to_the_root_from_its_own_place_only() {
        let leaves: Vec<_> = (0..13u8).map(|number| [number]).collect();
        for leaves in (1..=leaves.len()).map(|count| &leaves[..count]) {
            for (index, entry) in leaves.iter().enumerate() {
                let path = path(leaves, index);
                let fits =
                    |at: &_| root_from_proof(entry, *at, leaves.len(), &path) == Some(root(leaves));
                assert_eq!((0..20).filter(fits).collect::<Vec<_>>(), [index]);
            }
        }
    }

    #[test]
    fn roots_are_those_of_certificate_transparency() {
        let leaves = ["", "00", "10", "2021", "3031", "40414243", "5051525354555657"]
            .map(|leaf| hex::decode(leaf).unwrap());
        for (count, expected) in [
            (0, "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855"),
            (1, "6e340b9cffb37a989ca544e6bb780a2c78901d3fb33738768511a30617afa01d"),
            (2, "fac54203e7cc696cf0dfcb42c92a1d9dbaf70ad9e621f4bd8d98662f00e3c125"),
            (3, "aeb6bcfe274b70a14fb067a5e5578264db0fa9b51af5e0ba159158f329e06e77"),
            (5, "4e3bbb1f7b478dcfe71fb631631519a3bca12c9aefca1612bfce4c13a86264d4"),
            (7, "ddb89be403809e325750d3d263cd78929c2942b7942a34b77e122c9594a74c8c"),
        ] {
            assert_eq!(hex::encode(root(&leaves[..count])), expected, "{count} leaves");
        }
    }
}
