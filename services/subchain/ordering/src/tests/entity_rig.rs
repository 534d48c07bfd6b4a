//! Helpers for tests whose events are real JSON, and whose chains have CEL rules.

use std::time::Duration;

use bytes::Bytes;
use selvage_config::{CelRule, Certification};
use selvage_event::{Form, Group, Request, Submitter};
use selvage_testkit::eventually;
use serde_json::{Value, json};

use super::rig::*;
use crate::{Admission, Chain, Submission, Verdict};

/// Allows one shipping of an entity that has been received.
pub(super) const SHIP_ONCE: &str = "event.event_type != 'shipped' \
    || ('received' in entity.types && !('shipped' in entity.types))";
/// The same rule, written with a loop, which makes it slow.
pub(super) const SLOWLY_SHIP_ONCE: &str = "event.event_type != 'shipped' \
    || ('received' in entity.types && entity.types.all(name, name != 'shipped'))";

/// Returns settings with one rule, whose message is `no`.
pub(super) fn rule(expression: &str) -> Certification {
    let rules = vec![CelRule { expression: expression.into(), message: "no".into() }];
    Certification { rules, ..Certification::default() }
}

/// Starts a single replica whose only rule is `expression`.
pub(super) async fn alone(expression: &str) -> (Node, Chain) {
    let mut node = Node::default();
    node.keep_little_journal();
    node.config.certification = rule(expression);
    let chain = node.up().await;
    (node, chain)
}

/// Gives `nodes` these settings, and no rule in Rust.
pub(super) fn with_rules(nodes: &mut [Node], settings: &Certification) {
    for node in nodes {
        node.hooks.rules.clear();
        node.config.certification = settings.clone();
    }
}

/// Returns the envelope of one request, or of the atomic group of several. A request may have the
/// `organisation` of its sender.
pub(super) fn envelope(requests: &[Value]) -> Bytes {
    let admit = |request: &Value| {
        let mut fields = request.as_object().unwrap().clone();
        let organisation = fields.remove("organisation");
        let organisation = organisation.as_ref().and_then(Value::as_str);
        let text = Value::from(fields).to_string();
        let request = Request::parse(&text, Form::Plain, "test").unwrap();
        let submitter = Submitter { name: organisation, organisation };
        let (id, time) = (request.id().unwrap(), Duration::from_secs(EPOCH));
        request.admit(selvage_event::Admission { id, time, submitter })
    };
    match &Vec::from_iter(requests.iter().map(admit))[..] {
        [only] => wrap(only),
        several => {
            Group::new(several.into()).unwrap().wrap("test", "events", |_| Default::default())
        }
    }
}

/// Returns an event of `entity` and of the type `kind`, which also has the fields in `more`.
pub(super) fn about(id: &str, entity: &str, kind: &str, more: Value) -> Submission {
    let mut request = json!({"event_id": id, "entity_id": entity, "event_type": kind});
    request.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
    envelope(&[request]).into()
}

pub(super) fn plain(id: &str, entity: &str, kind: &str) -> Submission {
    about(id, entity, kind, Value::Null)
}

/// Sends `submissions` as one request, again and again until all of them are acknowledged.
pub(super) async fn deliver(chain: &Chain, submissions: Vec<Submission>) {
    let is_acknowledged = |it: &Admission| matches!(it, Admission::Accepted | Admission::Duplicate);
    let attempt = async || {
        chain.submit_all(submissions.clone()).await.iter().all(is_acknowledged).then_some(())
    };
    eventually("the acknowledgements", attempt).await;
}

/// Waits for the verdict on `id`, and returns its message if it is a rejection.
pub(super) async fn rejection(chain: &Chain, id: &str) -> Option<String> {
    match verdict(chain, id).await {
        Verdict::Rejected(message) => Some(message),
        Verdict::Ordered(_) => None,
        Verdict::Pending => panic!("{id} is still pending"),
    }
}
