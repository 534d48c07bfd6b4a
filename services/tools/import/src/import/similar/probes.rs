//! Guesses the ids that a row would have had before its file was changed, or when it was read with
//! other flags.

use std::collections::BTreeSet;

use jiff::{civil::DateTime, fmt::temporal::Pieces};
use selvage_event::{json::Json, limits::DEPTH_MAX};

use super::features::number;
use crate::{
    import::staged::StagedRow,
    read::{
        number::are_digits,
        row_id::{Release, RowContent, event_id},
    },
};

/// Only this many of a row's values, counted from the end, are omitted or varied.
const VALUES_MAX: usize = 12;
/// The most leading zeros that a code is assumed to have lost, unless it had one of the common
/// [`WIDTHS`].
const ZEROS_MAX: usize = 6;
const WIDTHS: [usize; 3] = [8, 10, 18];
/// The most combinations of leading zeros to try across a row's whole numbers.
const COMBINATIONS_MAX: usize = 128;
/// Common date formats, which release 0.1.0 stored unchanged.
const DATE_FORMATS: [&str; 8] = [
    "%d.%m.%Y",
    "%d.%m.%y",
    "%d/%m/%Y",
    "%d-%m-%Y",
    "%m/%d/%Y",
    "%-m/%-d/%Y",
    "%-m/%-d/%y",
    "%Y/%m/%d",
];

type Parts = Vec<(String, String)>;

pub(super) fn earlier_ids(row: &StagedRow, batch: &str) -> Vec<Match> {
    let Ok(event) = Json::parse(&row.request, DEPTH_MAX + 1) else { return Vec::new() };
    let mut digests = BTreeSet::new();
    let mut probe = |parts: Parts| {
        digests.insert(RowContent(parts).digest());
    };
    let [current, first] =
        [Release::Current, Release::First].map(|it| RowContent::of(&event, it).0);
    respell(&current, other_times, &mut probe);
    for format in DATE_FORMATS {
        let spelled = |value: &str| {
            let date = value.parse::<DateTime>().ok().filter(|_| value.len() == "2026-12-31".len());
            Vec::from_iter(date.map(|it| it.strftime(format).to_string()))
        };
        respell(&first, spelled, &mut probe);
    }
    let readings = BTreeSet::from([current, first, row.legacy_values.clone()]);
    for parts in readings.iter().filter(|it| !it.is_empty()) {
        for at in places(parts) {
            probe([&parts[..at], &parts[at + 1..]].concat());
            probe(parts[..at].to_vec());
        }
        respell(parts, paddings, &mut probe);
        respell(parts, with_other_mark, &mut probe);
        probe_leading_zeros(parts, &mut probe);
    }
    digests.into_iter().map(|it| (row.line, event_id(&hex::encode(it), 0, batch))).collect()
}

fn places(parts: &Parts) -> impl Iterator<Item = usize> {
    (0..parts.len()).rev().take(VALUES_MAX)
}

/// Probes each alternative spelling of each value by itself, and then the same kind of spelling for
/// all values together.
fn respell(parts: &Parts, spellings: impl Fn(&str) -> Vec<String>, probe: &mut impl FnMut(Parts)) {
    let mut together: Vec<Parts> = Vec::new();
    for at in places(parts) {
        for (variant, spelling) in spellings(&parts[at].1).into_iter().enumerate() {
            if variant == together.len() {
                together.push(parts.clone());
            }
            together[variant][at].1.clone_from(&spelling);
            let mut alone = parts.clone();
            alone[at].1 = spelling;
            probe(alone);
        }
    }
    together.into_iter().for_each(probe);
}

/// Probes combinations in which each whole number has its own count of leading zeros, the fewest
/// zeros first.
fn probe_leading_zeros(parts: &Parts, probe: &mut impl FnMut(Parts)) {
    let whole: Vec<_> = places(parts).filter(|at| are_digits(&parts[*at].1)).collect();
    let (mut combinations, mut next) = (vec![(parts.clone(), 0)], 0);
    while next < combinations.len() && combinations.len() < COMBINATIONS_MAX {
        for column in combinations[next].1..whole.len() {
            let mut padded = combinations[next].0.clone();
            padded[whole[column]].1.insert(0, '0');
            combinations.push((padded, column));
        }
        next += 1;
    }
    combinations.into_iter().skip(1).for_each(|(parts, _)| probe(parts));
}

/// Returns the spellings that a whole number may have had before a spreadsheet dropped its leading
/// zeros.
pub(super) fn paddings(value: &str) -> Vec<String> {
    if !are_digits(value) {
        return Vec::new();
    }
    let wide = WIDTHS.into_iter().filter_map(|width| width.checked_sub(value.len()));
    let zeros = (1..=ZEROS_MAX).chain(wide.filter(|zeros| *zeros > ZEROS_MAX));
    zeros.map(|zeros| "0".repeat(zeros) + value).collect()
}

/// Returns the value that a number such as `1,250` has with the other decimal mark.
fn with_other_mark(value: &str) -> Vec<String> {
    let other = number(value).and_then(|it| match it.abs() {
        1.0..1e3 if it.fract() != 0.0 => Some((it * 1000.0).round()),
        1e3..1e6 if it.fract() == 0.0 => Some(it / 1000.0),
        _ => None,
    });
    Vec::from_iter(other.map(|it| it.to_string()))
}

/// Returns a time with every other whole-hour offset and, if its seconds are zero, with every other
/// second.
fn other_times(value: &str) -> Vec<String> {
    let has_offset = Pieces::parse(value).is_ok_and(|it| it.offset().is_some());
    let Some((clock, rest)) = value.split_at_checked("2026-12-31T14:30".len()) else {
        return Vec::new();
    };
    let Some(end) = rest.find(['Z', '+', '-']).filter(|_| has_offset) else { return Vec::new() };
    let (seconds, offset) = rest.split_at(end);
    let offsets =
        (-12..=14).map(|it: i8| if it == 0 { "Z".into() } else { format!("{it:+03}:00") });
    let moved = offsets.filter(|it| it != offset).map(|it| format!("{clock}{seconds}{it}"));
    let exact = (1..60).filter(|_| seconds == ":00").map(|it| format!("{clock}:{it:02}{offset}"));
    moved.chain(exact).collect()
}

/// The line number of a row, and the id of an earlier event that it resembles.
pub(crate) type Match = (u64, String);
