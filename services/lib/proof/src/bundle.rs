//! Bundles, which hold the receipts of many events with their shared parts stored once.
//!
//! A bundle is a sequence of JSON objects: a header, records, and an end. Each record applies to
//! the events after it, so that neither the writer nor the verifier keeps more than one block's
//! proof. A bundle proves each of its events. It cannot prove that it has left none out.
//!
//! The configs come before the first block. Otherwise an event could pass with a key that the same
//! bundle goes on to replace.

mod plan;

use selvage_event::Content;
use selvage_ledger::Height;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

pub use self::plan::{Found, by_entry, further_receipts};
use crate::{
    Hex, Inclusion, Proved, Receipt, ReceiptError, Trust,
    config_path::ConfigBlock,
    receipt::{
        disclosed::Disclosures,
        fields::{Label, non_null, read},
        outcome::OutcomeProof,
        steps::{ProvedBlock, ProvedEntry, Verifier},
    },
    signed_block::SignedBlock,
    text::Base64,
};

const FORMAT: &str = "selvage-bundle";
const VERSION: u64 = 1;

#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
struct Header {
    format: String,
    version: u64,
    channel_id: String,
    genesis_hash: Hex,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase", deny_unknown_fields)]
enum Record {
    Config(Box<ConfigBlock>),
    /// The signed note of a checkpoint.
    Note(String),
    Block {
        block: Box<SignedBlock>,
        #[serde(default, deserialize_with = "non_null", skip_serializing_if = "Option::is_none")]
        checkpoint_path: Option<Vec<Hex>>,
    },
    Entry {
        index: u32,
        entry: Base64,
        path: Vec<Hex>,
        #[serde(default, deserialize_with = "non_null", skip_serializing_if = "Option::is_none")]
        outcome: Option<OutcomeProof>,
    },
    Event {
        #[serde(default, deserialize_with = "non_null", skip_serializing_if = "Option::is_none")]
        group_index: Option<usize>,
        event: Box<RawValue>,
        #[serde(default, deserialize_with = "non_null", skip_serializing_if = "Option::is_none")]
        disclosures: Option<Vec<String>>,
    },
    End {
        events: u64,
    },
}

/// The reason why a bundle cannot be written, or fails verification.
#[derive(Debug, thiserror::Error)]
pub enum BundleError {
    /// The bundle has a version that this release does not know.
    #[error("it has bundle format {0}, and this release reads format {VERSION}")]
    Version(u64),
    /// A record is not where the format allows it.
    #[error("{0}")]
    Order(&'static str),
    /// The bundle ends with another number of events than it holds.
    #[error("it holds {found} events, and its end counts {counted}")]
    Count {
        /// The number of events in the bundle.
        found: u64,
        /// The number in its last record.
        counted: u64,
    },
    /// A receipt has fewer configs than an earlier one. Getting it again helps.
    #[error("a receipt was issued before the chain's last config change")]
    Stale,
    /// A receipt has more configs than the first one, and the bundle cannot take them any more.
    #[error("the chain's config changed while the bundle was being written; start again")]
    ConfigChanged,
    /// A record fails a check of a receipt.
    #[error(transparent)]
    Receipt(#[from] ReceiptError),
}

/// Returns whether `first`, the first JSON value of a file, is the header of a bundle.
pub fn is_bundle(first: &str) -> bool {
    serde_json::from_str(first).is_ok_and(|label: Label| label.format == FORMAT)
}

/// Turns receipts, in the order of the chain, into the lines of a bundle.
#[derive(Default)]
pub struct Writer {
    /// The chain of the first receipt.
    genesis_hash: Option<Hex>,
    configs: usize,
    note: Option<String>,
    /// The hash of the block that the last record was for, and whether its outcomes are signed yet.
    block: Option<(Hex, bool)>,
    events: u64,
}

impl Writer {
    /// Returns the lines for the events `ids`, which are all in the entry of `receipt`, and were
    /// written to `namespace`. Their erasable values come from the receipt and from `disclosures`.
    /// After an error, the writer is unchanged.
    pub fn add(
        &mut self,
        receipt: Receipt,
        namespace: &str,
        ids: &[String],
        disclosures: &[String],
    ) -> Result<String, BundleError> {
        let disclosures = [receipt.disclosures(), disclosures].concat();
        let Receipt {
            genesis_hash, configs, checkpoint, block, index, entry, path, outcome, ..
        } = receipt;
        if self.genesis_hash.is_some_and(|first| first != genesis_hash) {
            return Err(ReceiptError::OtherChain(genesis_hash).into());
        }
        let configs = configs.unwrap_or_default();
        let new_configs = configs.as_slice().get(self.configs..).ok_or(BundleError::Stale)?;
        if self.block.is_some() && !new_configs.is_empty() {
            return Err(BundleError::ConfigChanged);
        }
        let content = Content::read(&entry.0, namespace);
        let events = event_records(&content, ids, &Disclosures::new(&disclosures))
            .ok_or_else(|| ReceiptError::NotAnEvent(namespace.into()))?;

        let channel_id = receipt.channel_id;
        let header = Header { format: FORMAT.into(), version: VERSION, channel_id, genesis_hash };
        let header = self.genesis_hash.replace(genesis_hash).is_none().then(|| line(&header));
        let mut records =
            Vec::from_iter(new_configs.iter().map(|it| Record::Config(it.clone().into())));
        self.configs += new_configs.len();
        if self.block.is_none_or(|(hash, _)| hash != block.hash) {
            let (note, checkpoint_path) = checkpoint.map(|it| (it.note, it.path)).unzip();
            if note.is_some() && note != self.note {
                records.extend(note.clone().map(Record::Note));
                self.note = note;
            }
            self.block = Some((block.hash, false));
            records.push(Record::Block { block: block.into(), checkpoint_path });
        }
        let mut outcome = outcome;
        if let (Some(outcome), Some((_, is_signed))) = (&mut outcome, &mut self.block)
            && std::mem::replace(is_signed, true)
        {
            outcome.signature = None;
        }
        records.push(Record::Entry { index, entry, path, outcome });
        self.events += events.len() as u64;
        Ok(header.into_iter().chain(records.iter().chain(&events).map(line)).collect())
    }

    /// Returns the bundle's last line.
    pub fn finish(self) -> String {
        line(&Record::End { events: self.events })
    }
}

/// Returns a record for each of `ids`, or `None` if the entry lacks one of them.
fn event_records(
    content: &Content,
    ids: &[String],
    disclosures: &Disclosures,
) -> Option<Vec<Record>> {
    let mut events = content.events().iter().enumerate();
    let record = |id: &String| {
        let (index, event) = events.find(|(_, event)| event.id == *id)?;
        let group_index = event.group_id.is_some().then_some(index);
        let disclosed = disclosures.apply(event);
        let event = serde_json::from_slice(&disclosed.event.json).ok()?;
        let disclosures = Some(disclosed.used).filter(|used| !used.is_empty());
        Some(Record::Event { group_index, event, disclosures })
    };
    ids.iter().map(record).collect()
}

fn line(value: &impl Serialize) -> String {
    serde_json::to_string(value).expect("a record is JSON") + "\n"
}

/// Verifies a bundle one record at a time.
pub struct Reader<'a> {
    verifier: Verifier<'a>,
    note: Option<String>,
    block: Option<ProvedBlock>,
    entry: Option<ProvedEntry>,
    /// The place of the last event. Places must ascend, so that no event counts twice.
    last: Option<(Height, Option<usize>)>,
    events: u64,
    has_ended: bool,
}

impl<'a> Reader<'a> {
    /// Checks a bundle's `header` against `trust`.
    pub fn start(header: &str, trust: &'a Trust) -> Result<Self, BundleError> {
        match read(header)? {
            Label { format, .. } if format != FORMAT => {
                return Err(BundleError::Order("it does not start with a bundle's header"));
            }
            Label { version: VERSION, .. } => {}
            Label { version, .. } => return Err(BundleError::Version(version)),
        }
        let Header { channel_id, genesis_hash, .. } = read(header)?;
        let verifier = Verifier::new(trust, genesis_hash, &channel_id)?;
        let (note, block, entry, last) = (None, None, None, None);
        Ok(Self { verifier, note, block, entry, last, events: 0, has_ended: false })
    }

    /// Verifies the next record, and returns what it proves if it is an event.
    pub fn read(&mut self, record: &str) -> Result<Option<Proved>, BundleError> {
        use BundleError::Order;
        if self.has_ended {
            return Err(Order("it goes on after its end"));
        }
        match read(record)? {
            Record::Config(_) if self.block.is_some() => {
                return Err(Order("a config comes after a block"));
            }
            Record::Config(config) => self.verifier.add_config(&config)?,
            Record::Note(note) => self.note = Some(note),
            Record::Block { block, checkpoint_path } => {
                let note = || self.note.clone().ok_or(Order("a block comes before its note"));
                let checkpoint =
                    checkpoint_path.map(|path| note().map(|note| Inclusion { note, path }));
                let checkpoint = checkpoint.transpose()?;
                self.block =
                    Some(ProvedBlock::verify(&self.verifier, *block, checkpoint.as_ref())?);
                self.entry = None;
            }
            Record::Entry { index, entry, path, outcome } => {
                let block = self.block.as_mut().ok_or(Order("an entry comes before its block"))?;
                self.entry =
                    Some(block.entry(&self.verifier, index, &entry.0, &path, outcome.as_ref())?);
            }
            Record::Event { group_index, event, disclosures } => {
                let entry = self.entry.as_ref().ok_or(Order("an event comes before its entry"))?;
                let proved = entry.event(group_index, &event, &disclosures.unwrap_or_default())?;
                let place = Some((proved.height, group_index));
                if std::mem::replace(&mut self.last, place) >= place {
                    return Err(Order("an event is repeated, or is not in the order of the chain"));
                }
                self.events += 1;
                return Ok(Some(proved));
            }
            Record::End { events } if events == self.events => self.has_ended = true,
            Record::End { events } => {
                return Err(BundleError::Count { found: self.events, counted: events });
            }
        }
        Ok(None)
    }

    /// Fails unless an event and the bundle's last record have been read.
    pub fn finish(self) -> Result<(), BundleError> {
        match (self.has_ended, self.events) {
            (false, _) => Err(BundleError::Order("it is cut short: it has no end")),
            (true, 0) => Err(BundleError::Order("it holds no event")),
            (true, _) => Ok(()),
        }
    }
}
