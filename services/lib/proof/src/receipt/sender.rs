//! Checks the signature of an event's sender again, without trusting the chain that accepted it.
//!
//! The request is rebuilt from the stored event, verified as a server would verify it, and admitted
//! again. The stored event must equal the result, apart from the fields that a server adds.

use std::time::Duration;

use selvage_event::{
    Admission, Event, Form, RawEvent, Scheme, Signer, erasable,
    json::{Json, Style},
    jws::SIGNED_TEXT,
};

use super::equality::are_equal;

/// The fields that a server adds or changes, so that no signature holds for them.
const ADDED: [&str; 6] = [
    erasable::FIELD,
    "submitted_by",
    "organisation",
    Scheme::FIELD,
    "cross_chain",
    Event::GROUP_FIELD,
];

/// What an event's own signature shows.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Sender {
    /// The event has no signature.
    Unsigned,
    /// The signature is valid for the event as it is stored.
    Signed {
        /// The sender's public key.
        key: Signer,
        /// The scheme, which says how much of the event the signature covers.
        scheme: Scheme,
        /// The name of the chain that the sender signed the event for, if it named one.
        chain: Option<String>,
    },
    /// The signature cannot be checked, because it or a value that it covers was erased or withheld.
    Erased,
    /// The event names a sender who did not sign it as it is stored.
    Forged,
}

impl Sender {
    /// Checks `event`, whose JSON is `stored`. `is_whole` says whether it has all its erasable values.
    pub(super) fn of(event: &Event, stored: &Json, is_whole: bool) -> Self {
        let is_null = |field| stored.get(field).is_none_or(|value| *value == Json::Null);
        match is_null("sender") && is_null("signature") {
            true => Self::Unsigned,
            false if !is_whole => Self::Erased,
            false => verify(event, stored).unwrap_or(Self::Forged),
        }
    }
}

fn verify(event: &Event, stored: &Json) -> Option<Sender> {
    let (scheme, text) = (Scheme::of(stored)?, |field| stored.get(field).and_then(Json::as_str));
    let (mut members, copied): (_, &[&str]) = match (scheme, stored.get("signature_content")) {
        (Scheme::Jws, _) => (Vec::new(), &[SIGNED_TEXT, "signature"]),
        (_, Some(Json::Object(content))) => (content.clone(), &["sender", "signature"]),
        _ => (Vec::new(), &["entity_id", "event_type", "details", "sender", "signature"]),
    };
    members
        .extend(copied.iter().filter_map(|&name| Some((name.into(), stored.get(name)?.clone()))));
    let body = String::from_utf8(Json::Object(members).to_vec(Style::AsSent)).ok()?;
    let (sent, chain) = (RawEvent::parse(&body).ok()?, text("chain_id"));
    let request = sent.request_or_retry(Form::Plain, chain.unwrap_or_default()).ok()?;
    let is_named = text(Scheme::FIELD).is_none_or(|name| name == scheme.name());
    let key = request.signer().filter(|_| is_named && request.scheme() == Some(scheme))?.clone();
    if !scheme.covers_event() {
        return Some(Sender::Signed { key, scheme, chain: None });
    }
    let id = request.id().unwrap_or(&event.id);
    let signed =
        request.admit(Admission { id, time: Duration::ZERO, submitter: Default::default() });
    is_stored_as(&signed, event, stored)?.then(|| Sender::Signed {
        key,
        scheme,
        chain: chain.map(Into::into),
    })
}

/// Returns whether the `signed` event has the same content and effect as the stored one.
fn is_stored_as(signed: &Event, event: &Event, stored: &Json) -> Option<bool> {
    let json = signed.parse().ok()?;
    let (Json::Object(ours), Json::Object(theirs)) = (&json, stored) else { return None };
    let is_added =
        |name| ADDED.contains(&name) || (name == "timestamp" && signed.signed_at.is_none());
    let is_equal =
        |name| json.get(name).zip(stored.get(name)).is_some_and(|(a, b)| are_equal(a, b));
    Some(
        ours.iter().chain(theirs).all(|(name, _)| is_added(&**name) || is_equal(&**name))
            && (&signed.id, &signed.entity, signed.expected, &signed.correction)
                == (&event.id, &event.entity, event.expected, &event.correction),
    )
}
