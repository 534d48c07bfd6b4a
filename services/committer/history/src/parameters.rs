//! Parses the query strings of the routes. Each error is a 422 that names the parameter.

use std::{fmt, ops::Range};

use jiff::civil::Date;
use selvage_api::{Direction, Status};
use selvage_encoding::spelling::nearest_name;
use selvage_event::{
    Owner, check_occurred_at,
    condition::{self, DETAILS},
    decimal::Decimal,
    json::Json,
};
use selvage_serve::api::{Error, Query, Violation};

use crate::{
    filter::{self, ALWAYS, Filter},
    record::{self, DAY_MICROS, HOUR_MICROS},
    store::Order,
};

/// The most conditions in one request. Each value of a repeated parameter counts as one.
const CONDITIONS_MAX: usize = 100;
const PAGE_EVENTS: u64 = 100;
const PAGE_EVENTS_MAX: u64 = 1000;

/// The conditions that may be repeated, beside those on details.
const CONDITIONS: [&str; 10] = [
    "entity_id",
    "entity_prefix",
    "event_type",
    "submitted_by",
    "organisation",
    "status",
    "from",
    "to",
    "recorded_from",
    "recorded_to",
];
/// What the client of a request may read.
#[derive(Clone)]
pub(crate) struct Rights {
    /// The only party whose events the client may read.
    pub(crate) party: Option<Owner>,
    /// The prefixes of the only entities that the client may read.
    pub(crate) entity_prefixes: Option<Vec<String>>,
}

/// A request for a page of events.
pub(crate) struct Search {
    pub(crate) filter: Filter,
    pub(crate) order: Order,
    pub(crate) limit: usize,
    pub(crate) cursor: Option<Cursor>,
}

/// A request for counts.
pub(crate) struct Summary {
    pub(crate) filter: Filter,
    /// The name of a bucket's length, and that length in microseconds.
    pub(crate) interval: (&'static str, i64),
}

/// A request for a page of a lineage.
pub(crate) struct Lineage {
    pub(crate) entity: String,
    pub(crate) direction: Direction,
    pub(crate) entity_prefixes: Option<Vec<String>>,
    pub(crate) depth: u64,
    pub(crate) limit: usize,
    pub(crate) cursor: Option<Cursor>,
}

/// The point of the chain at which an entity is read.
#[derive(Clone, Copy)]
pub(crate) enum AsOf {
    Now,
    Time(i64),
    Block(u64),
}

/// Names the last event of a page, and a block: that event's, or with `latest=true` the last block
/// that the first page covered. It includes the start of the block's hash, so that a cursor is
/// refused after a restore that lost the block. In a lineage, `sequence` counts the links so far.
#[derive(Clone, Copy)]
pub(crate) struct Cursor {
    pub(crate) block: u64,
    /// It is `u64::MAX` if a window has ended before the chain's first event.
    pub(crate) sequence: u64,
    pub(crate) hash: [u8; 4],
}

/// A query string as its pairs, since the names of conditions on details are not known in advance.
type Pairs = [(String, String)];

impl Search {
    pub(crate) fn parse(query: &Query, pairs: &Pairs, rights: &Rights) -> Result<Self, Error> {
        check_names(pairs, &["latest", "current", "standing", "order", "limit", "cursor"])?;
        let orders = [("asc", Order::Ascending), ("desc", Order::Descending)];
        Ok(Self {
            filter: filter(query, pairs, rights)?,
            order: query.choice("order", &orders)?.unwrap_or(Order::Ascending),
            limit: limit(query)?,
            cursor: cursor(query)?,
        })
    }
}

impl Lineage {
    pub(crate) fn parse(entity: String, query: &Query, rights: &Rights) -> Result<Self, Error> {
        let directions = [("forward", Direction::Forward), ("back", Direction::Back)];
        query.list("depth")?;
        Ok(Self {
            entity,
            direction: query.choice("direction", &directions)?.unwrap_or_default(),
            entity_prefixes: rights.entity_prefixes.clone(),
            depth: query.number("depth", 1..=u64::MAX)?.unwrap_or(u64::MAX),
            limit: limit(query)?,
            cursor: cursor(query)?,
        })
    }
}

fn limit(query: &Query) -> Result<usize, Error> {
    Ok(query.number("limit", 1..=PAGE_EVENTS_MAX)?.unwrap_or(PAGE_EVENTS) as usize)
}

fn cursor(query: &Query) -> Result<Option<Cursor>, Error> {
    query.parse("cursor", || "the next_cursor of an earlier page".into(), Cursor::parse)
}

impl Summary {
    pub(crate) fn parse(query: &Query, pairs: &Pairs, rights: &Rights) -> Result<Self, Error> {
        check_names(pairs, &["latest", "current", "standing", "interval"])?;
        let (hour, day) = (("hour", HOUR_MICROS), ("day", DAY_MICROS));
        let interval = query.choice("interval", &[("hour", hour), ("day", day)])?.unwrap_or(day);
        Ok(Self { filter: filter(query, pairs, rights)?, interval })
    }
}

impl AsOf {
    /// Parses the parameters. An empty value is refused, since it would give the present state.
    pub(crate) fn parse(query: &Query) -> Result<Self, Error> {
        query.list("as_of_block")?;
        match (times(query, "as_of")?.pop(), query.number("as_of_block", 0..=u64::MAX)?) {
            (None, None) => Ok(Self::Now),
            (Some(micros), None) => Ok(Self::Time(micros)),
            (None, Some(number)) => Ok(Self::Block(number)),
            (Some(_), Some(_)) => Err(invalid("as_of", "Give either as_of or as_of_block")),
        }
    }
}

impl Cursor {
    fn parse(text: &str) -> Option<Self> {
        let (block, rest) = text.split_once('.')?;
        let (sequence, rest) = rest.split_once('.')?;
        // A fourth part tells the SubChain at which block the next window starts.
        let (digits, next_block) = rest.split_once('.').unwrap_or((rest, "0"));
        next_block.parse::<u64>().ok()?;
        let hash = hex::decode(digits).ok()?.try_into().ok()?;
        Some(Self { block: block.parse().ok()?, sequence: sequence.parse().ok()?, hash })
    }
}

impl fmt::Display for Cursor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.block, self.sequence, hex::encode(self.hash))
    }
}

/// Returns a 422 about the parameter `name`.
pub(crate) fn invalid(name: &str, message: impl Into<String>) -> Error {
    violation("value_error", name, message)
}

fn violation(kind: &'static str, name: &str, message: impl Into<String>) -> Error {
    Violation::new(kind, ["query".into(), format!("{name:.100}")], message).into()
}

/// Checks that each parameter is a condition or one of `options`, which may have only one value.
fn check_names(pairs: &Pairs, options: &[&str]) -> Result<(), Error> {
    let mut conditions = 0;
    for (name, value) in pairs {
        if name.starts_with(DETAILS) || CONDITIONS.contains(&&**name) {
            conditions += 1;
            if conditions > CONDITIONS_MAX {
                let message = format!("A request may have at most {CONDITIONS_MAX} conditions");
                return Err(violation("too_long", name, message));
            }
        } else if !options.contains(&&**name) {
            let nearest = nearest_name(name, &[&CONDITIONS[..], options].concat());
            let message = format!(
                "Unknown parameter; the nearest known one is '{}', and a condition on a detail is \
                 written as in 'details.lot=007'",
                nearest.expect("there are known names")
            );
            return Err(violation("extra_forbidden", name, message));
        } else if pairs.iter().find(|first| first.0 == *name).is_some_and(|it| it.1 != *value) {
            let message = "This parameter appears twice, with different values";
            return Err(violation("duplicate_key", name, message));
        }
    }
    Ok(())
}

fn filter(query: &Query, pairs: &Pairs, rights: &Rights) -> Result<Filter, Error> {
    let prefixes = query.all("entity_prefix").map(Into::into).collect();
    let current = query.flag("current")?.unwrap_or(false);
    Ok(Filter {
        entity_ids: query.list("entity_id")?,
        entity_prefixes: filter::common_prefixes(prefixes, rights.entity_prefixes.as_deref()),
        event_types: query.list("event_type")?,
        submitters: query.list("submitted_by")?,
        organisations: query.list("organisation")?,
        statuses: statuses(query)?,
        occurred: period(query, "from", "to")?,
        recorded: period(query, "recorded_from", "recorded_to")?,
        details: condition::parse(pairs).map_err(|it| invalid(&it.path[0], it.message))?,
        latest: query.flag("latest")?.unwrap_or(false) || current,
        current,
        standing: query.flag("standing")?.unwrap_or(false),
        party: rights.party.clone(),
    })
}

fn statuses(query: &Query) -> Result<Vec<Status>, Error> {
    let mut statuses = Vec::new();
    for name in query.all("status") {
        statuses.extend_from_slice(match name {
            "committed" => &[Status::Committed],
            "conflict" => &[Status::Conflict],
            "invalid" => &[Status::Invalid],
            "any" => &[Status::Committed, Status::Conflict, Status::Invalid],
            _ => {
                let message = "Input should be 'committed', 'conflict', 'invalid' or 'any'";
                return Err(invalid("status", message));
            }
        });
    }
    Ok(if statuses.is_empty() { vec![Status::Committed] } else { statuses })
}

/// Parses a period. A repeated bound means "or", so the widest value counts.
fn period(query: &Query, from: &str, to: &str) -> Result<Range<i64>, Error> {
    let start = times(query, from)?.into_iter().min().unwrap_or(ALWAYS.start);
    let end = times(query, to)?.into_iter().max().unwrap_or(ALWAYS.end);
    if end < start {
        return Err(invalid(to, format!("Input should not be earlier than '{from}'")));
    }
    Ok(start..end)
}

fn times(query: &Query, name: &str) -> Result<Vec<i64>, Error> {
    let message = "Input should be a date such as 2026-03-01, a time in RFC 3339 such as \
        2026-03-01T08:30:00Z (in a URL, write + as %2B), or Unix seconds from 1973 to 2286";
    query.all(name).map(|text| time(text).ok_or_else(|| invalid(name, message))).collect()
}

/// Parses a date, or any value that an event's `occurred_at` may have.
fn time(text: &str) -> Option<i64> {
    if let [_, _, _, _, b'-', _, _, b'-', _, _] = text.as_bytes() {
        let since_epoch = text.parse::<Date>().ok()?.duration_since(Date::constant(1970, 1, 1));
        return since_epoch.as_micros().try_into().ok();
    }
    let value = if Decimal::parse(text).is_some() { Json::Float(text) } else { text.into() };
    check_occurred_at(&value).ok()?;
    record::micros(&value)
}
