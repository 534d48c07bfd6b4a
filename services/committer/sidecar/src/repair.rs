//! Finding damage in the ledger, and replacing a damaged ledger.
//!
//! A ledger can be rebuilt by fetching its blocks again and reading their statuses from the
//! database, unless the chain itself has lost some of them. A damaged ledger is therefore set aside
//! only after an orderer has shown that it has those blocks, and even then nothing is deleted.

use std::{sync::Arc, time::Duration};

use prost::Message;
use selvage_ledger::{BlockNumber, block};
use selvage_task::blocking;
use tokio::time::sleep;

use crate::{
    Blocks, Error,
    ledger::outline::Stored,
    orderer::{probe::Probe, settings::Orderers},
    store::Store,
};

/// The pace of the background check: its read rate, its shortest pause after a block, and its
/// pauses before the first pass and between passes.
const SCRUB_BYTES_PER_SECOND: f64 = 4e6;
const SCRUB_STEP: Duration = Duration::from_millis(2);
const SCRUB_FIRST_PAUSE: Duration = Duration::from_secs(60);
const SCRUB_PAUSE: Duration = Duration::from_secs(24 * 3600);

/// Replaces the damaged ledger with an empty one, once the orderers have confirmed that they can
/// supply its blocks. `committed` is the database's height.
pub(crate) async fn replace(
    store: &Arc<Store>,
    orderers: &Arc<Orderers>,
    committed: u64,
) -> Result<(), Error> {
    let (ledger, height) = (store.ledger(), store.height());
    let first = BlockNumber::after(ledger.inherited_height());
    let last = blocking(move || ledger.read(BlockNumber::last_of(height)?).ok()?.header).await;
    let held = store.raise_announced_height(committed);

    let probe = Probe::new(orderers, store.newest_config().as_ref());
    if let Some(newest) = BlockNumber::last_of(held).filter(|newest| *newest >= first) {
        probe.confirm(newest, None).await?;
        // Check the first block too, because an orderer may have pruned its oldest blocks.
        probe.confirm(first, None).await?;
    }
    if let Some(last) = last {
        probe.confirm(BlockNumber(last.number), Some(block::hash(&last))).await?;
    }
    let store = Arc::clone(store);
    let aside = blocking(move || store.set_aside()).await?;
    tracing::warn!(
        "fetching the ledger again. The damaged one is now in {}, which can be deleted once the \
         height is {held}",
        aside.display()
    );
    Ok(())
}

/// Reads the whole ledger slowly, again and again, so that damage is found while the orderers can
/// still supply the blocks.
pub(crate) async fn scrub(store: &Store) {
    sleep(SCRUB_FIRST_PAUSE).await;
    loop {
        for number in (store.ledger().inherited_height()..store.height()).map(BlockNumber) {
            // A failed read needs no handling here, because the store records any damage that it
            // finds.
            let bytes = match store.stored(number).await {
                Ok(Stored::Whole(block)) => block.encoded_len(),
                Ok(Stored::Pruned(outline)) => outline.encoded_len(),
                Err(_) => break,
            };
            let share = bytes as f64 / SCRUB_BYTES_PER_SECOND;
            sleep(SCRUB_STEP.max(Duration::from_secs_f64(share))).await;
        }
        sleep(SCRUB_PAUSE).await;
    }
}
