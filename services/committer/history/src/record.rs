//! An event as the index stores it, with the fields that a search can check without parsing JSON.

use bytes::Bytes;
use jiff::Timestamp;
use selvage_api::{RawJson, Status};
use selvage_event::{
    Owner,
    json::Json,
    limits::{ENTITY_CHARS_MAX, STORED_DEPTH_MAX},
};
use serde_json::value::RawValue;

/// Times are microseconds since 1970, and days are in UTC.
pub(crate) const DAY_MICROS: i64 = 24 * HOUR_MICROS;
pub(crate) const HOUR_MICROS: i64 = 3_600_000_000;

/// One event. The embedded store keeps it in protobuf, and PostgreSQL in a column for each field.
#[derive(Clone, prost::Message)]
pub(crate) struct Record {
    /// How many events precede this one in the chain.
    #[prost(uint64, tag = 1)]
    pub(crate) sequence: u64,
    #[prost(uint64, tag = 2)]
    pub(crate) block: u64,
    /// The index of the event's transaction in its block.
    #[prost(uint32, tag = 3)]
    pub(crate) index: u32,
    /// The index of the event among the events of its transaction.
    #[prost(uint32, tag = 4)]
    pub(crate) group_index: u32,
    #[prost(string, tag = 5)]
    pub(crate) tx_id: String,
    /// The number of the transaction's status.
    #[prost(int32, tag = 6)]
    pub(crate) status: i32,
    /// The version that the event gave its entity, if it committed.
    #[prost(uint64, optional, tag = 7)]
    pub(crate) version: Option<u64>,
    #[prost(string, tag = 8)]
    pub(crate) entity: String,
    #[prost(string, tag = 9)]
    pub(crate) event_type: String,
    #[prost(string, optional, tag = 10)]
    pub(crate) submitted_by: Option<String>,
    #[prost(string, optional, tag = 11)]
    pub(crate) organisation: Option<String>,
    /// The event's `occurred_at`, or `recorded_at` if it has none.
    #[prost(int64, tag = 12)]
    pub(crate) occurred_at: i64,
    /// The event's `timestamp`.
    #[prost(int64, tag = 13)]
    pub(crate) recorded_at: i64,
    /// The event's JSON as the block holds it. It is `None` if a read left it out.
    #[prost(bytes = "bytes", optional, tag = 14)]
    pub(crate) json: Option<Bytes>,
    /// The event's id, unless it is the same as its transaction's.
    #[prost(string, optional, tag = 15)]
    pub(crate) event_id: Option<String>,
    /// For a committed correction, the sequence number of the event that it replaces.
    #[prost(uint64, optional, tag = 16)]
    pub(crate) corrects: Option<u64>,
    /// For a committed correction, the sequence number of the event that opened its place.
    #[prost(uint64, optional, tag = 17)]
    pub(crate) place: Option<u64>,
    #[prost(bool, tag = 18)]
    pub(crate) is_void: bool,
}

/// An event that a search has found.
pub(crate) struct Found {
    /// The sequence number by which the search is ordered. It is the event's own, except in a search
    /// for entities' details, where it is that of the event which set one of them.
    pub(crate) position: u64,
    pub(crate) record: Record,
    pub(crate) corrected_by: Option<String>,
    /// With `current=true`, the JSON of the entity's details.
    pub(crate) entity_details: Option<String>,
}

impl From<Record> for Found {
    fn from(record: Record) -> Self {
        Self { position: record.sequence, record, corrected_by: None, entity_details: None }
    }
}

impl Record {
    pub(crate) fn id(&self) -> &str {
        self.event_id.as_ref().unwrap_or(&self.tx_id)
    }

    pub(crate) fn is_committed(&self) -> bool {
        self.outcome() == Status::Committed
    }

    /// Returns the event's status as the REST API names it.
    pub(crate) fn outcome(&self) -> Status {
        outcome(self.status)
    }

    pub(crate) fn owner(&self) -> Owner {
        Owner { name: self.submitted_by.clone(), organisation: self.organisation.clone() }
    }
}

impl Found {
    /// Returns the event as the feed shows it, which is its stored JSON with four more members, and
    /// with what the search has added.
    pub(crate) fn annotated(&self, chain: &str) -> Option<RawJson> {
        let Record { block, index, json, .. } = &self.record;
        let members = str::from_utf8(json.as_ref()?).ok()?.strip_suffix('}')?;
        let (chain, status) = (serde_json::Value::from(chain), self.record.outcome());
        let mut more =
            format!(r#""chain":{chain},"block":{block},"index":{index},"status":"{status}""#);
        if let Some(id) = self.corrected_by.as_deref() {
            more += &format!(r#","corrected_by":{}"#, serde_json::Value::from(id));
        }
        if let Some(details) = &self.entity_details {
            more += &format!(r#","entity_details":{details}"#);
        }
        RawValue::from_string(format!("{members},{more}}}")).ok()
    }
}

/// Returns the distinct entities of `records`, in the order of their ids.
pub(crate) fn entities(records: &[Record]) -> Vec<&str> {
    let mut entities = Vec::from_iter(records.iter().map(|it| &*it.entity));
    entities.sort_unstable();
    entities.dedup();
    entities
}

/// Parses the JSON of a stored event, or of an entity's details.
pub(crate) fn parse(json: &[u8]) -> Option<Json<'_>> {
    Json::parse(str::from_utf8(json).ok()?, STORED_DEPTH_MAX).ok()
}

/// Returns whether the `input` of an event about `entity` is a link. An entity has no link to itself,
/// and only an imitation of an event can have an input that is too long for a key.
pub(crate) fn is_link(input: &str, entity: &str) -> bool {
    input != entity && input.chars().count() <= ENTITY_CHARS_MAX
}

/// Converts the number of a transaction's status to the REST API's status.
pub(crate) fn outcome(status: i32) -> Status {
    match selvage_ledger::Status(status) {
        selvage_ledger::Status::COMMITTED => Status::Committed,
        selvage_ledger::Status::MVCC_CONFLICT => Status::Conflict,
        _ => Status::Invalid,
    }
}

/// Converts a string in ISO 8601, or a number of Unix seconds, to microseconds since 1970.
pub(crate) fn micros(time: &Json) -> Option<i64> {
    match time.as_str() {
        Some(text) => text.parse::<Timestamp>().ok().map(Timestamp::as_microsecond),
        // A later time would overflow the arithmetic on keys and days. No chain accepts one.
        None => time.as_f64().map(|seconds| (seconds.clamp(-1e12, 1e12) * 1e6).round() as i64),
    }
}
