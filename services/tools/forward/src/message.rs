//! Turns an event into a CloudEvent in the structured JSON format.
//!
//! The structured format puts every attribute in the body. The signature therefore covers them all,
//! and no text of a user's reaches a header.

use jiff::Timestamp;
use serde::Serialize;
use serde_json::value::RawValue;
use sha2::{Digest, Sha256};

use crate::event::Event;

pub(crate) const CONTENT_TYPE: &str = "application/cloudevents+json; charset=utf-8";

/// The parts of a delivery that are the same in every attempt.
pub(crate) struct Message {
    /// The CloudEvent's `id`, which is also the header `webhook-id`.
    pub(crate) id: String,
    pub(crate) body: Vec<u8>,
}

#[derive(Serialize)]
struct CloudEvent<'a> {
    specversion: &'static str,
    id: &'a str,
    source: String,
    r#type: String,
    subject: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<String>,
    eventtype: String,
    cursor: &'a str,
    datacontenttype: &'static str,
    data: &'a RawValue,
}

impl Message {
    /// Builds the message for `event`, which the feed has sent as `data` with that cursor.
    pub(crate) fn new(event: &Event, data: &RawValue, cursor: &str) -> Self {
        // The event's own id will not do: a user chooses it, and it may contain the full stop that
        // separates the signed parts. The cursor names a block by its hash, so an event that takes
        // the place of another after a restore gets a new id.
        let digest = Sha256::digest(format!("{} {cursor} {}", event.chain, event.event_id));
        let id = format!("evt_{}", hex::encode(&digest[..16]));
        let time = Timestamp::from_microsecond((event.timestamp * 1e6).round() as i64);
        let body = serde_json::to_vec(&CloudEvent {
            specversion: "1.0",
            id: &id,
            source: format!("/selvage/chains/{}", event.chain),
            r#type: format!("dev.selvage.event.{}", event.status),
            subject: attribute(&event.entity_id),
            time: time.ok().filter(|time| *time >= Timestamp::UNIX_EPOCH).map(|it| it.to_string()),
            eventtype: attribute(&event.event_type),
            cursor,
            datacontenttype: "application/json",
            data,
        });
        Self { id, body: body.expect("strings and JSON text always serialise") }
    }
}

/// Replaces the characters that CloudEvents forbids in an attribute, which are the control
/// characters and Unicode's noncharacters.
fn attribute(text: &str) -> String {
    let is_noncharacter =
        |c: char| matches!(c, '\u{FDD0}'..='\u{FDEF}') || u32::from(c) & 0xFFFE == 0xFFFE;
    text.replace(|c: char| c.is_control() || is_noncharacter(c), "\u{FFFD}")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_attribute_loses_only_the_characters_that_cloudevents_forbids() {
        assert_eq!(attribute("a\r\n\0\u{7F}\u{9F}\u{FDD0}\u{FFFE}\u{10FFFF}b"), "a��������b");
        let allowed = "Kho lạnh 50% \"a\"\\.\u{A0}\u{FDF0}\u{10FFFD}📦";
        assert_eq!(attribute(allowed), allowed);
    }
}
