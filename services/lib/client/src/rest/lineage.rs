//! The route that follows the links between entities.

use reqwest::Method;

use super::{Chain, Direction, Error, LineagePage, client::json};

/// Selects one page of a lineage. The default is the nearest 100 links forward, at any depth.
#[derive(Clone, Debug, Default)]
pub struct LineageQuery {
    /// The way in which to follow the links.
    pub direction: Direction,
    /// The most links to follow in a row.
    pub depth: Option<u64>,
    /// The most links in the page, up to 1,000.
    pub limit: Option<u64>,
    /// The previous page's `next_cursor`.
    pub cursor: Option<String>,
}

impl Chain {
    /// Returns one page of the entities that were made from an entity, or that it was made from. It
    /// fails with 404 if the entity has no committed event and is no event's input.
    pub async fn lineage(
        &self,
        entity_id: &str,
        query: &LineageQuery,
    ) -> Result<LineagePage, Error> {
        let request = self.request(Method::GET, &["entities", entity_id, "lineage"]);
        let request = request.query(&[("direction", query.direction)]);
        let request = request.query(&[("depth", query.depth), ("limit", query.limit)]);
        json(request.query(&[("cursor", &query.cursor)])).await
    }
}
