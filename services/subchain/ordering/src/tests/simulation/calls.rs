//! Timing the calls that clients make.

use std::{
    fmt::Debug,
    sync::atomic::{AtomicU64, Ordering::SeqCst},
};

use super::report::trace;
use crate::Chain;

/// When a call began and ended. The moments are counted, because many share one simulated time.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub(super) start: u64,
    pub(super) end: u64,
}

impl Span {
    pub(super) fn precedes(self, other: Self) -> bool {
        self.end < other.start
    }
}

/// Makes the call `what` to `chain`, and traces its start and its answer.
pub(super) async fn timed<T: Debug>(
    chain: &Chain,
    what: impl Debug,
    call: impl Future<Output = T>,
) -> (Span, T) {
    static MOMENTS: AtomicU64 = AtomicU64::new(0);
    let start = MOMENTS.fetch_add(1, SeqCst);
    trace("client", || format!("call {start} to {:?}: {what:?}", chain.setup.directory));
    let answer = call.await;
    trace("client", || format!("answer to {start}: {answer:?}"));
    (Span { start, end: MOMENTS.fetch_add(1, SeqCst) }, answer)
}
