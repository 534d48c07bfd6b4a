//! What travels between the coordinator's parts.

use std::{hash::BuildHasher, sync::LazyLock};

use foldhash::quality::RandomState;
use selvage_ledger::Status;
use selvage_proto::{applicationpb::Tx, committerpb::TxRef, selvage::v1::TraceContext};

use crate::graph::NodeId;

/// One entry of a block.
#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) tx: TxRef,
    pub(crate) content: Tx,
    /// Set once it is known to fail. The VC then stores only that status.
    pub(crate) failure: Option<Status>,
    /// Roughly the memory that it holds.
    pub(crate) bytes: usize,
    pub(crate) traceparent: Option<Box<str>>,
}

impl Entry {
    /// Makes it an entry whose only effect is to use up its id.
    pub(crate) fn fail(&mut self, status: Status) {
        self.failure = Some(status);
        self.content = Tx::default();
    }
}

/// Entries that the graph released together, in height order. A batch travels, is sent again and
/// finishes as a unit, and no two unfinished batches depend on each other.
#[derive(Debug, Default)]
pub(crate) struct Batch {
    pub(crate) entries: Vec<Entry>,
    /// The entries' places in the graph.
    pub(crate) nodes: Vec<NodeId>,
    pub(crate) bytes: usize,
    /// Whether some of its entries depend on earlier ones in it.
    pub(crate) is_run: bool,
}

/// The trace contexts of those entries that have one.
pub(crate) fn traces(entries: &[Entry]) -> Vec<TraceContext> {
    let context = |entry: &Entry| {
        let traceparent = entry.traceparent.as_deref()?.into();
        Some(TraceContext { block_num: entry.tx.block_num, tx_num: entry.tx.tx_num, traceparent })
    };
    entries.iter().filter_map(context).collect()
}

/// Something that transactions contend for: a row, or a transaction id.
///
/// It is a hash, so that the graph holds no key's bytes. A collision only makes two independent
/// transactions wait for each other, and the seed is random.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct Key(u64);

static SEED: LazyLock<RandomState> = LazyLock::new(RandomState::default);

impl Key {
    pub(crate) fn row(namespace: &str, key: &[u8]) -> Self {
        Self(SEED.hash_one((namespace, key)))
    }

    pub(crate) fn tx_id(id: &str) -> Self {
        Self(SEED.hash_one(id))
    }
}
