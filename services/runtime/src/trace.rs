//! Spans, for work that travels in batches.
//!
//! A batch mixes many traces, so no span is ever "current": each is a value that goes along with
//! its transaction, and ends when it is dropped. A transaction that is not sampled has none.
//!
//! Whoever first meets a transaction decides whether it is sampled, and everybody after follows the
//! [`Context`] that travels beside it. A process that exports nothing hands contexts on unchanged.

mod context;
mod sampling;

use std::{
    fmt::Display,
    sync::{LazyLock, OnceLock},
    time::SystemTime,
};

use opentelemetry::{
    KeyValue,
    global::{BoxedSpan, BoxedTracer},
    trace::{Span as _, SpanBuilder, SpanKind, Status},
};
use tokio::time::Instant;

use self::sampling::Allowance;
pub use self::{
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

static TRACER: OnceLock<(BoxedTracer, Sampling)> = OnceLock::new();
static STARTED: LazyLock<Counter> = LazyLock::new(|| {
    metrics::register("selvage_spans_started", "Spans that were started", Counter::default())
});

/// Makes this process record spans, with a `tracer` that keeps all that it is given. Later calls do
/// nothing.
pub fn install(tracer: BoxedTracer, sampling: Sampling) {
    LazyLock::force(&STARTED);
    let _ = TRACER.set((tracer, sampling));
}

/// Whether this process records spans.
pub fn is_on() -> bool {
    TRACER.get().is_some()
}

/// Which of `count` new things to trace, in rising order. Its cost follows how many it picks.
pub fn sample(count: usize) -> impl Iterator<Item = usize> {
    let ratio = TRACER.get().map_or(0.0, |(_, sampling)| sampling.ratio);
    sampling::pick(count, ratio, rand::random)
}

/// One stretch of work in a trace. It ends when it is dropped.
#[derive(Debug)]
pub struct Span {
    context: Context,
    /// None in a process that records nothing, and `context` is then the parent's.
    recording: Option<BoxedSpan>,
}

impl Span {
    /// Begins a trace at `start`, if this process records spans. The caller has done the sampling.
    pub fn root(name: &'static str, start: SystemTime) -> Option<Self> {
        Self::start(SpanBuilder::from_name(name).with_start_time(start), None)
    }

    fn start(builder: SpanBuilder, parent: Option<Context>) -> Option<Self> {
        let (tracer, _) = TRACER.get()?;
        STARTED.inc();
        let parent = parent.map(Context::as_parent).unwrap_or_default();
        let span = builder.start_with_context(tracer, &parent);
        Some(Self { context: Context::of(span.span_context()), recording: Some(span) })
    }

    fn under(parent: Context, builder: SpanBuilder) -> Self {
        Self::start(builder, Some(parent)).unwrap_or(Self { context: parent, recording: None })
    }

    /// What its children need.
    pub fn context(&self) -> Context {
        self.context
    }

    /// Sets an attribute. It must be neither a payload nor a secret.
    pub fn text(&mut self, key: &'static str, text: &str) -> &mut Self {
        if let Some(span) = &mut self.recording {
            span.set_attribute(KeyValue::new(key, cut(text)));
        }
        self
    }

    /// Sets an attribute.
    pub fn number(&mut self, key: &'static str, number: impl TryInto<i64>) -> &mut Self {
        if let Some(span) = &mut self.recording {
            span.set_attribute(KeyValue::new(key, number.try_into().unwrap_or(i64::MAX)));
        }
        self
    }

    /// Points at a span of another trace.
    pub fn link(&mut self, other: Context) -> &mut Self {
        if let Some(span) = &mut self.recording {
            span.add_link(other.remote(), Vec::new());
        }
        self
    }

    /// Marks the work as failed.
    pub fn fail(&mut self, why: impl Display) {
        if let Some(span) = &mut self.recording {
            span.set_status(Status::error(cut(&why.to_string())));
        }
    }
}

fn cut(text: &str) -> String {
    text[..text.floor_char_boundary(TEXT_BYTES_MAX)].into()
}

impl Context {
    /// Begins a span under this one.
    pub fn child(self, name: &'static str) -> Span {
        Span::under(self, SpanBuilder::from_name(name))
    }

    /// As [`Self::child`], for work that began at `start`.
    pub fn child_since(self, name: &'static str, start: SystemTime) -> Span {
        Span::under(self, SpanBuilder::from_name(name).with_start_time(start))
    }

    /// What is logged within this scope carries the trace's id, at any log level.
    pub fn log_scope(self) -> tracing::Span {
        tracing::error_span!("traced", trace_id = %self.trace_id())
    }
}

impl Origin {
    /// Begins the span of a request, if the request is sampled.
    pub fn serve(self, name: &'static str) -> Option<Span> {
        static ALLOWANCE: LazyLock<Allowance> = LazyLock::new(Allowance::new);
        let sampling = TRACER.get().map_or(Sampling::FOLLOWER, |(_, sampling)| *sampling);
        let builder = || SpanBuilder::from_name(name).with_kind(SpanKind::Server);
        match self {
            Self::Nobody => sample(1).next().and_then(|_| Span::start(builder(), None)),
            Self::Caller { context, sampled } => {
                let kept = sampling.keeps(context, sampled)
                    && ALLOWANCE.grants(Instant::now(), sampling.ratio);
                kept.then(|| Span::under(context, builder()))
            }
        }
    }
}

/// The same stretch of work in each trace of a batch. For most batches it is empty.
#[derive(Debug, Default)]
pub struct Spans(Vec<Span>);

impl Spans {
    /// Begins a span under each of `parents`.
    pub fn under(parents: impl IntoIterator<Item = Context>, name: &'static str) -> Self {
        parents.into_iter().map(|parent| parent.child(name)).collect()
    }

    /// What their children need.
    pub fn contexts(&self) -> impl Iterator<Item = Context> {
        self.0.iter().map(Span::context)
    }

    /// Begins a span under each of these.
    pub fn children(&self, name: &'static str) -> Self {
        Self::under(self.contexts(), name)
    }

    /// Sets an attribute on each.
    #[must_use]
    pub fn number(mut self, key: &'static str, number: impl TryInto<i64> + Copy) -> Self {
        self.0.iter_mut().for_each(|span| _ = span.number(key, number));
        self
    }

    /// Marks each as failed.
    pub fn fail(&mut self, why: impl Display) {
        self.0.iter_mut().for_each(|span| span.fail(&why));
    }

    /// The first one's [`Context::log_scope`].
    pub fn log_scope(&self) -> tracing::Span {
        self.contexts().next().map_or_else(tracing::Span::none, Context::log_scope)
    }
}

impl FromIterator<Span> for Spans {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        Self(spans.into_iter().collect())
    }
}

/// One transaction's way through a service: a span for the whole, and under it one for each stage
/// in turn. If it is dropped before [`Trail::finish`], the whole shows as failed.
#[derive(Debug)]
pub struct Trail {
    stage: Span,
    whole: Span,
    finished: bool,
}

impl Trail {
    /// Begins the first stage of `whole`.
    pub fn new(whole: Span, stage: &'static str) -> Self {
        Self { stage: whole.context.child(stage), whole, finished: false }
    }

    /// Ends the current stage and begins the next.
    pub fn enter(&mut self, stage: &'static str) -> &mut Span {
        if let Some(ending) = &mut self.stage.recording {
            ending.end();
        }
        self.stage = self.whole.context.child(stage);
        &mut self.stage
    }

    /// The current stage.
    pub fn stage(&mut self) -> &mut Span {
        &mut self.stage
    }

    /// The span of the whole.
    pub fn whole(&mut self) -> &mut Span {
        &mut self.whole
    }

    /// What the children of the current stage need.
    pub fn context(&self) -> Context {
        self.stage.context
    }

    /// Ends the current stage, and the whole.
    pub fn finish(mut self) {
        self.finished = true;
    }
}

impl Drop for Trail {
    fn drop(&mut self) {
        if !self.finished {
            self.whole.fail("given up unfinished; it starts again from its block");
        }
    }
}
