//! Builds JSON as text, so that values keep exactly the spelling that they came with.

use selvage_event::json::{Json, Style};

pub(crate) fn text(value: &Json, style: Style) -> String {
    String::from_utf8(value.to_vec(style)).expect("JSON is text")
}

pub(crate) fn object<'a>(members: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    let member = |(name, value): (&str, &str)| text(&name.into(), Style::AsSent) + ":" + value;
    format!("{{{}}}", members.map(member).collect::<Vec<_>>().join(","))
}

/// Inserts a string member at the front of a JSON object, which must not be empty.
pub(crate) fn with_member(object: &str, name: &str, value: &str) -> String {
    format!("{{\"{name}\":{},{}", text(&value.into(), Style::AsSent), &object[1..])
}
