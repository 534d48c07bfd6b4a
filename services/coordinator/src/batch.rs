//! What travels between the coordinator's parts.

use std::{hash::BuildHasher, sync::LazyLock};

use foldhash::quality::RandomState;
use selvage_ledger::Status;
use selvage_proto::{
    applicationpb::Tx,
    committerpb::{TxRef, TxStatusBatch},
};
use selvage_runtime::trace::{Spans, Trail};

use crate::{graph::NodeId, spans::Sampled};

/// One entry of a block.
#[derive(Debug)]
pub(crate) struct Entry {
    pub(crate) tx: TxRef,
    pub(crate) content: Tx,
    /// Set once it is known to fail. The VC then stores only that status.
    pub(crate) failure: Option<Status>,
    /// Roughly the memory that it holds.
    pub(crate) bytes: usize,
    pub(crate) sampled: Option<Box<Sampled>>,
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

/// A batch whose entries are final.
pub(crate) struct Finished {
    pub(crate) nodes: Vec<NodeId>,
    /// Which entry each of them is.
    pub(crate) txs: Vec<TxRef>,
    pub(crate) _in_channel: Spans,
}

/// Its statuses.
pub(crate) struct Statuses {
    pub(crate) batch: TxStatusBatch,
    pub(crate) trails: Vec<Trail>,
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
