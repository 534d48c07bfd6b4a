//! The description of a damaged block, rejection or outline.

use std::ops::Range;

use bytes::Bytes;
use prost::Message;
use selvage_proto::selvage::v1::raft::{Backfill, Extent, Fetch};

/// One of the chain store's logs.
#[derive(Clone, Copy, Debug)]
pub(crate) enum StoreKind {
    Blocks,
    Rejections,
    Outlines,
}

/// A record that cannot be read.
#[derive(Clone, Debug)]
pub(crate) struct Damage {
    pub(crate) store: StoreKind,
    pub(crate) number: u64,
    pub(crate) cause: String,
}

impl StoreKind {
    /// Returns the request for the records `numbers` of this store.
    pub(crate) fn fetch(self, numbers: Range<u64>) -> Fetch {
        let extent = |count| match self {
            Self::Blocks | Self::Outlines => Some(Extent { blocks: count, rejections: 0 }),
            Self::Rejections => Some(Extent { blocks: 0, rejections: count }),
        };
        let outlines = matches!(self, Self::Outlines);
        Fetch { start: extent(numbers.start), end: extent(numbers.end), outlines }
    }

    /// Returns this store's records in `part`, encoded as they are on disk.
    pub(crate) fn records(self, part: &Backfill) -> Vec<Bytes> {
        match self {
            Self::Blocks => part.blocks.iter().map(|it| it.encode_to_vec().into()).collect(),
            Self::Outlines => part.outlines.iter().map(|it| it.encode_to_vec().into()).collect(),
            Self::Rejections => {
                part.rejections.iter().map(|it| it.encode_to_vec().into()).collect()
            }
        }
    }
}
