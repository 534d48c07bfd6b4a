//! Replays a chain, and compares a Committer's PostgreSQL database with the result.
//!
//! The Committer keeps running, so the audit compares one snapshot. A snapshot has every
//! transaction before the block that it records as its next, and any number of later ones. Its
//! statuses say which of those it has, and its rows must show exactly their writes.
//!
//! A snapshot keeps PostgreSQL from removing old row versions. It is therefore taken only once the
//! replay has nearly reached the database.

mod expected;
pub(crate) mod replayer;
mod tables;

use std::path::Path;

use anyhow::{Context, ensure};
use bytes::Bytes;
use selvage_config::Database;
use selvage_history::audit::{self as history, Found, Reference};
use selvage_ledger::{BlockNumber, block};
use selvage_proof::Hex;
use selvage_sidecar::Finished;
use selvage_state::{Progress, audit::Dump};

pub use selvage_state::audit::{Difference, DifferenceKind};

use self::{expected::Expected, replayer::Replayer};
use crate::audit::{Blocks, Location, Subject};

/// An audit of the database of a chain that has been found sound.
pub struct DatabaseAudit<'a> {
    /// Where to read the chain from.
    pub chain: Subject<'a>,
    /// The channel id in the chain's block 0.
    pub channel_id: &'a str,
    /// The result of the chain's audit. The replayed blocks must be the audited ones.
    pub audited: &'a selvage_proof::Summary,
    /// The Committer's database.
    pub database: &'a Database,
    /// The namespace of the chain's events, which the history service indexes.
    pub namespace: &'a str,
}

/// What an audit has compared.
#[derive(Clone, Copy, Debug, Default)]
pub struct Summary {
    /// The number of blocks that were replayed.
    pub blocks: u64,
    /// How many blocks the database says it has committed in full.
    pub committed_blocks: u64,
    /// The number of transactions in later blocks that the database does not have yet.
    pub uncommitted: u64,
    /// The number of statuses in the database.
    pub statuses: u64,
    /// The number of rows in the database's namespaces.
    pub rows: u64,
    /// The number of blocks and events in the history index, if one was compared.
    pub history: Option<(u64, u64)>,
}

/// What the replay gives for the database to be compared with.
struct Replayed {
    expected: Expected,
    reference: Option<Reference>,
    replayer: Replayer,
}

impl DatabaseAudit<'_> {
    /// Passes each difference to `report`. Calls `progress` with the number of blocks replayed and
    /// the total. An error means that the database could not be checked.
    pub async fn run(
        &self,
        mut report: impl FnMut(Difference),
        progress: impl Fn(u64, u64),
    ) -> anyhow::Result<Summary> {
        let dump = self.open().await?;
        let genesis_hash = Bytes::from_owner(self.audited.genesis_hash.0);
        match dump.check_chain(self.channel_id, genesis_hash).await {
            Err(selvage_state::Error::OtherHistory { held, offered }) => {
                report(wrong_metadata("the chain", format!("it is {held}, not {offered}")));
                return Ok(Summary::default());
            }
            checked => checked?,
        }
        let (early, index) = self.positions(&dump).await?;
        drop(dump);

        let scratch = tempfile::Builder::new().prefix("selvage-audit-").tempdir();
        let scratch = scratch.context("cannot create a temporary directory; set TMPDIR")?;
        let mut replayed = self.start(scratch.path(), matches!(index, Found::Index(_))).await?;
        let settled = settled_blocks(&early, &index).saturating_sub(1);
        let Replayed { expected, reference, replayer } = &mut replayed;
        let add = async |block: Finished| {
            self.check_audited(&block)?;
            progress(block.number().blocks_through(), self.audited.blocks);
            if let Some(reference) = reference.as_mut() {
                reference.add(block.block().clone()).await?;
            }
            expected.add(block, None).await
        };
        replayer.advance(self.blocks(replayer.next()).await?, settled, add).await?;
        self.compare(replayed, &mut report, progress).await
    }

    async fn start(&self, scratch: &Path, has_index: bool) -> anyhow::Result<Replayed> {
        let reference = match has_index {
            true => Some(Reference::create(&scratch.join("history"), self.namespace).await?),
            false => None,
        };
        let expected = Expected::create(&scratch.join("expected"))?;
        Ok(Replayed {
            expected,
            reference,
            replayer: Replayer::start(&scratch.join("state")).await?,
        })
    }

    /// Takes the snapshot, replays the rest of the chain, and compares the two.
    async fn compare(
        &self,
        Replayed { mut expected, mut reference, mut replayer }: Replayed,
        report: &mut impl FnMut(Difference),
        progress: impl Fn(u64, u64),
    ) -> anyhow::Result<Summary> {
        let dump = self.open().await?;
        let (position, index) = self.positions(&dump).await?;
        ensure!(
            settled_blocks(&position, &index) >= replayer.next().blocks_before()
                && reference.is_some() == matches!(index, Found::Index(_)),
            "the database was restored, or began to be rebuilt, during the audit; run it again"
        );
        // The chain is opened after the snapshot, so it has every block that the snapshot has.
        let blocks = self.blocks(replayer.next()).await?;
        let (height, committed) = (blocks.height, position.next_block.blocks_before());
        ensure!(height >= self.audited.blocks, "the chain has lost blocks since it was audited");
        if let Location::Directory(path) = self.chain.location {
            // Statuses and the index can both be ahead of the block that the database records.
            let indexed = if let Found::Index(extent) = &index { extent.height() } else { 0 };
            let reached = tables::blocks_with_statuses(&dump).await?.max(committed).max(indexed);
            ensure!(
                reached <= height,
                "the database is ahead of {}: it has {reached} blocks, and the chain only \
                 {height}; audit a newer copy",
                path.display()
            );
        }
        if committed > height {
            let ahead = format!("it has {committed} blocks, and the chain only {height}");
            report(wrong_metadata("the last committed block", ahead));
        }
        for table in dump.substitutes().await? {
            let kind = DifferenceKind::Changed("it is a view or a foreign table".into());
            report(Difference { table, row: "the table".into(), kind });
        }

        let add = async |block: Finished| {
            self.check_audited(&block)?;
            let through = block.number().blocks_through();
            progress(through, height);
            let is_other = |recorded: &Bytes| recorded[..] != hash(&block).0;
            if through == committed && position.last_block_hash.as_ref().is_some_and(is_other) {
                report(wrong_metadata("the last committed block", "it has another hash".into()));
            }
            if let (Found::Index(extent), Some(reference)) = (&index, &mut reference) {
                extent.fill(reference, block.block().clone()).await?;
            }
            expected.add(block, (through > committed).then_some(&dump)).await
        };
        replayer.advance(blocks, height, add).await?;
        replayer.stop().await?;

        let mut summary = Summary {
            blocks: height,
            committed_blocks: committed,
            uncommitted: expected.uncommitted(),
            statuses: tables::compare_statuses(&dump, &expected, report).await?,
            rows: tables::compare_rows(&dump, &expected, report).await?,
            history: None,
        };
        match (index, reference) {
            (Found::Index(extent), Some(reference)) => {
                let events = history::compare(&dump, &extent, reference, report).await;
                summary.history = Some((extent.height(), events.context(INDEX_UNREADABLE)?));
            }
            (Found::Unusable(difference), _) => report(difference),
            _ => {}
        }
        Ok(summary)
    }

    async fn open(&self) -> anyhow::Result<Dump> {
        Dump::open(self.database).await.context("cannot read the database")
    }

    async fn blocks(&self, next: BlockNumber) -> anyhow::Result<Blocks> {
        Blocks::open(self.chain, next).await
    }

    /// Reads how far the state and the history index say they go.
    async fn positions(&self, dump: &Dump) -> anyhow::Result<(Progress, Found)> {
        let index = history::find(dump, self.namespace).await.context(INDEX_UNREADABLE)?;
        Ok((dump.progress().await?, index))
    }

    /// Fails if `block` takes the place of the audited head. That hash covers all earlier blocks.
    fn check_audited(&self, block: &Finished) -> anyhow::Result<()> {
        let is_head = block.number().blocks_through() == self.audited.blocks;
        ensure!(
            !is_head || hash(block) == self.audited.head_hash,
            "the chain now has another block {} than the one that was audited",
            block.number()
        );
        Ok(())
    }
}

const INDEX_UNREADABLE: &str = "cannot check the history index";

/// Returns how many blocks both the state and the history index hold in full.
fn settled_blocks(state: &Progress, index: &Found) -> u64 {
    let committed = state.next_block.blocks_before();
    if let Found::Index(extent) = index { committed.min(extent.height()) } else { committed }
}

fn hash(block: &Finished) -> Hex {
    Hex(block::hash(block.block().header.as_ref().expect("a verified block has a header")))
}

fn wrong_metadata(row: &str, how: String) -> Difference {
    Difference { table: "metadata".into(), row: row.into(), kind: DifferenceKind::Changed(how) }
}
