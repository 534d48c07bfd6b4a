//! Parses a request's body that is a JSON object with a fixed set of fields.

use selvage_event::Object;
use selvage_serve::api::{Error, Violation};
use serde::Deserialize;

use crate::error::invalid;

/// Parses `text`, or returns a 422 that names the problem. The object may have only these `fields`.
pub(crate) fn parse<'a, T: Deserialize<'a>>(text: &'a str, fields: &[&str]) -> Result<T, Error> {
    Object::parse(text, fields).map_err(invalid)?;
    serde_json::from_str(text).map_err(|error| {
        Violation::new("value_error", ["body"], format!("{:.400}", error.to_string())).into()
    })
}
