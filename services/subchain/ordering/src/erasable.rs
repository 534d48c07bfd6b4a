//! Reading and searching a chain's erasable values.
//!
//! Each read first catches up with the leader, so that a replica which has missed an erasure never
//! shows the erased values.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use selvage_event::{
    condition::{Condition, MATCHES_MAX, Matches},
    json::Json,
    limits::DEPTH_MAX,
};

use crate::{Chain, Error, Revealer, Unavailable, chain_store::ChainStore, values::name_key};

/// How many blocks a search takes from the index at a time.
const STEP_BLOCKS: usize = 4096;

/// Why the erasable values that match a search cannot be listed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SearchLimit {
    /// There are more than [`MATCHES_MAX`].
    Matches,
    /// Reading the values takes too long.
    Time,
}

impl Chain {
    /// Returns the details that every event must make erasable. This replica's own setting counts
    /// too, so that it holds even before the chain has recorded it.
    pub fn always_erasable(&self) -> Vec<String> {
        let mut names = self.setup.rules.own.erasable().to_vec();
        if let Ok(replica) = self.replica()
            && let Ok(rules) = self.setup.rules.in_force(&replica.ledger.state())
            && rules.certifier.erasable() != names
        {
            names.extend_from_slice(rules.certifier.erasable());
        }
        names
    }

    /// Runs `show` on a thread that may block, with the chain's values as they are now.
    pub async fn reveal<T: Send + 'static>(
        &self,
        show: impl FnOnce(&mut Revealer) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Unavailable> {
        let replica = self.synced_replica().await?;
        replica.ledger.read(move |it| show(&mut Revealer::new(&it.chain_store.values))).await
    }

    /// Returns, for each of `conditions`, the erasable values for which it holds. If `entities` is
    /// not empty, it may leave out the values of other entities. The caller must have caught up
    /// with the leader.
    pub async fn matching_values(
        &self,
        conditions: Vec<Condition>,
        entities: Vec<String>,
        time_limit: Duration,
    ) -> Result<Result<Vec<Matches>, SearchLimit>, Unavailable> {
        let (replica, deadline) = (self.replica()?, Instant::now() + time_limit);
        if replica.ledger.chain_store.values.blocks().is_empty() {
            return Ok(Ok(Vec::new()));
        }
        replica
            .ledger
            .read(move |it| search(&it.chain_store, &conditions, &entities, deadline))
            .await
    }
}

/// Reads the records that have a value of a name in `conditions`. No file indexes the values
/// themselves, because an index would be one more copy to erase. Performs blocking I/O.
fn search(
    store: &ChainStore,
    conditions: &[Condition],
    entities: &[String],
    deadline: Instant,
) -> Result<Result<Vec<Matches>, SearchLimit>, Error> {
    let mut of_entities = BTreeSet::new();
    for entity in entities {
        of_entities.extend(store.blocks_of_entity(entity)?);
    }
    let (mut found, mut count) = (vec![Vec::new(); conditions.len()], 0);
    for name in BTreeSet::from_iter(conditions.iter().map(|it| &it.path[0])) {
        let mut start = 0;
        loop {
            let blocks = match entities {
                [] => store.values.blocks_with(name_key(name), start, STEP_BLOCKS)?,
                _ => of_entities.range(start..).copied().collect(),
            };
            let Some(last) = blocks.last() else { break };
            start = last + 1;
            for block in blocks {
                let values = store.values.record(block)?.values;
                for value in values.iter().filter(|it| it.name == *name && !it.is_signature) {
                    // An erased value has no text, and matches nothing.
                    let text = str::from_utf8(&value.json).ok().filter(|text| !text.is_empty());
                    let Some(Ok(json)) = text.map(|it| Json::parse(it, DEPTH_MAX)) else {
                        continue;
                    };
                    for (condition, keys) in conditions.iter().zip(&mut found) {
                        if condition.path[0] == *name && condition.holds_for(&json) {
                            keys.push(Matches::key(&value.digest));
                            count += 1;
                        }
                    }
                }
                if count > MATCHES_MAX {
                    return Ok(Err(SearchLimit::Matches));
                } else if Instant::now() > deadline {
                    return Ok(Err(SearchLimit::Time));
                }
            }
        }
    }
    Ok(Ok(found.into_iter().map(Matches::new).collect()))
}
