//! An event as the index stores it, with the fields that a search can check without parsing JSON.

use bytes::Bytes;
use jiff::Timestamp;
use selvage_api::{RawJson, Status};
use selvage_event::{Owner, json::Json};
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
}

impl Record {
    /// Returns the event's status as the REST API names it.
    pub(crate) fn outcome(&self) -> Status {
        outcome(self.status)
    }

    pub(crate) fn owner(&self) -> Owner {
        Owner { name: self.submitted_by.clone(), organisation: self.organisation.clone() }
    }

    /// Returns the event as the feed shows it: its stored JSON with four more members.
    pub(crate) fn annotated(&self, chain: &str) -> Option<RawJson> {
        let members = str::from_utf8(self.json.as_ref()?).ok()?.strip_suffix('}')?;
        let (chain, status) = (serde_json::Value::from(chain), self.outcome());
        let Self { block, index, .. } = self;
        let more =
            format!(r#""chain":{chain},"block":{block},"index":{index},"status":"{status}""#);
        RawValue::from_string(format!("{members},{more}}}")).ok()
    }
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
