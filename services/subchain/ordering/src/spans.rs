//! The spans of sampled entries, and the contexts that are kept for Deliver.
//!
//! An entry's context is stored beside it in the journal, so whichever replica handles it next, now
//! or after a change of leader, adds to the same trace.

use std::{collections::VecDeque, sync::Arc, time::SystemTime};

use selvage_proto::selvage::v1::{
    BlockTrace, TraceContext,
    raft::{Admitted, Cut},
};
use selvage_telemetry::trace::{self, BATCH_SIZE, BLOCK, Context, Span, SpanExt, Spans};

use crate::state::Unsealed;

/// How many contexts are kept for Deliver. They are a help, and not a record.
const KEPT_MAX: usize = 4096;

/// The context of an entry that is sampled.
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

/// A block that is being finalized and signed. It has a trace of its own if any entry has one.
pub(crate) struct Signing {
    block: Option<Span>,
    /// Each sampled entry's context, and its span.
    entries: Vec<(Context, Span)>,
}

impl Signing {
    /// Also records how long its entries have waited for this.
    pub(crate) fn begin(number: u64, submitted: &[Arc<Unsealed>]) -> Self {
        let sampled = submitted.iter().filter_map(|it| Some((context(&it.admitted)?, it.since)));
        let mut sampled = sampled.peekable();
        let mut block = sampled.peek().and_then(|_| trace::root("ordering.block"));
        let link = block.as_mut().map(|block| {
            block.number(BLOCK, number).number(BATCH_SIZE, submitted.len()).trace_context()
        });
        let entries = sampled.map(|(entry, since)| {
            let accepted = SystemTime::now() - since.elapsed();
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

    /// Names the block's trace in `cut`, and returns the spans that last until that is stored.
    pub(crate) fn finish(self, cut: &mut Cut) -> impl Iterator<Item = Span> + use<> {
        cut.traceparent =
            self.block.as_ref().map(|it| it.trace_context().to_string()).unwrap_or_default();
        self.entries.into_iter().map(|(entry, _)| entry.child("ordering.seal")).chain(self.block)
    }
}

/// The contexts of the newest blocks and of their entries, in height order.
#[derive(Default)]
pub(crate) struct Kept {
    entries: VecDeque<TraceContext>,
    blocks: VecDeque<(u64, String)>,
}

impl Kept {
    pub(crate) fn add(&mut self, number: u64, cut: &Cut, submitted: &[Arc<Unsealed>]) {
        for (index, unsealed) in (0..).zip(submitted) {
            self.entries.extend(context(&unsealed.admitted).map(|it| it.of_entry(number, index)));
        }
        if !cut.traceparent.is_empty() {
            self.blocks.push_back((number, cut.traceparent.clone()));
        }
        self.entries.drain(..self.entries.len().saturating_sub(KEPT_MAX));
        self.blocks.drain(..self.blocks.len().saturating_sub(KEPT_MAX));
    }

    /// What travels beside block `number`.
    pub(crate) fn of(&self, number: u64) -> (Vec<TraceContext>, Option<BlockTrace>) {
        let from = self.entries.partition_point(|trace| trace.block_num < number);
        let entries = self.entries.range(from..).take_while(|trace| trace.block_num == number);
        let found = self.blocks.binary_search_by_key(&number, |(number, _)| *number);
        let traceparent = found.map(|found| self.blocks[found].1.clone()).unwrap_or_default();
        (entries.cloned().collect(), trace::is_on().then_some(BlockTrace { traceparent }))
    }
}
