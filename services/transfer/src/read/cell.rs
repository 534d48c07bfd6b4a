//! What a cell is: a number, a truth value, or text.
//!
//! A cell is a number only if that loses nothing of it. `007`, `+49301234`, `1E5` and whole numbers
//! of more than 15 digits are more often codes than amounts, and stay text.

use std::{borrow::Cow, ops::Range};

use selvage_event::json::Json;

use super::{Reading, shown};
use crate::Error;

/// What a spreadsheet or a double holds exactly.
const WHOLE_DIGITS_MAX: usize = 15;
const FRACTION_DIGITS_MAX: usize = 30;
/// From 1973 to 2286.
const LIKELY_SECONDS: Range<f64> = 1e8..1e10;

/// The mark before a number's fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decimal {
    /// `1,234.5`.
    Point,
    /// `1.234,5`.
    Comma,
}

impl Decimal {
    /// `text` as a JSON number, if it is a number with this mark.
    fn read(self, text: &str) -> Option<String> {
        let (mark, thousands) = if self == Self::Point { ('.', ',') } else { (',', '.') };
        let (sign, unsigned) = text.split_at(usize::from(text.starts_with('-')));
        let (whole, fraction) =
            unsigned.split_once(mark).map_or((unsigned, None), |(it, rest)| (it, Some(rest)));
        // Without a fraction, `030 123 456` and `10.100.200.100` are not amounts.
        let space = if fraction.is_some() { ' ' } else { thousands };
        let groups: Vec<_> = whole.split([thousands, space, '\u{a0}', '\u{202f}']).collect();
        let is_grouped = groups[1..].iter().all(|group| group.len() == 3)
            && (groups.len() == 1 || (1..=3).contains(&groups[0].len()))
            && (groups.len() < 4 || fraction.is_some());
        let point = if fraction.is_some() { "." } else { "" };
        let number = format!("{sign}{}{point}{}", groups.concat(), fraction.unwrap_or_default());
        let is_digits = groups.iter().copied().chain(fraction).all(are_digits);
        (is_grouped && is_digits && is_plain(&number)).then_some(number)
    }
}

fn are_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Whether it is a number as JSON writes one, and none of those that stay text.
fn is_plain(text: &str) -> bool {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    let (digits, power) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "+0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, "0"));
    let fits = |digits: &str, max| are_digits(digits) && digits.len() <= max;
    fits(whole, WHOLE_DIGITS_MAX)
        && (whole == "0" || !whole.starts_with('0'))
        && fits(fraction, FRACTION_DIGITS_MAX)
        && power.strip_prefix(['+', '-']).is_some_and(|power| fits(power, 2))
}

/// A cell's value, where nothing says that numbers have a decimal comma.
pub(crate) fn typed(cell: &str) -> Json<'_> {
    match cell.trim() {
        text if is_plain(text) => number(text),
        text if text.eq_ignore_ascii_case("true") => Json::Bool(true),
        text if text.eq_ignore_ascii_case("false") => Json::Bool(false),
        _ => cell.into(),
    }
}

/// Refuses a time that is a number but unlikely as Unix seconds, such as `46082` or `20260301`.
pub(crate) fn check_time(name: &str, time: &Json) -> Result<(), String> {
    match (time, time.as_f64()) {
        (Json::Integer(number) | Json::Float(number), Some(seconds))
            if !LIKELY_SECONDS.contains(&seconds) =>
        {
            Err(format!(
                "{name}: {number:.60} is no time from 1973 to 2286 in Unix seconds, and may be a \
                 date; write it as in 2026-03-01T08:30:00Z"
            ))
        }
        _ => Ok(()),
    }
}

pub(super) fn number(text: &str) -> Json<'_> {
    if text.contains(['.', 'e', 'E']) { Json::Float(text) } else { Json::Integer(text) }
}

/// What is left of a value when a spreadsheet has saved it again: `412.50` and `412,5` are alike.
/// Events' ids are made from this, so it must never change.
pub(super) fn gist(value: &str) -> Cow<'_, str> {
    let trim = |number: &str| match number.contains('.') && !number.contains(['e', 'E']) {
        true => number.trim_end_matches('0').trim_end_matches('.').to_owned(),
        false => number.to_owned(),
    };
    let value = value.trim();
    match typed(value) {
        Json::Bool(truth) => truth.to_string().into(),
        Json::Float(number) => trim(number).into(),
        Json::String(_) if may_be_number(value) => {
            let number = Decimal::Point.read(value).or_else(|| Decimal::Comma.read(value));
            number.map_or(value.into(), |number| trim(&number).into())
        }
        _ => value.into(),
    }
}

fn may_be_number(text: &str) -> bool {
    text.ends_with(|last: char| last.is_ascii_digit())
        && text.contains([',', '.', '\u{a0}', '\u{202f}'])
}

/// The numbers of one table. Unless commas separate its cells, their mark may be either, and the
/// cells that can be read in only one way decide for the others.
pub(super) struct Numbers {
    given: Option<Decimal>,
    may_have_commas: bool,
    /// The first cell, and its line, like `0.5`, `0,5`, `1.234` and `1,234`.
    point: Option<(u64, String)>,
    comma: Option<(u64, String)>,
    point_or_thousands: Option<(u64, String)>,
    comma_or_thousands: Option<(u64, String)>,
    /// Whether a cell like `1.234.567` has shown that points may group thousands.
    has_grouping_points: bool,
    /// The first cell that stays text for want of a decimal mark.
    unread: Option<(u64, String)>,
}

impl Numbers {
    pub(super) fn new(given: Option<Decimal>, separator: char) -> Self {
        Self {
            given,
            may_have_commas: separator != ',',
            point: None,
            comma: None,
            point_or_thousands: None,
            comma_or_thousands: None,
            has_grouping_points: false,
            unread: None,
        }
    }

    /// The JSON number in a cell, if it holds one.
    pub(super) fn read<'a>(&mut self, cell: &'a str, line: u64) -> Option<Cow<'a, str>> {
        let plain = is_plain(cell).then_some(Cow::Borrowed(cell));
        if !may_be_number(cell) {
            return plain;
        }
        let (by_point, by_comma) = (Decimal::Point.read(cell), Decimal::Comma.read(cell));
        let (evidence, number) = match self.given {
            Some(Decimal::Point) => return by_point.map(Cow::Owned).or(plain),
            Some(Decimal::Comma) => return by_comma.map(Cow::Owned),
            None if plain.is_some() && by_comma.is_some() => (&mut self.point_or_thousands, plain),
            None if plain.is_some() => (&mut self.point, plain),
            None if by_point.is_none() && by_comma.is_none() => return None,
            None if by_comma.is_none() && cell.contains('.') => {
                (&mut self.point, by_point.map(Cow::Owned))
            }
            None if !self.may_have_commas || by_comma.is_none() => (&mut self.unread, None),
            None if by_point == by_comma => return by_comma.map(Cow::Owned),
            None if by_point.is_some() => (&mut self.comma_or_thousands, by_comma.map(Cow::Owned)),
            None if cell.contains(',') => (&mut self.comma, by_comma.map(Cow::Owned)),
            None => {
                self.has_grouping_points = true;
                (&mut self.unread, None)
            }
        };
        evidence.get_or_insert_with(|| (line, shown(cell)));
        number
    }

    /// Fails if a number may have been read wrongly, and tells how others were read.
    pub(super) fn finish(self, reading: Reading) -> Result<(), Error> {
        const ADVICE: &str = "give --decimal point, --decimal comma or --text COLUMN";
        let is_comma_sure = self.comma.is_some() && self.point.is_none();
        let is_point_in_doubt = self.comma.is_some() || self.has_grouping_points;
        let doubt = (self.comma_or_thousands.as_ref().filter(|_| !is_comma_sure))
            .or(self.point_or_thousands.as_ref().filter(|_| is_point_in_doubt));
        if let Some((line, cell)) = doubt {
            let cause = format!("{cell} may have a fraction or be in the thousands; {ADVICE}");
            return Err(Error::at(*line, cause));
        }
        let fraction =
            self.point_or_thousands.filter(|_| self.may_have_commas && self.point.is_none());
        for (first, how) in [
            (self.comma, "read as numbers with a decimal comma"),
            (fraction, "read as numbers with a decimal point"),
            (self.unread, "kept as text"),
        ] {
            if let Some((line, cell)) = first {
                reading.note(format!("line {line}: cells like {cell} are {how}; else {ADVICE}"));
            }
        }
        Ok(())
    }
}
