//! Creates the spans of a request that submits events. An event's distributed trace starts here.

use std::time::SystemTime;

use axum::{
    http::HeaderMap,
    response::{IntoResponse, Response},
};
use selvage_ordering::Submission;
use selvage_telemetry::trace::{self, BATCH_SIZE, Origin, Span, TX_ID};

const REQUEST: &str = "ordering.request";
/// How many events of a bulk request are added to the caller's trace. Each adds about thirty spans.
const TRACED_EVENTS_MAX: usize = 20;

/// The spans of a request that submits events.
pub(crate) struct RequestSpans {
    request: Option<Span>,
    /// When the request arrived. It is set only if each of its events is sampled separately.
    sampled_since: Option<SystemTime>,
    events: Vec<Span>,
}

impl RequestSpans {
    /// Starts the span of a request that submits one event, if the request is sampled.
    pub(crate) fn single(headers: &HeaderMap) -> Self {
        Self { request: origin(headers).serve(REQUEST), sampled_since: None, events: Vec::new() }
    }

    /// Starts tracing a bulk request. If the caller sent no trace context, each sampled event gets
    /// a trace of its own.
    pub(crate) fn bulk(headers: &HeaderMap) -> Self {
        match origin(headers) {
            Origin::Untraced => {
                Self { request: None, sampled_since: Some(SystemTime::now()), events: Vec::new() }
            }
            Origin::Caller { .. } => Self::single(headers),
        }
    }

    /// Makes the request's only event continue the request's trace.
    pub(crate) fn trace_event(&mut self, id: &str, submission: &mut Submission) {
        self.request.iter_mut().for_each(|request| attach(request, id, submission));
    }

    /// Creates a span for each submission that is sampled. `ids` holds their events' ids.
    pub(crate) fn trace_bulk<'a>(
        &mut self,
        ids: impl Iterator<Item = &'a String>,
        submissions: &mut [Submission],
    ) {
        let count = submissions.len();
        let spans: Vec<_> = match (&mut self.request, self.sampled_since) {
            (Some(request), _) => {
                let request = request.number(BATCH_SIZE, count).trace_context();
                (0..count.min(TRACED_EVENTS_MAX))
                    .map(|at| (at, request.child("ordering.event")))
                    .collect()
            }
            (None, Some(start)) => trace::sample(count)
                .filter_map(|at| Some((at, trace::root(REQUEST)?.since(start))))
                .collect(),
            (None, None) => return,
        };
        let mut events = ids.zip(submissions).enumerate();
        for (wanted, mut span) in spans {
            if let Some((_, (id, submission))) = events.find(|(at, _)| *at == wanted) {
                attach(&mut span, id, submission);
                self.events.push(span);
            }
        }
    }

    /// Ends the spans, and adds the header `traceresponse`, which tells the client its request's
    /// trace.
    pub(crate) fn finish(mut self, answer: impl IntoResponse) -> Response {
        let mut response = answer.into_response();
        let status = response.status();
        for span in self.request.iter_mut().chain(&mut self.events) {
            span.number("http.response.status_code", status.as_u16());
            if status.is_server_error() {
                span.fail(status);
            }
        }
        if let Some(request) = self.request {
            request.in_scope(|| tracing::debug!("answering a submission with {status}"));
            let context = request.trace_context();
            let header = context.to_string().try_into().expect("it is hex digits and dashes");
            response.headers_mut().insert("traceresponse", header);
        }
        response
    }
}

fn origin(headers: &HeaderMap) -> Origin {
    headers.get("traceparent").and_then(|it| it.to_str().ok()).map_or(Origin::Untraced, Origin::of)
}

/// Labels `span` with the event's id, and makes it the parent of the submission's later spans.
fn attach(span: &mut Span, id: &str, submission: &mut Submission) {
    submission.traceparent = Some(span.text(TX_ID, id).trace_context().to_string());
}
