//! RFC 6962's proofs, for a tree that is too large to hash anew each time.
//!
//! A proof is a list of hashes, each of a range of leaves. [`inclusion`] and [`consistency`] return
//! those ranges. Each range consists of a few complete [`Subtree`]s, whose hashes never change and
//! which a log therefore stores. [`hash`] combines them.

use std::ops::Range;

use selvage_ledger::{Hash, merkle};

/// The complete subtree over the `2^height` leaves from `index * 2^height` on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Subtree {
    /// The number of levels above the leaves.
    pub height: u32,
    /// The position among the subtrees of this height.
    pub index: u64,
}

impl Subtree {
    /// Returns the index of the subtree's last leaf.
    pub fn last_leaf(self) -> u64 {
        ((self.index + 1) << self.height) - 1
    }
}

/// Returns the complete subtrees that make up `leaves`, from left to right. The range must start at
/// leaf 0 or be part of a proof.
pub fn subtrees(leaves: Range<u64>) -> impl Iterator<Item = Subtree> {
    let Range { mut start, end } = leaves;
    std::iter::from_fn(move || {
        let height = end.saturating_sub(start).checked_ilog2()?;
        let subtree = Subtree { height, index: start >> height };
        start += 1 << height;
        Some(subtree)
    })
}

/// Returns the hash of `leaves`, from the hashes of its [`subtrees`], which `read` supplies.
pub fn hash<E>(
    leaves: Range<u64>,
    read: impl FnMut(Subtree) -> Result<Hash, E>,
) -> Result<Hash, E> {
    Ok(combine(&subtrees(leaves).map(read).collect::<Result<Vec<_>, E>>()?))
}

/// Returns the hash of a range of leaves, given the hashes of its [`subtrees`].
pub fn combine(subtrees: &[Hash]) -> Hash {
    let root = subtrees.iter().rev().copied().reduce(|right, left| merkle::node(&left, &right));
    root.unwrap_or_else(|| merkle::root(&[] as &[Hash]))
}

/// Returns the ranges whose hashes prove that leaf `index` is in a tree of `size` leaves, from the
/// leaf up.
pub fn inclusion(index: u64, size: u64) -> Vec<Range<u64>> {
    let (mut node, mut siblings) = (0..size, Vec::new());
    while node.end - node.start > 1 {
        siblings.push(descend(&mut node, index));
    }
    siblings.reverse();
    siblings
}

/// Returns the ranges whose hashes prove that the tree of `old` leaves is a prefix of the tree of
/// `new` leaves. There are none unless `old` is above 0 and below `new`.
pub fn consistency(old: u64, new: u64) -> Vec<Range<u64>> {
    if old == 0 || old >= new {
        return Vec::new();
    }
    let (mut node, mut ranges) = (0..new, Vec::new());
    while node.end > old {
        ranges.push(descend(&mut node, old - 1));
    }
    // If this node is the whole old tree, the verifier has its hash already.
    ranges.extend((node.start > 0).then_some(node));
    ranges.reverse();
    ranges
}

/// Replaces `node` with its child that holds `leaf`, and returns the other child.
fn descend(node: &mut Range<u64>, leaf: u64) -> Range<u64> {
    let middle = node.start + (1 << (node.end - node.start - 1).ilog2());
    let (left, right) = (node.start..middle, middle..node.end);
    let (child, sibling) = if leaf < middle { (left, right) } else { (right, left) };
    *node = child;
    sibling
}

/// The size and root hash of a tree.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    /// The number of leaves.
    pub size: u64,
    /// The root hash.
    pub root: Hash,
}

impl Head {
    /// Returns whether `proof` shows that leaf `index` of this tree holds `entry`.
    pub fn includes(&self, index: u64, entry: &[u8], proof: &[Hash]) -> bool {
        let (Ok(index), Ok(size)) = (index.try_into(), self.size.try_into()) else { return false };
        merkle::root_from_proof(entry, index, size, proof) == Some(self.root)
    }

    /// Returns whether `proof` shows that this tree begins with the leaves of `old`.
    pub fn extends(&self, old: &Self, proof: &[Hash]) -> bool {
        let ranges = consistency(old.size, self.size);
        if ranges.len() != proof.len() {
            return false;
        }
        if ranges.is_empty() {
            return old == self || (old.size == 0 && old.root == combine(&[]));
        }
        // The walk starts at the node that ends the old tree. A node on its left belongs to both
        // trees, and a node on its right only to the new one.
        let mut nodes = ranges.iter().zip(proof).peekable();
        let start = nodes.next_if(|(range, _)| range.end == old.size).map_or(old.root, |it| *it.1);
        let roots = nodes.fold((start, start), |(old_root, new_root), (range, hash)| {
            match range.start < old.size {
                true => (merkle::node(hash, &old_root), merkle::node(hash, &new_root)),
                false => (old_root, merkle::node(&new_root, hash)),
            }
        });
        roots == (old.root, self.root)
    }
}

/// The hashes of the [`subtrees`] of a whole tree, which suffice to add leaves and to compute the
/// root.
#[derive(Clone, Debug, Default)]
pub struct Frontier {
    size: u64,
    subtrees: Vec<Hash>,
}

impl Frontier {
    /// Returns the frontier of a stored tree of `size` leaves, whose subtrees `read` supplies.
    pub fn read<E>(size: u64, read: impl FnMut(Subtree) -> Result<Hash, E>) -> Result<Self, E> {
        Ok(Self { size, subtrees: subtrees(0..size).map(read).collect::<Result<_, E>>()? })
    }

    /// Adds a leaf. Returns the hashes of the subtrees that end with it, by height from 1 up.
    pub fn push(&mut self, entry: &[u8]) -> Vec<Hash> {
        let (mut hash, mut completed) = (merkle::leaf(entry), Vec::new());
        let merged = self.subtrees.len() - self.size.trailing_ones() as usize;
        for left in self.subtrees.drain(merged..).rev() {
            hash = merkle::node(&left, &hash);
            completed.push(hash);
        }
        self.subtrees.push(hash);
        self.size += 1;
        completed
    }

    /// Returns the number of leaves.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Returns the tree's size and root hash.
    pub fn head(&self) -> Head {
        Head { size: self.size, root: combine(&self.subtrees) }
    }
}
