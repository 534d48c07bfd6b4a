//! Traces of work that is processed in batches. Spans are built on `tracing`, and exported through
//! `tracing-opentelemetry`.
//!
//! A batch mixes many traces, so the current span is never used as a parent. Instead, each span is
//! a value that moves along with its transaction, and ends when it is dropped. A transaction that
//! is not sampled has no span, and so costs nothing.
//!
//! The first service that handles a transaction decides whether it is sampled. Later services
//! follow the [`Context`] that is sent along with it. A process that exports no spans passes
//! contexts on unchanged.

mod batch;
mod context;
mod sampling;
mod span;

pub(crate) use self::span::{START_NANOS, TARGET, turn_on};
pub use self::{
    batch::{Spans, StagedSpan},
    context::{Context, Origin},
    sampling::Sampling,
    span::{Span, is_on, root, sample},
};

/// The attribute that holds a transaction's or an event's id.
pub const TX_ID: &str = "selvage.tx.id";
/// The attribute that holds a block's number.
pub const BLOCK: &str = "selvage.block";
/// The attribute that holds the name of an entry's status.
pub const STATUS: &str = "selvage.status";
/// The attribute that holds the number of entries that were processed together.
pub const BATCH_SIZE: &str = "selvage.batch.size";
/// The attribute that numbers the attempts at an operation, from 1.
pub const ATTEMPT: &str = "selvage.attempt";
