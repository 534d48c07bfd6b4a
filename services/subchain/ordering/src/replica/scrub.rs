//! The background scrub, which reads a replica's files to find damage before they are needed.
//!
//! A damaged block or rejection is left to the [repair task](super::repair), and a damaged index
//! makes the replica restart and rebuild it. Damage to the journal is repaired here, from memory,
//! which works even for a chain's only replica.

use std::{convert::Infallible, future::pending, ops::Range, sync::Arc, time::Duration};

use selvage_proto::selvage::v1::raft as pb;
use selvage_storage as storage;
use selvage_task::blocking;
use selvage_telemetry::Causes;
use tokio::time::sleep;

use super::Replica;
use crate::{
    chain_store::StoreKind,
    founding,
    raft::{Journal, Machine},
};

/// The pause before each step. A step reads about 256 KiB, which makes about 4 MiB a second.
const STEP_PAUSE: Duration = Duration::from_millis(60);
const STEP_BYTES: usize = 256 << 10;
/// For pacing, each journal entry counts as at least this many bytes.
const ENTRY_BYTES_MIN: usize = 1 << 10;
/// The pause between two complete scrubs.
const INTERVAL: Duration = Duration::from_secs(6 * 3600);

impl Replica {
    /// Reads all blocks and rejections and samples the index, after the start and then periodically.
    pub(super) async fn scrub_chain_store(&self) -> Infallible {
        loop {
            let extent = self.ledger.chain_store.extent();
            for (store, end) in
                [(StoreKind::Blocks, extent.blocks), (StoreKind::Rejections, extent.rejections)]
            {
                // The start is random, so that a replica that restarts often still covers everything.
                let start = rand::random_range(0..=end);
                for mut numbers in [start..end, 0..start] {
                    while !numbers.is_empty() {
                        sleep(STEP_PAUSE).await;
                        match self.ledger.read(move |it| it.chain_store.scrub(store, numbers)).await
                        {
                            Ok(rest) => numbers = rest,
                            // The replica is restarting to rebuild its index.
                            Err(_) => return pending().await,
                        }
                    }
                }
            }
            sleep(INTERVAL).await;
        }
    }

    /// Reads the journal's files after the start and then periodically, and repairs any damage.
    pub(super) async fn scrub_journal(&self) -> Infallible {
        let setup = &self.ledger.setup;
        loop {
            let damage = self.check_journal().await.err().map(|error| Causes(&error).to_string());
            let before = std::mem::replace(&mut *self.journal_damage.lock(), damage.clone());
            if let Some(damage) = damage {
                if before.is_none() {
                    tracing::error!(
                        chain = setup.name,
                        "{damage}. Rewriting the journal from memory"
                    );
                }
                self.rewrite_journal().await;
                sleep(setup.tick()).await;
                continue;
            }
            if before.is_some() {
                tracing::info!(chain = setup.name, "the journal is repaired");
                setup.metrics.repairs.inc();
            }
            sleep(INTERVAL).await;
        }
    }

    /// Reads every entry, and then the snapshot, the vote, the replica's id and the volume's record.
    async fn check_journal(&self) -> storage::Result<()> {
        let journal = self.journal.clone();
        let mut indexes = blocking(move || journal.log().read().reader().numbers()).await;
        while !indexes.is_empty() {
            sleep(STEP_PAUSE).await;
            let journal = self.journal.clone();
            indexes = blocking(move || read_entries(&journal, indexes)).await?;
        }
        let (setup, journal) = (Arc::clone(&self.ledger.setup), self.journal.clone());
        let volume = Arc::clone(&self.volume);
        blocking(move || {
            Machine::check_snapshot(&Journal::directory(&setup), &journal)?;
            journal.check_bounds()?;
            founding::check_record(&setup)?;
            volume.check_file()
        })
        .await
    }

    /// Replaces the segments with a new snapshot, and rewrites the other files from memory.
    async fn rewrite_journal(&self) {
        {
            let _deciding = self.founding.lock().await;
            let record = pb::Replica { id: self.id, founder: self.peers.founder() };
            let volume = Arc::clone(&self.volume);
            self.write_files(move |it| {
                founding::save(&it.setup, record).and_then(|_| volume.rewrite_file())
            })
            .await;
        }
        self.purge_whole_journal().await;
        self.journal.rewrite_bounds();
    }
}

/// Reads the first few entries of `indexes`, and returns the remaining indexes. An entry that has
/// been purged in the meantime is skipped. Performs blocking I/O.
fn read_entries(journal: &Journal, mut indexes: Range<u64>) -> storage::Result<Range<u64>> {
    let mut bytes = 0;
    while bytes < STEP_BYTES
        && let Some(index) = indexes.next()
    {
        let entry = journal.log().read().reader().read(index)?;
        bytes += entry.map_or(0, |entry| entry.len()).max(ENTRY_BYTES_MIN);
    }
    Ok(indexes)
}
