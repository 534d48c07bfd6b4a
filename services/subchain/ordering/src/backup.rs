//! A chain's files outside its replicas: a backup, and the first replica of a restored chain.
//!
//! A backup is a chain's directory without the journal and the index. Its blocks and rejections only
//! grow. Its `state` file is written last, and holds what they do not: the accepted events that had
//! no verdict yet. So a backup that was cut short is still the one before it, with more blocks.
//!
//! The calls on files block.

mod pending;

use std::{
    collections::HashMap,
    path::Path,
    time::{SystemTime, UNIX_EPOCH},
};

use selvage_event::{ANCHOR_ID_PREFIX, Owner, Restore};
use selvage_identity::ChainIdentity;
use selvage_ledger::{BlockNumber, block};
use selvage_proto::{
    common::Block,
    selvage::v1::{Declaration, raft::Admitted},
};
use selvage_storage::{
    BlockReader, BlockStore, Directory, Error, Format, Log, LogReader, Result, disk::Lock,
};
use tokio::time::Instant;

use crate::{
    Chain, FORMAT_LEVEL, Unavailable,
    archive::{REJECTIONS, id_of},
    cross::Book,
    founding, level,
    rejection::{Summary, redact_record},
    setup,
    state::Head,
};

pub use selvage_proto::selvage::v1::raft::{Backfill, Extent, Rejection, Snapshot};

/// A backup's version is the format level of its chain.
const STATE: Format = Format { name: "backup state", magic: *b"SLVGBKUP", version: FORMAT_LEVEL };
const STATE_FILE: &str = "state";

impl Chain {
    /// What a backup must hold to have every event that is acknowledged by now.
    pub async fn backup_state(&self) -> std::result::Result<Snapshot, Unavailable> {
        let replica = self.replica()?;
        replica.catch_up(self.patience()).await?;
        let namespace = self.identity().namespace().into();
        Ok(Snapshot { declaration: None, namespace, ..replica.ledger.state().snapshot() })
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
    /// What its blocks and rejections do not hold: a backup's state, or what a journal says.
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

    /// Removes the text from the rejections that still have theirs. `namespace` is that of events.
    pub fn redact_rejections(&mut self, namespace: &str) -> Result<()> {
        self.rejections.rewrite(|record| redact_record(record, namespace))
    }

    /// Makes it durable, as a backup of the chain in `state`.
    pub fn finish(&self, state: &Snapshot) -> Result<()> {
        self.sync()?;
        self.directory.save(
            STATE_FILE,
            Format { version: level::stated(state.format_level), ..STATE },
            state,
        )
    }

    fn sync(&self) -> Result<()> {
        self.blocks.sync().and_then(|()| self.rejections.sync())
    }

    /// Makes it the volume of a chain's one replica, with those events of `states` that have no
    /// verdict here. Returns how many those are. Before them comes the event that records the restore.
    ///
    /// The replica is a new founder, so no survivor of the old chain can join it or outvote it.
    pub fn found(
        mut self,
        identity: &ChainIdentity,
        states: Vec<Snapshot>,
        start: Start,
    ) -> Result<usize> {
        self.redact_rejections(identity.namespace())?;
        self.sync()?;
        let (reader, extent, namespace) = (self.reader()?, self.extent(), identity.namespace());
        let unfinished = states.iter().flat_map(|state| state.unsealed.iter().chain(&state.held));
        let mut verdicts: HashMap<String, Vec<Sealed>> =
            unfinished.map(|it| (id_of(&it.envelope).into(), Vec::new())).collect();
        let (mut entries, mut anchors, mut head) = (0, 0, Head::of(&Block::default()));
        for number in (0..extent.blocks).map(BlockNumber) {
            let block = reader.blocks.read(number)?.unwrap_or_default();
            for id in block::entries(&block).iter().map(|entry| id_of(entry)) {
                verdicts.get_mut(id).into_iter().for_each(|it| it.push(Sealed::Ordered));
                anchors += u64::from(id.starts_with(ANCHOR_ID_PREFIX));
                entries += 1;
            }
            head = Head::of(&block);
        }
        for number in 0..extent.rejections {
            let Rejection { envelope, reason, .. } = reader.rejection(number)?.unwrap_or_default();
            if let Some(verdicts) = verdicts.get_mut(id_of(&envelope)) {
                verdicts
                    .insert(0, Sealed::Rejected(Summary::of(&envelope, namespace).owner(), reason));
            }
        }
        let verdict = |admitted: &Admitted| {
            let owner = Summary::of(&admitted.envelope, namespace).owner();
            verdicts.get(id_of(&admitted.envelope))?.iter().find_map(|verdict| match verdict {
                Sealed::Ordered => Some(None),
                Sealed::Rejected(of, why) => of.is_same_party(&owner).then(|| Some(why.clone())),
            })
        };
        let Snapshot { mut unsealed, held, untold, .. } =
            pending::merge(states, |admitted| verdict(admitted).is_some());
        let mut book = Book::restore(held.clone(), untold, namespace, Instant::now());
        for half in &held {
            verdict(half).into_iter().for_each(|it| book.settle(id_of(&half.envelope), it));
        }
        let ((held, untold), pending) = (book.snapshot(), unsealed.len());

        let id = rand::random_range(1..=u64::MAX);
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default();
        let event = Restore { height: head.height, head_hash: head.hash }.event(id, now);
        let (envelope, received_micros) = (setup::wrap(identity, &event), now.as_micros() as u64);
        unsealed.insert(0, Admitted { envelope, received_micros, ..Admitted::default() });
        let state = Snapshot {
            extent: Some(extent),
            head_hash: head.hash.to_vec().into(),
            head_stamp: head.stamp,
            accepted: entries + extent.rejections + unsealed.len() as u64,
            entries,
            anchors,
            unsealed,
            held,
            untold,
            lockdown: start == Start::Locked,
            declaration: Some(Declaration {
                lockdown: start == Start::Declared,
                members: Vec::new(),
            }),
            ..Snapshot::default()
        };
        // The leader finds its address among those that are declared.
        founding::begin(&self.directory, state, id, "").map(|()| pending)
    }
}

/// A verdict that a restored chain has.
enum Sealed {
    Ordered,
    Rejected(Owner, String),
}

impl Reader {
    /// Opens the chain's directory `path`.
    pub fn open(path: &Path) -> Result<Self> {
        let directory = Directory::real(path);
        let (blocks, damage) = BlockReader::salvage(&directory.join("blocks"))?;
        let (has_damaged_blocks, mut damage) = (damage.is_some(), Vec::from_iter(damage));
        let rejections = LogReader::open(&directory.join("rejections"), REJECTIONS);
        let rejections = rejections.map_err(|error| damage.push(error)).ok();
        let state = match path.join("journal").is_dir() {
            true => pending::replay(&directory.join("journal"), &mut damage).map(Some),
            false => directory.load(STATE_FILE, STATE),
        };
        let state = state.map_err(|error| damage.push(error));
        // What a later release has written is not damaged, and must not be passed over.
        if let Some(newer) = damage.iter().position(|it| matches!(it, Error::Newer { .. })) {
            return Err(damage.swap_remove(newer));
        }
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

/// Whether two copies of a rejection are of the same one. Either may be redacted.
pub fn is_same_rejection(ours: &Rejection, theirs: &Rejection) -> bool {
    (id_of(&ours.envelope), ours.time_micros) == (id_of(&theirs.envelope), theirs.time_micros)
}
