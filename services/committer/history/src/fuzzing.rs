//! Lets the fuzzer parse query strings without a running service.

use selvage_serve::api::{Error, Query};

use crate::parameters::{AsOf, Lineage, Rights, Search, Summary};

/// The parts of a parsed search that the fuzzer checks.
pub struct Parsed {
    /// The most events in the page.
    pub limit: usize,
    /// The cursor, as the service would write it.
    pub cursor: Option<String>,
    /// The prefixes of the entities that the search may return. `None` allows all.
    pub entity_prefixes: Option<Vec<String>>,
}

/// Parses a search by a client that may read only the entities with `prefixes`, and plans its lookups.
pub fn search(
    query: &Query,
    pairs: &[(String, String)],
    prefixes: &[String],
) -> Result<Parsed, Error> {
    let rights = Rights { party: None, entity_prefixes: Some(prefixes.into()) };
    let Search { filter, limit, cursor, .. } = Search::parse(query, pairs, &rights)?;
    let _ = (filter.lookups(), filter.prefix_keys());
    let cursor = cursor.map(|cursor| cursor.to_string());
    Ok(Parsed { limit, cursor, entity_prefixes: filter.entity_prefixes })
}

/// Returns the errors that a query string causes on the routes for summaries, lineages and entities.
pub fn other_errors(query: &Query, pairs: &[(String, String)]) -> Vec<Error> {
    let rights = Rights { party: None, entity_prefixes: None };
    let errors = [
        Summary::parse(query, pairs, &rights).err(),
        Lineage::parse("entity".into(), query, &rights).err(),
        AsOf::parse(query).err(),
    ];
    errors.into_iter().flatten().collect()
}
