//! A chain's transparency log, a Merkle tree with one leaf for each block.
