//! Reads a chain's blocks from a server, a directory or an archive, and checks them with an [`Audit`].

use std::{collections::VecDeque, path::Path};

use anyhow::{anyhow, bail, ensure};
use bytes::Bytes;
use selvage_client::rest::{Chain, Client};
use selvage_event::Event;
use selvage_ledger::{BlockNumber, block};
use selvage_ordering::backup::{Reader, holds_archive, may_be_pruned};
use selvage_proof::{
    AnchorFinder, Audit, ConfigPath, Fault, Finding, Genesis, Hex, Restored, Summary,
    VerifiedAnchor,
};
use selvage_proto::common::Block;
use selvage_storage::{self as storage, BlockReader, BlockStore, Directory};
use selvage_telemetry::Causes;

use crate::log_audit::LogAudit;

pub use selvage_rest::MAIN_CHAIN;

/// Where to read a chain from.
#[derive(Clone, Copy)]
pub enum Location<'a> {
    /// A server, which is not trusted.
    Server(&'a Client),
    /// A data directory, a copy of one, or the URL of an archive. It is never modified.
    Directory(&'a Path),
}

/// A chain to audit.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    /// Where to read the chain from.
    pub location: Location<'a>,
    /// The chain's name at that location.
    pub name: &'a str,
    /// The block 0 that the chain must have. If it is `None`, the chain's own block 0 is trusted.
    pub genesis: Option<&'a Genesis>,
}

/// The chain that holds the anchors of the audited chain.
#[derive(Clone, Copy)]
pub struct Parent<'a> {
    /// The parent chain, which is audited too.
    pub chain: Subject<'a>,
    /// The namespace of the parent's events.
    pub namespace: &'a str,
    /// Whether it is an error if the parent holds no anchor of the audited chain.
    pub required: bool,
}

/// The result of an audit.
pub struct Report {
    /// The channel id in the chain's block 0.
    pub channel_id: String,
    /// A summary if the chain is sound, or else the first fault found.
    pub verdict: Result<Summary, Finding>,
    /// The chain's config blocks, up to the block at which the audit ended.
    pub configs: ConfigPath,
    /// The restores that the chain records, up to the block at which the audit ended.
    pub restores: Vec<Restored>,
    /// The restores that the parent records. The user has accepted all of them.
    pub parent_restores: Vec<Restored>,
}

impl Location<'_> {
    /// Returns whether this server or data directory has a chain with this name. The chains in an
    /// archive do not count, because each is copied at its own time.
    pub async fn has(self, name: &str) -> anyhow::Result<bool> {
        Ok(match self {
            Self::Server(client) => match client.chain(name).stats().await {
                Err(error) if error.status() == Some(404) => false,
                answer => answer.map(|_| true)?,
            },
            Self::Directory(path) => {
                path.join(name).join("blocks").try_exists()? && !holds_archive(&path.join(name))
            }
        })
    }
}

/// Checks every block that the chain has when the audit starts. Calls `progress` with the number of
/// blocks checked and the total. `accepted` holds the hashes of the restores that the user accepts,
/// on the chain or on its parent, and `known` any config blocks that the chain must have. Each sound
/// block is added to `log`.
///
/// An error of type [`Finding`] means that block 0 or the block store is bad. Any other error means
/// that the chain could not be checked.
pub async fn run(
    subject: Subject<'_>,
    parent: Option<Parent<'_>>,
    accepted: &[Hex],
    known: Option<ConfigPath>,
    log: &mut LogAudit,
    progress: impl Fn(u64, u64),
) -> anyhow::Result<Report> {
    let (_, mut audit) = start(subject, accepted).await?;
    log.start(audit.path()).await?;
    known.into_iter().for_each(|known| audit.expect_configs(known));
    let mut parent_restores = Vec::new();
    if let Some(parent) = parent {
        let name = parent.chain.name;
        // Turn the error into text, so that a fault of the parent is not taken for a `Finding`
        // about the audited chain.
        let (checkpoints, restores) = checkpoints(parent, audit.genesis(), accepted, &progress)
            .await
            .map_err(|error| anyhow!("cannot use the parent {name}: {}", Causes(error.as_ref())))?;
        ensure!(
            !parent.required || !checkpoints.is_empty(),
            "{name} holds no anchor of a chain whose block 0 has the hash {}: it was never anchored \
             there, or block 0 has been replaced",
            audit.genesis().hash()
        );
        audit.expect(checkpoints);
        parent_restores = restores;
    }
    // Open the chain again after reading the parent, so that its height covers every anchored
    // block.
    let blocks = Blocks::open(subject, BlockNumber(1)).await?;
    let verdict = match finish(blocks, &mut audit, &progress, |block| log.add(block)).await {
        Ok(summary) => Ok(summary),
        Err(error) => Err(error.downcast::<Finding>()?),
    };
    let (channel_id, configs) = (audit.genesis().channel_id().into(), audit.path().clone());
    Ok(Report { channel_id, verdict, configs, restores: audit.restores().into(), parent_restores })
}

/// Audits the parent, and returns the anchors of `child` that it holds, and the parent's own
/// restores.
async fn checkpoints(
    Parent { chain, namespace, .. }: Parent<'_>,
    child: &Genesis,
    accepted: &[Hex],
    progress: &impl Fn(u64, u64),
) -> anyhow::Result<(Vec<VerifiedAnchor>, Vec<Restored>)> {
    let ((blocks, mut audit), mut found) = (start(chain, accepted).await?, Vec::new());
    let mut finder = AnchorFinder::new(child);
    let collect = |block: &Block| {
        let events = block::entries(block).iter().filter_map(|it| Event::read(it, namespace));
        found.extend(events.filter_map(|event| finder.find(&event)));
    };
    let finished = finish(blocks, &mut audit, progress, collect).await;
    if let Err(error) = &finished
        && let Some(Finding { fault: Fault::Unaccepted(_), .. }) = error.downcast_ref()
    {
        let unaccepted = audit.restores().iter().filter(|restore| !restore.is_accepted);
        let flags = Vec::from_iter(unaccepted.map(|it| format!("--accept-restore {}", it.hash)));
        bail!(
            "it was restored, and may have lost anchors; to accept that, give {}",
            flags.join(" ")
        );
    }
    finished.map(|_| (found, audit.restores().into()))
}

async fn start(subject: Subject<'_>, accepted: &[Hex]) -> anyhow::Result<(Blocks, Audit)> {
    let mut blocks = Blocks::open(subject, BlockNumber::GENESIS).await?;
    let first = blocks.next().await?.ok_or(Finding::at(BlockNumber::GENESIS, Fault::Empty))?;
    let mut audit = Audit::start(&first, subject.genesis)?;
    audit.accept(accepted);
    Ok((blocks, audit))
}

async fn finish(
    mut blocks: Blocks,
    audit: &mut Audit,
    progress: &impl Fn(u64, u64),
    mut on_sound: impl FnMut(&Block),
) -> anyhow::Result<Summary> {
    while let Some(block) = blocks.next().await? {
        audit.check(&block)?;
        on_sound(&block);
        progress(blocks.next.blocks_before(), blocks.height);
    }
    Ok(audit.finish()?)
}

/// Reads a chain's blocks in order, up to the height that the chain had when it was opened.
pub(crate) struct Blocks {
    source: Source,
    next: BlockNumber,
    pub(crate) height: u64,
}

enum Source {
    Server { chain: Chain, page: VecDeque<Bytes> },
    Store { blocks: BlockReader, damage: Option<storage::Error> },
    Copy(Box<Reader>),
}

impl Blocks {
    pub(crate) async fn open(
        Subject { location, name, .. }: Subject<'_>,
        next: BlockNumber,
    ) -> anyhow::Result<Self> {
        let (source, height) = match location {
            Location::Server(client) => {
                let chain = client.chain(name);
                // Ask for a block far past the end, which makes the replica catch up with the
                // leader before it reports its height.
                let (_, height) = chain.stored_blocks(u64::MAX / 2).await?;
                (Source::Server { chain, page: VecDeque::new() }, height)
            }
            Location::Directory(path) => {
                if let Some(archive) =
                    Reader::find_archive(path, name).map_err(|it| classify_copy_error(next, it))?
                {
                    return Ok(Self::of(archive, next));
                }
                let (blocks, damage) = open_store(path, name)?;
                let height = blocks.height() + u64::from(damage.is_some());
                (Source::Store { blocks, damage }, height)
            }
        };
        Ok(Self { source, next, height })
    }

    /// Reads the blocks of a copy, from block `next` on.
    pub(crate) fn of(reader: Reader, next: BlockNumber) -> Self {
        let height = reader.extent().blocks + u64::from(reader.has_damaged_blocks);
        Self { source: Source::Copy(Box::new(reader)), next, height }
    }

    pub(crate) async fn next(&mut self) -> anyhow::Result<Option<Block>> {
        let number = self.next;
        if !number.is_within(self.height) {
            return Ok(None);
        }
        self.next = number.next();
        let unreadable = |why: String| Finding::at(number, Fault::Unreadable(why));
        let block = match &mut self.source {
            Source::Store { blocks, damage } => {
                let read = blocks.read(number).transpose().or_else(|| damage.take().map(Err));
                read.transpose().map_err(|error| classify_error(number, error))?
            }
            Source::Copy(reader) => {
                let read =
                    reader.block(number).transpose().or_else(|| reader.damage.pop().map(Err));
                read.transpose().map_err(|error| classify_copy_error(number, error))?
            }
            Source::Server { chain, page } => {
                if page.is_empty() {
                    *page = chain.stored_blocks(number.0).await?.0.into();
                }
                let block = page.pop_front().map(selvage_proto::decode).transpose();
                block.map_err(|error| unreadable(error.to_string()))?
            }
        };
        Ok(Some(block.ok_or_else(|| unreadable("it is missing".into()))?))
    }
}

/// Opens a chain's block store. `path` may be a data directory, the chain's directory in it, or
/// that chain's `blocks` directory.
fn open_store(path: &Path, name: &str) -> anyhow::Result<(BlockReader, Option<storage::Error>)> {
    let locations = [path.join(name).join("blocks"), path.join("blocks")];
    let location =
        locations.iter().find(|location| location.is_dir()).map_or(path, |location| location);
    let partial = || BlockReader::open_partial(&Directory::real(location), BlockStore::FORMAT);
    if location.parent().is_some_and(may_be_pruned) && partial().is_ok_and(|it| it.first().0 > 0) {
        bail!("the older blocks of {} have been pruned; audit the chain's archive", path.display());
    }
    BlockReader::salvage(&Directory::real(location)).map_err(|error| match error.is_not_found() {
        true => anyhow!("{} holds no blocks of a chain named {name:?}", path.display()),
        false => classify_error(BlockNumber::GENESIS, error),
    })
}

/// Turns damage into a [`Finding`]. An I/O error or a newer format says nothing about the chain, so
/// it stays an ordinary error.
fn classify_error(block: BlockNumber, error: storage::Error) -> anyhow::Error {
    match error {
        storage::Error::Corrupt { .. } | storage::Error::Gap { .. } => {
            Finding::at(block, Fault::Unreadable(error.to_string())).into()
        }
        _ => error.into(),
    }
}

/// Turns a missing or damaged object into a [`Finding`], as [`classify_error`] does for files.
fn classify_copy_error(block: BlockNumber, error: selvage_ordering::Error) -> anyhow::Error {
    match error {
        selvage_ordering::Error::Storage(error) => classify_error(block, error),
        selvage_ordering::Error::Archive(error) if error.is_damage() => {
            Finding::at(block, Fault::Unreadable(error.to_string())).into()
        }
        other => other.into(),
    }
}

/// Returns whether a chain with this name has the channel id `channel_id`.
pub fn is_channel_of(channel_id: &str, name: &str) -> bool {
    // If Fabric does not allow a name as a channel id, the id is `chain.<plain name>.<hash>`.
    let plain = name.to_lowercase().replace('_', "-");
    channel_id == name || channel_id.split('.').nth(1) == Some(&plain)
}
