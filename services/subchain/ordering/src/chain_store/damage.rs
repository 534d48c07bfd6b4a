//! The description of a damaged block or rejection.

use bytes::Bytes;
use prost::Message;
use selvage_proto::selvage::v1::raft::{Backfill, Extent};

/// One of the chain store's two logs.
#[derive(Clone, Copy, Debug)]
pub(crate) enum StoreKind {
    Blocks,
    Rejections,
}

/// A record that cannot be read.
#[derive(Clone, Debug)]
pub(crate) struct Damage {
    pub(crate) store: StoreKind,
    pub(crate) number: u64,
    pub(crate) cause: String,
}

impl StoreKind {
    /// Returns the extent that has `count` records of this store, and none of the other.
    pub(crate) fn extent(self, count: u64) -> Extent {
        match self {
            Self::Blocks => Extent { blocks: count, rejections: 0 },
            Self::Rejections => Extent { blocks: 0, rejections: count },
        }
    }

    /// Returns this store's records in `part`, encoded as they are on disk.
    pub(crate) fn records(self, part: &Backfill) -> Vec<Bytes> {
        match self {
            Self::Blocks => part.blocks.iter().map(|it| it.encode_to_vec().into()).collect(),
            Self::Rejections => {
                part.rejections.iter().map(|it| it.encode_to_vec().into()).collect()
            }
        }
    }
}
