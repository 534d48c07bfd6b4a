//! Parses and formats W3C trace contexts.

use derive_more::Display;
use opentelemetry::trace::{SpanContext, SpanId, TraceFlags, TraceId, TraceState};
use selvage_proto::selvage::v1::TraceContext;

/// Identifies one span of a sampled trace. It displays as a W3C `traceparent`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[display("00-{trace}-{span}-01")]
pub struct Context {
    trace: TraceId,
    span: SpanId,
}

/// The trace that an incoming request belongs to, according to its `traceparent` header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// The request has no `traceparent`, or a malformed one.
    Untraced,
    /// The request is part of its caller's trace.
    Caller {
        /// The caller's span.
        context: Context,
        /// Whether the caller has set the sampled flag.
        sampled: bool,
    },
}

impl Origin {
    /// Parses a `traceparent` header.
    pub fn of(traceparent: &str) -> Self {
        Self::read(traceparent).unwrap_or(Self::Untraced)
    }

    fn read(traceparent: &str) -> Option<Self> {
        let mut fields = traceparent.split('-');
        let mut hex = |digits: usize| {
            let is_digit = |byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
            let field =
                fields.next().filter(|it| it.len() == digits && it.bytes().all(is_digit))?;
            u128::from_str_radix(field, 16).ok()
        };
        let (version, trace, span, flags) = (hex(2)?, hex(32)?, hex(16)?, hex(2)?);
        // Version 0 has exactly four fields, but later versions may add more.
        let fits = version != 0xff && (version > 0 || fields.next().is_none());
        let context = Context { trace: trace.into(), span: (span as u64).into() };
        (fits && trace != 0 && span != 0)
            .then_some(Self::Caller { context, sampled: flags & 1 == 1 })
    }
}

impl Context {
    /// Parses a `traceparent`. Returns `None` if it is malformed or not sampled.
    pub fn parse(traceparent: &str) -> Option<Self> {
        match Origin::of(traceparent) {
            Origin::Caller { context, sampled: true } => Some(context),
            _ => None,
        }
    }

    /// Parses the contexts that were sent along with a batch, and skips malformed ones.
    pub fn parse_all(traces: &[TraceContext]) -> impl Iterator<Item = Self> {
        traces.iter().filter_map(|trace| Self::parse(&trace.traceparent))
    }

    /// Returns the message that carries this context for entry `tx_num` of block `block_num`.
    pub fn of_entry(self, block_num: u64, tx_num: u32) -> TraceContext {
        TraceContext { block_num, tx_num, traceparent: self.to_string() }
    }

    /// Returns the id of the span's trace.
    pub fn trace_id(self) -> TraceId {
        self.trace
    }

    /// Returns `None` for the all-zero context of a span that is not being recorded.
    pub(super) fn of(span: &SpanContext) -> Option<Self> {
        span.is_valid().then(|| Self { trace: span.trace_id(), span: span.span_id() })
    }

    pub(super) fn remote(self) -> SpanContext {
        SpanContext::new(self.trace, self.span, TraceFlags::SAMPLED, true, TraceState::NONE)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SAMPLED: &str = "00-00f7651916cd43dd8448eb211c80319c-00ad6b7169203331-01";

    #[test]
    fn traceparent_is_read_as_the_standard_says() {
        let context = Context::parse(SAMPLED).unwrap();
        assert_eq!(context.to_string(), SAMPLED);
        let flagged = |flags| Origin::of(&SAMPLED.replace("-01", flags));
        assert_eq!(flagged("-03"), Origin::Caller { context, sampled: true });
        assert_eq!(flagged("-02"), Origin::Caller { context, sampled: false });
        assert_eq!(Context::parse(&format!("01{}-more", &SAMPLED[2..])), Some(context));

        for malformed in [
            String::new(),
            SAMPLED.to_uppercase(),
            format!("{SAMPLED}-more"),
            format!("ff{}", &SAMPLED[2..]),
            SAMPLED.replace("-00ad", "-+0ad"),
            SAMPLED.replace("00ad6b7169203331", &"0".repeat(16)),
            SAMPLED.replace("00f7651916cd43dd8448eb211c80319c", &"0".repeat(32)),
            SAMPLED[..54].into(),
        ] {
            assert_eq!(Origin::of(&malformed), Origin::Untraced, "{malformed}");
        }
    }
}
