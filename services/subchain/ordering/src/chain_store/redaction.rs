//! Migrating stored rejections from format level 1, where they held the event's text.

use bytes::Bytes;
use prost::Message;
use selvage_core::rejection::redact;
use selvage_proto::selvage::v1::raft::Rejection;

/// The beginnings of the CEL errors that may quote the event, separated by `|`. Release 0.1.0
/// appended them, in brackets, to a rule's message.
const QUOTING_ERRORS: &str = "No such key|Invalid argument type|Method '|Unable to use value|\
    Unsupported binary|Cannot use value|Error executing function|Division by zero|Remainder by zero|\
    Overflow from|Index out of bounds|Failed with repeated key|\
    String(|Bytes(|Int(|UInt(|Float(|List(|Map(|Timestamp(";

/// Returns the redacted form of a stored rejection, or `None` if it is already redacted.
///
/// `record` is `None` if it is damaged. A damaged record may hold text too, so it is replaced with
/// an empty rejection, which frees its id.
pub(crate) fn redact_record(record: Option<&Bytes>, namespace: &str) -> Option<Vec<u8>> {
    let Some(mut whole) = record.and_then(|record| Rejection::decode(record.clone()).ok()) else {
        tracing::warn!("a stored rejection is damaged; dropping it, which frees its event's id");
        return Some(Vec::new());
    };
    let envelope = redact(&whole.envelope, namespace);
    if whole.envelope.is_empty() || envelope == whole.envelope {
        return None;
    }
    let quotes =
        QUOTING_ERRORS.split('|').filter_map(|error| whole.reason.find(&format!(" ({error}")));
    whole.reason.truncate(quotes.min().unwrap_or(whole.reason.len()));
    Some(Rejection { envelope, ..whole }.encode_to_vec())
}
