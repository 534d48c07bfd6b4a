//! Infers a column's type and conventions from all of its cells, in bounded memory.

use std::collections::HashMap;

use super::{
    cell::{Cell, CellClass, Kind},
    error::NEEDS_ZONE,
    number::Decimal,
    time::{DateOrder, MARKS, ParsedDate},
};
use crate::quote::quote;

/// The most distinct decimal fractions that are remembered, to detect `1.1` and `1.10` in one
/// column.
const FRACTIONS_MAX: usize = 1000;

/// The reason why a column cannot be read without guessing: the line of a cell, and a message.
pub(super) struct Ambiguity(pub(super) u64, pub(super) String);

/// The number of cells of one class, and the first such cell.
#[derive(Default)]
struct Occurrences {
    count: u64,
    line: u64,
    /// The first cell's text, quoted for a message.
    cell: String,
}

#[derive(Default)]
pub(super) struct ColumnStats {
    numbers: Occurrences,
    booleans: Occurrences,
    dates: Occurrences,
    placeholders: Occurrences,
    failures: Occurrences,
    rounded: Occurrences,
    codes: Occurrences,
    amounts: Occurrences,
    words: Occurrences,
    /// For each mark in [`Decimal::BOTH`], the numbers that cannot be read with it.
    against_mark: [Occurrences; 2],
    /// The numbers whose value depends on the decimal mark, such as `1.250`.
    mark_dependent: Occurrences,
    /// Maps each number with a fraction, without its trailing zeros, to the length in which it was
    /// written.
    fractions: HashMap<String, usize>,
    /// The numbers that equal an earlier one except for their trailing zeros.
    trailing_zero_variants: Occurrences,
    /// Whether some number has a comma that can only be a decimal mark.
    has_decimal_comma: bool,
    /// The first word that was seen, which spares quoting each cell that repeats it.
    first_word: String,
    /// Whether the column has at least two different words.
    has_several_words: bool,
    /// The dates that use each separator in [`MARKS`]. Dates with one separator say nothing about
    /// the order of those with another.
    spellings: [OrderEvidence; MARKS.len()],
    /// The dates that have no UTC offset.
    local: Occurrences,
    /// Whether some cell can only be a date, and not a code.
    has_sure_date: bool,
    has_timed_cell: bool,
}

/// The evidence about the order of day, month and year in the dates that use one separator.
#[derive(Default)]
struct OrderEvidence {
    is_used: bool,
    /// For each order in [`DateOrder::ALL`], the dates that cannot be read in it.
    against_order: [Occurrences; 3],
    /// For each order, the dates for which the other two orders give different results.
    disputed_without: [Occurrences; 3],
}

impl Occurrences {
    fn add(&mut self, line: u64, cell: &Cell) {
        if self.count == 0 || line < self.line {
            (self.line, self.cell) = (line, quote(cell.trimmed()));
        }
        self.count += 1;
    }

    fn any(&self) -> bool {
        self.count > 0
    }

    fn ambiguity<T>(&self, column: &str, why: impl AsRef<str>) -> Result<T, Ambiguity> {
        Err(Ambiguity(self.line, format!("in the column {column}, {} {}", self.cell, why.as_ref())))
    }

    /// Describes the first cell and its line, for use in a message about another cell.
    fn describe(&self) -> String {
        format!("{} on line {}", self.cell, self.line)
    }
}

impl ColumnStats {
    pub(super) fn observe(&mut self, line: u64, cell: &Cell, class: &CellClass) {
        let seen = match class {
            CellClass::Empty => return,
            CellClass::Placeholder => &mut self.placeholders,
            CellClass::SpreadsheetError => &mut self.failures,
            CellClass::Boolean(_) => &mut self.booleans,
            CellClass::Rounded => &mut self.rounded,
            CellClass::Code => &mut self.codes,
            CellClass::Amount => &mut self.amounts,
            CellClass::Words => {
                self.has_several_words = self.has_several_words
                    || (self.words.any()
                        && self.first_word != cell.trimmed()
                        && !self.words.cell.eq_ignore_ascii_case(&quote(cell.trimmed())));
                if !self.words.any() {
                    self.first_word = cell.trimmed().into();
                }
                &mut self.words
            }
            CellClass::Number(readings) => {
                self.observe_number(line, cell, readings);
                &mut self.numbers
            }
            CellClass::Date(written) => {
                self.observe_date(line, cell, written);
                &mut self.dates
            }
        };
        seen.add(line, cell);
    }

    fn observe_number(&mut self, line: u64, cell: &Cell, readings: &[Option<String>; 2]) {
        match readings {
            [Some(one), Some(other)] if one != other => self.mark_dependent.add(line, cell),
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
                Some(length) if *length != number.len() => {
                    self.trailing_zero_variants.add(line, cell)
                }
                None if self.fractions.len() < FRACTIONS_MAX => {
                    self.fractions.insert(short.into(), number.len());
                }
                _ => {}
            }
        }
    }

    fn observe_date(&mut self, line: u64, cell: &Cell, written: &ParsedDate) {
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
    pub(super) fn times(
        &self,
        name: &str,
        flags: Flags,
        has_zone: bool,
    ) -> Result<Type, Ambiguity> {
        let orders = self.orders(name, flags, "");
        if self.local.any() && !has_zone {
            return match orders {
                Ok(_) => self.local.ambiguity(name, NEEDS_ZONE),
                Err(Ambiguity(line, why)) => {
                    Err(Ambiguity(line, format!("{why}. It also {NEEDS_ZONE}")))
                }
            };
        }
        Ok(Type::Date { orders: orders?, has_time: false })
    }

    /// Infers the type of a detail's column.
    pub(super) fn details(&self, name: &str, flags: Flags) -> Result<Type, Ambiguity> {
        let as_text = format!("--text {name} keeps the column as text");
        let empty = |gaps: &Occurrences, what: &str| {
            let flag = format!("--empty {}", gaps.cell.replace('"', "'"));
            let why = format!("is {what}; {flag} takes such cells as empty, and {as_text}");
            gaps.ambiguity(name, why)
        };
        if self.failures.any() {
            return empty(&self.failures, "a spreadsheet's error");
        }
        if self.rounded.any() && !flags.is_number {
            let why = format!(
                "may be a long code whose last digits a spreadsheet has dropped; get the file from \
                 its source again or, if it is a number, give --number {name}"
            );
            return self.rounded.ambiguity(name, why);
        }
        let others = [&self.amounts, &self.dates, &self.booleans, &self.words];
        let count = |kinds: &[&Occurrences]| kinds.iter().map(|it| it.count).sum::<u64>();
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
                    self.numbers.describe()
                );
                return other.ambiguity(name, why);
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
        if self.booleans.any() && self.booleans.count == filled {
            return match self.placeholders.any() {
                true => empty(&self.placeholders, "neither true nor false"),
                false => Ok(Type::Boolean),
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
            return self.dates.ambiguity(name, why);
        }
        Ok(Type::Date { orders, has_time: self.has_timed_cell })
    }

    fn mark(&self, name: &str, flags: Flags) -> Result<Decimal, Ambiguity> {
        let advice = format!(
            "name the decimal mark with --decimal point or --decimal comma, or for this column \
             alone as in --decimal {name}=comma; --text {name} keeps the column as text"
        );
        let mark = match (flags.decimal, &self.against_mark) {
            (Some(given), _) => given,
            (None, [comma, point]) if comma.any() && point.any() => {
                let why = format!("has another decimal mark than {}; {advice}", point.describe());
                return comma.ambiguity(name, why);
            }
            (None, [comma, _])
                if comma.any() && flags.is_comma_separated && !self.has_decimal_comma =>
            {
                return comma
                    .ambiguity(name, format!("may be a code or be in the millions; {advice}"));
            }
            (None, [comma, _]) if comma.any() => Decimal::Comma,
            (None, [_, point]) if point.any() || !self.mark_dependent.any() => Decimal::Point,
            (None, _) => {
                let why = format!("may have a fraction or be in the thousands; {advice}");
                return self.mark_dependent.ambiguity(name, why);
            }
        };
        if self.trailing_zero_variants.any() && !flags.is_number {
            let why = format!(
                "equals an earlier cell as a number, but differs from it as a code; give --number \
                 {name} or --text {name}"
            );
            return self.trailing_zero_variants.ambiguity(name, why);
        }
        Ok(mark)
    }

    /// Infers the date order for each separator. `--date-order` applies to all of them, except that
    /// in a column with several separators, one whose dates prove another order keeps that order.
    fn orders(&self, name: &str, flags: Flags, otherwise: &str) -> Result<Orders, Ambiguity> {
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

impl OrderEvidence {
    fn observe(&mut self, line: u64, cell: &Cell, written: &ParsedDate) {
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

    fn order(&self, name: &str, otherwise: &str) -> Result<DateOrder, Ambiguity> {
        let fits = |order: &DateOrder| !self.against_order[*order as usize].any();
        let orders: Vec<_> = DateOrder::ALL.into_iter().filter(fits).collect();
        let Some(&first) = orders.first() else {
            let [not_day_first, not_month_first, _] = &self.against_order;
            let why = format!(
                "has day and month in another order than {}; correct one of them. --date-order \
                 dmy or --date-order mdy makes bad rows of those that differ{otherwise}",
                not_month_first.describe()
            );
            return not_day_first.ambiguity(name, why);
        };
        let disputed =
            |other: &DateOrder| &self.disputed_without[3 - first as usize - *other as usize];
        match orders[1..].iter().map(disputed).find(|it| it.any()) {
            None => Ok(first),
            Some(date) => {
                let flags: Vec<_> =
                    orders.iter().map(|it| format!("--date-order {}", it.name())).collect();
                let flags = flags.join(" or ");
                let why = format!("can be more than one date; {flags} settles it{otherwise}");
                date.ambiguity(name, why)
            }
        }
    }
}

/// The user's flags that apply to one column.
#[derive(Clone, Copy)]
pub(super) struct Flags {
    pub(super) is_text: bool,
    pub(super) is_number: bool,
    pub(super) decimal: Option<Decimal>,
    pub(super) order: Option<DateOrder>,
    /// Whether commas separate the file's cells, which makes a decimal comma unlikely.
    pub(super) is_comma_separated: bool,
}

/// The date order of a column, for each of the separators in [`MARKS`].
pub(super) type Orders = [DateOrder; MARKS.len()];

/// The type to which a column's cells are converted.
#[derive(Clone, Copy)]
pub(super) enum Type {
    Text,
    Boolean,
    Number(Decimal),
    /// Dates. `has_time` is true if some of a workbook's dates have a time, so that the others mean
    /// midnight.
    Date {
        orders: Orders,
        has_time: bool,
    },
}
