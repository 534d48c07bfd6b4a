//! Reads the values of the columns that link events: `inputs` and `void`.

use selvage_event::json::Json;

use super::{
    cell::{Cell, Kind, boolean},
    error::{RowError, ValueError},
    name,
};

/// The characters that may stand between the ids in a cell.
const SEPARATORS: [char; 5] = [',', ';', '|', '\n', '\r'];

/// Reads a cell of `inputs`. It is either a JSON array, whose ids may contain any character, or ids
/// with separators between them. `is_text` turns off the checks for damaged ids.
pub(super) fn inputs<'a>(
    column: &str,
    cell: &'a Cell,
    is_text: bool,
) -> Result<Json<'a>, RowError> {
    let text = cell.trimmed();
    if text.starts_with('[') {
        let list =
            Json::parse(text, 1).map_err(|it| ValueError::NotJson(it.into()).at(column, text));
        return with_text_ids(column, &list?, is_text);
    }
    let read = |id: &'a str| {
        if !is_text {
            name::check(column, &Cell(cell.0, id.into()))?;
        }
        Ok(Json::String(name::composed(id)))
    };
    let ids = text.split(SEPARATORS).map(str::trim).filter(|id| !id.is_empty());
    ids.map(read).collect::<Result<_, _>>().map(Json::Array)
}

/// Reads the value of `inputs` in a JSON file. A string is read like a cell.
pub(super) fn json_inputs<'a>(
    key: &str,
    value: &Json<'a>,
    is_text: bool,
) -> Result<Json<'a>, RowError> {
    let Json::String(text) = value else {
        return match value {
            Json::Integer(_) | Json::Float(_) => {
                with_text_ids(key, &Json::Array(vec![value.clone()]), is_text)
            }
            _ => with_text_ids(key, value, is_text),
        };
    };
    let cell = Cell(Kind::Text, text.to_string());
    let Json::Array(ids) = inputs(key, &cell, is_text)? else { return Ok(value.clone()) };
    let owned = |id: &Json| id.as_str().map_or(Json::Null, |id| Json::String(id.to_owned().into()));
    Ok(Json::Array(ids.iter().map(owned).collect()))
}

/// Turns the numbers in a list of ids into text, as for an `entity_id`.
fn with_text_ids<'a>(column: &str, list: &Json<'a>, is_text: bool) -> Result<Json<'a>, RowError> {
    let Json::Array(ids) = list else { return Ok(list.clone()) };
    let as_text = |id: &Json<'a>| match id {
        Json::Float(digits) if !is_text => {
            name::check_digits(column, digits).map(|()| (*digits).into())
        }
        Json::Integer(digits) | Json::Float(digits) => Ok((*digits).into()),
        other => Ok(other.clone()),
    };
    ids.iter().map(as_text).collect::<Result<_, _>>().map(Json::Array)
}

/// Reads the text of a cell of `void`.
pub(super) fn void(column: &str, text: &str) -> Result<Json<'static>, RowError> {
    match (boolean(text), text.to_ascii_lowercase().as_str()) {
        (Some(true), _) | (_, "yes" | "1") => Ok(Json::Bool(true)),
        (Some(false), _) | (_, "no" | "0" | "") => Ok(Json::Bool(false)),
        _ => Err(ValueError::NotBoolean.at(column, text)),
    }
}
