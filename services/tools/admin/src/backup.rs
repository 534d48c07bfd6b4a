//! Backs up a running chain to a directory, or brings that backup up to date.
//!
//! A block is written only after it has passed the audit, and no stored verdict is ever changed. So
//! a faulty server, or one that was restored to an earlier state, cannot spoil a backup.

use std::{fmt, path::Path};

use anyhow::{Context, bail, ensure};
use selvage_client::rest::Chain;
use selvage_import::{Notice, RetryPolicy};
use selvage_ledger::{BlockNumber, block};
use selvage_ordering::backup::{Extent, Reader, Writer, is_same_rejection};
use selvage_proof::{Audit, ConfigPath, Finding, Genesis};
use selvage_proto::common::Block;
use serde::Serialize;

/// What a backup holds.
#[derive(Clone, Debug, Serialize)]
pub struct Summary {
    /// The number of blocks.
    pub blocks: u64,
    /// The number of blocks that this run added.
    pub new_blocks: u64,
    /// The number of rejected events.
    pub rejections: u64,
    /// The number of events that were accepted but had no verdict yet.
    pub pending: usize,
    /// The hash of the last block, in hex.
    pub head_hash: String,
    /// The identity without which the backup cannot be restored.
    pub identity: NeededIdentity,
}

/// The identity that a backup needs. It is the chain's, saved at any time after a config change.
#[derive(Clone, Debug, Serialize)]
pub struct NeededIdentity {
    /// The hash of the identity's block 0, in hex.
    pub genesis_hash: String,
    /// The number of config changes that the backup holds.
    pub config_sequence: u64,
    /// The block of the last of them, or 0.
    pub config_block: u64,
}

impl NeededIdentity {
    pub(crate) fn of(path: &ConfigPath) -> Self {
        Self {
            genesis_hash: path.genesis().hash().to_string(),
            config_sequence: path.latest().channel().sequence(),
            config_block: path.latest().number().0,
        }
    }
}

impl fmt::Display for NeededIdentity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { genesis_hash, config_sequence, config_block } = self;
        write!(f, "the one whose block 0 is {genesis_hash:.16}…")?;
        match config_block {
            0 => Ok(()),
            _ => write!(f, ", saved after config change {config_sequence} (block {config_block})"),
        }
    }
}

/// Checks the blocks of one chain in order, from block 0.
pub(crate) struct Checker<'a> {
    genesis: Option<&'a Genesis>,
    audit: Option<Audit>,
}

impl<'a> Checker<'a> {
    /// Creates a checker. If `genesis` is `None`, the chain's own block 0 is trusted.
    pub(crate) fn new(genesis: Option<&'a Genesis>) -> Self {
        Self { genesis, audit: None }
    }

    /// Checks the next block. After an error, the checker expects the same block number again.
    pub(crate) fn check(&mut self, block: &Block) -> Result<(), Finding> {
        match &mut self.audit {
            Some(audit) => audit.check(block),
            None => Audit::start(block, self.genesis).map(|audit| self.audit = Some(audit)),
        }
    }

    /// Returns the config blocks that have passed.
    pub(crate) fn path(&self) -> anyhow::Result<&ConfigPath> {
        self.audit.as_ref().map(Audit::path).context("the chain has no blocks")
    }
}

pub(crate) fn hash(block: &Block) -> String {
    hex::encode(block::hash(block.header.as_ref().expect("a checked block has a header")))
}

/// Copies everything that `chain` has acknowledged so far into the backup at `path`, and verifies
/// the whole backup.
pub async fn run(
    chain: &Chain,
    path: &Path,
    genesis: Option<&Genesis>,
    policy: RetryPolicy<'_>,
) -> anyhow::Result<Summary> {
    let state = policy.retry(async || chain.backup_state().await).await?;
    let wanted = state.extent.context("the server did not say how long its chain is")?;
    let is_foreign = |name: &str| {
        !["blocks", "rejections", "lost+found"].contains(&name) && !name.starts_with("state")
    };
    let mut names = path.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
    if let Some(name) = names.find(|name| {
        is_foreign(&name.to_string_lossy()) && !name.as_encoded_bytes().starts_with(b".")
    }) {
        bail!("{} is not a backup: it holds {name:?}; name a new directory", path.display());
    }
    let mut writer = Writer::open(path)?;
    let (reader, had) = (writer.reader()?, writer.extent());
    let damaged = || {
        format!(
            "the backup in {} is damaged or of another chain; make another in a new directory",
            path.display()
        )
    };

    let mut checker = Checker::new(genesis);
    let progress =
        |stage, done| (policy.notify)(Notice::Progress { stage, done, total: Some(wanted.blocks) });
    for number in 0..had.blocks {
        let block = reader.blocks.read(BlockNumber(number)).with_context(damaged)?;
        checker.check(&block.with_context(damaged)?).with_context(damaged)?;
        progress("verifying", number);
    }
    ensure_prefix(chain, &reader, had, policy).await?;
    if state.format_level >= selvage_ordering::REDACTED_REJECTIONS {
        writer.redact_rejections(&state.namespace).with_context(damaged)?;
    }

    let mut has = had;
    while has.blocks < wanted.blocks || has.rejections < wanted.rejections {
        let part = policy.retry(async || chain.backup_records(has).await).await?;
        for block in part.blocks.iter().take(wanted.blocks.saturating_sub(has.blocks) as usize) {
            checker.check(block).context("the server's chain is not sound")?;
            writer.add_block(block)?;
        }
        let mut rejections =
            part.rejections.iter().take(wanted.rejections.saturating_sub(has.rejections) as usize);
        rejections.try_for_each(|rejection| writer.add_rejection(rejection))?;
        ensure!(writer.extent() != has, "the server no longer has block {}", has.blocks);
        has = writer.extent();
        progress("copying", has.blocks);
    }

    let head = read_back(&reader, had.blocks, has).with_context(damaged)?;
    ensure!(
        head == hex::encode(&state.head_hash),
        "the server's reported head does not match its blocks"
    );
    writer.finish(&state)?;
    Ok(Summary {
        blocks: has.blocks,
        new_blocks: has.blocks - had.blocks,
        rejections: has.rejections,
        pending: state.unsealed.len(),
        head_hash: head,
        identity: NeededIdentity::of(checker.path()?),
    })
}

/// Checks that the backup is a prefix of the chain, by comparing its last block and last rejection.
async fn ensure_prefix(
    chain: &Chain,
    reader: &Reader,
    had: Extent,
    policy: RetryPolicy<'_>,
) -> anyhow::Result<()> {
    let last = Extent {
        blocks: had.blocks.saturating_sub(1),
        rejections: had.rejections.saturating_sub(1),
    };
    let theirs = policy.retry(async || chain.backup_records(last).await).await?;
    let (block, rejection) =
        (reader.blocks.read(BlockNumber::after(last.blocks))?, reader.rejection(last.rejections)?);
    let has_it = |ours| theirs.rejections.first().is_some_and(|it| is_same_rejection(&ours, it));
    let lacked = if block.is_some_and(|block| theirs.blocks.first() != Some(&block)) {
        format!("block {}", last.blocks)
    } else if rejection.is_some_and(|rejection| !has_it(rejection)) {
        format!("rejection {}", last.rejections)
    } else {
        return Ok(());
    };
    bail!(
        "the chain lacks the backup's {lacked}: it is another chain, or was restored without that; \
         keep this backup, and make another in a new directory"
    )
}

/// Reads back the blocks from `first` on and every rejection, which verifies their checksums.
/// Returns the hash of the last block.
fn read_back(reader: &Reader, first: u64, has: Extent) -> anyhow::Result<String> {
    (first..has.blocks)
        .map(BlockNumber)
        .try_for_each(|number| reader.blocks.read(number).map(drop))?;
    (0..has.rejections).try_for_each(|number| reader.rejection(number).map(drop))?;
    Ok(hash(&reader.blocks.last()?.context("it holds no blocks")?))
}
