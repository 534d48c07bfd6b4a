//! The event with which a chain puts certification rules in force.

use std::time::Duration;

use bytes::Bytes;
use selvage_event::{Event, json::Style};
use selvage_ledger::BlockNumber;
use selvage_proto::selvage::v1::raft::Rules;

use crate::envelope::id_of;

const ID_PREFIX: &str = "SYSTEM:rules:";

/// Builds the event that puts the rules with this `text` in force from `block` on, at `time` since
/// the Unix epoch.
///
/// # Panics
///
/// If `text` is not a JSON object.
pub fn event(block: BlockNumber, text: &str, time: Duration) -> Event {
    Event::system(&format!("{ID_PREFIX}{block}"), "rules_changed", text, time)
        .expect("the text of rules is a JSON object")
}

/// Returns the rules that an `entry` of `block` puts in force, if it is such an event.
pub fn recorded(entry: &Bytes, block: BlockNumber, namespace: &str) -> Option<Rules> {
    let event = id_of(entry).starts_with(ID_PREFIX).then(|| Event::read(entry, namespace))??;
    let text = event.parse().ok()?.get("details")?.to_vec(Style::AsSent);
    Some(Rules { block: block.0, text: text.into() })
}
