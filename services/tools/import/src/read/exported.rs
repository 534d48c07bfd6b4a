//! The special handling of files that `selvage event export` wrote.

use std::collections::HashMap;

use jiff::{Timestamp, fmt::temporal::Pieces};
use selvage_event::{
    Event, SYSTEM_ENTITY,
    json::{Json, Style},
    limits::DEPTH_MAX,
};

use super::{
    Decimal, Options, Role,
    cell::{Cell, Look},
    column::Column,
    draft, shown, time,
};

/// The fields that identify a file as an export. No other file is likely to have them all.
const MARKS: [&str; 5] = ["block", "index", "status", "event_id", "submitted_by"];
/// The fields of an export that give an event's position and outcome.
const PLACE: [&str; 4] = ["chain", "block", "index", "status"];
/// The prefix for the heading of a detail whose plain name would mean something else.
const DETAIL_PREFIX: &str = "details.";
pub(super) const NOTE: &str = "the file is an export; what its chain added (places, outcomes, \
    times, submitters) is left out, and so is each signature that does not hold on this chain";

pub(super) fn is_export<'a>(names: impl Iterator<Item = &'a str> + Clone) -> bool {
    MARKS.iter().all(|mark| names.clone().any(|name| name == *mark))
}

/// Returns whether a chain added this field to an event, or the field is part of a signature that
/// is valid only on that chain.
pub(super) fn is_addition(name: &str) -> bool {
    PLACE.contains(&name)
        || (Event::FIELDS.contains(&name) && Options::default().role(name, false) == Role::Detail)
}

/// Returns the reason why an exported event must not be sent again, or `None` if it may be.
pub(super) fn why_left_out(status: &str, entity: &str) -> Option<String> {
    if entity == SYSTEM_ENTITY {
        return Some("it is one of its chain's own events".into());
    }
    let changed_nothing = ["conflict", "invalid"].iter().any(|it| it.eq_ignore_ascii_case(status));
    changed_nothing.then(|| {
        format!("the event of {} was exported as {status}, so it changed nothing", shown(entity))
    })
}

/// Converts the `occurred_at` of an exported event. Chains hold some spellings that servers no
/// longer accept, and those become the same instant in RFC 3339.
pub(super) fn time<'a>(stored: &Json<'a>) -> Json<'a> {
    let respelled = || match stored.as_str() {
        Some(text) => {
            let offset = Pieces::parse(text).ok()?.to_numeric_offset()?;
            Some(time::rfc_3339(text.parse().ok()?, offset))
        }
        None => {
            let micros = (stored.as_f64()? * 1e6).round() as i64;
            Some(Timestamp::from_microsecond(micros).ok()?.to_string())
        }
    };
    let respelled = selvage_event::check_occurred_at(stored).is_err().then(respelled).flatten();
    respelled.map_or_else(|| stored.clone(), |text| Json::String(text.into()))
}

/// Returns the heading under which an export shows the detail `name`.
pub(crate) fn heading_of_detail(name: &str) -> String {
    let stands_alone = Options::default().role(&draft::key(name), true) == Role::Detail
        && name.contains(char::is_alphanumeric)
        && !name.starts_with(DETAIL_PREFIX);
    if stands_alone { name.into() } else { format!("{DETAIL_PREFIX}{name}") }
}

/// Returns the name of the detail, if `heading` has the prefix that marks it as one.
pub(super) fn prefixed_detail(heading: &str) -> Option<&str> {
    heading.strip_prefix(DETAIL_PREFIX)
}

/// Clears the cells that only repeat a member of the row's `details` column, which has the exact
/// types. Fails if such a cell differs, because it has been edited and there is no way to tell
/// which value is right.
pub(super) fn drop_repeated_details(columns: &[Column], cells: &mut [Cell]) -> Result<(), String> {
    let details = columns.iter().zip(&*cells).find(|(it, _)| it.role == Role::Details);
    let details = details.map(|(_, cell)| cell.1.clone()).unwrap_or_default();
    let Ok(Json::Object(members)) = Json::parse(&details, DEPTH_MAX) else { return Ok(()) };
    let members: HashMap<_, _> = members.iter().map(|(name, value)| (lines(name), value)).collect();
    for (column, cell) in columns.iter().zip(cells).filter(|(it, _)| it.role == Role::Detail) {
        let name = prefixed_detail(&column.heading).unwrap_or(&column.heading);
        let Some(value) = members.get(&lines(name)) else { continue };
        if !repeats(cell, value) {
            return Err(format!(
                "{}: {} differs from the same detail in the column details; make them agree, or \
                 remove one of the two columns",
                column.name,
                shown(cell.trimmed())
            ));
        }
        *cell = Cell::default();
    }
    Ok(())
}

/// Returns whether `cell` shows `value`, allowing for a spreadsheet having saved it again.
fn repeats(cell: &Cell, value: &Json) -> bool {
    let text = match value {
        Json::Null => String::new(),
        Json::String(text) => lines(text),
        other => draft::text(other, Style::AsSent),
    };
    let double = |text: &str, mark: Decimal| mark.read_any(text.trim())?.parse::<f64>().ok();
    let number = double(&text, Decimal::Point);
    lines(&cell.1).trim() == text.trim()
        || matches!((cell.look(None), value), (Look::Truth(one), Json::Bool(other)) if one == *other)
        || (number.is_some() && Decimal::BOTH.iter().any(|it| double(&cell.1, *it) == number))
}

/// Normalizes line endings to `\n`, as reading a CSV cell does.
fn lines(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}
