//! What the rules know beside the event that they judge.

use selvage_event::View;

/// The state of an event's entity, at the event's place in the chain.
#[derive(Clone, Copy, Debug)]
pub struct Facts<'a> {
    /// The entity's view. For a correction it leaves out the corrected event. It is not read unless
    /// the rules [name the entity](crate::Certifier::names_entity).
    pub entity: &'a View,
    /// If the event is a correction, the stored JSON of the event that it corrects.
    pub corrected: Option<&'a [u8]>,
}
