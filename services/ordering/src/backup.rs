//! A chain's files outside its replicas: a backup, and the first replica of a restored chain.
//!
//! A backup is a chain's directory without the journal and the index. Its blocks and rejections only
//! grow. Its `state` file is written last, and holds what they do not: the accepted events that had
//! no verdict yet. So a backup that was cut short is still the one before it, with more blocks.
//!
//! The calls on files block.

use std::{collections::HashSet, path::Path};

use selvage_event::ANCHOR_ID_PREFIX;
use selvage_ledger::block;
pub use selvage_proto::selvage::v1::raft::{Backfill, Extent, Rejection, Snapshot};
use selvage_proto::{
    common::Block,
    selvage::v1::{
        Declaration,
        raft::{Bounds, LogId, Membership, Replica, Vote, membership::Voters},
    },
};
use selvage_storage::{
    BlockReader, BlockStore, Directory, Error, Format, Log, LogReader, Result, disk::Lock,
};
use tokio::time::Instant;

use crate::{
    Chain, Unavailable,
    archive::{REJECTIONS, id_of},
    cross::Book,
    raft::{Journal, Machine},
    replica::founding,
    state::Head,
};

const STATE: Format = Format { name: "backup state", magic: *b"SLVGBKUP", version: 1 };
const STATE_FILE: &str = "state";

impl Chain {
    /// What a backup must hold to have every event that is acknowledged by now.
    pub async fn backup_state(&self) -> std::result::Result<Snapshot, Unavailable> {
        let replica = self.replica()?;
        replica.catch_up(self.patience()).await?;
        Ok(Snapshot { declaration: None, ..replica.ledger.state().snapshot() })
    }

    /// The next few blocks and rejections for a backup that `has` so many.
    pub async fn backup_records(&self, has: Extent) -> std::result::Result<Backfill, Unavailable> {
        let replica = self.replica()?;
        replica.catch_up(self.patience()).await?;
        replica.ledger.read(move |it| it.archive.backfill(has, it.archive.extent())).await
    }
}

/// The one writer of a backup. It keeps blocks as given: whoever adds them has checked them.
pub struct Writer {
    directory: Directory,
    blocks: BlockStore,
    rejections: Log,
}

/// A backup or a replica's volume, as far as it can be read. It takes no lock and writes nothing.
pub struct Reader {
    /// Its blocks.
    pub blocks: BlockReader,
    rejections: Option<LogReader>,
    /// What only a backup has.
    pub state: Option<Snapshot>,
    /// Whether more blocks follow those, which cannot be read.
    pub has_damaged_blocks: bool,
    /// The damage that has hidden some of it.
    pub damage: Vec<Error>,
}

/// How a restored chain starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Start {
    /// It takes events at once.
    Open,
    /// Locked down, until REST resumes it.
    Locked,
    /// Locked down, until the admin service declares otherwise.
    Declared,
}

impl Writer {
    /// Opens or creates the backup in `path`.
    pub fn open(path: &Path) -> Result<Self> {
        let directory = Directory::real(path);
        let blocks = BlockStore::open(&directory.join("blocks"))?;
        let rejections = Log::open(&directory.join("rejections"), REJECTIONS)?;
        Ok(Self { directory, blocks, rejections })
    }

    /// How much it holds.
    pub fn extent(&self) -> Extent {
        Extent { blocks: self.blocks.height(), rejections: self.rejections.reader().numbers().end }
    }

    /// Reads what it holds from the disk.
    pub fn reader(&self) -> Result<Reader> {
        Ok(Reader {
            blocks: self.blocks.reader(),
            rejections: Some(self.rejections.reader().clone()),
            state: self.directory.load(STATE_FILE, STATE)?,
            has_damaged_blocks: false,
            damage: Vec::new(),
        })
    }

    /// Adds the next block.
    pub fn add_block(&self, block: &Block) -> Result<()> {
        self.blocks.append(block)
    }

    /// Adds the next rejection.
    pub fn add_rejection(&self, rejection: &Rejection) -> Result<()> {
        self.rejections.append(&prost::Message::encode_to_vec(rejection)).map(drop)
    }

    /// Makes it durable, as a backup of the chain in `state`.
    pub fn finish(&self, state: &Snapshot) -> Result<()> {
        self.sync()?;
        self.directory.save(STATE_FILE, STATE, state)
    }

    fn sync(&self) -> Result<()> {
        self.blocks.sync().and_then(|()| self.rejections.sync())
    }

    /// Makes it the volume of a chain's one replica, with those events of `state` that have no
    /// verdict here. Returns how many those are.
    ///
    /// The replica is a new founder, so no survivor of the old chain can join it or outvote it.
    pub fn found(self, state: Snapshot, start: Start) -> Result<usize> {
        self.sync()?;
        let (reader, extent) = (self.reader()?, self.extent());
        let mut waiting: HashSet<&str> =
            state.unsealed.iter().map(|it| id_of(&it.envelope)).collect();
        let (mut entries, mut anchors, mut head) = (0, 0, Head::of(&Block::default()));
        let mut book = Book::restore(state.held, state.untold, "", Instant::now());
        for number in 0..extent.blocks {
            let block = reader.blocks.read(number)?.unwrap_or_default();
            for entry in block::entries(&block) {
                let id = id_of(entry);
                waiting.remove(id);
                book.settle(id, None);
                anchors += u64::from(id.starts_with(ANCHOR_ID_PREFIX));
                entries += 1;
            }
            head = Head::of(&block);
        }
        for number in 0..extent.rejections {
            let Rejection { envelope, reason, .. } = reader.rejection(number)?.unwrap_or_default();
            waiting.remove(id_of(&envelope));
            book.settle(id_of(&envelope), Some(reason));
        }
        let (held, untold) = book.snapshot();
        let unsealed = state.unsealed.iter().filter(|it| waiting.contains(id_of(&it.envelope)));

        let id = rand::random_range(1..=u64::MAX);
        let applied = Some(LogId { term: 1, leader: id, index: 1 });
        let snapshot = Snapshot {
            applied,
            membership_id: applied,
            // The leader finds its address among those that are declared.
            membership: Some(Membership {
                voters: vec![Voters { ids: vec![id] }],
                addresses: [(id, String::new())].into(),
            }),
            extent: Some(extent),
            head_hash: head.hash.to_vec().into(),
            head_stamp: head.stamp,
            accepted: entries + extent.rejections + waiting.len() as u64,
            entries,
            anchors,
            unsealed: unsealed.cloned().collect(),
            held,
            untold,
            lockdown: start == Start::Locked,
            declaration: Some(Declaration {
                lockdown: start == Start::Declared,
                members: Vec::new(),
            }),
        };
        let journal = self.directory.join("journal");
        let _owner = journal.own()?;
        let vote = Some(Vote { term: 1, leader: id, committed: true });
        Journal::begin(&journal, &Bounds { vote, purged: applied })?;
        Machine::begin(&journal, &snapshot)?;
        founding::begin(&journal, &Replica { id, founder: id })?;
        Ok(snapshot.unsealed.len())
    }
}

impl Reader {
    /// Opens the chain's directory `path`.
    pub fn open(path: &Path) -> Result<Self> {
        let directory = Directory::real(path);
        let (blocks, damage) = BlockReader::salvage(&directory.join("blocks"))?;
        let (has_damaged_blocks, mut damage) = (damage.is_some(), Vec::from_iter(damage));
        let rejections = LogReader::open(&directory.join("rejections"), REJECTIONS);
        let rejections = rejections.map_err(|error| damage.push(error)).ok();
        let state = directory.load(STATE_FILE, STATE).map_err(|error| damage.push(error));
        Ok(Self { blocks, rejections, state: state.ok().flatten(), has_damaged_blocks, damage })
    }

    /// How many rejections it holds.
    pub fn rejections(&self) -> u64 {
        self.rejections.as_ref().map_or(0, |log| log.numbers().end)
    }

    /// Rejection `number`, if it holds that.
    pub fn rejection(&self, number: u64) -> Result<Option<Rejection>> {
        self.rejections.as_ref().map_or(Ok(None), |log| log.decode(number))
    }
}

/// If the chain's directory `path` is a replica's, keeps that replica from starting. Fails if it runs.
pub fn hold_replica(path: &Path) -> Result<Option<Lock>> {
    let journal = path.join("journal");
    journal.is_dir().then(|| Directory::real(journal).own()).transpose()
}
