//! Reads a chain's log from a server, and verifies all that it reads.

use std::{
    collections::{BTreeMap, btree_map::Entry},
    ops::Range,
    time::{Duration, SystemTime},
};

use anyhow::{Context, ensure};
use selvage_client::rest::Chain;
use selvage_ledger::{Hash, merkle};
use selvage_proof::{
    Checked, CheckpointError, ConfigBlocks, Demands, Hex, KeySource, LogEntry, Observation, Prefix,
    SignedCheckpoint,
};
use selvage_telemetry::Causes;
use selvage_tlog::{
    Tile, bundle,
    tree::{self, Head},
};
use serde::Deserialize;
use tokio::time::{Instant, sleep};

use super::LogFinding;

const POLL_PAUSE: Duration = Duration::from_millis(250);
/// Even an idle chain renews its cosignatures every minute. With much older ones, a server could be
/// hiding the blocks that the witnesses have seen since. It can hide those of this long at most.
const COSIGNATURE_AGE_MAX: Duration = Duration::from_secs(3600);

/// An honest server can cause this too, because a cache may keep tiles from before a restore.
const WRONG_TILES: &str = "the server's tiles do not match its checkpoint";

/// The log of a chain on a server that is not trusted.
pub(super) struct RemoteLog {
    pub(super) chain: Chain,
    pub(super) keys: KeySource,
}

/// A checkpoint that the chain has signed, in the form to keep and in the form to use.
#[derive(Clone)]
pub(super) struct Sighting {
    pub(super) observation: Observation,
    pub(super) checkpoint: SignedCheckpoint,
}

impl RemoteLog {
    /// Returns the chain's newest checkpoint. If `earlier` is given, the chain must state that it
    /// has signed this one afterwards.
    pub(super) async fn latest(&self, earlier: Option<&Sighting>) -> anyhow::Result<Sighting> {
        let earlier = earlier.map(|it| &it.checkpoint);
        let after = earlier.map(|earlier| earlier.digest().to_string());
        let latest = self.open(self.chain.latest_checkpoint(after.as_deref()).await?).await?;
        ensure!(
            earlier.is_none_or(|earlier| latest.checkpoint.is_after(earlier)),
            "the server sent a checkpoint that it may have signed before the last one"
        );
        Ok(latest)
    }

    /// Waits up to `max_wait` for a recent checkpoint that meets `demands` and has at least
    /// `height` blocks.
    pub(super) async fn witnessed(
        &self,
        height: u64,
        demands: &Demands,
        max_wait: Duration,
    ) -> anyhow::Result<Result<(Sighting, Checked), LogFinding>> {
        let start = Instant::now();
        loop {
            let sighting = self.open(self.chain.checkpoint().await?).await?;
            let why = match demands.check(&sighting.checkpoint) {
                Ok(checked) if checked.size < height => covers_only(checked.size),
                Ok(checked) if is_stale(&checked) => {
                    "their last cosignatures are more than an hour old".into()
                }
                Ok(checked) => return Ok(Ok((sighting, checked))),
                Err(CheckpointError::Restored(hash)) => return Ok(Err(LogFinding::Restored(hash))),
                Err(error) => Causes(&error).to_string(),
            };
            if start.elapsed() >= max_wait {
                return Ok(Err(LogFinding::Unwitnessed(height, why)));
            }
            sleep(POLL_PAUSE).await;
        }
    }

    /// Returns the root that the tree with `head` had at `size`, with its verified proof.
    pub(super) async fn prefix(&self, head: &Head, size: u64) -> anyhow::Result<Prefix> {
        if size == head.size {
            return Ok(Prefix { root: Hex(head.root), proof: Vec::new() });
        }
        let ranges = tree::consistency(size, head.size).into_iter().chain(Some(0..size));
        let mut proof =
            Vec::from_iter(self.hashes(head, ranges.collect()).await?.into_iter().map(Hex));
        let prefix = Prefix { root: proof.pop().expect("the last range is the prefix"), proof };
        ensure!(prefix.is_of(head, size), WRONG_TILES);
        Ok(prefix)
    }

    /// Returns whether leaf `index` of the tree with `head` holds `entry`. Tiles that do not match
    /// the tree are an error, because they say nothing about it.
    pub(super) async fn includes(
        &self,
        head: &Head,
        index: u64,
        entry: &LogEntry,
    ) -> anyhow::Result<bool> {
        if index >= head.size {
            return Ok(false);
        }
        // The leaf is the last one of a verified prefix, so all its siblings are on the left.
        let prefix = self.prefix(head, index + 1).await?;
        let ranges = std::iter::once(index..index + 1).chain(tree::inclusion(index, index + 1));
        let hashes = self.hashes(head, ranges.collect()).await?;
        let root = hashes.iter().copied().reduce(|right, left| merkle::node(&left, &right));
        ensure!(root == Some(prefix.root.0), WRONG_TILES);
        Ok(hashes[0] == merkle::leaf(&entry.0))
    }

    /// Returns one of `restores` whose block the tree with `head` does not have, if there is one.
    /// It reads the entries from the end, until it has found them all.
    pub(super) async fn missing_restore(
        &self,
        head: &Head,
        mut restores: Vec<Hex>,
    ) -> anyhow::Result<Option<Hex>> {
        let (mut bundles, mut roots) = (Tile::bundles(head.size).rev(), Vec::new());
        while !restores.is_empty()
            && let Some(tile) = bundles.next()
        {
            let content = self.chain.tile(&tile.to_string()).await?;
            let entries = bundle::entries(&content).context(WRONG_TILES)?;
            ensure!(entries.len() == tile.indexes().count(), WRONG_TILES);
            for (index, entry) in tile.indexes().zip(&entries) {
                let Ok(entry) = <[u8; 64]>::try_from(*entry).map(LogEntry) else { continue };
                if restores.contains(&entry.restore_hash()) {
                    ensure!(self.includes(head, index, &entry).await?, WRONG_TILES);
                    restores.retain(|hash| *hash != entry.restore_hash());
                }
            }
            roots.push(merkle::root(&entries));
        }
        // A restore is missing only if the entries that were read are really those of the tree.
        roots.reverse();
        ensure!(restores.is_empty() || root_above(&roots) == head.root, WRONG_TILES);
        Ok(restores.pop())
    }

    /// Computes the hashes of `ranges` from the tiles of the tree with `head`.
    async fn hashes(&self, head: &Head, ranges: Vec<Range<u64>>) -> anyhow::Result<Vec<Hash>> {
        let mut tiles = BTreeMap::new();
        for subtree in Vec::from_iter(ranges.iter().cloned().flat_map(tree::subtrees)) {
            if let Entry::Vacant(entry) = tiles.entry(Tile::holding(subtree, head.size)) {
                let content = self.chain.tile(&entry.key().to_string()).await?;
                entry.insert(content);
            }
        }
        let read = |subtree| {
            let tile = Tile::holding(subtree, head.size);
            let hash = tile.hash_of(subtree, &tiles[&tile]);
            hash.with_context(|| format!("the server's tile {tile} has the wrong length"))
        };
        ranges.into_iter().map(|range| tree::hash(range, read)).collect()
    }

    /// Verifies a checkpoint that the server has just sent. The configs are read afterwards, so
    /// that they include the one which names its key.
    async fn open(&self, note: String) -> anyhow::Result<Sighting> {
        #[derive(Deserialize)]
        struct Answer {
            configs: ConfigBlocks,
        }
        let configs = match self.keys {
            KeySource::Given(_) => ConfigBlocks::default(),
            KeySource::Genesis(_) => {
                serde_json::from_str::<Answer>(self.chain.config_blocks().await?.get())?.configs
            }
        };
        let observation = Observation { note, configs };
        let checkpoint =
            self.keys.open(&observation).context("cannot trust the server's checkpoint")?;
        Ok(Sighting { observation, checkpoint })
    }
}

/// Returns the root of a tree, given the roots of all its entry bundles.
fn root_above(roots: &[Hash]) -> Hash {
    if roots.len() < 2 {
        return tree::combine(roots);
    }
    let (left, right) = roots.split_at(roots.len().next_power_of_two() / 2);
    merkle::node(&root_above(left), &root_above(right))
}

/// Explains that the witnessed checkpoint has too few blocks.
pub(super) fn covers_only(size: u64) -> String {
    format!("the last checkpoint that they cosigned covers {size}")
}

fn is_stale(checked: &Checked) -> bool {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    let age = |time| now.saturating_sub(Duration::from_secs(time));
    checked.cosigned.as_ref().is_some_and(|it| age(it.time) > COSIGNATURE_AGE_MAX)
}
