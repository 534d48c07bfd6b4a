//! Groups of spans: one span for each sampled transaction of a batch, or one for each stage of a
//! transaction.

use std::fmt::Display;

use super::{Context, Span};

/// One span for each sampled transaction in a batch, all measuring the same step. Most batches have
/// no sampled transaction, so it is usually empty.
#[derive(Debug, Default)]
pub struct Spans(Vec<Span>);

impl Spans {
    /// Starts a child span under each of `parents`.
    pub fn under(parents: impl IntoIterator<Item = Context>, name: &'static str) -> Self {
        parents.into_iter().map(|parent| parent.child(name)).collect()
    }

    /// Returns the spans' contexts, to use as the parents of further spans.
    pub fn contexts(&self) -> impl Iterator<Item = Context> {
        self.0.iter().map(Span::trace_context)
    }

    /// Starts a child span under each of these spans.
    pub fn children(&self, name: &'static str) -> Self {
        Self::under(self.contexts(), name)
    }

    /// Sets a numeric attribute on each span.
    #[must_use]
    pub fn number(self, key: &'static str, number: impl TryInto<i64> + Copy) -> Self {
        self.0.iter().for_each(|span| _ = span.number(key, number));
        self
    }

    /// Marks each span as failed.
    pub fn fail(&self, why: impl Display) {
        self.0.iter().for_each(|span| span.fail(&why));
    }

    /// Returns the first span, or a disabled one. Lines logged within it carry its trace id.
    pub fn first(&self) -> tracing::Span {
        self.0.first().map_or_else(tracing::Span::none, |span| tracing::Span::clone(span))
    }
}

impl FromIterator<Span> for Spans {
    fn from_iter<I: IntoIterator<Item = Span>>(spans: I) -> Self {
        Self(spans.into_iter().collect())
    }
}

/// The spans of one transaction in one service: a span for its whole time there, and a child span
/// for the current stage. If this is dropped before [`StagedSpan::finish`], the whole span is marked as
/// failed.
#[derive(Debug)]
pub struct StagedSpan {
    stage: Span,
    whole: Span,
    finished: bool,
}

impl StagedSpan {
    /// Starts the first stage, as a child of `whole`.
    pub fn new(whole: Span, stage: &'static str) -> Self {
        Self { stage: whole.trace_context().child(stage), whole, finished: false }
    }

    /// Ends the current stage, and starts the next.
    pub fn enter(&mut self, stage: &'static str) -> &Span {
        // The old stage must end before the new one begins.
        self.stage.end();
        self.stage = self.whole.trace_context().child(stage);
        &self.stage
    }

    /// Returns the span of the current stage.
    pub fn stage(&self) -> &Span {
        &self.stage
    }

    /// Returns the span that covers all stages.
    pub fn whole(&self) -> &Span {
        &self.whole
    }

    /// Returns the context of the current stage, to use as the parent of further spans.
    pub fn context(&self) -> Context {
        self.stage.trace_context()
    }

    /// Ends the current stage and the whole span successfully.
    pub fn finish(mut self) {
        self.finished = true;
    }
}

impl Drop for StagedSpan {
    fn drop(&mut self) {
        if !self.finished {
            self.whole.fail("abandoned before it finished; it will be retried from its block");
        }
    }
}
