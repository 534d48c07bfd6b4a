//! Reads an event's JSON, and builds the summary of it that lists show.

use selvage_api::{RawJson, Status};
use selvage_event::{json::Json, limits::STORED_DEPTH_MAX};

use crate::{
    details::{self, Details, Limits, Source},
    erased,
    format::{NAME_CHARS, Time, visible},
    links::Links,
};

/// How much of an event's details a row of a table shows.
const ROW_DETAILS: Limits = Limits { rows: 3, chars: 40 };

/// An event as the API returns it. Any field may be missing.
pub(crate) struct Event<'a>(Json<'a>);

/// The summary of an event in a list.
pub(crate) struct Row {
    pub id: String,
    pub url: String,
    pub entity: String,
    pub entity_url: String,
    pub kind: String,
    pub time: Option<Time>,
    pub sender: Option<String>,
    pub outcome: Badge,
    /// Says whether the event is a correction or a void, or has been superseded by one.
    pub mark: Option<&'static str>,
    pub details: Details,
}

/// A link to an event or an entity, which shows its id.
pub(crate) struct Reference {
    pub id: String,
    pub url: String,
}

/// A state in a word or two, with the CSS class that gives its colour.
#[derive(Clone, Copy)]
pub(crate) struct Badge {
    pub label: &'static str,
    pub tone: &'static str,
}

impl<'a> Event<'a> {
    /// Parses an event. One that cannot be parsed has no fields.
    pub(crate) fn parse(raw: &'a RawJson) -> Self {
        Self(parse_json(raw))
    }

    pub(crate) fn get(&self, field: &str) -> Option<&Json<'a>> {
        self.0.get(field)
    }

    /// Returns a field that is a string, or a number as it was written.
    pub(crate) fn text(&self, field: &str) -> Option<&str> {
        match self.get(field)? {
            Json::Integer(text) | Json::Float(text) => Some(text),
            other => other.as_str(),
        }
    }

    /// Returns a field that is a time in RFC 3339 or in Unix seconds.
    pub(crate) fn time(&self, field: &str) -> Option<Time> {
        match self.get(field)? {
            Json::String(text) => text.parse().ok().map(Time),
            other => Time::from_seconds(other.as_f64()?),
        }
    }

    /// Returns the status that a search or the feed has added to the event.
    pub(crate) fn status(&self) -> Status {
        let parse = |text: &str| serde_json::from_value(text.into()).ok();
        self.text("status").and_then(parse).unwrap_or(Status::Ordered)
    }

    pub(crate) fn details(&self, links: &Links) -> Source<'_> {
        Source { values: self.get("details"), erased: erased::of_event(&self.0, links) }
    }

    /// Returns whether the event withdraws the one that it corrects.
    pub(crate) fn is_void(&self) -> bool {
        self.get("void") == Some(&Json::Bool(true))
    }

    /// Describes the version that the event required of its entity, if it required one.
    pub(crate) fn expectation(&self) -> Option<String> {
        self.get("expected_version").map(|_| match self.text("expected_version") {
            Some(version) => format!("version {version}"),
            None => "no earlier event".into(),
        })
    }

    pub(crate) fn row(&self, links: &Links) -> Row {
        let text = |field| self.text(field).unwrap_or_default();
        let name = |field| self.text(field).map(|it| visible(it, NAME_CHARS));
        Row {
            id: text("event_id").into(),
            url: links.event(text("event_id")),
            entity: visible(text("entity_id"), NAME_CHARS),
            entity_url: links.entity(text("entity_id")),
            kind: visible(text("event_type"), NAME_CHARS),
            time: self.time("occurred_at").or_else(|| self.time("timestamp")),
            sender: name("submitted_by").or_else(|| name("organisation")),
            outcome: self.status().into(),
            mark: match (self.get("corrected_by"), self.get("corrects")) {
                (Some(_), _) => Some("Superseded"),
                (_, Some(_)) => Some(if self.is_void() { "Void" } else { "Correction" }),
                _ => None,
            },
            details: details::list(&self.details(links), ROW_DETAILS, links),
        }
    }
}

impl Reference {
    pub(crate) fn to_event(id: &str, links: &Links) -> Self {
        Self { id: visible(id, NAME_CHARS), url: links.event(id) }
    }

    pub(crate) fn to_entity(id: &str, links: &Links) -> Self {
        Self { id: visible(id, NAME_CHARS), url: links.entity(id) }
    }
}

/// Parses an event or its details. What cannot be parsed becomes `null`.
pub(crate) fn parse_json(raw: &RawJson) -> Json<'_> {
    Json::parse(raw.get(), STORED_DEPTH_MAX).unwrap_or(Json::Null)
}

/// Summarises each of `events`. Only one is held in parsed form at a time.
pub(crate) fn rows(events: &[RawJson], links: &Links) -> Vec<Row> {
    events.iter().map(|raw| Event::parse(raw).row(links)).collect()
}

impl From<Status> for Badge {
    fn from(status: Status) -> Self {
        let (label, tone) = match status {
            Status::Committed => ("Committed", "good"),
            Status::Conflict => ("Conflict", "warn"),
            Status::Invalid => ("Invalid", "bad"),
            Status::Rejected => ("Rejected", "bad"),
            Status::Pending => ("Pending", "plain"),
            _ => ("Ordered", "plain"),
        };
        Self { label, tone }
    }
}
