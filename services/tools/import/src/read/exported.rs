//! The special handling of files that `selvage event export` wrote.

use std::collections::HashMap;

use selvage_event::{
    SYSTEM_ENTITY,
    json::{Json, Style},
    limits::DEPTH_MAX,
};

use super::{
    cell::{Cell, CellClass},
    column::Column,
    error::{RowError, ValueError},
    json_text,
    number::Decimal,
    options::Options,
    role::{Role, key},
    row::ExportedGroup,
};
use crate::{formula::escape_json, quote::quote};

/// The fields that identify a file as an export. No other file is likely to have them all.
const EXPORT_FIELDS: [&str; 5] = ["block", "index", "status", "event_id", "submitted_by"];
/// The prefix for the heading of a detail whose plain name would mean something else.
const DETAIL_PREFIX: &str = "details.";
pub(super) const NOTE: &str = "the file is an export; what its chain added (places, outcomes, \
    times, submitters) is left out, and so is each signature that does not hold on this chain";

pub(super) fn is_export<'a>(names: impl Iterator<Item = &'a str> + Clone) -> bool {
    EXPORT_FIELDS.iter().all(|mark| names.clone().any(|name| name == *mark))
}

/// Returns the reason why an exported event must not be sent again, or `None` if it may be.
pub(super) fn why_left_out(status: &str, entity: &str) -> Option<String> {
    if entity == SYSTEM_ENTITY {
        return Some("it is one of its chain's own events".into());
    }
    let changed_nothing = ["conflict", "invalid"].iter().any(|it| it.eq_ignore_ascii_case(status));
    changed_nothing.then(|| {
        format!("the event of {} was exported as {status}, so it changed nothing", quote(entity))
    })
}

/// Reads the JSON `text` of an exported event's field `atomic_group`, which is empty if it has
/// none. Unreadable text gives a group of size 0, which no rows can complete.
pub(super) fn group(text: &str, status: &str) -> Option<ExportedGroup> {
    let is_committed = status.eq_ignore_ascii_case("committed");
    let read = || ExportedGroup { is_committed, ..serde_json::from_str(text).unwrap_or_default() };
    (!text.trim().is_empty()).then(read)
}

/// Returns the heading under which an export shows the detail `name`.
pub(crate) fn heading_of_detail(name: &str) -> String {
    let stands_alone = Options::default().role(&key(name), true) == Role::Detail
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
pub(super) fn drop_repeated_details(
    columns: &[Column],
    cells: &mut [Cell],
) -> Result<(), RowError> {
    let details = columns.iter().zip(&*cells).find(|(it, _)| it.role == Role::Details);
    let details = details.map(|(_, cell)| cell.1.clone()).unwrap_or_default();
    let Ok(Json::Object(members)) = Json::parse(&details, DEPTH_MAX) else { return Ok(()) };
    let members: HashMap<_, _> =
        members.iter().map(|(name, value)| (normalize_newlines(name), value)).collect();
    for (column, cell) in columns.iter().zip(cells).filter(|(it, _)| it.role == Role::Detail) {
        let name = prefixed_detail(&column.heading).unwrap_or(&column.heading);
        let Some(value) = members.get(&normalize_newlines(name)) else { continue };
        if !repeats(cell, value) {
            return Err(ValueError::DiffersFromDetails.at(&column.name, cell.trimmed()));
        }
        *cell = Cell::default();
    }
    Ok(())
}

/// Returns whether `cell` shows `value`, allowing for a spreadsheet having saved it again.
fn repeats(cell: &Cell, value: &Json) -> bool {
    let text = match value {
        Json::Null => String::new(),
        Json::String(text) => normalize_newlines(text),
        other => json_text::text(other, Style::AsSent),
    };
    let double = |text: &str, mark: Decimal| mark.read_any(text.trim())?.parse::<f64>().ok();
    let number = double(&text, Decimal::Point);
    normalize_newlines(&cell.1).trim() == text.trim()
        || (matches!(value, Json::Object(_) | Json::Array(_))
            && cell.trimmed() == escape_json(&text))
        || matches!((cell.classify(None), value), (CellClass::Boolean(one), Json::Bool(other)) if one == *other)
        || (number.is_some() && Decimal::BOTH.iter().any(|it| double(&cell.1, *it) == number))
}

/// Normalizes line endings to `\n`, as reading a CSV cell does.
fn normalize_newlines(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}
