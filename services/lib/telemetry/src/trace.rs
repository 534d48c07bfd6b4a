//! Traces of work that travels in batches. The spans are `tracing`'s, and `tracing-opentelemetry`
//! exports them.
//!
//! A batch mixes many traces, so the current span is never taken as a parent. Each span is a value
//! that goes along with its transaction, and ends when it is dropped. A transaction that is not
//! sampled has no span, and so costs nothing.
//!
//! The first service that meets a transaction decides whether it is sampled. The later ones follow
//! the [`Context`] that travels beside it. A process that exports nothing passes contexts on unchanged.

mod batch;
mod context;
mod sampling;

use std::{
    fmt::Display,
    sync::{LazyLock, OnceLock},
    time::{SystemTime, UNIX_EPOCH},
};

use opentelemetry::trace::{Status, TraceContextExt};
use tokio::time::Instant;
pub use tracing::Span;
use tracing::field;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use self::sampling::Allowance;
pub use self::{
    batch::{Spans, Trail},
    context::{Context, Origin},
    sampling::Sampling,
};
use crate::metrics::{self, Counter};

/// The attribute with a transaction's or an event's id.
pub const TX_ID: &str = "selvage.tx.id";
/// The attribute with a block's number.
pub const BLOCK: &str = "selvage.block";
/// The attribute with the name of an entry's status.
pub const STATUS: &str = "selvage.status";
/// The attribute with how many entries were handled together.
pub const BATCH_SIZE: &str = "selvage.batch.size";
/// The attribute that counts tries at one thing, from 1.
pub const ATTEMPT: &str = "selvage.attempt";

/// Longer texts are cut, so that a queue of spans is bounded in bytes too.
const TEXT_BYTES_MAX: usize = 256;

/// The target of the spans that are exported. Those of libraries are not.
pub(crate) const TARGET: &str = module_path!();
/// `tracing` cannot start a span in the past. This attribute holds such a start, in nanoseconds
/// since 1970, until the exporter makes it the span's start time.
pub(crate) const START_NANOS: &str = "selvage.start";

/// It is set only in a process that exports spans.
static SAMPLING: OnceLock<Sampling> = OnceLock::new();
static STARTED: LazyLock<Counter> = LazyLock::new(|| {
    metrics::register("selvage_spans_started", "Spans that were started", Counter::default())
});

/// Makes this process start traces of its own. Later calls do nothing.
pub(crate) fn turn_on(sampling: Sampling) {
    LazyLock::force(&STARTED);
    let _ = SAMPLING.set(sampling);
}

/// Whether this process exports spans.
pub fn is_on() -> bool {
    SAMPLING.get().is_some()
}

/// Picks which of `count` new things to trace, and returns their indexes in rising order. The cost
/// grows with how many it picks, and not with `count`.
pub fn sample(count: usize) -> impl Iterator<Item = usize> {
    let ratio = SAMPLING.get().map_or(0.0, |sampling| sampling.ratio);
    sampling::pick(count, ratio, rand::random)
}

/// Begins a trace, if this process exports spans. The caller has done the sampling.
pub fn root(name: &'static str) -> Option<Span> {
    is_on().then(|| start(name, "internal", None))
}

fn start(name: &'static str, kind: &'static str, parent: Option<Context>) -> Span {
    // At this level, a line that is logged within the span carries `trace_id` at any log level.
    let span = tracing::error_span!(
        parent: None, "traced", otel.name = name, otel.kind = kind, trace_id = field::Empty
    );
    if let Some(parent) = parent {
        // This fails only if the process has no subscriber, and the span then does nothing.
        let _ = span.set_parent(parent.as_parent());
    }
    span.record("trace_id", field::display(span.trace_context().trace_id()));
    if is_on() {
        STARTED.inc();
    }
    span
}

impl Context {
    /// Begins a span under this one.
    pub fn child(self, name: &'static str) -> Span {
        start(name, "internal", Some(self))
    }
}

impl Origin {
    /// Begins the span of a request, if the request is sampled.
    pub fn serve(self, name: &'static str) -> Option<Span> {
        static ALLOWANCE: LazyLock<Allowance> = LazyLock::new(Allowance::new);
        let sampling = SAMPLING.get().copied().unwrap_or(Sampling::FOLLOWER);
        match self {
            Self::Nobody => sample(1).next().map(|_| start(name, "server", None)),
            Self::Caller { context, sampled } => {
                let kept = sampling.keeps(context, sampled)
                    && ALLOWANCE.grants(Instant::now(), sampling.ratio);
                kept.then(|| start(name, "server", Some(context)))
            }
        }
    }
}

/// What services record on a span. Nothing that they record may be a payload or a secret.
pub trait SpanExt: OpenTelemetrySpanExt + Sized {
    /// The context that makes this span the parent of others, in this process or the next.
    fn trace_context(&self) -> Context {
        Context::of(self.context().span().span_context())
    }

    /// Says that the work began at `start`, before the span was made.
    #[must_use]
    fn since(self, start: SystemTime) -> Self {
        self.number(START_NANOS, start.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos());
        self
    }

    /// Sets an attribute to the first 256 bytes of `text`.
    fn text(&self, key: &'static str, text: &str) -> &Self {
        self.set_attribute(key, cut(text));
        self
    }

    /// Sets an attribute to a number.
    fn number(&self, key: &'static str, number: impl TryInto<i64>) -> &Self {
        self.set_attribute(key, number.try_into().unwrap_or(i64::MAX));
        self
    }

    /// Adds a link to a span of another trace.
    fn link(&self, other: Context) -> &Self {
        self.add_link(other.remote());
        self
    }

    /// Marks the work as failed.
    fn fail(&self, why: impl Display) {
        self.set_status(Status::error(cut(&why.to_string())));
    }
}

impl SpanExt for Span {}

fn cut(text: &str) -> String {
    text[..text.floor_char_boundary(TEXT_BYTES_MAX)].into()
}
