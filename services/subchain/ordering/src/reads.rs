//! Reads of many blocks, for those who follow a chain.

use std::ops::Range;

use selvage_ledger::BlockNumber;
use selvage_proto::common::Block;

use crate::{Chain, Unavailable};

impl Chain {
    /// How many blocks the leader had when this was called, or more.
    pub async fn height(&self) -> Result<u64, Unavailable> {
        let replica = self.replica()?;
        replica.catch_up(self.patience()).await?;
        Ok(replica.ledger.archive.extent().blocks)
    }

    /// The first few of the blocks `numbers`. While the replica is in service, it waits for the
    /// first of them.
    pub async fn blocks(&self, numbers: Range<BlockNumber>) -> Result<Vec<Block>, Unavailable> {
        self.arrival(numbers.start).await?;
        self.replica()?
            .ledger
            .read(move |ledger| ledger.archive.blocks(numbers.start.0..numbers.end.0))
            .await
    }

    /// Waits for block `number`, while the replica is in service.
    pub(crate) async fn arrival(&self, number: BlockNumber) -> Result<(), Unavailable> {
        let mut progress = self.replica()?.ledger.progress();
        tokio::select! {
            biased;
            Ok(_) = progress.wait_for(|progress| number.is_within(progress.extent.blocks)) => Ok(()),
            () = self.readiness(false) => Err(Unavailable("the replica is out of service".into())),
        }
    }
}
