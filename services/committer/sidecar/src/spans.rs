//! The spans of a block and of its sampled entries, from their arrival to the ledger.

use std::{sync::Arc, time::SystemTime};

use parking_lot::Mutex;
use selvage_ledger::{BlockNumber, Height, Status};
use selvage_proto::selvage::v1::{BlockTrace, TraceContext};
use selvage_telemetry::trace::{self, BATCH_SIZE, BLOCK, Context, STATUS, Span, StagedSpan, TX_ID};

/// The open spans of one block, which its clones share. Most blocks are not sampled and have none.
#[derive(Clone, Debug, Default)]
pub(crate) struct BlockSpans(Option<Arc<Shared>>);

#[derive(Debug)]
struct Shared {
    block: Mutex<Option<Span>>,
    /// The trail of each sampled entry, sorted by the entry's index in the block. A trail is
    /// removed when it is finished.
    entries: Vec<(u32, Mutex<Option<StagedSpan>>)>,
}

/// What is known about a verified block's arrival from an orderer, including the trace contexts
/// that came with it.
pub(crate) struct Arrival {
    pub at: SystemTime,
    pub number: BlockNumber,
    pub entries: usize,
    pub traces: Vec<TraceContext>,
    pub block_trace: Option<BlockTrace>,
}

impl BlockSpans {
    /// Starts the spans of a block, continuing the orderer's traces. If the orderer does not
    /// sample, the sidecar samples the entries itself.
    pub(crate) fn begin(arrival: Arrival) -> Self {
        const ENTRY: &str = "sidecar.transaction";
        const WHOLE_BLOCK: &str = "sidecar.block";
        let Arrival { at, number, entries, traces, block_trace } = arrival;
        let given = traces.iter().filter(|trace| (trace.tx_num as usize) < entries);
        let mut parents: Vec<_> = given
            .filter_map(|it| Some((it.tx_num, Some(Context::parse(&it.traceparent)?))))
            .collect();
        if block_trace.is_none() {
            parents.extend(trace::sample(entries).map(|index| (index as u32, None)));
        }
        if parents.is_empty() {
            return Self(None);
        }
        parents.sort_by_key(|(index, _)| *index);
        parents.dedup_by_key(|(index, _)| *index);

        let span = |parent: Option<Context>, name| {
            let span =
                parent.map_or_else(|| trace::root(name), |it| Some(it.child(name)))?.since(at);
            span.number(BLOCK, number.0);
            Some(span)
        };
        let mut block =
            span(block_trace.and_then(|it| Context::parse(&it.traceparent)), WHOLE_BLOCK);
        let link = block.as_mut().map(|block| block.number(BATCH_SIZE, entries).trace_context());
        let trail = |(index, parent)| {
            let whole = span(parent, ENTRY)?;
            link.map(|block| whole.link(block));
            drop(whole.trace_context().child("sidecar.verify_block").since(at));
            Some((index, Mutex::new(Some(StagedSpan::new(whole, "sidecar.relay")))))
        };
        let entries = parents.into_iter().filter_map(trail).collect();
        Self(Some(Arc::new(Shared { block: Mutex::new(block), entries })))
    }

    /// Records that the entry at `height` is being sent to the coordinator. Returns the trace
    /// context to send with it, if it is sampled.
    pub(crate) fn sent(&self, height: Height, id: &str) -> Option<TraceContext> {
        self.with(height.index, |trail| {
            trail.whole().text(TX_ID, id);
            let stage = trail.enter("sidecar.await_status");
            stage.trace_context().of_entry(height.block.0, height.index)
        })
    }

    /// Records that entry `index` has its status, and is waiting for the rest of its block and for
    /// the disk.
    pub(crate) fn answered(&self, index: u32) {
        self.with(index, |trail| _ = trail.enter("sidecar.store"));
    }

    /// Ends the spans, after the block has been stored with these `statuses` and subscribers have
    /// been notified.
    pub(crate) fn stored(&self, statuses: &[u8]) {
        let Some(shared) = &self.0 else { return };
        for (index, trail) in &shared.entries {
            if let Some(trail) = trail.lock().take() {
                trail.whole().text(STATUS, Status(statuses[*index as usize].into()).name());
                trail.finish();
            }
        }
        shared.block.lock().take();
    }

    fn with<T>(&self, index: u32, change: impl FnOnce(&mut StagedSpan) -> T) -> Option<T> {
        let entries = &self.0.as_ref()?.entries;
        let found = entries.binary_search_by_key(&index, |(index, _)| *index).ok()?;
        entries[found].1.lock().as_mut().map(change)
    }
}
