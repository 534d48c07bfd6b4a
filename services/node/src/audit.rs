//! `selvage audit`: a chain's blocks, from a server or a volume, through an [`Audit`].

use std::{collections::VecDeque, path::Path};

use anyhow::{anyhow, ensure};
use bytes::Bytes;
use selvage_client::rest::{Chain, Client};
use selvage_event::Event;
use selvage_ledger::block;
use selvage_proof::{Audit, Checkpoint, Fault, Finding, Genesis, Summary};
use selvage_proto::common::Block;
pub use selvage_rest::MAIN_CHAIN;
use selvage_runtime::Causes;
use selvage_storage::{self as storage, BlockReader, Directory};

/// Where chains are.
#[derive(Clone, Copy)]
pub enum Place<'a> {
    /// On a server, which is not trusted.
    Server(&'a Client),
    /// In a data directory or a copy of one, which is only read.
    Directory(&'a Path),
}

/// A chain to audit.
#[derive(Clone, Copy)]
pub struct Subject<'a> {
    /// Where it is.
    pub place: Place<'a>,
    /// Its name there.
    pub name: &'a str,
    /// The block 0 that it must have. Without it, its own is taken on trust.
    pub genesis: Option<&'a Genesis>,
}

/// The chain that holds a subject's anchors.
#[derive(Clone, Copy)]
pub struct Parent<'a> {
    /// It is audited too.
    pub chain: Subject<'a>,
    /// The namespace of its events.
    pub namespace: &'a str,
    /// Whether it must hold an anchor of the subject.
    pub required: bool,
}

impl Place<'_> {
    /// Whether it has a chain of this name beside others.
    pub async fn has(self, name: &str) -> bool {
        match self {
            Self::Server(client) => client.chain(name).stats().await.is_ok(),
            Self::Directory(path) => path.join(name).join("blocks").is_dir(),
        }
    }
}

/// Checks every block that a chain has when the audit starts, and tells `progress` of each and of
/// their count. An error that is a [`Finding`] is about the chain; after any other, nothing is known.
pub async fn run(
    subject: Subject<'_>,
    parent: Option<Parent<'_>>,
    progress: impl Fn(u64, u64),
) -> anyhow::Result<Summary> {
    let (_, mut audit) = start(subject).await?;
    if let Some(parent) = parent {
        let name = parent.chain.name;
        // What is wrong with the parent is no finding about the subject.
        let checkpoints = checkpoints(parent, audit.genesis(), &progress).await;
        let checkpoints = checkpoints
            .map_err(|error| anyhow!("cannot use the parent {name}: {}", Causes(error.as_ref())))?;
        ensure!(
            !parent.required || !checkpoints.is_empty(),
            "{name} holds no anchor of a chain whose block 0 has the hash {}: it was never anchored \
             there, or block 0 has been replaced",
            audit.genesis().hash()
        );
        audit.expect(checkpoints);
    }
    // Opened again after the parent is read, so that it has every block that is anchored.
    let blocks = Blocks::open(subject, 1).await?;
    finish(blocks, audit, &progress, |_| ()).await
}

async fn checkpoints(
    Parent { chain, namespace, .. }: Parent<'_>,
    child: &Genesis,
    progress: &impl Fn(u64, u64),
) -> anyhow::Result<Vec<Checkpoint>> {
    let ((blocks, audit), mut found) = (start(chain).await?, Vec::new());
    let collect = |block: &Block| {
        let events = block::entries(block).iter().filter_map(|it| Event::read(it, namespace));
        found.extend(events.filter_map(|event| Checkpoint::find(&event, child)));
    };
    finish(blocks, audit, progress, collect).await?;
    Ok(found)
}

async fn start(subject: Subject<'_>) -> anyhow::Result<(Blocks, Audit)> {
    let mut blocks = Blocks::open(subject, 0).await?;
    let first = blocks.next().await?.ok_or(Finding::at(0, Fault::Empty))?;
    Ok((blocks, Audit::start(&first, subject.genesis)?))
}

async fn finish(
    mut blocks: Blocks,
    mut audit: Audit,
    progress: &impl Fn(u64, u64),
    mut on_sound: impl FnMut(&Block),
) -> anyhow::Result<Summary> {
    while let Some(block) = blocks.next().await? {
        audit.check(&block)?;
        on_sound(&block);
        progress(blocks.next, blocks.height);
    }
    Ok(audit.finish()?)
}

/// A chain's blocks in order, as far as the height that it had at first.
struct Blocks {
    source: Source,
    next: u64,
    height: u64,
}

enum Source {
    Server { chain: Chain, page: VecDeque<Bytes> },
    Store { blocks: BlockReader, damage: Option<storage::Error> },
}

impl Blocks {
    async fn open(Subject { place, name, .. }: Subject<'_>, next: u64) -> anyhow::Result<Self> {
        let (source, height) = match place {
            Place::Server(client) => {
                let chain = client.chain(name);
                // A replica that is asked for a block past its end first catches up with the leader.
                let (_, height) = chain.stored_blocks(u64::MAX / 2).await?;
                (Source::Server { chain, page: VecDeque::new() }, height)
            }
            Place::Directory(path) => {
                let (blocks, damage) = open_store(path, name)?;
                let height = blocks.height() + u64::from(damage.is_some());
                (Source::Store { blocks, damage }, height)
            }
        };
        Ok(Self { source, next, height })
    }

    async fn next(&mut self) -> anyhow::Result<Option<Block>> {
        let number = self.next;
        if number >= self.height {
            return Ok(None);
        }
        self.next += 1;
        let unreadable = |why: String| Finding::at(number, Fault::Unreadable(why));
        let block = match &mut self.source {
            Source::Store { blocks, damage } => {
                let read = blocks.read(number).transpose().or_else(|| damage.take().map(Err));
                read.transpose().map_err(|error| blame(number, error))?
            }
            Source::Server { chain, page } => {
                if page.is_empty() {
                    *page = chain.stored_blocks(number).await?.0.into();
                }
                let block = page.pop_front().map(selvage_proto::decode).transpose();
                block.map_err(|error| unreadable(error.to_string()))?
            }
        };
        Ok(Some(block.ok_or_else(|| unreadable("it is missing".into()))?))
    }
}

/// `path` is a data directory, one chain's directory in it, or that chain's `blocks`.
fn open_store(path: &Path, name: &str) -> anyhow::Result<(BlockReader, Option<storage::Error>)> {
    let places = [path.join(name).join("blocks"), path.join("blocks")];
    let place = places.iter().find(|place| place.is_dir()).map_or(path, |place| place);
    BlockReader::salvage(&Directory::real(place)).map_err(|error| match error.is_not_found() {
        true => anyhow!("{} holds no blocks of a chain named {name:?}", path.display()),
        false => blame(0, error),
    })
}

/// Damage is a finding. A disk that fails, or a newer format, says nothing about the chain.
fn blame(block: u64, error: storage::Error) -> anyhow::Error {
    match error {
        storage::Error::Corrupt { .. } => {
            Finding::at(block, Fault::Unreadable(error.to_string())).into()
        }
        _ => error.into(),
    }
}
