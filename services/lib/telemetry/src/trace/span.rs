//! Starts spans, and records attributes on them.

use std::{
    fmt::Display,
    ops::Deref,
    sync::{LazyLock, OnceLock},
    time::{SystemTime, UNIX_EPOCH},
};

use opentelemetry::trace::{Status, TraceContextExt};
use tokio::time::Instant;
use tracing::field;
use tracing_opentelemetry::OpenTelemetrySpanExt;

use super::{
    context::{Context, Origin},
    sampling::{self, ForcedTraceLimit, Sampling},
};
use crate::metrics::{self, Counter};

/// Longer attribute values are truncated, so that the export queue is also bounded in bytes.
const TEXT_BYTES_MAX: usize = 256;

/// The `tracing` target of the spans that are exported. Libraries' spans have other targets.
pub(crate) const TARGET: &str = "selvage_telemetry::trace";
/// `tracing` cannot start a span in the past. This attribute holds such a start time, in
/// nanoseconds since 1970, until the exporter applies it to the span.
pub(crate) const START_NANOS: &str = "selvage.start";

/// The sampling policy. It is set only in a process that exports spans.
static SAMPLING: OnceLock<Sampling> = OnceLock::new();
static STARTED: LazyLock<Counter> = LazyLock::new(|| {
    metrics::register("selvage_spans_started", "Spans that were started", Counter::default())
});

/// Lets this process start traces of its own. Later calls have no effect.
pub(crate) fn turn_on(sampling: Sampling) {
    LazyLock::force(&STARTED);
    let _ = SAMPLING.set(sampling);
}

/// Returns whether this process exports spans.
pub fn is_on() -> bool {
    SAMPLING.get().is_some()
}

/// Picks which of `count` new items to trace, and returns their indexes in ascending order. The
/// cost grows with the number of picks, and not with `count`.
pub fn sample(count: usize) -> impl Iterator<Item = usize> {
    let ratio = SAMPLING.get().map_or(0.0, |sampling| sampling.ratio);
    sampling::pick(count, ratio, rand::random)
}

/// Starts a new trace, if this process exports spans. The caller must have done the sampling.
pub fn root(name: &'static str) -> Option<Span> {
    is_on().then(|| Span::start(name, "internal", None))?
}

/// A span of a sampled trace. It ends when its last clone is dropped. Never record a payload or a
/// secret on it.
///
/// It stores its context itself, because a program that embeds a service may have no subscriber
/// that could. In such a program nothing is recorded, and the context is that of the span's parent.
#[derive(Clone, Debug)]
pub struct Span {
    recorded: tracing::Span,
    context: Context,
}

impl Span {
    /// Starts a span. Returns `None` if it has no parent and nothing records it.
    fn start(name: &'static str, kind: &'static str, parent: Option<Context>) -> Option<Self> {
        // The span has the highest level, so that lines logged within it always carry `trace_id`.
        let recorded = tracing::error_span!(
            target: TARGET, parent: None, "traced",
            otel.name = name, otel.kind = kind, trace_id = field::Empty
        );
        if let Some(parent) = parent {
            let parent = opentelemetry::Context::new().with_remote_span_context(parent.remote());
            // This fails only if nothing records the span.
            let _ = recorded.set_parent(parent);
        }
        let context = Context::of(recorded.context().span().span_context()).or(parent)?;
        recorded.record("trace_id", field::display(context.trace_id()));
        if is_on() {
            STARTED.inc();
        }
        Some(Self { recorded, context })
    }

    /// Returns the context to use as the parent of further spans, in this process or the next.
    pub fn trace_context(&self) -> Context {
        self.context
    }

    /// Backdates the span to `start`, for work that began before the span was created.
    #[must_use]
    pub fn since(self, start: SystemTime) -> Self {
        if let Ok(start) = start.duration_since(UNIX_EPOCH) {
            self.number(START_NANOS, start.as_nanos());
        }
        self
    }

    /// Sets an attribute to the first 256 bytes of `text`.
    pub fn text(&self, key: &'static str, text: &str) -> &Self {
        self.set_attribute(key, truncate(text));
        self
    }

    /// Sets an attribute to a number.
    pub fn number(&self, key: &'static str, number: impl TryInto<i64>) -> &Self {
        self.set_attribute(key, number.try_into().unwrap_or(i64::MAX));
        self
    }

    /// Adds a link to a span of another trace.
    pub fn link(&self, other: Context) -> &Self {
        self.add_link(other.remote());
        self
    }

    /// Marks the span as failed.
    pub fn fail(&self, why: impl Display) {
        self.set_status(Status::error(truncate(&why.to_string())));
    }

    /// Ends the span before it is dropped.
    pub(super) fn end(&mut self) {
        self.recorded = tracing::Span::none();
    }
}

impl Deref for Span {
    type Target = tracing::Span;

    fn deref(&self) -> &tracing::Span {
        &self.recorded
    }
}

impl Context {
    /// Starts a child of the span that this context identifies.
    pub fn child(self, name: &'static str) -> Span {
        Span::start(name, "internal", Some(self)).expect("the span has a parent")
    }
}

impl Origin {
    /// Starts the server span of a request, if the request is sampled.
    pub fn serve(self, name: &'static str) -> Option<Span> {
        static LIMIT: LazyLock<ForcedTraceLimit> = LazyLock::new(ForcedTraceLimit::new);
        let sampling = SAMPLING.get().copied().unwrap_or(Sampling::FOLLOWER);
        let (is_sampled, parent) = match self {
            Self::Untraced => (sample(1).next().is_some(), None),
            Self::Caller { context, sampled } => (
                sampling.keeps(context, sampled) && LIMIT.grants(Instant::now(), sampling.ratio),
                Some(context),
            ),
        };
        is_sampled.then(|| Span::start(name, "server", parent))?
    }
}

fn truncate(text: &str) -> String {
    text[..text.floor_char_boundary(TEXT_BYTES_MAX)].into()
}

#[cfg(test)]
mod tests {
    use tracing::subscriber::{NoSubscriber, with_default};

    use super::*;

    #[test]
    fn process_that_records_nothing_hands_a_context_on_unchanged() {
        const SAMPLED: &str = "00-00f7651916cd43dd8448eb211c80319c-00ad6b7169203331-01";
        let check = || {
            let span = Origin::of(SAMPLED).serve("test.request").unwrap();
            let child = span.trace_context().child("test.child");
            assert_eq!(child.trace_context().to_string(), SAMPLED);
            assert!(Origin::Untraced.serve("test.request").is_none());
        };
        // A program that embeds a service has no subscriber, or one of its own.
        with_default(NoSubscriber::new(), check);
        with_default(tracing_subscriber::registry(), check);
        crate::logging::init(&Default::default()).unwrap();
        check();
    }
}
