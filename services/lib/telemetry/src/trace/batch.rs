//! Groups of spans that the services of a pipeline keep together.

use std::fmt::Display;

use super::{Context, Span, SpanExt};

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
        self.0.iter().map(Span::trace_context)
    }

    /// Begins a span under each of these.
    pub fn children(&self, name: &'static str) -> Self {
        Self::under(self.contexts(), name)
    }

    /// Sets an attribute on each.
    #[must_use]
    pub fn number(self, key: &'static str, number: impl TryInto<i64> + Copy) -> Self {
        self.0.iter().for_each(|span| _ = span.number(key, number));
        self
    }

    /// Marks each as failed.
    pub fn fail(&self, why: impl Display) {
        self.0.iter().for_each(|span| span.fail(&why));
    }

    /// The first span. Lines that are logged within it carry its trace's id.
    pub fn first(&self) -> Span {
        self.0.first().cloned().unwrap_or_else(Span::none)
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
        Self { stage: whole.trace_context().child(stage), whole, finished: false }
    }

    /// Ends the current stage and begins the next.
    pub fn enter(&mut self, stage: &'static str) -> &Span {
        // The old stage must end before the new one begins.
        self.stage = Span::none();
        self.stage = self.whole.trace_context().child(stage);
        &self.stage
    }

    /// The current stage.
    pub fn stage(&self) -> &Span {
        &self.stage
    }

    /// The span of the whole.
    pub fn whole(&self) -> &Span {
        &self.whole
    }

    /// What the children of the current stage need.
    pub fn context(&self) -> Context {
        self.stage.trace_context()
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
