//! Reading and searching a chain's erasable values.
//!
//! Each read first catches up with the leader, so that a replica which has missed an erasure never
//! shows the erased values.

use std::collections::BTreeSet;

use crate::{Chain, Error, Revealer, Unavailable, ValueMatches, ValueSearch};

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

    /// Finds the erasable values that meet the conditions of `search`. Returns `None` if none of them
    /// names a detail that has been erasable. The caller must have caught up with the leader.
    pub async fn matching_values(
        &self,
        search: ValueSearch,
    ) -> Result<Option<ValueMatches>, Unavailable> {
        let replica = self.replica()?;
        if replica.ledger.chain_store.values.blocks().is_empty() {
            return Ok(None);
        }
        let found = replica.ledger.read(move |it| {
            it.chain_store.values.search(&search, || {
                let mut blocks = BTreeSet::new();
                for entity in &search.entities {
                    blocks.extend(it.chain_store.blocks_of_entity(entity)?);
                }
                Ok((!search.entities.is_empty()).then_some(blocks))
            })
        });
        found.await
    }
}
