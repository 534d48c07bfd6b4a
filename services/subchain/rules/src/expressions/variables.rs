//! The variables that rules can name, and building their values for one event.
//!
//! Only the variables and fields that some rule names are built, so a rule costs little more than
//! what it reads.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use cel::{
    Context,
    common::{
        types::{
            CelBool, CelDouble, CelInt, CelList, CelMap, CelMapKey, CelNull, CelString,
            CelTimestamp, CelUInt,
        },
        value::Val,
    },
};
use chrono::DateTime;
use selvage_event::{
    Event, Scheme, Signer, View,
    json::Json,
    limits::{DEPTH_MAX, STORED_DEPTH_MAX},
};

use crate::facts::Facts;

type Value<'a> = Box<dyn Val + 'a>;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Variable {
    Event,
    Submitter,
    Entity,
    Corrected,
    Now,
    OccurredAt,
}

impl Variable {
    pub(super) fn named(name: &str) -> Option<Self> {
        use Variable::*;
        [Event, Submitter, Entity, Corrected, Now, OccurredAt]
            .into_iter()
            .find(|it| it.name() == name)
    }

    fn name(self) -> &'static str {
        match self {
            Self::Event => "event",
            Self::Submitter => "submitter",
            Self::Entity => "entity",
            Self::Corrected => "corrected",
            Self::Now => "now",
            Self::OccurredAt => "occurred_at",
        }
    }

    /// Returns the variable's fields. A timestamp has none.
    pub(super) fn fields(self) -> &'static [&'static str] {
        match self {
            Self::Event | Self::Corrected => &Event::FIELDS,
            Self::Submitter => &["name", "organisation", "signer"],
            Self::Entity => &["exists", "version", "details", "types", "last"],
            Self::Now | Self::OccurredAt => &[],
        }
    }
}

/// The variables that rules name, each with the fields that they may read.
#[derive(Default)]
pub(super) struct Named {
    variables: BTreeMap<Variable, BTreeSet<&'static str>>,
    /// The fields of the event from which those are built.
    event_fields: BTreeSet<&'static str>,
}

impl Named {
    pub(super) fn add(&mut self, variable: Variable, fields: &[&'static str]) {
        self.variables.entry(variable).or_default().extend(fields);
        self.event_fields.extend(match variable {
            Variable::Event => fields,
            Variable::Submitter => &["submitted_by", "organisation"],
            Variable::Now | Variable::OccurredAt => &["timestamp", "occurred_at"],
            Variable::Entity | Variable::Corrected => &[],
        });
    }

    pub(super) fn has(&self, variable: Variable) -> bool {
        self.variables.contains_key(&variable)
    }

    /// Parses the fields of a stored event that the variables need. Returns `None` if the event is
    /// signed or malformed.
    pub(super) fn parse_unsigned<'a>(&self, json: &'a [u8]) -> Option<Json<'a>> {
        let wanted =
            |name: &str| name == "sender" || self.event_fields.iter().any(|it| *it == name);
        let event =
            Json::parse_members(str::from_utf8(json).ok()?, STORED_DEPTH_MAX, wanted).ok()?;
        matches!(event.get("sender"), None | Some(Json::Null)).then_some(event)
    }

    /// Adds the variables to `context`. One that has no value is left out, so a rule that reads it
    /// fails.
    pub(super) fn bind<'a>(
        &self,
        context: &mut Context<'_, 'a>,
        event: &'a Json<'a>,
        signer: Option<&Signer>,
        facts: Facts<'a>,
    ) {
        let text = |name| string(event.get(name).and_then(Json::as_str).unwrap_or_default());
        for (variable, fields) in &self.variables {
            let fields = fields.iter().copied();
            let value = match variable {
                Variable::Event => Some(map(fields, |name| event_field(event, name))),
                Variable::Submitter => Some(map(fields, |name| match name {
                    "name" => Some(text("submitted_by")),
                    "signer" => Some(string(signer.map(Signer::to_string).unwrap_or_default())),
                    other => Some(text(other)),
                })),
                Variable::Entity => Some(map(fields, |name| entity_field(facts.entity, name))),
                Variable::Corrected => stored_event(facts.corrected, fields),
                Variable::Now => event.get("timestamp").and_then(timestamp),
                Variable::OccurredAt => {
                    event.get("occurred_at").or(event.get("timestamp")).and_then(timestamp)
                }
            };
            value.into_iter().for_each(|it| context.add_variable_as_val(variable.name(), it));
        }
    }
}

fn event_field<'a>(event: &Json<'a>, name: &str) -> Option<Value<'a>> {
    match name {
        // Not every signed event stores its scheme, so the field is always filled in for the rules.
        Scheme::FIELD => Some(string(Scheme::of(event).map_or("", Scheme::name))),
        _ => event.get(name).cloned().map(value),
    }
}

/// Returns `None` for the details or the types if they have exceeded their limit.
fn entity_field<'a>(view: &'a View, name: &str) -> Option<Value<'a>> {
    let count = |count: u64| -> Value<'a> { Box::new(CelInt::from(count as i64)) };
    Some(match name {
        "exists" => Box::new(CelBool::from(view.exists())),
        "version" => view.version.map_or_else(|| Box::new(CelInt::from(-1)) as _, count),
        "details" => object(view.details()?.filter_map(|(name, json)| {
            Some((name.into(), value(Json::parse(json, DEPTH_MAX).ok()?)))
        })),
        "types" => object(view.types()?.iter().map(|(name, n)| (name.as_str().into(), count(*n)))),
        _ => stored_event(view.last.as_deref(), Event::FIELDS.into_iter())?,
    })
}

/// Returns these `fields` of the event that is stored as `json`, or null if there is no event.
fn stored_event<'a>(
    json: Option<&'a [u8]>,
    fields: impl Iterator<Item = &'static str>,
) -> Option<Value<'a>> {
    let Some(json) = json else { return Some(Box::new(CelNull)) };
    let event = Json::parse(str::from_utf8(json).ok()?, STORED_DEPTH_MAX).ok()?;
    Some(map(fields, |name| event_field(&event, name)))
}

/// Converts Unix seconds, or a time in RFC 3339, to a timestamp in UTC.
fn timestamp<'a>(time: &Json) -> Option<Value<'a>> {
    let micros = match time.as_str() {
        Some(text) => text.parse::<jiff::Timestamp>().ok()?.as_microsecond(),
        None => (time.as_f64()? * 1e6).round() as i64,
    };
    Some(Box::new(CelTimestamp::from(DateTime::from_timestamp_micros(micros)?.fixed_offset())))
}

/// Converts JSON to a CEL value. An integer that does not fit in 64 bits becomes the nearest
/// double, which CEL can still compare with integers.
fn value<'a>(json: Json<'a>) -> Value<'a> {
    match json {
        Json::Null => Box::new(CelNull),
        Json::Bool(truth) => Box::new(CelBool::from(truth)),
        Json::Integer(text) if let Ok(int) = text.parse::<i64>() => Box::new(CelInt::from(int)),
        Json::Integer(text) if let Ok(int) = text.parse::<u64>() => Box::new(CelUInt::from(int)),
        Json::Integer(text) | Json::Float(text) => {
            Box::new(CelDouble::from(text.parse().unwrap_or(f64::NAN)))
        }
        Json::String(text) => string(text),
        Json::Array(items) => Box::new(CelList::from(Vec::from_iter(items.into_iter().map(value)))),
        Json::Object(members) => object(
            members.into_iter().map(|(key, json)| (CelMapKey::String(key.into()), value(json))),
        ),
    }
}

fn string<'a>(text: impl Into<CelString<'a>>) -> Value<'a> {
    Box::new(text.into())
}

fn object<'a>(members: impl Iterator<Item = (CelMapKey<'a>, Value<'a>)>) -> Value<'a> {
    Box::new(CelMap::from(HashMap::from_iter(members)))
}

/// Builds a map of those `fields` that have a value.
fn map<'a>(
    fields: impl Iterator<Item = &'static str>,
    value_of: impl Fn(&'static str) -> Option<Value<'a>>,
) -> Value<'a> {
    object(fields.filter_map(|name| Some((CelMapKey::from(name), value_of(name)?))))
}
