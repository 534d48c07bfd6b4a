//! A table's column: collects statistics in the first pass, and converts cells to values in the
//! second.

mod survey;

use selvage_event::{json::Json, limits::DEPTH_MAX};

pub(super) use self::survey::Doubt;
use self::survey::Survey;
use super::{
    Choice, DateOrder, Decimal, Draft, Options, Role,
    cell::{Cell, Kind, Look, json_number, typed},
    draft::alike,
    exported, name, shown,
    time::{self, Written},
};

pub(super) struct Column {
    /// The name of the column's detail. It is unique within the table.
    pub(super) name: String,
    pub(super) heading: String,
    pub(super) role: Role,
    pub(super) flags: Flags,
    survey: Survey,
    reading: Type,
}

/// The user's flags that apply to one column.
#[derive(Clone, Copy)]
pub(super) struct Flags {
    pub(super) is_text: bool,
    is_number: bool,
    pub(super) decimal: Option<Decimal>,
    order: Option<DateOrder>,
    /// Whether commas separate the file's cells, which makes a decimal comma unlikely.
    is_comma_separated: bool,
}

/// The date order of a column, for each of the separators in [`MARKS`].
type Orders = [DateOrder; time::MARKS.len()];

/// The type to which a column's cells are converted.
#[derive(Clone, Copy)]
enum Type {
    Text,
    Truth,
    Number(Decimal),
    /// Dates. `has_time` is true if some of a workbook's dates have a time, so that the others mean
    /// midnight.
    Date {
        orders: Orders,
        has_time: bool,
    },
}

impl Column {
    pub(super) fn new(
        name: String,
        heading: &str,
        role: Role,
        separator: Option<char>,
        options: &Options,
    ) -> Self {
        let is_called = |given: &str| alike(given, &name) || alike(given, heading);
        let flags = Flags {
            is_text: options.text_columns.iter().any(|it| is_called(it)),
            is_number: options.number_columns.iter().any(|it| is_called(it)),
            decimal: Choice::among(&options.decimals, is_called),
            order: Choice::among(&options.date_orders, is_called),
            is_comma_separated: separator == Some(','),
        };
        let (heading, survey) = (heading.into(), Survey::default());
        Self { name, heading, role, flags, survey, reading: Type::Text }
    }

    pub(super) fn is_called(&self, given: &str) -> bool {
        alike(given, &self.name) || alike(given, &self.heading)
    }

    /// Returns whether the cell is empty, or holds a word that the user has declared to mean empty.
    pub(super) fn is_void(&self, cell: &Cell, options: &Options) -> bool {
        let is_it = |empty: &String| empty.to_lowercase() == cell.trimmed().to_lowercase();
        cell.is_empty() || (!self.flags.is_text && options.empty_cells.iter().any(is_it))
    }

    /// Classifies the cell for this column's statistics. A cell that has no bearing on the column's
    /// type counts as empty.
    pub(super) fn look(&self, cell: &Cell, options: &Options) -> Look {
        let text = cell.trimmed();
        match self.role {
            _ if self.is_void(cell, options) => Look::Empty,
            Role::Time if time::check("", &typed(text)).is_ok() => Look::Amount,
            Role::Time => Written::parse(text).map_or(Look::Words, Look::Date),
            Role::Details if text.starts_with('{') => Look::Empty,
            Role::Details | Role::Detail if self.flags.is_number => {
                match Decimal::BOTH.map(|mark| self.number(cell, mark)) {
                    [None, None] => cell.look(self.flags.decimal),
                    readings => Look::Number(readings),
                }
            }
            Role::Details | Role::Detail => cell.look(self.flags.decimal),
            _ => Look::Empty,
        }
    }

    fn number(&self, cell: &Cell, mark: Decimal) -> Option<String> {
        match cell.0 {
            Kind::Number => Some(cell.trimmed().into()),
            _ if self.flags.decimal.is_some_and(|given| given != mark) => None,
            _ => mark.read_any(cell.trimmed()),
        }
    }

    pub(super) fn observe(&mut self, line: u64, cell: &Cell, look: &Look) {
        self.survey.observe(line, cell, look);
    }

    /// Returns whether most cells so far are numbers or amounts or, in the `occurred_at` column,
    /// times.
    pub(super) fn has_quantities(&self) -> bool {
        self.survey.has_quantities(self.role == Role::Time)
    }

    /// Decides the column's type, at the end of the first pass.
    pub(super) fn decide(&mut self, options: &Options) -> Result<(), Doubt> {
        let name = &self.name;
        self.reading = match self.role {
            Role::Time => self.survey.times(name, self.flags, options.time_zone.is_some())?,
            Role::Details | Role::Detail if !self.flags.is_text => {
                self.survey.details(name, self.flags)?
            }
            _ => Type::Text,
        };
        Ok(())
    }

    /// Adds a non-empty cell to its row's event. Text from an export is used unchanged.
    pub(super) fn add(
        &self,
        cell: &Cell,
        draft: &mut Draft,
        options: &Options,
        is_export: bool,
    ) -> Result<(), String> {
        let (name, text, held) = (&*self.name, cell.trimmed(), &mut String::new());
        let value = match (self.role, self.reading) {
            (role, _) if role.is_name() && is_export => {
                if matches!(cell.0, Kind::Bare | Kind::Number) && !self.flags.is_text {
                    name::check_digits(name, text)?;
                }
                cell.1.as_str().into()
            }
            (role, _) if role.is_name() => {
                if !self.flags.is_text {
                    name::check(name, cell)?;
                }
                Json::String(name::composed(text))
            }
            (Role::Time, reading) => match (is_export, typed(text)) {
                (true, time)
                    if time.as_f64().is_some() || text.parse::<jiff::Timestamp>().is_ok() =>
                {
                    exported::time(&time)
                }
                (_, time) => {
                    let order = match reading {
                        Type::Date { orders, .. } => {
                            Some(orders[Written::parse(text).and_then(|it| it.mark).unwrap_or(0)])
                        }
                        _ => None,
                    };
                    time::occurred_at(name, &time, order, options.time_zone.as_ref())?
                }
            },
            (Role::Version, _) => typed(text),
            (Role::Details | Role::Reference("details_metadata"), _)
                if text.starts_with('{') && !self.flags.is_text =>
            {
                let object = Json::parse(text, DEPTH_MAX);
                object.map_err(|it| format!("{name}: {} is not JSON: {it}", shown(text)))?
            }
            (Role::Reference(_), _) if is_export => cell.1.as_str().into(),
            (Role::Reference(_) | Role::Addition, _) => text.into(),
            _ => self.detail(cell, held).map_err(|it| format!("{name}: {} {it}", shown(text)))?,
        };
        draft.add(self.role, name, &value)
    }

    /// Converts a cell to the value of a detail. `held` is the buffer from which a returned number
    /// borrows its digits.
    fn detail<'a>(&self, cell: &'a Cell, held: &'a mut String) -> Result<Json<'a>, String> {
        let as_text = || Json::String(name::composed(&cell.1));
        Ok(match self.reading {
            Type::Text => as_text(),
            Type::Number(mark) => {
                let number = self.number(cell, mark);
                *held =
                    number.ok_or_else(|| format!("is no number with a decimal {}", mark.name()))?;
                json_number(held)
            }
            Type::Truth => match cell.look(None) {
                Look::Truth(truth) => Json::Bool(truth),
                _ => as_text(),
            },
            Type::Date { orders, has_time } => match cell.look(None) {
                Look::Date(_) if time::check("", &cell.trimmed().into()).is_ok() => as_text(),
                Look::Date(date) => {
                    Json::String(date.iso(orders[date.mark.unwrap_or(0)], has_time)?.into())
                }
                _ => as_text(),
            },
        })
    }
}
