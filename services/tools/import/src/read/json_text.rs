//! Builds JSON as text, so that values keep exactly the spelling that they came with.

use selvage_event::json::{Json, Style};

pub(crate) fn text(value: &Json, style: Style) -> String {
    String::from_utf8(value.to_vec(style)).expect("JSON is text")
}

pub(crate) fn object<'a>(members: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    let mut object = String::with_capacity(256);
    object.push('{');
    for (name, value) in members {
        let separator = if object.len() > 1 { "," } else { "" };
        object.extend([separator, &text(&name.into(), Style::AsSent), ":", value]);
    }
    object + "}"
}

/// Inserts a string member at the front of a JSON object, which must not be empty.
pub(crate) fn with_member(object: &str, name: &str, value: &str) -> String {
    ["{\"", name, "\":", &text(&value.into(), Style::AsSent), ",", &object[1..]].concat()
}
