//! The body of the route that follows the links between entities.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::RawJson;

/// The way in which links are followed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Direction {
    /// To the entities that were made from this one.
    #[default]
    Forward,
    /// To the entities that this one was made from.
    Back,
}

/// One page of an entity's lineage, nearest links first.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LineagePage {
    /// The entity at which the lineage starts.
    pub entity_id: String,
    /// The way in which the links were followed.
    pub direction: Direction,
    /// The links. Several may lead to the same entity.
    pub links: Vec<LineageLink>,
    /// The entities that these links are the first to reach. No entity is on two pages, and the
    /// one at which the lineage starts is on none.
    pub entities: Vec<LineageEntity>,
    /// The `cursor` with which to ask for the next page. It is `None` on the last page.
    pub next_cursor: Option<String>,
    /// Whether this is the last page only because further links are beyond the requested depth.
    pub has_deeper: bool,
    /// How many blocks were searched.
    pub indexed_height: u64,
}

/// Says that the entity `to` was made from the entity `from`, whichever way the link was followed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct LineageLink {
    /// The entity that the event lists in `inputs`.
    pub from: String,
    /// The event's own entity.
    pub to: String,
    /// The event's id.
    pub event_id: String,
    /// The event's type.
    pub event_type: String,
    /// 1 for a link of the entity at which the lineage starts, and 1 more for each step from there.
    pub depth: u64,
}

/// An entity that a lineage reaches, as it is now.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LineageEntity {
    /// The entity's id.
    pub entity_id: String,
    /// The fewest links that lead to the entity.
    pub depth: u64,
    /// The entity's version. It is `None` for an input that has no committed event of its own.
    pub version: Option<u64>,
    /// As in [`EntityState::details`](crate::EntityState::details).
    pub details: Option<RawJson>,
    /// As in [`EntityState::types`](crate::EntityState::types).
    pub types: Option<BTreeMap<String, u64>>,
    /// The entity's last event in the corrected order, as it is stored.
    pub last: Option<RawJson>,
}
