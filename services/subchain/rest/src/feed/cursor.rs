//! The feed's cursor. It names its block by both number and hash, so that a client finds out if a
//! restore has lost that block.

use std::fmt;

use axum::response::sse::Event as Message;
use selvage_event::member_ids;
use selvage_ledger::{BlockNumber, block};
use selvage_proto::common::Block;

/// A position between two events of a chain.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Cursor {
    pub block: BlockNumber,
    /// The number of the block's events that come before the position. An entry that holds no
    /// event counts as one.
    pub offset: u32,
    /// The first bytes of the block's hash, by which a cursor from another history is detected.
    pub hash: [u8; 4],
}

impl Cursor {
    /// Returns the position after the last entry of `block`.
    pub(super) fn after(block: &Block) -> Self {
        let hash = block::hash(block.header.as_ref().expect("a stored block has a header"));
        let offset =
            block::entries(block).iter().map(|it| member_ids(it).len().max(1) as u32).sum();
        Self { block: block::number(block), offset, hash: std::array::from_fn(|byte| hash[byte]) }
    }

    pub(super) fn parse(text: &str) -> Option<Self> {
        let (block, rest) = text.split_once('.')?;
        let (offset, digits) = rest.split_once('.')?;
        let mut hash = [0; 4];
        hex::decode_to_slice(digits, &mut hash).ok()?;
        Some(Self { block: block.parse().ok()?, offset: offset.parse().ok()?, hash })
    }

    /// Returns a message that has this cursor as its id. Without data, it only advances the
    /// client's cursor.
    pub(super) fn message(self) -> Message {
        Message::default().id(self.to_string())
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.block, self.offset, hex::encode(self.hash))
    }
}
