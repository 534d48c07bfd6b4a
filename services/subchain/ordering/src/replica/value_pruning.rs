//! The part of an archive round that prunes the replica's erasable values.
//!
//! Values are pruned together with their blocks, or earlier if they alone take more than `keep-bytes`.

use std::{sync::Arc, time::Instant};

use selvage_archive::{Contents, Kind, ValueObjects};
use selvage_task::blocking;

use super::Replica;
use crate::{Error, clock::monotonic_now};

/// A round prunes the values of at most this many objects, so that it does not delay the next copy.
const OBJECTS_MAX: usize = 256;

/// What the earlier rounds have done about values.
#[derive(Default)]
pub(super) struct ValuePruning {
    /// The objects that end by this block are pruned.
    handled: u64,
    /// The block that was last announced as the end of a pruning, and when.
    announced: Option<(u64, Instant)>,
    /// The archive is known to have carried out the erasures in this many blocks.
    purged_height: u64,
}

impl Replica {
    /// Checks `scrubs` random objects of values, and prunes. Returns whether the next round
    /// should start at once, because more is due for pruning.
    pub(super) async fn prune_values(
        &self,
        contents: &Contents,
        scrubs: usize,
        pruning: &mut ValuePruning,
    ) -> Result<bool, Error> {
        let (archive, ledger) = (Arc::clone(contents.archive()), Arc::clone(&self.ledger));
        let erased = ledger.state().values.purge_height;
        if pruning.purged_height < erased {
            // Until the archive has carried an erasure out, reads bring its values into the cache.
            ledger.chain_store.values.forget_archived();
            pruning.purged_height = erased.min(contents.purged_height());
        }
        let excess = blocking(move || {
            ledger.chain_store.values.scrub_archive(scrubs);
            ledger.chain_store.values.excess_end(ledger.setup.config.archive.keep_bytes.0)
        });
        let (excess, store) = (excess.await?, &self.ledger.chain_store);
        let wanted = excess.max(store.outlined().unwrap_or_default());
        let limit = wanted.min(contents.count(Kind::Blocks)).min(self.ledger.state().values.end);
        let limit = self.announce(limit, pruning);
        let start = store.values.unpruned_start();
        if limit <= start.max(pruning.handled) {
            return Ok(false);
        }
        // Only whole objects are pruned, so that the replica has either all values of a lost object, and
        // can write it again, or none.
        let objects = blocking(move || ValueObjects::list(archive.values())).await?;
        let ends = objects.current.iter().map(|object| object.end);
        let ends = Vec::from_iter(ends.filter(|end| (start + 1..=limit).contains(end)));
        if let Some(&end) = ends[..ends.len().min(OBJECTS_MAX)].last() {
            let ledger = Arc::clone(&self.ledger);
            blocking(move || ledger.chain_store.values.read_back(end)).await?;
            let prune = self.write_files(move |it| it.chain_store.values.prune(end));
            prune.await.ok_or(Error::Cancelled)?;
            if store.values.unpruned_start() < end {
                return Ok(false);
            }
        }
        if ends.len() <= OBJECTS_MAX {
            pruning.handled = limit;
        }
        Ok(ends.len() > OBJECTS_MAX)
    }

    /// Returns how far values may be pruned now, if they are due up to `limit`.
    ///
    /// The sealer must find the values that the rules see for each envelope that was left to it. So a
    /// pruning is first announced to the precheck, and waits for the envelopes from before.
    fn announce(&self, limit: u64, pruning: &mut ValuePruning) -> u64 {
        let (setup, state, now) = (&self.ledger.setup, self.ledger.state(), monotonic_now());
        if !setup.rules.need_views(&state) {
            return limit;
        }
        let (values, mut allowed) = (&self.ledger.chain_store.values, 0);
        if let Some((end, at)) = pruning.announced {
            let settled = at + setup.config.archive.interval.0 / 2;
            if now < settled || state.backlog.iter().next().is_some_and(|it| it.since < settled) {
                return 0;
            }
            allowed = end.min(limit);
        }
        values.announce_pruning(limit);
        pruning.announced = Some((limit, now));
        allowed
    }
}
