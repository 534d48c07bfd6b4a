//! Reads of many things at once, for those who follow a chain or check a long list against it.

use std::{ops::Range, time::Duration};

use selvage_proto::common::Block;
use tokio::time::{Instant, timeout_at};

use crate::{Chain, Unavailable, Verdict};

impl Chain {
    /// As [`Self::wait`] for each of `ids`, at the cost of one call to the leader for all.
    pub async fn verdicts(
        &self,
        ids: Vec<String>,
        patience: Duration,
    ) -> Result<Vec<Option<Verdict>>, Unavailable> {
        let (replica, deadline) = (self.replica()?, Instant::now() + patience);
        replica.catch_up(self.patience()).await?;
        let (ledger, mut progress) = (&replica.ledger, replica.ledger.progress());
        let sealed = async {
            for id in &ids {
                while ledger.find_unsealed(id).is_some() && progress.changed().await.is_ok() {}
            }
        };
        ledger.halt.token.run_until_cancelled(timeout_at(deadline, sealed)).await;
        ledger.read(move |ledger| ledger.verdicts(&ids)).await
    }

    /// How many blocks the leader had when this was called, or more.
    pub async fn height(&self) -> Result<u64, Unavailable> {
        let replica = self.replica()?;
        replica.catch_up(self.patience()).await?;
        Ok(replica.ledger.archive.extent().blocks)
    }

    /// The first few of the blocks `numbers`. While the replica is in service, it waits for the
    /// first of them.
    pub async fn blocks(&self, numbers: Range<u64>) -> Result<Vec<Block>, Unavailable> {
        self.arrival(numbers.start).await?;
        self.replica()?.ledger.read(move |ledger| ledger.archive.blocks(numbers)).await
    }

    /// Waits for block `number`, while the replica is in service.
    pub(crate) async fn arrival(&self, number: u64) -> Result<(), Unavailable> {
        let mut progress = self.replica()?.ledger.progress();
        tokio::select! {
            biased;
            Ok(_) = progress.wait_for(|progress| progress.extent.blocks > number) => Ok(()),
            () = self.readiness(false) => Err(Unavailable("the replica is out of service".into())),
        }
    }
}
