//! Reading the ids of an atomic group's events from a stored envelope, which may be redacted.

use bytes::Bytes;
use selvage_event::GROUP_ID_PREFIX;

use crate::{envelope::id_of, rejection};

/// Returns the ids of the events in `entry` if it is an atomic group, and none otherwise. The
/// group takes these ids in addition to its own.
pub fn member_ids(entry: &Bytes) -> Vec<String> {
    if !id_of(entry).starts_with(GROUP_ID_PREFIX) {
        return Vec::new();
    }
    rejection::decode_redacted(entry)
        .map_or_else(|| selvage_event::member_ids(entry), |kept| kept.member_ids)
}

/// Returns whether `id` is the id of `entry`, or of one of its events.
pub fn has_id(entry: &Bytes, id: &str) -> bool {
    id_of(entry) == id || member_ids(entry).iter().any(|member| member == id)
}

/// Returns how many events `entry` counts as: the size of an atomic group, and otherwise 1.
pub fn event_count(entry: &Bytes) -> usize {
    member_ids(entry).len().max(1)
}
