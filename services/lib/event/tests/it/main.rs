//! Tests that follow an event from a request's text to its envelope and back.

#![allow(clippy::unwrap_used, reason = "only tests run this code")]

mod envelopes;
mod erasable;
mod jws;
mod requests;
mod signatures;
mod views;

use std::time::Duration;

use selvage_event::{Admission, Event, Form, Invalid, RawEvent, Submitter};

fn admit(text: &str, form: Form) -> Result<Event, Invalid> {
    let sent = RawEvent::parse(text)?;
    let request = sent.request(form, "sc")?;
    Ok(request.admit(Admission {
        id: request.id().unwrap_or("generated"),
        time: Duration::from_micros(1_798_218_837_000_042),
        submitter: Submitter { name: Some("erp"), organisation: Some("acme") },
    }))
}

/// Admits a plain request that also has these `fields`, each of which must end with a comma.
fn with(fields: &str) -> Result<Event, Invalid> {
    admit(&format!(r#"{{{fields} "entity_id": "P-1", "event_type": "made"}}"#), Form::Plain)
}

fn text(event: &Event) -> &str {
    str::from_utf8(&event.json).unwrap()
}
