//! Builds blocks of events with chosen times and statuses.

use bytes::Bytes;
use prost::Message;
use selvage_api::{SearchAccess, SearchContext};
use selvage_event::{Correction, Event, Expected, Group};
use selvage_ledger::{BlockNumber, Status, block};
use selvage_proto::{
    applicationpb::Endorsements,
    common::{Block, Metadata, OrdererBlockMetadata},
    selvage::v1::BlockStamp,
};
use serde_json::json;

pub(crate) const SECOND: i64 = 1_000_000;
pub(crate) const DAY: i64 = 86_400 * SECOND;
/// 2026-03-01T00:00:00Z, in microseconds.
pub(crate) const MARCH: i64 = 1_772_323_200 * SECOND;

#[derive(Clone, Debug)]
pub(crate) struct Entry {
    pub(crate) id: String,
    pub(crate) entity: String,
    pub(crate) event_type: String,
    pub(crate) details: String,
    pub(crate) submitted_by: Option<&'static str>,
    pub(crate) organisation: Option<&'static str>,
    pub(crate) recorded_at: i64,
    /// The JSON of `occurred_at`.
    pub(crate) occurred_at: Option<String>,
    pub(crate) is_signed: bool,
    pub(crate) status: Status,
    /// Whether the event is in one atomic group with the event before it.
    pub(crate) joins_previous: bool,
    pub(crate) corrects: Option<String>,
    pub(crate) is_void: bool,
    pub(crate) inputs: Vec<String>,
}

/// Returns a committed event of the entity `P`.
pub(crate) fn entry(id: impl ToString, details: impl ToString) -> Entry {
    Entry {
        id: id.to_string(),
        entity: "P".into(),
        event_type: "moved".into(),
        details: details.to_string(),
        submitted_by: None,
        organisation: None,
        recorded_at: MARCH,
        occurred_at: None,
        is_signed: false,
        status: Status::COMMITTED,
        joins_previous: false,
        corrects: None,
        is_void: false,
        inputs: Vec::new(),
    }
}

/// Returns a committed event of the entity `P` that replaces the event `original`.
pub(crate) fn correction(id: &str, original: &str, details: &str) -> Entry {
    Entry { corrects: Some(original.into()), ..entry(id, details) }
}

/// Returns a committed event that has the same id as its entity, which is made from `inputs`.
pub(crate) fn made(entity: impl ToString, inputs: &[&str]) -> Entry {
    let inputs = inputs.iter().map(|id| id.to_string()).collect();
    Entry { entity: entity.to_string(), inputs, ..entry(entity, "{}") }
}

/// Writes a time as Unix seconds.
pub(crate) fn seconds(micros: i64) -> String {
    format!("{}.{:06}", micros / SECOND, micros % SECOND)
}

impl Entry {
    pub(crate) fn json(&self) -> String {
        let optional = [
            self.occurred_at.as_ref().map(|time| format!(r#","occurred_at":{time}"#)),
            self.corrects.as_ref().map(|id| format!(r#","corrects":{}"#, json!(id))),
            self.is_void.then(|| r#","void":true"#.into()),
            (!self.inputs.is_empty()).then(|| format!(r#","inputs":{}"#, json!(self.inputs))),
        ];
        format!(
            r#"{{"event_id":{},"entity_id":{},"event_type":{},"timestamp":{},"details":{},"submitted_by":{},"organisation":{}{}}}"#,
            json!(self.id),
            json!(self.entity),
            json!(self.event_type),
            seconds(self.recorded_at),
            self.details,
            json!(self.submitted_by),
            json!(self.organisation),
            String::from_iter(optional.into_iter().flatten()),
        )
    }

    fn event(&self) -> Event {
        Event {
            id: self.id.clone(),
            entity: self.entity.clone(),
            json: self.json().into(),
            expected: Expected::Anything,
            fingerprint: [0; 32],
            nonce: None,
            group_id: None,
            correction: self
                .corrects
                .clone()
                .map(|corrects| Correction { corrects, is_void: self.is_void }),
            signed_at: self.is_signed.then_some(self.recorded_at as f64 / 1e6),
        }
    }
}

/// Returns the envelope of one event, or of an atomic group.
fn envelope(entries: &[Entry]) -> Bytes {
    match entries {
        [only] => only.event().wrap("orders", "events", |_| Endorsements::default()),
        all => {
            let group = Group::new(all.iter().map(Entry::event).collect()).unwrap();
            group.wrap("orders", "events", |_| Endorsements::default())
        }
    }
}

#[derive(Clone)]
pub(crate) struct Chain(pub(crate) Vec<Block>);

impl Chain {
    /// Returns a chain whose block 0 holds `founder` as its only entry, which is not an event.
    pub(crate) fn new(founder: &'static str) -> Self {
        let mut genesis = block::new(BlockNumber(0), &[], vec![founder.into()]);
        block::set_statuses(&mut genesis, vec![1].into());
        Self(vec![genesis])
    }

    pub(crate) fn push(&mut self, entries: &[Entry]) {
        self.push_sealed_at(MARCH, entries);
    }

    pub(crate) fn push_sealed_at(&mut self, micros: i64, entries: &[Entry]) {
        let transactions = || entries.chunk_by(|_, next| next.joins_previous);
        let envelopes = transactions().map(envelope).collect();
        let mut block = block::new(BlockNumber(self.0.len() as u64), &self.head_hash(), envelopes);
        block::set_statuses(&mut block, transactions().map(|it| it[0].status.0 as u8).collect());
        let stamp = BlockStamp { time_micros: micros as u64, ..Default::default() }.encode_to_vec();
        let value = OrdererBlockMetadata { consenter_metadata: stamp.into(), ..Default::default() };
        let slot = Metadata { value: value.encode_to_vec().into(), ..Default::default() };
        block.metadata.as_mut().unwrap().metadata[block::SIGNATURES_SLOT] =
            slot.encode_to_vec().into();
        self.0.push(block);
    }

    fn head_hash(&self) -> [u8; 32] {
        block::hash(self.0.last().unwrap().header.as_ref().unwrap())
    }

    /// Returns what a SubChain with these blocks sends for a client that may read everything.
    pub(crate) fn context(&self) -> SearchContext {
        let (height, head_hash) = (self.0.len() as u64, hex::encode(self.head_hash()));
        SearchContext {
            height,
            head_hash,
            access: SearchAccess::All,
            window: None,
            entity_prefixes: None,
        }
    }
}
