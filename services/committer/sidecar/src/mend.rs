//! Finding damage in the ledger, and replacing a damaged ledger.
//!
//! Its blocks can be fetched again and their statuses read from the database, unless the chain has
//! lost some of them. So a ledger is set aside only once an orderer has shown that it has them, and
//! even then nothing is deleted.

use std::{sync::Arc, time::Duration};

use prost::Message;
use selvage_ledger::{BlockNumber, block};
use selvage_task::blocking;
use tokio::time::sleep;

use crate::{
    Blocks, Error,
    orderer::{Orderers, Survey},
    store::Store,
};

/// How fast the background check reads, and how long it rests before each pass.
const SCRUB_BYTES_PER_SECOND: f64 = 4e6;
const SCRUB_STEP: Duration = Duration::from_millis(2);
const SCRUB_FIRST_REST: Duration = Duration::from_secs(60);
const SCRUB_REST: Duration = Duration::from_secs(24 * 3600);

/// Replaces the damaged ledger with an empty one. The database has `committed` so many blocks.
pub(crate) async fn replace(
    store: &Arc<Store>,
    orderers: &Orderers,
    committed: u64,
) -> Result<(), Error> {
    let (ledger, height) = (store.ledger(), store.height());
    let first = BlockNumber::after(ledger.inherited_height());
    let last = blocking(move || ledger.read(BlockNumber::last_of(height)?).ok()?.header).await;
    let held = store.promise(committed);

    let survey = Survey::new(orderers, store.newest_config().as_ref());
    if let Some(newest) = BlockNumber::last_of(held).filter(|newest| *newest >= first) {
        survey.confirm(newest, None).await?;
        // An orderer may have dropped its oldest blocks.
        survey.confirm(first, None).await?;
    }
    if let Some(last) = last {
        survey.confirm(BlockNumber(last.number), Some(block::hash(&last))).await?;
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

/// Keeps reading the whole ledger slowly, so that damage is found while the orderers can mend it.
pub(crate) async fn scrub(store: &Store) {
    sleep(SCRUB_FIRST_REST).await;
    loop {
        for number in (store.ledger().inherited_height()..store.height()).map(BlockNumber) {
            // The store takes note of damage.
            let Ok(block) = store.block(number).await else { break };
            let share = block.encoded_len() as f64 / SCRUB_BYTES_PER_SECOND;
            sleep(SCRUB_STEP.max(Duration::from_secs_f64(share))).await;
        }
        sleep(SCRUB_REST).await;
    }
}
