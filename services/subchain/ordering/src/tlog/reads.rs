//! Reading a chain's checkpoints, tiles and inclusion proofs.

use std::time::Duration;

use selvage_ledger::BlockNumber;
use selvage_proof::{Hex, Inclusion, SignedCheckpoint};
use selvage_tlog::Tile;
use tokio::time::timeout;

use super::{
    signing::{Latest, NoCheckpoint, require_level},
    state::View,
};
use crate::{Chain, Unavailable};

impl Chain {
    /// Returns whether the settings name witnesses for this chain.
    pub fn has_witnesses(&self) -> bool {
        self.log.witnesses.is_some()
    }

    /// Returns the last witnessed checkpoint as a signed note, which needs no quorum. If there is
    /// none, returns the newest checkpoint.
    pub async fn checkpoint(&self) -> Result<String, NoCheckpoint> {
        let witnessed = || self.log.witnessed().map(|it| it.note.to_string());
        if let Some(note) = witnessed() {
            return Ok(note);
        }
        let latest = self.latest_checkpoint(None).await;
        // A replica that has just started may have loaded its witnessed checkpoint meanwhile.
        witnessed().map_or(latest, Ok)
    }

    /// Returns a checkpoint that covers every block which any replica had when the call began. With
    /// `after`, the checkpoint also states that it was signed after that digest had been shown.
    pub async fn latest_checkpoint(&self, after: Option<Hex>) -> Result<String, NoCheckpoint> {
        let latest = Latest::of(&self.log, &*self.replica()?).await?;
        Ok(latest.sign(Vec::from_iter(after.map(SignedCheckpoint::after_line))).to_string())
    }

    /// Returns the content of a tile, or `None` if the chain has too few blocks for it.
    pub async fn tile(&self, tile: Tile) -> Result<Option<Vec<u8>>, Unavailable> {
        let needed = tile.tree_size();
        if self.log.tree().is_none_or(|tree| tree.size < needed) {
            let replica = self.replica()?;
            self.log.catch_up(&replica).await?;
            let state = replica.ledger.state();
            require_level(&state)?;
            if state.head.height < needed {
                return Ok(None);
            }
        }
        let tree = self.log.tree_with(needed).await?;
        let _reading = self.log.tile_reads.acquire().await;
        tree.read(move |tree| tree.tile(tile)).await.map(Some)
    }

    /// Returns the last witnessed checkpoint with the proof that it includes `block`. Waits up to
    /// `max_wait` for such a checkpoint, and returns `None` if there is none by then.
    pub async fn witnessed_inclusion(
        &self,
        block: BlockNumber,
        max_wait: Duration,
    ) -> Result<Option<Inclusion>, Unavailable> {
        let covering = |view: &View| view.witnessed.clone().filter(|it| block.0 < it.head.size);
        let mut views = self.log.view.subscribe();
        if self.has_witnesses() {
            drop(timeout(max_wait, views.wait_for(|view| covering(view).is_some())).await);
        }
        let Some(witnessed) = covering(&views.borrow()) else { return Ok(None) };
        let size = witnessed.head.size;
        let tree = self.log.tree_with(size).await?;
        let path = tree.read(move |tree| tree.path(block.0, size)).await?;
        Ok(Some(Inclusion { note: witnessed.note.to_string(), path }))
    }
}
