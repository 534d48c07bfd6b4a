//! Compares the blocks of a whole audit with receipts, and with what the witnesses have seen.

use std::{cmp::Ordering, collections::BTreeMap, path::Path, time::Duration};

use anyhow::Context;
use selvage_client::rest::Chain;
use selvage_ledger::{BlockNumber, block};
use selvage_proof::{Checked, CheckpointError, ConfigPath, Demands, KeySource, LogEntry, LogKeys};
use selvage_proto::common::Block;
use selvage_telemetry::Causes;
use selvage_tlog::tree::Frontier;

use super::{
    KeptReceipt, LogFinding, Receipts,
    remote::{RemoteLog, covers_only},
};

/// Where an audit gets the witnessed checkpoint from.
pub enum Witnessing {
    /// From the server, which has this long to get the audited blocks witnessed.
    Server(Chain, Duration),
    /// From a replica's volume, which held this note.
    Stored(String),
}

/// Builds the chain's tree from the blocks that an audit finds sound.
pub struct LogAudit {
    demands: Demands,
    /// Where the witnessed checkpoint comes from, if witnesses are demanded.
    source: Option<Witnessing>,
    /// How many blocks the witnesses had seen before the audit read any, or why that is not known.
    seen_before: Result<u64, LogFinding>,
    receipts: Receipts,
    kept: Vec<KeptReceipt>,
    /// The entry that the chain has for the block of each receipt, once the audit has reached it.
    found: BTreeMap<BlockNumber, Option<LogEntry>>,
    tree: Frontier,
}

impl Witnessing {
    /// Reads the checkpoint of the chain `name` from a data directory, or from the chain's own. Call
    /// it before the blocks are read, in case the replica is running. Performs blocking I/O.
    pub fn stored(data: &Path, name: &str) -> anyhow::Result<Self> {
        let directory = Some(data.join(name)).filter(|it| it.join("blocks").is_dir());
        let note = selvage_ordering::stored_checkpoint(directory.as_deref().unwrap_or(data))?;
        note.map(Self::Stored).with_context(|| {
            format!(
                "{} holds no witnessed checkpoint. Only a server or a replica's volume has one, and \
                 a backup does not",
                data.display()
            )
        })
    }
}

impl LogAudit {
    /// Prepares the checks for an audit that has not begun.
    pub fn new(demands: Demands, source: Option<Witnessing>, receipts: Receipts) -> Self {
        let (kept, found, tree) = Default::default();
        Self { demands, source, seen_before: Ok(0), receipts, kept, found, tree }
    }

    /// Verifies the receipts against block 0, with which `configs` begins, and adds that block.
    ///
    /// It also reads the server's witnessed checkpoint. Later, a checkpoint with more blocks than
    /// were audited could mean either that the chain has grown or that the server has hidden some.
    pub(crate) async fn start(&mut self, configs: &ConfigPath) -> anyhow::Result<()> {
        self.kept = self.receipts.verify(configs.genesis())?;
        self.found = self.kept.iter().map(|receipt| (receipt.block, None)).collect();
        self.add(configs.signer_of(BlockNumber(1)).block());
        if let Some(Witnessing::Server(chain, max_wait)) = &self.source {
            let seen = remote(chain, configs).witnessed(0, &self.demands, *max_wait).await?;
            self.seen_before = seen.map(|(_, checked)| checked.size);
        }
        Ok(())
    }

    /// Adds the next sound block.
    pub(crate) fn add(&mut self, block: &Block) {
        let entry = LogEntry::of(block).expect("a sound block has a header");
        self.tree.push(&entry.0);
        self.found.entry(block::number(block)).and_modify(|found| *found = Some(entry));
    }

    /// Returns the receipts, if the audited chain has the block of each.
    pub fn receipts(&self) -> Result<&[KeptReceipt], LogFinding> {
        let gone =
            self.kept.iter().find(|receipt| self.found[&receipt.block] != Some(receipt.entry));
        gone.map_or(Ok(&self.kept[..]), |receipt| Err(receipt.gone()))
    }

    /// Checks that the audited blocks are those that the witnesses have seen, and returns the
    /// checkpoint that shows it, if witnesses are demanded. `configs` are those that the audit found.
    pub async fn witnessed(
        &self,
        configs: &ConfigPath,
    ) -> anyhow::Result<Result<Option<Checked>, LogFinding>> {
        let head = self.tree.head();
        match self.seen_before.clone() {
            Ok(seen) if seen > head.size => return Ok(Err(LogFinding::Dropped(head.size, seen))),
            Ok(_) => {}
            Err(LogFinding::Unwitnessed(_, why)) => {
                return Ok(Err(LogFinding::Unwitnessed(head.size, why)));
            }
            Err(finding) => return Ok(Err(finding)),
        }
        let (checked, root) = match &self.source {
            None => return Ok(Ok(None)),
            Some(Witnessing::Server(chain, max_wait)) => {
                let log = remote(chain, configs);
                let (sighting, checked) =
                    match log.witnessed(head.size, &self.demands, *max_wait).await? {
                        Ok(witnessed) => witnessed,
                        Err(finding) => return Ok(Err(finding)),
                    };
                (checked, log.prefix(&sighting.checkpoint.head, head.size).await?.root)
            }
            Some(Witnessing::Stored(note)) => match self.check_stored(note, configs) {
                Ok(checked) => (checked.clone(), checked.root),
                Err(finding) => return Ok(Err(finding)),
            },
        };
        let is_same = root.0 == head.root;
        Ok(is_same.then_some(Some(checked)).ok_or(LogFinding::OtherHistory(head.size)))
    }

    /// Checks a volume's checkpoint, which must have as many blocks as the volume.
    fn check_stored(&self, note: &str, configs: &ConfigPath) -> Result<Checked, LogFinding> {
        let height = self.tree.size();
        let checked = LogKeys::of(configs).open(note).and_then(|it| self.demands.check(&it));
        let checked = checked.map_err(|error| match error {
            CheckpointError::Restored(hash) => LogFinding::Restored(hash),
            _ => LogFinding::Unwitnessed(height, Causes(&error).to_string()),
        })?;
        match checked.size.cmp(&height) {
            Ordering::Less => Err(LogFinding::Unwitnessed(height, covers_only(checked.size))),
            Ordering::Equal => Ok(checked),
            Ordering::Greater => Err(LogFinding::Dropped(height, checked.size)),
        }
    }
}

fn remote(chain: &Chain, configs: &ConfigPath) -> RemoteLog {
    RemoteLog { chain: chain.clone(), keys: KeySource::Genesis(configs.genesis().clone()) }
}
