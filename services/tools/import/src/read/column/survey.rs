//! Infers a column's type and conventions from all of its cells, in bounded memory.

use std::collections::HashMap;

use super::{Flags, Orders, Type};
use crate::read::{
    DateOrder, Decimal,
    cell::{Cell, Kind, Look},
    shown,
    time::{MARKS, NEEDS_ZONE, Written},
};

/// The most distinct decimal fractions that are remembered, to detect `1.1` and `1.10` in one
/// column.
const FRACTIONS_MAX: usize = 1000;

/// The reason why a column cannot be read without guessing: the line of a cell, and a message.
pub(in crate::read) struct Doubt(pub(in crate::read) u64, pub(in crate::read) String);

/// The number of cells of one class, and the first such cell.
#[derive(Default)]
struct Seen {
    count: u64,
    line: u64,
    /// The first cell's text, quoted for a message.
    cell: String,
}

#[derive(Default)]
pub(super) struct Survey {
    numbers: Seen,
    truths: Seen,
    dates: Seen,
    placeholders: Seen,
    failures: Seen,
    rounded: Seen,
    codes: Seen,
    amounts: Seen,
    words: Seen,
    /// For each mark in [`Decimal::BOTH`], the numbers that cannot be read with it.
    against_mark: [Seen; 2],
    /// The numbers whose value depends on the decimal mark, such as `1.250`.
    two_valued: Seen,
    /// Maps each number with a fraction, without its trailing zeros, to the length in which it was
    /// written.
    fractions: HashMap<String, usize>,
    /// The numbers that equal an earlier one except for their trailing zeros.
    twins: Seen,
    /// Whether some number has a comma that can only be a decimal mark.
    has_decimal_comma: bool,
    /// Whether the column has at least two different words.
    has_several_words: bool,
    /// The dates that use each separator in [`MARKS`]. Dates with one separator say nothing about
    /// the order of those with another.
    spellings: [Spelling; MARKS.len()],
    /// The dates that have no UTC offset.
    local: Seen,
    /// Whether some cell can only be a date, and not a code.
    has_sure_date: bool,
    has_timed_cell: bool,
}

/// The evidence about the order of day, month and year in the dates that use one separator.
#[derive(Default)]
struct Spelling {
    is_used: bool,
    /// For each order in [`DateOrder::ALL`], the dates that cannot be read in it.
    against_order: [Seen; 3],
    /// For each order, the dates for which the other two orders give different results.
    disputed_without: [Seen; 3],
}

impl Seen {
    fn add(&mut self, line: u64, cell: &Cell) {
        if self.count == 0 || line < self.line {
            (self.line, self.cell) = (line, shown(cell.trimmed()));
        }
        self.count += 1;
    }

    fn any(&self) -> bool {
        self.count > 0
    }

    fn doubt<T>(&self, column: &str, why: impl AsRef<str>) -> Result<T, Doubt> {
        Err(Doubt(self.line, format!("in the column {column}, {} {}", self.cell, why.as_ref())))
    }

    /// Describes the first cell and its line, for use in a message about another cell.
    fn cited(&self) -> String {
        format!("{} on line {}", self.cell, self.line)
    }
}

impl Survey {
    pub(super) fn observe(&mut self, line: u64, cell: &Cell, look: &Look) {
        let seen = match look {
            Look::Empty => return,
            Look::Placeholder => &mut self.placeholders,
            Look::Failure => &mut self.failures,
            Look::Truth(_) => &mut self.truths,
            Look::Rounded => &mut self.rounded,
            Look::Code => &mut self.codes,
            Look::Amount => &mut self.amounts,
            Look::Words => {
                self.has_several_words = self.has_several_words
                    || (self.words.any()
                        && !self.words.cell.eq_ignore_ascii_case(&shown(cell.trimmed())));
                &mut self.words
            }
            Look::Number(readings) => {
                self.observe_number(line, cell, readings);
                &mut self.numbers
            }
            Look::Date(written) => {
                self.observe_date(line, cell, written);
                &mut self.dates
            }
        };
        seen.add(line, cell);
    }

    fn observe_number(&mut self, line: u64, cell: &Cell, readings: &[Option<String>; 2]) {
        match readings {
            [Some(one), Some(other)] if one != other => self.two_valued.add(line, cell),
            [None, _] => {
                self.has_decimal_comma |= cell.1.contains(',');
                self.against_mark[0].add(line, cell);
            }
            [_, None] => self.against_mark[1].add(line, cell),
            _ => {}
        }
        for number in readings.iter().flatten().filter(|it| !it.contains(['e', 'E'])) {
            let short = number.trim_end_matches('0');
            if !number.contains('.') || short.ends_with('.') {
                continue;
            }
            match self.fractions.get(short) {
                Some(length) if *length != number.len() => self.twins.add(line, cell),
                None if self.fractions.len() < FRACTIONS_MAX => {
                    self.fractions.insert(short.into(), number.len());
                }
                _ => {}
            }
        }
    }

    fn observe_date(&mut self, line: u64, cell: &Cell, written: &Written) {
        if let Some(mark) = written.mark {
            self.spellings[mark].observe(line, cell, written);
        }
        if written.offset.is_none() {
            self.local.add(line, cell);
        }
        self.has_sure_date |= !written.may_be_code;
        self.has_timed_cell |= cell.0 == Kind::Date && written.time.is_some();
    }

    pub(super) fn has_quantities(&self, is_time: bool) -> bool {
        match is_time {
            true => self.dates.count + self.amounts.count > self.words.count,
            false => {
                self.numbers.count + self.rounded.count + self.amounts.count
                    > self.words.count + self.codes.count
            }
        }
    }

    /// Infers the type of the `occurred_at` column.
    pub(super) fn times(&self, name: &str, flags: Flags, has_zone: bool) -> Result<Type, Doubt> {
        let orders = self.orders(name, flags, "");
        if self.local.any() && !has_zone {
            return match orders {
                Ok(_) => self.local.doubt(name, NEEDS_ZONE),
                Err(Doubt(line, why)) => Err(Doubt(line, format!("{why}. It also {NEEDS_ZONE}"))),
            };
        }
        Ok(Type::Date { orders: orders?, has_time: false })
    }

    /// Infers the type of a detail's column.
    pub(super) fn details(&self, name: &str, flags: Flags) -> Result<Type, Doubt> {
        let as_text = format!("--text {name} keeps the column as text");
        let empty = |gaps: &Seen, what: &str| {
            let flag = format!("--empty {}", gaps.cell.replace('"', "'"));
            gaps.doubt(name, format!("is {what}; {flag} takes such cells as empty, and {as_text}"))
        };
        if self.failures.any() {
            return empty(&self.failures, "a spreadsheet's error");
        }
        if self.rounded.any() && !flags.is_number {
            let why = format!(
                "may be a long code whose last digits a spreadsheet has dropped; get the file from \
                 its source again or, if it is a number, give --number {name}"
            );
            return self.rounded.doubt(name, why);
        }
        let others = [&self.amounts, &self.dates, &self.truths, &self.words];
        let count = |kinds: &[&Seen]| kinds.iter().map(|it| it.count).sum::<u64>();
        let is_prose =
            self.has_several_words && self.words.count > self.numbers.count + self.amounts.count;
        // A single word that recurs among numbers stands for a missing value.
        let has_gap_word = !self.has_several_words
            && self.words.count > 1
            && self.numbers.count > self.codes.count;
        let has_numbers = self.numbers.any() && (has_gap_word || (!self.codes.any() && !is_prose));
        if flags.is_number || has_numbers {
            let other = others.into_iter().filter(|it| it.any()).min_by_key(|it| it.line);
            if let Some(other) = other.filter(|_| !flags.is_number) {
                let why = format!(
                    "is not a plain number, unlike {}; correct it, or give --number {name} if the \
                     column holds numbers, or --text {name} if it holds text",
                    self.numbers.cited()
                );
                return other.doubt(name, why);
            }
            if self.placeholders.any() {
                return empty(&self.placeholders, "not a number");
            }
            return self.mark(name, flags).map(Type::Number);
        }
        if self.placeholders.any()
            && self.numbers.any()
            && self.numbers.count >= self.codes.count + self.words.count
        {
            return empty(&self.placeholders, "not a number");
        }
        let filled = count(&others) + count(&[&self.numbers, &self.codes]);
        if self.truths.any() && self.truths.count == filled {
            return match self.placeholders.any() {
                true => empty(&self.placeholders, "neither true nor false"),
                false => Ok(Type::Truth),
            };
        }
        if !self.dates.any() || self.dates.count < filled {
            return Ok(Type::Text);
        }
        let orders = self.orders(name, flags, &format!(", and {as_text}"))?;
        if !self.has_sure_date && flags.order.is_none() {
            let order = orders[self.spellings.iter().position(|it| it.is_used).unwrap_or(0)];
            let flag = format!("--date-order {name}={}", order.name());
            let why = format!("may be a date or a code; {flag} reads it as a date, and {as_text}");
            return self.dates.doubt(name, why);
        }
        Ok(Type::Date { orders, has_time: self.has_timed_cell })
    }

    fn mark(&self, name: &str, flags: Flags) -> Result<Decimal, Doubt> {
        let advice = format!(
            "name the decimal mark with --decimal point or --decimal comma, or for this column \
             alone as in --decimal {name}=comma; --text {name} keeps the column as text"
        );
        let mark = match (flags.decimal, &self.against_mark) {
            (Some(given), _) => given,
            (None, [comma, point]) if comma.any() && point.any() => {
                let why = format!("has another decimal mark than {}; {advice}", point.cited());
                return comma.doubt(name, why);
            }
            (None, [comma, _])
                if comma.any() && flags.is_comma_separated && !self.has_decimal_comma =>
            {
                return comma.doubt(name, format!("may be a code or be in the millions; {advice}"));
            }
            (None, [comma, _]) if comma.any() => Decimal::Comma,
            (None, [_, point]) if point.any() || !self.two_valued.any() => Decimal::Point,
            (None, _) => {
                let why = format!("may have a fraction or be in the thousands; {advice}");
                return self.two_valued.doubt(name, why);
            }
        };
        if self.twins.any() && !flags.is_number {
            let why = format!(
                "equals an earlier cell as a number, but differs from it as a code; give --number \
                 {name} or --text {name}"
            );
            return self.twins.doubt(name, why);
        }
        Ok(mark)
    }

    /// Infers the date order for each separator. `--date-order` applies to all of them, except that
    /// in a column with several separators, one whose dates prove another order keeps that order.
    fn orders(&self, name: &str, flags: Flags, otherwise: &str) -> Result<Orders, Doubt> {
        let is_mixed = self.spellings.iter().filter(|it| it.is_used).count() > 1;
        let [one, two, three] = self.spellings.each_ref().map(|spelling| {
            match (flags.order, spelling.order(name, otherwise)) {
                (Some(given), Ok(own))
                    if is_mixed && spelling.against_order[given as usize].any() =>
                {
                    Ok(own)
                }
                (Some(given), _) => Ok(given),
                (None, own) => own,
            }
        });
        Ok([one?, two?, three?])
    }
}

impl Spelling {
    fn observe(&mut self, line: u64, cell: &Cell, written: &Written) {
        self.is_used = true;
        for order in 0..3 {
            let [own, one, other] = [0, 1, 2].map(|step| written.dates[(order + step) % 3]);
            if own.is_none() {
                self.against_order[order].add(line, cell);
            }
            if one != other {
                self.disputed_without[order].add(line, cell);
            }
        }
    }

    fn order(&self, name: &str, otherwise: &str) -> Result<DateOrder, Doubt> {
        let fits = |order: &DateOrder| !self.against_order[*order as usize].any();
        let orders: Vec<_> = DateOrder::ALL.into_iter().filter(fits).collect();
        let Some(&first) = orders.first() else {
            let [not_day_first, not_month_first, _] = &self.against_order;
            let why = format!(
                "has day and month in another order than {}; correct one of them. --date-order \
                 dmy or --date-order mdy makes bad rows of those that differ{otherwise}",
                not_month_first.cited()
            );
            return not_day_first.doubt(name, why);
        };
        let disputed =
            |other: &DateOrder| &self.disputed_without[3 - first as usize - *other as usize];
        match orders[1..].iter().map(disputed).find(|it| it.any()) {
            None => Ok(first),
            Some(date) => {
                let flags: Vec<_> =
                    orders.iter().map(|it| format!("--date-order {}", it.name())).collect();
                let flags = flags.join(" or ");
                date.doubt(
                    name,
                    format!("can be more than one date; {flags} settles it{otherwise}"),
                )
            }
        }
    }
}
