//! The tracing spans of sampled entries, and the trace contexts that Deliver passes on.
//!
//! An entry's trace context is journaled with it. Whichever replica handles the entry next, even
//! after a change of leader, therefore adds to the same trace.

use std::{collections::VecDeque, sync::Arc, time::SystemTime};

use selvage_proto::selvage::v1::{
    BlockTrace, TraceContext,
    raft::{Admitted, Cut},
};
use selvage_telemetry::trace::{self, BATCH_SIZE, BLOCK, Context, Span, Spans};

use selvage_core::Unsealed;
use selvage_ledger::BlockNumber;

use crate::clock::monotonic_now;

/// How many trace contexts are cached for Deliver. Older ones are dropped, which only shortens
/// their traces.
const CACHED_MAX: usize = 4096;

/// Returns an entry's trace context, if the entry is sampled.
pub(crate) fn context(admitted: &Admitted) -> Option<Context> {
    (!admitted.traceparent.is_empty()).then(|| Context::parse(&admitted.traceparent))?
}

/// Begins a span for each of `entries` that is sampled.
pub(crate) fn begin<'a>(
    entries: impl IntoIterator<Item = &'a Admitted>,
    name: &'static str,
) -> Spans {
    Spans::under(entries.into_iter().filter_map(context), name)
}

/// The spans for finalizing and signing one block. The block gets a trace of its own if any of its
/// entries is sampled.
pub(crate) struct SigningSpans {
    block: Option<Span>,
    /// Each sampled entry's trace context and its signing span.
    entries: Vec<(Context, Span)>,
}

impl SigningSpans {
    /// Begins the signing spans, and records how long each sampled entry waited for its block to be
    /// cut.
    pub(crate) fn begin(BlockNumber(number): BlockNumber, submitted: &[Arc<Unsealed>]) -> Self {
        let sampled = submitted.iter().filter_map(|it| Some((context(&it.admitted)?, it.since)));
        let mut sampled = sampled.peekable();
        let mut block = sampled.peek().and_then(|_| trace::root("ordering.block"));
        let link = block.as_mut().map(|block| {
            block.number(BLOCK, number).number(BATCH_SIZE, submitted.len()).trace_context()
        });
        let entries = sampled.map(|(entry, since)| {
            let accepted = SystemTime::now() - (monotonic_now() - since);
            entry.child("ordering.cut").since(accepted).number(BATCH_SIZE, submitted.len());
            let signing = entry.child("ordering.sign");
            link.map(|block| signing.number(BLOCK, number).link(block));
            (entry, signing)
        });
        Self { entries: entries.collect(), block }
    }

    pub(crate) fn fail(mut self) {
        let entries = self.entries.iter_mut().map(|(_, span)| span);
        entries.chain(&mut self.block).for_each(|span| span.fail("the finalizer failed"));
    }

    /// Ends the signing spans, and stores the block's trace context in `cut`. Returns the spans
    /// that must stay open until the block is stored.
    pub(crate) fn finish(self, cut: &mut Cut) -> impl Iterator<Item = Span> + use<> {
        cut.traceparent =
            self.block.as_ref().map(|it| it.trace_context().to_string()).unwrap_or_default();
        self.entries.into_iter().map(|(entry, _)| entry.child("ordering.seal")).chain(self.block)
    }
}

/// The trace contexts of the newest blocks and of their entries, in height order.
#[derive(Default)]
pub(crate) struct TraceCache {
    entries: VecDeque<TraceContext>,
    blocks: VecDeque<(u64, String)>,
}

impl TraceCache {
    pub(crate) fn add(
        &mut self,
        BlockNumber(number): BlockNumber,
        cut: &Cut,
        submitted: &[Arc<Unsealed>],
    ) {
        for (index, unsealed) in (0..).zip(submitted) {
            self.entries.extend(context(&unsealed.admitted).map(|it| it.of_entry(number, index)));
        }
        if !cut.traceparent.is_empty() {
            self.blocks.push_back((number, cut.traceparent.clone()));
        }
        self.entries.drain(..self.entries.len().saturating_sub(CACHED_MAX));
        self.blocks.drain(..self.blocks.len().saturating_sub(CACHED_MAX));
    }

    /// Returns the trace contexts that Deliver sends with block `number`: those of its entries, and
    /// the block's own.
    pub(crate) fn of(
        &self,
        BlockNumber(number): BlockNumber,
    ) -> (Vec<TraceContext>, Option<BlockTrace>) {
        let from = self.entries.partition_point(|trace| trace.block_num < number);
        let entries = self.entries.range(from..).take_while(|trace| trace.block_num == number);
        let found = self.blocks.binary_search_by_key(&number, |(number, _)| *number);
        let traceparent = found.map(|found| self.blocks[found].1.clone()).unwrap_or_default();
        (entries.cloned().collect(), trace::is_on().then_some(BlockTrace { traceparent }))
    }
}
