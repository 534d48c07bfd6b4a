//! Deciding whether the sender of a correction may replace or withdraw the event that it names.

use selvage_event::{Event, Original};

use crate::error::Rejection;

/// The events that an API key may write. An empty list sets no limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct WriteLimits<'a> {
    /// The types that its events may have.
    pub event_types: &'a [String],
    /// The prefixes of the ids that its events may have.
    pub event_id_prefixes: &'a [String],
    /// The prefixes of the entities that its events may list as inputs.
    pub entity_prefixes: &'a [String],
}

/// Checks that the sender of `correction` could have written the event that is stored as `original`,
/// and that this event can be corrected at all.
pub(crate) fn check(
    correction: &Event,
    original: &[u8],
    limits: WriteLimits,
    allows_other_organisations: bool,
) -> Result<(), Rejection> {
    let original = Original::parse(original).map_err(Rejection::Malformed)?;
    let id = correction.correction.as_ref().map_or("", |it| &it.corrects);
    let types = limits.event_types;
    if original.is_cross_chain() {
        // The other chain would keep its event, so the transaction would no longer be atomic.
        Err(Rejection::CrossChain)
    } else if !types.is_empty() && !types.iter().any(|it| it == original.event_type()) {
        Err(Rejection::BeyondLimits("type"))
    } else if !is_within(id, limits.event_id_prefixes) {
        Err(Rejection::BeyondLimits("id"))
    } else if !original.inputs().all(|input| is_within(input, limits.entity_prefixes)) {
        Err(Rejection::BeyondLimits("inputs"))
    } else if !allows_other_organisations && !original.owner().is_same_party(&correction.owner()) {
        Err(Rejection::OtherOrganisation)
    } else {
        Ok(())
    }
}

fn is_within(name: &str, prefixes: &[String]) -> bool {
    prefixes.is_empty() || prefixes.iter().any(|prefix| name.starts_with(prefix))
}
