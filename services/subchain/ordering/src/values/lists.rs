//! The distinct lists of erasable details that a chain's events have had. An import needs them to
//! recognise its rows, whose ids leave out the erasable values.
//!
//! The index finds the block in which each list first appeared. An atomic group counts as one event,
//! whose list has the erasable details of all its members.

use std::collections::{BTreeMap, BTreeSet};

use selvage_event::erasable::name_hash;
use selvage_proto::selvage::v1::Values;
use sha2::{Digest, Sha256};

use super::{Files, ValueStore, outline::outlines, record::digest_key};
use crate::{Chain, Error, Party, Unavailable};

/// The key of the blocks that have a list which no earlier block has.
const FIRST_USES: u64 = u64::from_le_bytes(*b"newlists");
/// The most lists that are reported, and the most names in all of them together.
const LISTS_MAX: usize = 1000;
const NAMES_MAX: usize = 100_000;

type List = BTreeSet<String>;

impl Chain {
    /// Returns each list of erasable details that an accepted event has had, with the [`name_hash`]
    /// of each name. Returns `None` if there are too many.
    pub async fn erasable_lists(&self) -> Result<Option<BTreeSet<List>>, Unavailable> {
        let replica = self.synced_replica().await?;
        let read = replica.ledger.read(|ledger| {
            // Values are stored before their envelope leaves the backlog, so the backlog is read first.
            let backlog = Vec::from_iter(ledger.state().backlog.iter().cloned());
            let pending = backlog.iter().filter_map(|it| it.admitted.values.as_ref());
            ledger.chain_store.values.lists_with(pending.flat_map(|it| lists(it)).collect())
        });
        read.await
    }

    /// Returns the lists of the accepted events of `party` that are not yet in a block.
    pub async fn pending_erasable_lists(
        &self,
        party: Option<Party>,
    ) -> Result<BTreeSet<List>, Unavailable> {
        let replica = self.synced_replica().await?;
        let read = replica.ledger.read(move |ledger| {
            let backlog = Vec::from_iter(ledger.state().backlog.iter().cloned());
            let own = backlog.iter().filter_map(|it| {
                let values = it.admitted.values.as_ref()?;
                (ledger.setup.party_of(&it.admitted.envelope) == party).then(|| lists(values))
            });
            Ok(own.flatten().collect())
        });
        read.await
    }
}

impl ValueStore {
    /// Adds the stored events' lists to `found`. Returns `None` if that makes too many.
    fn lists_with(&self, mut found: BTreeSet<List>) -> Result<Option<BTreeSet<List>>, Error> {
        let fits = |found: &BTreeSet<List>| {
            found.len() <= LISTS_MAX && found.iter().map(List::len).sum::<usize>() <= NAMES_MAX
        };
        let mut start = 0;
        while fits(&found) {
            let Some(&block) = self.blocks_with(FIRST_USES, start, 1)?.first() else {
                return Ok(Some(found));
            };
            found.extend(lists(&self.record(block)?));
            start = block + 1;
        }
        Ok(None)
    }
}

impl Files {
    /// Indexes the lists of `record` that are new.
    pub(super) fn index_lists(&self, record: &Values) {
        for list in lists(record) {
            let hash = list.iter().fold(Sha256::new_with_prefix([0xff]), Digest::chain_update);
            let key = digest_key(&hash.finalize());
            // If the index cannot be read, naming one more block does no harm.
            if self.index.values(key, 0, 1).unwrap_or_default().is_empty() {
                self.index.insert(&[(key, record.block), (FIRST_USES, record.block)]);
            }
        }
    }
}

/// Returns the distinct lists of the entries in `record`.
fn lists(record: &Values) -> Vec<List> {
    let whole = record.values.iter().map(|it| (it.entry, &*it.name, it.is_signature));
    let pruned = outlines(record).map(|it| (it.entry, it.name, it.is_signature));
    let mut entries = BTreeMap::<u32, BTreeSet<&str>>::new();
    for (entry, name, _) in whole.chain(pruned).filter(|(.., is_signature)| !is_signature) {
        entries.entry(entry).or_default().insert(name);
    }
    let distinct = BTreeSet::from_iter(entries.into_values());
    distinct.into_iter().map(|names| names.into_iter().map(name_hash).collect()).collect()
}
