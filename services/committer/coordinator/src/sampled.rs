//! The tracing state that a sampled entry carries through the pipeline.

use selvage_ledger::Status;
use selvage_proto::committerpb::TxRef;
use selvage_telemetry::trace::{BLOCK, Context, STATUS, Span, StagedSpan, TX_ID};

use crate::access::Key;

const RECEIVED: &str = "coordinator.channel.received";
const FINISHED: &str = "coordinator.channel.finished";
const STATUSES: &str = "coordinator.channel.statuses";

/// The tracing state of an entry that was sampled.
#[derive(Debug)]
pub(crate) struct Sampled {
    pub(crate) trail: StagedSpan,
    /// How many times the current pool has had to resend the entry.
    pub(crate) retries: u32,
    /// The last entry that this one waited for in the graph.
    pub(crate) blocker: Option<Blocker>,
}

/// An entry that delayed another in the graph, and the key that they share.
#[derive(Debug, PartialEq)]
pub(crate) struct Blocker {
    pub(crate) tx: TxRef,
    pub(crate) key: Key,
    /// Whether the two were released in the same run, so that the later one did not wait for a
    /// final status.
    pub(crate) same_run: bool,
}

impl Sampled {
    pub(crate) fn new(parent: Context, tx: &TxRef) -> Box<Self> {
        let whole = parent.child("coordinator.transaction");
        whole.text(TX_ID, &tx.tx_id).number(BLOCK, tx.block_num);
        Box::new(Self { trail: StagedSpan::new(whole, RECEIVED), retries: 0, blocker: None })
    }

    /// Records the entry's final status. The entry now enters the channels `finished` and
    /// `statuses` at the same time: the returned span covers the first, and the returned trail is
    /// in the second.
    pub(crate) fn decided(self, status: Status) -> (Span, StagedSpan) {
        let mut trail = self.trail;
        trail.enter(STATUSES);
        (trail.whole().text(STATUS, status.name()).trace_context().child(FINISHED), trail)
    }
}
