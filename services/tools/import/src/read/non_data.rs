//! Detects the rows of a table that are not events: titles, units, totals and footnotes.
//!
//! Such a row is left out if the rest of the table proves what it is. If it only looks like one, it
//! is a bad row. The user can then pass the entity's column to `--text`, which declares that every
//! row names an entity.

use std::{collections::HashSet, sync::LazyLock};

use super::{
    cell::{Cell, CellClass},
    column::Column,
    number::Decimal,
    record::SEPARATORS,
    role::Role,
};
use crate::{quote::quote, spool::Spooled};

/// The labels, in lower case, that spreadsheets and people give to a row that sums up others.
const TOTALS: &str = "total totals subtotal sub-total sum sums average mean count summe gesamt \
    gesamtsumme zwischensumme gesamtergebnis ergebnis teilergebnis insgesamt somme sous-total totaux \
    totale totali totales totaal eindtotaal subtotaal suma soma summa totalt razem celkem yhteensä \
    összesen toplam итого итог всего tổng 合計 合计 総計 总计 小計 小计 합계 총계";
/// Labels of summary rows that can also be names, so they count only where an entity is not
/// expected.
const STATISTICS: &str =
    "max min maximum minimum median avg mittelwert durchschnitt anzahl moyenne";
const UNITS: &str = "kg g mg t lb lbs oz l ml m cm mm km in ft m2 m3 m² m³ pcs pc pieces ea each units \
    stk stk. stück % °c °f s min h days eur usd gbp chf € $ £ kwh utc";
/// The most distinct event types, and shapes of entity ids, that are remembered.
const SAMPLES_MAX: usize = 1000;
/// The relative amount by which a total may differ from the sum of cells that were rounded for
/// display.
const SUM_TOLERANCE: f64 = 1e-4;

/// The reason why a row is not sent.
#[derive(Clone)]
pub(super) enum Exclusion {
    Bad(String),
    LeftOut(String),
}

impl Spooled for Exclusion {
    fn encode(&self, out: &mut Vec<u8>) {
        let (Self::Bad(text) | Self::LeftOut(text)) = self;
        matches!(self, Self::Bad(_)).encode(out);
        text.encode(out);
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        let (is_bad, text) = Spooled::decode(input)?;
        Some(if is_bad { Self::Bad(text) } else { Self::LeftOut(text) })
    }
}

/// A row to be judged: its cells, with their columns and classes.
#[derive(Clone, Copy)]
pub(super) struct Candidate<'a> {
    pub(super) columns: &'a [Column],
    pub(super) cells: &'a [Cell],
    pub(super) classes: &'a [CellClass],
}

/// Statistics about the rows that are events, against which other rows are judged.
#[derive(Default)]
pub(super) struct DataStats {
    rows: u64,
    entities_with_digits: u64,
    /// The number of rows that have more than one filled cell.
    full_rows: u64,
    entities_with_spaces: u64,
    shapes: HashSet<String>,
    types: HashSet<String>,
    /// The type that was last added to `types`. The next row often has the same.
    latest_type: String,
    columns: Vec<Sums>,
    /// Whether a row of totals has come since the last row with more than one filled cell.
    follows_total: bool,
}

/// A column's sums with each decimal mark: over all rows, and over the rows since the last total.
#[derive(Clone, Default)]
struct Sums {
    filled: u64,
    all: [f64; 2],
    group: [f64; 2],
}

impl<'a> Candidate<'a> {
    pub(super) fn text(self, role: Role) -> &'a str {
        let mut cells = self.columns.iter().zip(self.cells);
        cells.find(|(column, _)| column.role == role).map_or("", |(_, cell)| cell.trimmed())
    }

    fn filled(self) -> impl Iterator<Item = &'a str> {
        self.cells.iter().map(Cell::trimmed).filter(|it| !it.is_empty())
    }

    pub(super) fn quote(self) -> String {
        quote(&self.filled().collect::<Vec<_>>().join(", "))
    }

    /// Returns whether the row has a number, a date, or an amount next to a numbered entity. A row
    /// of units has none of these.
    pub(super) fn has_values(self) -> bool {
        self.classes.iter().any(|it| match it {
            CellClass::Number(_) | CellClass::Rounded | CellClass::Date(_) => true,
            CellClass::Amount => has_digits(self.text(Role::Entity)),
            _ => false,
        })
    }

    /// Returns the row's words in columns that otherwise hold numbers or times.
    fn words_in_numeric_columns(self) -> impl Iterator<Item = &'a str> {
        let cells = self.columns.iter().zip(self.cells).zip(self.classes);
        cells.filter_map(|((column, cell), class)| {
            let is_word = matches!(class, CellClass::Words) || is_unit(cell.trimmed());
            (is_word && column.has_quantities()).then(|| cell.trimmed())
        })
    }

    /// Returns the entity's column, unless `--text` declares that every row names an entity.
    fn undeclared_entity_column(self) -> Option<&'a Column> {
        self.columns.iter().find(|it| it.role == Role::Entity).filter(|it| !it.flags.is_text)
    }

    /// Returns whether the row has an entity, and `--text` declares that every such row is an event.
    fn is_declared_an_event(self) -> bool {
        !self.text(Role::Entity).is_empty() && self.undeclared_entity_column().is_none()
    }

    /// Marks the row as bad because it looks like `what`, unless `--text` declares that every row
    /// names an entity.
    fn suspect(self, what: &str) -> Option<Exclusion> {
        self.undeclared_entity_column().map(|column| {
            Exclusion::Bad(format!(
                "{} looks like {what}; remove it or, if it is an event, give --text {}",
                self.quote(),
                column.name
            ))
        })
    }
}

impl DataStats {
    pub(super) fn add(&mut self, row: Candidate) {
        let entity = row.text(Role::Entity);
        self.rows += 1;
        self.entities_with_digits += u64::from(has_digits(entity));
        if row.filled().nth(1).is_some() {
            self.full_rows += 1;
            self.follows_total = false;
            self.entities_with_spaces += u64::from(entity.contains(' '));
        }
        if self.shapes.len() < SAMPLES_MAX {
            self.shapes.insert(shape(entity));
        }
        let kind = row.text(Role::Type);
        if self.types.len() < SAMPLES_MAX && (self.rows == 1 || kind != self.latest_type) {
            self.types.insert(quote(kind));
            kind.clone_into(&mut self.latest_type);
        }
        self.columns.resize(row.columns.len(), Sums::default());
        for ((sums, class), cell) in self.columns.iter_mut().zip(row.classes).zip(row.cells) {
            sums.filled += u64::from(!cell.is_empty());
            for (mark, value) in values(cell, class) {
                sums.all[mark] += value;
                sums.group[mark] += value;
            }
        }
    }

    /// Returns whether this id has no digits, although the entity ids so far (apart from remarks)
    /// all have some.
    fn lacks_usual_digits(&self, entity: &str) -> bool {
        self.has_numbered_entities() && !has_digits(entity)
    }

    fn has_numbered_entities(&self) -> bool {
        self.entities_with_digits >= self.full_rows.max(1)
    }

    /// Returns whether an id reads like a label, such as `2 pallets`, and no entity so far has its
    /// shape.
    fn is_new_label(&self, entity: &str) -> bool {
        !entity.is_empty()
            && (!has_digits(entity) || entity.contains([' ', '=', ':', '(']))
            && self.shapes.len() < SAMPLES_MAX
            && !self.shapes.contains(&shape(entity))
    }

    /// Checks whether a row sums up the rows before it.
    pub(super) fn totals(&mut self, row: Candidate, is_last: bool) -> Option<Exclusion> {
        let (entity, kind) = (row.text(Role::Entity), row.text(Role::Type));
        let label = if entity.is_empty() { row.filled().next()? } else { entity };
        let is_labelled = is_total(label);
        let is_new_label = self.is_new_label(entity) && row.filled().nth(1).is_some();
        if !is_labelled && !is_last && !is_new_label && !self.follows_total {
            return None;
        }
        let adds_up =
            self.columns.iter().zip(row.cells).zip(row.classes).any(|((sums, cell), class)| {
                let is_near =
                    |value: f64, sum: f64| (value - sum).abs() < SUM_TOLERANCE * sum.abs();
                values(cell, class)
                    .any(|(mark, it)| is_near(it, sums.all[mark]) || is_near(it, sums.group[mark]))
            });
        let has_time = row.columns.iter().zip(row.classes).any(|(it, class)| {
            it.role == Role::Time && matches!(class, CellClass::Date(_) | CellClass::Amount)
        });
        let is_event_like = !entity.is_empty() && (!kind.is_empty() || has_time);
        let has_gaps = self.columns.iter().enumerate().any(|(place, sums)| {
            sums.filled == self.rows && row.cells.get(place).is_none_or(Cell::is_empty)
        });
        let lacks_usual_digits = self.lacks_usual_digits(entity);
        let is_odd = is_new_label && (lacks_usual_digits || !is_event_like);
        let is_last_and_odd = is_last && (lacks_usual_digits || (has_gaps && !has_digits(entity)));
        let is_statistic = STATISTICS
            .split(' ')
            .any(|it| it.eq_ignore_ascii_case(entity.trim_end_matches(['.', ':'])));
        let exclusion = match (is_labelled, adds_up, is_event_like) {
            // Only a label that stands out among numbered entities outweighs what the user declares.
            _ if row.is_declared_an_event() && !(is_new_label && self.has_numbered_entities()) => {
                None
            }
            (true, true, false) => {
                Some(Exclusion::LeftOut(format!("{} is a row of totals", row.quote())))
            }
            (true, false, true) if !lacks_usual_digits => None,
            (true, ..) => row.suspect("a row of totals"),
            (false, true, _) if self.rows > 1 && (is_odd || is_last_and_odd) => {
                row.suspect("a row of totals, since it is the sum of the others")
            }
            _ if self.follows_total && is_odd && self.has_numbered_entities() => {
                row.suspect("a summary, since it follows a row of totals")
            }
            _ if is_statistic && !is_event_like && (lacks_usual_digits || self.follows_total) => {
                row.suspect("a summary of the other rows")
            }
            (false, ..) => None,
        };
        if exclusion.is_some() {
            self.follows_total = true;
            self.columns.iter_mut().for_each(|sums| sums.group = [0.0; 2]);
        }
        exclusion
    }

    /// Checks whether the first row under the header, which has no values, holds units. Call it
    /// after all other rows have been seen.
    pub(super) fn units(&self, row: Candidate) -> Option<Exclusion> {
        let (entity, words_in_numeric_columns) =
            (row.text(Role::Entity), row.words_in_numeric_columns().collect::<Vec<_>>());
        let is_label = |cell: &str| is_unit(cell) || !cell.contains(char::is_alphanumeric);
        if entity.is_empty() && row.filled().all(is_label) {
            return Some(Exclusion::LeftOut(format!("{} is a row of units", row.quote())));
        }
        if words_in_numeric_columns.is_empty() || has_digits(entity) {
            return None;
        }
        let has_no_entity = !entity.contains(char::is_alphanumeric) || is_unit(entity);
        let is_apart = has_no_entity || self.lacks_usual_digits(entity);
        match (words_in_numeric_columns.iter().any(|it| is_unit(it)), is_apart) {
            (true, true) => Some(Exclusion::LeftOut(format!("{} is a row of units", row.quote()))),
            (false, false) => None,
            _ => row.suspect("a row of units"),
        }
    }

    /// Checks whether a row with a single cell is a remark. Call it after all rows have been seen.
    pub(super) fn remark(&self, row: Candidate) -> Option<Exclusion> {
        let entity = row.text(Role::Entity);
        if row.columns.len() < 2 || row.filled().nth(1).is_some() {
            None
        } else if entity.contains(SEPARATORS) {
            row.suspect("a row with another separator than the header's")
        } else if self.full_rows > 0
            && ((self.entities_with_spaces == 0 && entity.contains(' '))
                || (!entity.is_empty() && !entity.contains(char::is_alphanumeric))
                || (self.entities_with_digits >= self.full_rows
                    && !has_digits(entity)
                    && !entity.is_empty()))
        {
            row.suspect("a remark or a heading")
        } else {
            None
        }
    }

    /// Returns whether a row above the header resembles the data rows, as happens when sorting has
    /// moved the header.
    pub(super) fn is_resembled_by(&self, row: Candidate) -> bool {
        let (entity, kind) = (row.text(Role::Entity), row.text(Role::Type));
        let has_type_column = row.columns.iter().any(|it| it.role == Role::Type);
        let is_filled = !entity.is_empty()
            && (!has_type_column || !kind.is_empty())
            && 2 * row.filled().count() > row.columns.len();
        let has_known_type = has_type_column && self.types.contains(&quote(kind));
        let has_known_shape = self.rows == 0 || self.shapes.contains(&shape(entity));
        is_filled
            && (has_known_type
                || (has_known_shape && row.words_in_numeric_columns().next().is_none()))
    }
}

/// Returns the value of a number or an amount for each decimal mark with which it can be read, with
/// the mark's index.
fn values(cell: &Cell, class: &CellClass) -> impl Iterator<Item = (usize, f64)> {
    let parse = |number: &Option<String>| number.as_ref()?.parse::<f64>().ok();
    let readings = match class {
        CellClass::Number(readings) => readings.each_ref().map(parse),
        CellClass::Amount => {
            let digits = cell.1.trim_matches(|it: char| !it.is_ascii_digit() && it != '-');
            Decimal::BOTH.map(|mark| parse(&mark.read(digits)))
        }
        _ => [None; 2],
    };
    readings.into_iter().enumerate().filter_map(|(mark, it)| Some((mark, it?)))
}

fn has_digits(text: &str) -> bool {
    text.contains(|it: char| it.is_ascii_digit())
}

/// Returns whether the first or last word of a label means "total", as in `Total:`, `Grand Total`
/// and `P-1 Total`.
fn is_total(label: &str) -> bool {
    static WORDS: LazyLock<HashSet<&str>> = LazyLock::new(|| TOTALS.split(' ').collect());
    let mut words = label.split_whitespace();
    [words.next(), words.next_back()].into_iter().flatten().any(|word| {
        let word = word.trim_matches(|it: char| !it.is_alphanumeric());
        !has_digits(word) && WORDS.contains(&*word.to_lowercase())
    }) || ["Σ", "∑"].contains(&label)
}

fn is_unit(text: &str) -> bool {
    let bracketed = text.strip_prefix(['[', '(']).and_then(|it| it.strip_suffix([']', ')']));
    let text = text.to_lowercase();
    bracketed.is_some_and(|it| !it.starts_with(|first: char| first.is_ascii_digit()))
        || text
            .trim_start_matches("in ")
            .split('/')
            .all(|it| UNITS.split(' ').any(|unit| unit == it))
}

/// Reduces an id to its shape: each run of letters becomes `a` and each run of digits `9`, so
/// `P-17` becomes `a-9`.
fn shape(entity: &str) -> String {
    const CHARS_MAX: usize = 60;
    let class = |it: char| match it {
        _ if it.is_alphabetic() => 'a',
        _ if it.is_numeric() => '9',
        other => other,
    };
    let mut classes: Vec<_> = entity.chars().take(CHARS_MAX).map(class).collect();
    classes.dedup();
    classes.into_iter().collect()
}
