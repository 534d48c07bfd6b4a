//! Decides whether a row is the same as a stored event that was saved or read in a different way.

use std::collections::HashMap;

use jiff::{
    Timestamp,
    civil::{DateTime, Time},
    tz::Offset,
};
use selvage_event::{json::Json, limits::DEPTH_MAX};

use crate::read::{
    cell::boolean,
    row_id::{Release, RowContent},
    time::local_times,
};

/// The properties by which two events of one entity are compared.
#[derive(Default)]
pub(super) struct Features {
    kind: String,
    /// The event's `occurred_at`, as an instant and as local time.
    time: Option<(Timestamp, DateTime)>,
    values: HashMap<String, String>,
}

impl Features {
    pub(super) fn of(request: &str) -> Self {
        let Ok(event) = Json::parse(request, DEPTH_MAX + 1) else { return Self::default() };
        let time = event.get("occurred_at").and_then(|time| match time.as_str() {
            Some(text) => Some((text.parse().ok()?, *local_times(text).first()?)),
            None => {
                let micros = (time.as_f64()? * 1e6).round() as i64;
                let instant = Timestamp::from_microsecond(micros).ok()?;
                Some((instant, Offset::UTC.to_datetime(instant)))
            }
        });
        let mut values = HashMap::from_iter(RowContent::of(&event, Release::First).0);
        if time.is_some() {
            values.remove("occurred_at");
        }
        let kind = event.get("event_type").and_then(Json::as_str).unwrap_or_default().into();
        Self { kind, time, values }
    }

    /// Returns whether this row is probably the `stored` event. For events of one type, equal times
    /// are enough. If a time is missing, as in daily counts, or may have been read with another
    /// zone or date order, the values that both have must also agree.
    pub(super) fn resembles(&self, stored: &Self) -> bool {
        let agrees = |(name, value): (&String, &String)| {
            stored.values.get(name).is_none_or(|it| are_alike(value, it))
        };
        let values_agree = || self.values.iter().all(agrees);
        self.kind == stored.kind
            && match self.time.zip(stored.time) {
                Some(((instant, clock), (stored_instant, stored_clock))) => {
                    let [one, other] =
                        [instant, stored_instant].map(|it| Offset::UTC.to_datetime(it));
                    is_truncation_of(one, other)
                        || ((is_truncation_of(other, one) || may_be(clock, stored_clock))
                            && values_agree())
                }
                None => values_agree(),
            }
    }
}

/// Returns whether `short` equals `full`, possibly with its seconds or their fraction removed.
fn is_truncation_of(short: DateTime, full: DateTime) -> bool {
    let cut = |second| full.date().at(full.hour(), full.minute(), second, 0);
    [full, cut(full.second()), cut(0)].contains(&short)
}

/// Returns whether a local time could be the stored one, truncated or with day and month swapped.
fn may_be(new: DateTime, stored: DateTime) -> bool {
    let exchanged = new.with().month(new.day()).day(new.month()).build().ok();
    [new]
        .into_iter()
        .chain(exchanged)
        .any(|it| is_truncation_of(it, stored) || is_truncation_of(stored, it))
        || (new.time() == Time::midnight() && new.date() == stored.date())
}

/// Returns whether two values could have been read from the same cell.
fn are_alike(new: &str, stored: &str) -> bool {
    let [new, stored] = [new, stored]
        .map(|text| text.strip_prefix("=\"").and_then(|it| it.strip_suffix('"')).unwrap_or(text));
    let are_numbers = |(one, other): (f64, f64)| {
        // `1,250` differs by a factor of 1000 between the two decimal marks.
        let is_scaled =
            |small: f64, large: f64| small.abs() < 1000.0 && (small * 1000.0 - large).abs() < 1e-6;
        (one - other).abs() < 1e-12 || is_scaled(one, other) || is_scaled(other, one)
    };
    let are_times = || {
        let stored = local_times(stored);
        local_times(new).into_iter().any(|new| stored.iter().any(|it| may_be(new, *it)))
    };
    new.trim_start_matches('0') == stored.trim_start_matches('0')
        || number(new).zip(number(stored)).is_some_and(are_numbers)
        || boolean(new).is_some_and(|it| boolean(stored) == Some(it))
        || are_times()
}

/// Parses a number or a percentage. Longer digit strings are treated as codes, because an `f64`
/// cannot distinguish them.
pub(super) fn number(text: &str) -> Option<f64> {
    const BYTES_MAX: usize = 15;
    let (digits, scale) = text.strip_suffix('%').map_or((text, 1.0), |it| (it.trim(), 100.0));
    let number: f64 = digits.replace(',', ".").parse().ok().filter(|_| text.len() <= BYTES_MAX)?;
    Some(number / scale)
}
