//! Backs up a running chain to a directory or a bucket, brings that backup up to date, and verifies
//! it.
//!
//! A block is written only after it has passed the audit, and no stored verdict is ever changed. So
//! a faulty server, or one that was restored to an earlier state, cannot spoil a backup.

mod target;

use std::{fmt, path::Path};

use anyhow::{Context, bail, ensure};
use prost::Message;
use selvage_archive::{Bucket, ValueObjects, is_url};
use selvage_client::rest::Chain;
use selvage_event::{Content, erasable};
use selvage_import::{Notice, Notify, RetryPolicy};
use selvage_ledger::{BlockNumber, block};
use selvage_ordering::backup::{
    Extent, Reader, VALUES_DIRECTORY, ValueReader, ValueWriter, is_same_rejection,
};
use selvage_policy::last_config_index;
use selvage_proof::{Audit, ConfigPath, Finding, Genesis};
use selvage_proto::common::Block;
use serde::Serialize;
use sha2::{Digest, Sha256};

use self::target::Opened;

/// How often [`verify`] lists the objects of erasable values before it reports one as lost. A listing
/// can miss an object that a running chain is replacing.
const LISTINGS_MAX: usize = 4;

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

    /// Makes a new checker continue after the blocks of `reader`, which have passed before. It reads
    /// only the last of them and the config blocks.
    fn resume(&mut self, reader: &Reader) -> anyhow::Result<()> {
        let Some(last) = BlockNumber::last_of(reader.extent().blocks) else { return Ok(()) };
        self.check(&read(reader, BlockNumber::GENESIS)?)?;
        // Each block names the last config block, and a config block names itself.
        let (mut configs, mut next) = (Vec::new(), last);
        while let Some(previous) = next.previous() {
            let block = read(reader, next)?;
            match last_config_index(&block)? {
                named if named < next => next = named,
                _ => {
                    configs.push(block);
                    next = previous;
                }
            }
        }
        let mut path = self.path()?.clone();
        configs.iter().rev().try_for_each(|block| path.push(block))?;
        self.audit = Some(Audit::resume(path, &read(reader, last)?)?);
        Ok(())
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

fn read(reader: &Reader, number: BlockNumber) -> anyhow::Result<Block> {
    reader.block(number)?.with_context(|| format!("block {number} is missing"))
}

/// Copies everything that `chain` has acknowledged so far into the backup at `location`, which is a
/// directory or a URL. It verifies what it adds, and leaves the rest to [`verify`].
pub async fn run(
    chain: &Chain,
    location: &Path,
    genesis: Option<&Genesis>,
    policy: RetryPolicy<'_>,
) -> anyhow::Result<Summary> {
    // Another run may be writing to this backup too, so the backup is read before the state.
    let archive =
        is_url(location).then(|| Opened::archive(&location.to_string_lossy(), chain.name()));
    let archive = archive.transpose()?;
    let values = ValueObjects::list(match &archive {
        Some(archive) => archive.reader()?.values(),
        None => Bucket::directory(location).join(VALUES_DIRECTORY),
    })?;
    let state = policy.retry(async || chain.backup_state().await).await?;
    let wanted = state.extent.context("the server did not say how long its chain is")?;
    let opened = archive.map_or_else(|| Opened::directory(location), Ok)?;
    let reader = opened.reader()?;
    let unusable = || {
        format!(
            "the backup in {} is unreadable, damaged or of another chain; unless that is \
             temporary, make another in a new place",
            location.display()
        )
    };

    let (mut checker, had) = (Checker::new(genesis), reader.extent());
    checker.resume(&reader).with_context(unusable)?;
    let first = ensure_prefix(chain, &reader, had, policy).await?.filter(|_| had.blocks == 0);
    let unsound = "the server's chain is not sound";
    first.iter().try_for_each(|block| checker.check(block)).context(unsound)?;
    let mut target = opened.begin(&checker.path()?.genesis().hash().0, &state)?;

    let mut values =
        ValueWriter::new(values, had.blocks, &state, selvage_archive::Writer::PACK_BYTES)?;
    while let Some(blocks) = values.wanted() {
        values.add(policy.retry(async || chain.backup_values(blocks.clone()).await).await?)?;
    }
    values.finish()?;

    let (mut added, mut last) = (Sha256::new(), None);
    if let Some(block) = first {
        target.add_block(&block)?;
        added.update(block.encode_to_vec());
        last = Some(block);
    }
    let mut has = target.extent();
    while has.blocks < wanted.blocks || has.rejections < wanted.rejections {
        let part = policy.retry(async || chain.backup_records(has).await).await?;
        for block in part.blocks.into_iter().take(wanted.blocks.saturating_sub(has.blocks) as usize)
        {
            checker.check(&block).context(unsound)?;
            target.add_block(&block)?;
            added.update(block.encode_to_vec());
            last = Some(block);
        }
        let mut rejections =
            part.rejections.iter().take(wanted.rejections.saturating_sub(has.rejections) as usize);
        rejections.try_for_each(|rejection| target.add_rejection(rejection))?;
        ensure!(target.extent() != has, "the server no longer has block {}", has.blocks);
        has = target.extent();
        let total = Some(wanted.blocks);
        (policy.notify)(Notice::Progress { stage: "copying", done: has.blocks, total });
    }

    let head_hash = hash(&last.map_or_else(|| read(&reader, BlockNumber(has.blocks - 1)), Ok)?);
    ensure!(
        head_hash == hex::encode(&state.head_hash),
        "the server's reported head does not match its blocks"
    );
    let pending = state.unsealed.len();
    read_back(&target.finish(state)?, had, has, added).with_context(unusable)?;
    Ok(Summary {
        blocks: has.blocks,
        new_blocks: has.blocks - had.blocks,
        rejections: has.rejections,
        pending,
        head_hash,
        identity: NeededIdentity::of(checker.path()?),
    })
}

/// Opens the copy of the chain `name` at `location`.
pub(crate) fn open(location: &Path, name: &str) -> anyhow::Result<Reader> {
    Reader::find(location, name)?.with_context(|| {
        format!("{} holds no backup or archive of a chain named {name:?}", location.display())
    })
}

/// Reads and checks all of the backup or archive of the chain `name` at `location`, using blocking
/// I/O.
pub fn verify(
    location: &Path,
    name: &str,
    genesis: Option<&Genesis>,
    notify: Notify,
) -> anyhow::Result<Summary> {
    let (mut reader, mut checker) = (open(location, name)?, Checker::new(genesis));
    reader.damage.pop().map_or(Ok(()), Err)?;
    let state = reader.state.as_ref().context("the first copy has not finished")?;
    let (has, stated) = (reader.extent(), state.extent.unwrap_or_default());
    let (mut head_hash, mut values) = (String::new(), reader.value_reader()?);
    for number in (0..has.blocks.max(stated.blocks)).map(BlockNumber) {
        let block = read(&reader, number)?;
        checker
            .check(&block)
            .with_context(|| format!("{} is not sound", reader.place_of(number)))?;
        let mut checked = check_values(&block, &state.namespace, &mut values);
        for _ in 1..LISTINGS_MAX {
            if checked.is_ok() {
                break;
            }
            values = reader.value_reader()?;
            checked = check_values(&block, &state.namespace, &mut values);
        }
        checked.with_context(|| {
            format!("the erasable values in {} are not sound", reader.values().url())
        })?;
        head_hash = hash(&block);
        ensure!(
            number.blocks_through() != stated.blocks || head_hash == hex::encode(&state.head_hash),
            "the saved state does not match block {number}"
        );
        let done = number.blocks_through();
        notify(Notice::Progress { stage: "verifying", done, total: Some(has.blocks) });
    }
    for number in 0..has.rejections.max(stated.rejections) {
        reader.rejection(number)?.with_context(|| format!("rejection {number} is missing"))?;
    }
    Ok(Summary {
        blocks: has.blocks,
        new_blocks: 0,
        rejections: has.rejections,
        pending: state.unsealed.len(),
        head_hash,
        identity: NeededIdentity::of(checker.path()?),
    })
}

/// Checks the values for which `block` has digests.
fn check_values(block: &Block, namespace: &str, reader: &mut ValueReader) -> anyhow::Result<()> {
    let number = block::number(block).0;
    let (values, is_covered) = (reader.values(number)?, reader.covers(number));
    for entry in block::entries(block).iter().filter(|it| erasable::may_hold_digests(it)) {
        for event in Content::read(entry, namespace).events() {
            for slot in erasable::slots(&event.json) {
                let is_intact =
                    values.get(&slot.digest[..]).map_or(is_covered, erasable::is_intact);
                ensure!(
                    is_intact,
                    "{:?} of the event {:?} is missing or altered",
                    slot.name,
                    event.id
                );
            }
        }
    }
    Ok(())
}

/// Checks that the backup is a prefix of the chain, by comparing its last block and last rejection.
/// Returns the chain's copy of that block, or its block 0 if the backup is empty.
async fn ensure_prefix(
    chain: &Chain,
    reader: &Reader,
    had: Extent,
    policy: RetryPolicy<'_>,
) -> anyhow::Result<Option<Block>> {
    let last = Extent {
        blocks: had.blocks.saturating_sub(1),
        rejections: had.rejections.saturating_sub(1),
    };
    let theirs = policy.retry(async || chain.backup_records(last).await).await?;
    let (block, rejection) =
        (reader.block(BlockNumber::after(last.blocks))?, reader.rejection(last.rejections)?);
    let has_it = |ours| theirs.rejections.first().is_some_and(|it| is_same_rejection(&ours, it));
    let lacked = if block.is_some_and(|block| theirs.blocks.first() != Some(&block)) {
        format!("block {}", last.blocks)
    } else if rejection.is_some_and(|rejection| !has_it(rejection)) {
        format!("rejection {}", last.rejections)
    } else {
        return Ok(theirs.blocks.into_iter().next());
    };
    bail!(
        "the chain lacks the backup's {lacked}: it is another chain, or was restored without that; \
         keep this backup, and make another in a new place"
    )
}

/// Reads back the records from `had` up to `has`. `written` is the hash of those blocks.
fn read_back(reader: &Reader, had: Extent, has: Extent, written: Sha256) -> anyhow::Result<()> {
    let mut found = Sha256::new();
    for number in had.blocks..has.blocks {
        found.update(read(reader, BlockNumber(number))?.encode_to_vec());
    }
    ensure!(
        found.finalize() == written.finalize(),
        "the new blocks have changed since they were written"
    );
    Ok((had.rejections..has.rejections)
        .try_for_each(|number| reader.rejection(number).map(drop))?)
}
