//! Applies a caller's limits to events.

use axum::body::Bytes;
use selvage_event::{Content, Event, json::Json};
use selvage_ordering::Chain;
use selvage_serve::api::{Access, Denial, Error};

use crate::error::invalid;

/// Fails with a 403 unless the caller may write `event`. Its `inputs` must be within the caller's
/// entities too, because each adds a link to that entity's lineage.
///
/// The check reads nothing of the chain. Make it before any lookup, so that a 409 or a dry run
/// cannot tell a caller about ids and entities that are not theirs.
pub(crate) fn check_write(access: &Access, event: &Event) -> Result<(), Error> {
    access.check_entity(&event.entity)?;
    access.check(|grants| grants.check_event_id(&event.id))?;
    let limits = access.grants().limits();
    if limits.event_types.is_some() {
        let fields = event.parse().map_err(invalid)?;
        access.check_event_type(fields.get("event_type").and_then(Json::as_str).unwrap_or(""))?;
    }
    if limits.entity_prefixes.is_some() {
        event.inputs().iter().try_for_each(|input| access.check_entity(input))?;
    }
    Ok(())
}

/// Fails with a 403 unless the caller may read every event in `entry`. The events of an atomic group
/// have one sender, but may be about any entities.
pub(crate) fn check_whole_entry(
    access: &Access,
    chain: &Chain,
    entry: &Bytes,
) -> Result<(), Error> {
    access.check(|grants| {
        let is_within = |event: &Event| grants.may_use_entity(&event.entity);
        let is_readable = grants.entity_prefixes().is_none()
            || Content::read(entry, chain.identity().namespace()).events().iter().all(is_within);
        if is_readable { Ok(()) } else { Err(Denial::Group) }
    })
}
