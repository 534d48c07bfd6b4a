//! The columns of an exported table, and an event's value in each.

use std::collections::{HashMap, HashSet};

use selvage_client::rest;
use selvage_event::{
    json::{Json, Style},
    limits::STORED_DEPTH_MAX,
};

use crate::{error::Error, read::exported::heading_of_detail};

/// The columns that every export has.
const FIELDS: [&str; 23] = [
    "chain",
    "block",
    "index",
    "status",
    "event_id",
    "timestamp",
    "entity_id",
    "event_type",
    "occurred_at",
    "expected_version",
    "submitted_by",
    "organisation",
    "sender",
    "details_cid",
    "details",
    "details_nonce",
    "details_metadata",
    "corrects",
    "void",
    "inputs",
    "corrected_by",
    "atomic_group",
    "erasable",
];
/// The most columns for details. Together with [`FIELDS`], they fit in a spreadsheet's 16,384
/// columns.
const DETAIL_COLUMNS_MAX: usize = 16_000;

/// The names of the details whose columns follow [`FIELDS`].
pub(super) struct Layout(Vec<String>);

pub(super) enum Value {
    Empty,
    /// A number, as it is written in JSON.
    Number(String),
    Boolean(bool),
    /// Text that Selvage generated, which needs neither quotes nor escaping.
    Word(String),
    /// Text that came from a user.
    Text(String),
    /// A JSON object or array.
    Json(String),
}

impl Layout {
    pub(super) fn new(details: &[String]) -> Result<Self, Error> {
        check_width(details.len())?;
        let mut seen = HashSet::new();
        Ok(Self(details.iter().filter(|name| seen.insert(*name)).cloned().collect()))
    }

    pub(super) fn headings(&self) -> impl Iterator<Item = String> {
        FIELDS.into_iter().map(String::from).chain(self.0.iter().map(|it| heading_of_detail(it)))
    }

    pub(super) fn row(&self, event: &str) -> Result<Vec<Value>, Error> {
        let event = parse(event)?;
        let field = |name| match (name, event.get(name)) {
            ("expected_version", Some(Json::Null)) => Value::Word("new".into()),
            ("timestamp", Some(Json::Integer(it) | Json::Float(it))) => Value::Word(time(it)),
            ("details", _) => Value::of(shown_details(&event)),
            (_, value) => Value::of(value),
        };
        let details: HashMap<_, _> =
            details(&event).iter().map(|(name, it)| (&**name, it)).collect();
        let details = self.0.iter().map(|name| Value::of(details.get(&**name).copied()));
        Ok(FIELDS.into_iter().map(field).chain(details).collect())
    }
}

impl Value {
    fn of(value: Option<&Json>) -> Self {
        match value {
            None | Some(Json::Null) => Self::Empty,
            Some(Json::Bool(boolean)) => Self::Boolean(*boolean),
            Some(Json::Integer(number) | Json::Float(number)) => Self::Number((*number).into()),
            Some(Json::String(text)) => Self::Text(text.to_string()),
            Some(other) => Self::Json(String::from_utf8_lossy(&other.to_vec(Style::AsSent)).into()),
        }
    }
}

pub(super) fn check_width(details: usize) -> Result<(), Error> {
    let cause = "an export has columns for at most 16,000 details; name those that you need";
    if details > DETAIL_COLUMNS_MAX { Err(Error::Input(cause.into())) } else { Ok(()) }
}

pub(super) fn detail_names(event: &str) -> Result<Vec<String>, Error> {
    Ok(details(&parse(event)?).iter().map(|(name, _)| name.to_string()).collect())
}

fn details<'a>(event: &'a Json<'a>) -> &'a [selvage_event::json::Member<'a>] {
    if let Some(Json::Object(members)) = shown_details(event) { members } else { &[] }
}

/// Returns the entity's details if a search for those has found the event, and else the event's own.
fn shown_details<'a>(event: &'a Json<'a>) -> Option<&'a Json<'a>> {
    event.get("entity_details").or(event.get("details"))
}

fn parse(event: &str) -> Result<Json<'_>, rest::Error> {
    Json::parse(event, STORED_DEPTH_MAX).map_err(|_| rest::Error::Garbled("an event"))
}

/// Formats Unix seconds as RFC 3339. Text that is not a valid time is returned unchanged.
pub fn time(seconds: &str) -> String {
    let micros = seconds.parse().map(|seconds: f64| (seconds * 1e6).round() as i64);
    let time = micros.ok().and_then(|micros| jiff::Timestamp::from_microsecond(micros).ok());
    time.map_or_else(|| seconds.into(), |time| format!("{time:.6}"))
}
