//! Validates an event's business time, `occurred_at`.

use std::ops::Range;

use jiff::Timestamp;

use crate::{Problem, json::Json};

/// The accepted Unix seconds, from 1973 to 2286. A smaller number could be a date such as
/// `20260304` or a spreadsheet's day count. A larger one could be a date with its time, or
/// milliseconds.
const SECONDS: Range<f64> = 1e8..1e10;

/// Checks that `value` is a string in RFC 3339, or a number of Unix seconds that cannot be mistaken
/// for a date. The server and the command line both use this check.
pub fn check_occurred_at(value: &Json) -> Result<(), Problem> {
    const EXAMPLE: &str = "\"2026-03-01T08:30:00Z\"";
    let message = match value {
        Json::String(text) if is_rfc_3339(text) => return Ok(()),
        Json::Integer(number) | Json::Float(number) => match value.as_f64() {
            Some(seconds) if SECONDS.contains(&seconds) => return Ok(()),
            _ => format!(
                "{number:.60} is not a time from 1973 to 2286 in Unix seconds, and may be a date or \
                 milliseconds; write it as in {EXAMPLE}"
            ),
        },
        _ => format!(
            "Input should be a time with its offset in RFC 3339, such as {EXAMPLE} or \
             \"2026-03-01T10:30:00+02:00\", or a number of Unix seconds"
        ),
    };
    Err(Problem::new("datetime_type", message))
}

/// Returns whether a chain may already hold an event with this `value`. Release 0.1.0 accepted any
/// ISO 8601 time with an offset, and any number of seconds.
pub(crate) fn was_accepted_by_0_1_0(value: &Json) -> bool {
    let range = Timestamp::MIN.as_second() as f64..=Timestamp::MAX.as_second() as f64;
    value.as_f64().is_some_and(|seconds| range.contains(&seconds))
        || value.as_str().is_some_and(|text| text.parse::<Timestamp>().is_ok())
}

/// Returns whether `text` is a time in RFC 3339. jiff checks the calendar but accepts many more
/// formats, so the syntax is checked here.
fn is_rfc_3339(text: &str) -> bool {
    let fits = |part: &str, pattern: &str| {
        let fits = |(byte, wanted): (u8, u8)| match wanted {
            b'0' => byte.is_ascii_digit(),
            _ => byte.to_ascii_uppercase() == wanted,
        };
        part.len() == pattern.len() && part.bytes().zip(pattern.bytes()).all(fits)
    };
    let Some((clock, rest)) = text.split_at_checked(19) else { return false };
    let fraction = rest.strip_prefix('.').filter(|it| it.starts_with(|c: char| c.is_ascii_digit()));
    let offset = fraction.map_or(rest, |it| it.trim_start_matches(|c: char| c.is_ascii_digit()));
    let is_offset = |it: &str| fits(it, "00:00") && it < "24";
    fits(clock, "0000-00-00T00:00:00")
        && (fits(offset, "Z") || offset.strip_prefix(['+', '-']).is_some_and(is_offset))
        && format!("{clock}{offset}").parse::<Timestamp>().is_ok()
}
