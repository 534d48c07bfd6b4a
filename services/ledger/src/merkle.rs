//! Merkle trees as in RFC 6962.

use sha2::{Digest, Sha256};

use crate::Hash;

const LEAF: u8 = 0;
const NODE: u8 = 1;

/// The root of the tree over `entries`.
pub fn root(entries: &[impl AsRef<[u8]>]) -> Hash {
    let tagged = |tag| Sha256::new_with_prefix([tag]);
    match entries {
        [] => Sha256::new(),
        [entry] => tagged(LEAF).chain_update(entry),
        _ => {
            let (left, right) = entries.split_at(entries.len().next_power_of_two() / 2);
            tagged(NODE).chain_update(root(left)).chain_update(root(right))
        }
    }
    .finalize()
    .into()
}

#[cfg(test)]
mod tests {
    use super::*;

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
