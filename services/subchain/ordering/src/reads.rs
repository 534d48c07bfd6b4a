//! Reading a chain's blocks, and the history of an entity.

use std::ops::Range;

use selvage_event::{Event, SYSTEM_ENTITY};
use selvage_ledger::{BlockNumber, Hash, Height};
use selvage_proto::common::Block;
use tokio::time::{Instant, timeout_at};

use crate::{Chain, Error, Unavailable, ledger::ReplicaLedger};

impl Chain {
    /// Returns block `number`, if the chain has it.
    pub async fn block(&self, number: BlockNumber) -> Result<Option<Block>, Unavailable> {
        self.seek(move |ledger| ledger.chain_store.block(number)).await
    }

    /// Returns the newest block. It is at least as new as any that a replica had when the call
    /// began.
    pub async fn head(&self) -> Result<Option<Block>, Unavailable> {
        let replica = self.synced_replica().await?;
        let height = replica.ledger.state().head.height;
        self.block(BlockNumber::last_of(height).expect("a chain has block 0")).await
    }

    /// Returns the block with this hash, if the chain has it.
    pub async fn block_by_hash(&self, &hash: &Hash) -> Result<Option<Block>, Unavailable> {
        self.seek(move |ledger| ledger.chain_store.block_by_hash(&hash)).await
    }

    /// Returns the first `limit` ordered events of `entity` that come after the height `after`,
    /// oldest first.
    pub async fn trace(
        &self,
        entity: &str,
        after: Option<Height>,
        limit: usize,
    ) -> Result<Vec<(Height, Event)>, Unavailable> {
        let (replica, entity) = (self.synced_replica().await?, entity.to_owned());
        replica
            .ledger
            .read(move |ledger| ledger.chain_store.trace(&entity, after, limit, false))
            .await
    }

    /// Returns the chain's own events like [`Self::trace`], but never reads the archive. Of those
    /// events, only old anchors are therefore left out.
    pub async fn system_events(
        &self,
        after: Option<Height>,
        limit: usize,
    ) -> Result<Vec<(Height, Event)>, Unavailable> {
        let ledger = &self.synced_replica().await?.ledger;
        ledger.read(move |it| it.chain_store.trace(SYSTEM_ENTITY, after, limit, true)).await
    }

    /// Returns, for each of `ids`, the id of the committed correction of that event, if it has one.
    pub async fn corrected_by(&self, ids: Vec<String>) -> Result<Vec<Option<String>>, Unavailable> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let look = move |ledger: &ReplicaLedger| {
            let height = ledger.state().head.height;
            match ledger.chain_store.corrected_by(&ids, height) {
                Err(Error::ViewsBehind) => Ok(None),
                other => other.map(Some),
            }
        };
        let replica = self.replica()?;
        // An event's final outcome can be read without a leader, so this must not need one either.
        let _ = replica.catch_up(self.setup.tick()).await;
        let deadline = Instant::now() + self.leader_timeout();
        loop {
            if let Some(corrections) = replica.ledger.read(look.clone()).await? {
                return Ok(corrections);
            }
            let built = timeout_at(deadline, replica.ledger.chain_store.views.demand_met()).await;
            built.map_err(|_| replica.ledger.report(Error::ViewsBehind))?;
        }
    }

    /// Runs `look` on this replica. If that finds nothing, catches up with the leader and runs it
    /// again.
    async fn seek<T: Send + 'static>(
        &self,
        look: impl Fn(&ReplicaLedger) -> Result<Option<T>, Error> + Copy + Send + 'static,
    ) -> Result<Option<T>, Unavailable> {
        let replica = self.replica()?;
        if let Some(found) = replica.ledger.read(look).await? {
            return Ok(Some(found));
        }
        replica.catch_up(self.leader_timeout()).await?;
        replica.ledger.read(look).await
    }

    /// Returns the number of blocks. It is at least the number that the leader had when the call
    /// began.
    pub async fn height(&self) -> Result<u64, Unavailable> {
        let replica = self.synced_replica().await?;
        Ok(replica.ledger.chain_store.extent().blocks)
    }

    /// Returns the first few of the blocks `numbers`. If the first does not exist yet, waits for it
    /// while the replica is ready.
    pub async fn blocks(&self, numbers: Range<BlockNumber>) -> Result<Vec<Block>, Unavailable> {
        self.wait_for_block(numbers.start).await?;
        self.replica()?
            .ledger
            .read(move |ledger| ledger.chain_store.blocks(numbers.start.0..numbers.end.0))
            .await
    }

    /// Waits until block `number` exists. Fails if the replica stops being ready first.
    pub(crate) async fn wait_for_block(&self, number: BlockNumber) -> Result<(), Unavailable> {
        let mut progress = self.replica()?.ledger.progress();
        tokio::select! {
            biased;
            Ok(_) = progress.wait_for(|progress| number.is_within(progress.extent.blocks)) => Ok(()),
            () = self.readiness(false) => Err(Unavailable("the replica is out of service".into())),
        }
    }
}
