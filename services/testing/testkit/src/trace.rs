//! Inspects a trace as Jaeger's API returns it.

use std::collections::BTreeSet;

use serde_json::Value;

/// The spans that every committed event has, each with its parent.
const EVENT: [(&str, &str); 27] = [
    ("ordering.admit", "ordering.request"),
    ("ordering.replicate", "ordering.request"),
    ("ordering.journal_sync", "ordering.request"),
    ("ordering.certify", "ordering.request"),
    ("ordering.cut", "ordering.request"),
    ("ordering.sign", "ordering.request"),
    ("ordering.seal", "ordering.request"),
    ("ordering.deliver", "ordering.request"),
    ("sidecar.transaction", "ordering.request"),
    ("sidecar.verify_block", "sidecar.transaction"),
    ("sidecar.relay", "sidecar.transaction"),
    ("sidecar.await_status", "sidecar.transaction"),
    ("sidecar.store", "sidecar.transaction"),
    ("coordinator.transaction", "sidecar.await_status"),
    ("coordinator.channel.received", "coordinator.transaction"),
    ("coordinator.graph", "coordinator.transaction"),
    ("coordinator.channel.free", "coordinator.transaction"),
    ("coordinator.verify", "coordinator.transaction"),
    ("coordinator.channel.verified", "coordinator.transaction"),
    ("coordinator.commit", "coordinator.transaction"),
    ("coordinator.channel.finished", "coordinator.transaction"),
    ("coordinator.channel.statuses", "coordinator.transaction"),
    ("verifier.queue", "coordinator.verify"),
    ("verifier.check", "coordinator.verify"),
    ("vc.queue", "coordinator.commit"),
    ("vc.commit", "coordinator.commit"),
    ("vc.database.commit", "vc.commit"),
];

/// One element of `data` in a response from Jaeger.
#[derive(Debug)]
pub struct Trace(pub Value);

/// One span of a [`Trace`].
#[derive(Clone, Copy, Debug)]
pub struct Span<'a>(&'a Value);

impl Trace {
    /// Returns the spans, ordered by start time.
    pub fn spans(&self) -> Vec<Span<'_>> {
        let mut spans: Vec<_> = items(&self.0["spans"]).map(Span).collect();
        spans.sort_by_key(|span| span.0["startTime"].as_u64());
        spans
    }

    /// Returns the spans called `name`.
    pub fn named(&self, name: &str) -> Vec<Span<'_>> {
        self.spans().into_iter().filter(|span| span.name() == name).collect()
    }

    /// Returns the names of the spans whose parent is not in the trace.
    pub fn orphans(&self) -> Vec<&str> {
        let is_orphan =
            |span: &Span| span.refers("CHILD_OF").is_some() && self.parent(*span).is_none();
        self.spans().into_iter().filter(is_orphan).map(Span::name).collect()
    }

    /// Returns the process that recorded `span`.
    pub fn process(&self, span: Span) -> &Value {
        &self.0["processes"][span.0["processID"].as_str().unwrap()]
    }

    /// Checks that the trace has all spans of an event, from the request to the ledger, and exactly
    /// these `orphans`. Spans arrive one by one, so a check that fails may pass later.
    pub fn follows_an_event(&self, orphans: &[&str]) -> Result<(), String> {
        self.has_the_way_from("ordering.request")?;
        match self.orphans() {
            found if found == orphans => Ok(()),
            found => Err(format!("the orphans are {found:?}")),
        }
    }

    /// Checks that the trace has all of an event's spans below `top`, and that each was recorded by
    /// the service with which its name begins.
    pub fn has_the_way_from(&self, top: &str) -> Result<(), String> {
        let mut found = BTreeSet::new();
        for span in self.spans() {
            let service = format!("selvage-{}", span.name().split('.').next().unwrap());
            assert_eq!(self.process(span)["serviceName"], service, "{span:?}");
            found.extend(self.parent(span).map(|parent| (span.name(), parent.name())));
        }
        let wanted = EVENT.iter().skip_while(|(_, parent)| *parent != top);
        let missing: Vec<_> = wanted.filter(|pair| !found.contains(pair)).collect();
        missing.is_empty().then_some(()).ok_or_else(|| format!("it lacks {missing:?}"))
    }

    fn parent(&self, span: Span) -> Option<Span<'_>> {
        let parent = &span.refers("CHILD_OF")?["spanID"];
        items(&self.0["spans"]).find(|other| other["spanID"] == *parent).map(Span)
    }
}

impl<'a> Span<'a> {
    /// Returns the span's name.
    pub fn name(self) -> &'a str {
        self.0["operationName"].as_str().unwrap()
    }

    /// Returns an attribute, or null if it is missing. A failed span has the attribute `error`.
    pub fn tag(self, key: &str) -> &'a Value {
        items(&self.0["tags"])
            .find(|tag| tag["key"] == key)
            .map_or(&Value::Null, |tag| &tag["value"])
    }

    /// Returns the id of the trace to which the span links.
    pub fn link(self) -> Option<&'a str> {
        self.refers("FOLLOWS_FROM")?["traceID"].as_str()
    }

    fn refers(self, kind: &str) -> Option<&'a Value> {
        items(&self.0["references"]).find(|reference| reference["refType"] == kind)
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}
