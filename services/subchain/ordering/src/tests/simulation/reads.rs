//! Reading blocks, following the feed and searching, and checking the results against the final
//! chain.

use std::time::Duration;

use parking_lot::Mutex;
use selvage_core::{Head, id_of};
use selvage_event::Content;
use selvage_ledger::{BlockNumber, Height, block, stamp::correction_id};
use selvage_proto::common::Block;
use tokio::time::timeout;

use super::{
    calls::timed,
    history::entries,
    report::{count, fail},
    violation::Violation,
};
use crate::{Chain, stamp, tests::eras::first_invalid};

#[derive(Default)]
pub(super) struct Reads {
    /// Every block that a client has seen.
    blocks: Mutex<Vec<Block>>,
    searches: Mutex<Vec<Search>>,
}

/// One page of an entity's events.
#[derive(Debug)]
struct Search {
    entity: &'static str,
    after: Option<Height>,
    limit: usize,
    /// How many blocks the clients knew of when the search began.
    known_height: u64,
    found: Vec<(Height, String)>,
}

impl Reads {
    fn known_height(&self) -> u64 {
        self.blocks.lock().iter().map(|it| block::number(it).0 + 1).max().unwrap_or(0)
    }

    /// Reads the newest block that the replica has, even if it is behind.
    pub(super) async fn read_newest_block(&self, chain: &Chain) {
        let number = BlockNumber(chain.stats().height.saturating_sub(1));
        let (_, newest) = timed(chain, number, chain.block(number)).await;
        self.blocks.lock().extend(newest.ok().flatten());
    }

    /// Resumes a feed with the calls that the REST API makes, and returns the next few blocks.
    /// `cursor` is the head of the blocks that the feed has delivered.
    pub(super) async fn resume_feed(&self, chain: &Chain, cursor: &Head) -> Option<Vec<Block>> {
        let known_height = self.known_height();
        let height = timed(chain, "height", chain.height()).await.1.ok()?;
        if height < known_height {
            fail(Violation::Stale(format!("the height is {height} after {known_height}")));
        }
        let last = BlockNumber::last_of(cursor.height)?;
        let block = timed(chain, last, chain.block(last)).await.1.ok()?;
        if block.is_none_or(|block| Head::of(&block).hash != cursor.hash) {
            fail(Violation::Misread(format!("the feed's cursor in {last:?} is lost")));
        }
        count("feed resumed");
        let next = last.next()..BlockNumber(cursor.height + 20);
        let read = timeout(Duration::from_millis(500), chain.blocks(next.clone()));
        let blocks = timed(chain, next, read).await.1.ok()?.ok()?;
        if (cursor.height..).zip(&blocks).any(|(number, it)| block::number(it).0 != number) {
            fail(Violation::Misread(format!("the feed has a gap after {last:?}")));
        }
        self.blocks.lock().extend_from_slice(&blocks);
        Some(blocks)
    }

    /// Reads a random page of the events of `entity`.
    pub(super) async fn search(&self, chain: &Chain, entity: &'static str) {
        let (known_height, limit) = (self.known_height(), rand::random_range(1..12));
        let after = Height::new(BlockNumber(rand::random_range(0..=known_height)), 0);
        let after = rand::random_ratio(2, 3).then_some(after);
        let call = chain.trace(entity, after, limit);
        if let (_, Ok(found)) = timed(chain, ("search", entity, after, limit), call).await {
            count("search for an entity's events");
            let found = found.into_iter().map(|(at, event)| (at, event.id)).collect();
            self.searches.lock().push(Search { entity, after, limit, known_height, found });
        }
    }

    /// Checks that `blocks` are a valid chain, of which every search has found the right part.
    pub(super) fn check_chain(&self, blocks: &[Block]) -> Result<(), Violation> {
        let time = |block| stamp(block).map(|stamp| stamp.time_micros);
        for [before, block] in blocks.array_windows() {
            let previous_hash = block.header.clone().unwrap_or_default().previous_hash;
            let correction = correction_id(block::number(block));
            let sets_back = block::entries(block).last().is_some_and(|it| id_of(it) == correction);
            if previous_hash != Head::of(before).hash[..]
                || (time(block) < time(before)) != sets_back
            {
                return Err(Violation::Forked(block::number(block).0));
            }
        }
        first_invalid(blocks).map_or(Ok(()), |number| Err(Violation::Invalid(number)))?;

        let events = entries(blocks).flat_map(|(at, entry)| {
            Content::read(entry, "events").into_events().map(move |event| (at, event))
        });
        let events = Vec::from_iter(events);
        for search in &*self.searches.lock() {
            let matching = (events.iter())
                .filter(|(at, event)| event.entity == search.entity && Some(*at) > search.after);
            let page =
                Vec::from_iter(matching.take(search.limit).map(|(at, it)| (*at, it.id.clone())));
            if !page.starts_with(&search.found) {
                return Err(Violation::Misread(format!("{search:?}")));
            } else if page
                .get(search.found.len())
                .is_some_and(|it| it.0.block.0 < search.known_height)
            {
                return Err(Violation::Stale(format!("{search:?}")));
            }
        }
        Ok(())
    }

    /// Checks that one replica's `blocks` include all that were seen. They are then seen themselves,
    /// so the next replica must have them too.
    pub(super) fn check_blocks(&self, blocks: &[Block]) -> Result<(), Violation> {
        let mut seen = self.blocks.lock();
        let is_changed = |it: &&Block| blocks.get(block::number(it).0 as usize) != Some(it);
        if let Some(changed) = seen.iter().find(is_changed) {
            return Err(Violation::Forked(block::number(changed).0));
        }
        *seen = blocks.into();
        Ok(())
    }
}
