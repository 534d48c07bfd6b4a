//! A table's column: collects statistics in the first pass, and converts cells to values in the
//! second.

use selvage_event::{json::Json, limits::DEPTH_MAX};

use super::{
    cell::{Cell, CellClass, Kind, infer_value, json_number},
    draft::Draft,
    error::{RowError, ValueError},
    inference::{Ambiguity, ColumnStats, Flags, Type},
    links, name,
    number::Decimal,
    options::{Choice, Options},
    role::{Role, same_name},
    time::{self, ParsedDate},
};

pub(super) struct Column {
    /// The name of the column's detail. It is unique within the table.
    pub(super) name: String,
    pub(super) heading: String,
    pub(super) role: Role,
    pub(super) flags: Flags,
    stats: ColumnStats,
    inferred: Type,
}

impl Column {
    pub(super) fn new(
        name: String,
        heading: &str,
        role: Role,
        separator: Option<char>,
        options: &Options,
    ) -> Self {
        let is_called = |given: &str| same_name(given, &name) || same_name(given, heading);
        let flags = Flags {
            is_text: options.text_columns.iter().any(|it| is_called(it)),
            is_number: options.number_columns.iter().any(|it| is_called(it)),
            decimal: Choice::among(&options.decimals, is_called),
            order: Choice::among(&options.date_orders, is_called),
            is_comma_separated: separator == Some(','),
        };
        let (heading, stats) = (heading.into(), ColumnStats::default());
        Self { name, heading, role, flags, stats, inferred: Type::Text }
    }

    pub(super) fn is_called(&self, given: &str) -> bool {
        same_name(given, &self.name) || same_name(given, &self.heading)
    }

    /// Returns whether the cell is empty, or holds a word that the user has declared to mean empty.
    pub(super) fn is_blank(&self, cell: &Cell, options: &Options) -> bool {
        let is_it = |empty: &String| empty.to_lowercase() == cell.trimmed().to_lowercase();
        cell.is_empty() || (!self.flags.is_text && options.empty_cells.iter().any(is_it))
    }

    /// Classifies the cell for this column's statistics. A cell that has no bearing on the column's
    /// type counts as empty.
    pub(super) fn classify(&self, cell: &Cell, options: &Options) -> CellClass {
        let text = cell.trimmed();
        match self.role {
            _ if self.is_blank(cell, options) => CellClass::Empty,
            Role::Time if time::check("", &infer_value(text)).is_ok() => CellClass::Amount,
            Role::Time => ParsedDate::parse(text).map_or(CellClass::Words, CellClass::Date),
            Role::Details if text.starts_with('{') => CellClass::Empty,
            Role::Details | Role::Detail if self.flags.is_number => {
                match Decimal::BOTH.map(|mark| self.number(cell, mark)) {
                    [None, None] => cell.classify(self.flags.decimal),
                    readings => CellClass::Number(readings),
                }
            }
            Role::Details | Role::Detail => cell.classify(self.flags.decimal),
            _ => CellClass::Empty,
        }
    }

    fn number(&self, cell: &Cell, mark: Decimal) -> Option<String> {
        match cell.0 {
            Kind::Number => Some(cell.trimmed().into()),
            _ if self.flags.decimal.is_some_and(|given| given != mark) => None,
            _ => mark.read_any(cell.trimmed()),
        }
    }

    pub(super) fn observe(&mut self, line: u64, cell: &Cell, class: &CellClass) {
        self.stats.observe(line, cell, class);
    }

    /// Returns whether most cells so far are numbers or amounts or, in the `occurred_at` column,
    /// times.
    pub(super) fn has_quantities(&self) -> bool {
        self.stats.has_quantities(self.role == Role::Time)
    }

    /// Decides the column's type, at the end of the first pass.
    pub(super) fn decide(&mut self, options: &Options) -> Result<(), Ambiguity> {
        let name = &self.name;
        self.inferred = match self.role {
            Role::Time => self.stats.times(name, self.flags, options.time_zone.is_some())?,
            Role::Details | Role::Detail if !self.flags.is_text => {
                self.stats.details(name, self.flags)?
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
    ) -> Result<(), RowError> {
        let (name, text, held) = (&*self.name, cell.trimmed(), &mut String::new());
        let value = match (self.role, self.inferred) {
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
            (Role::Time, inferred) => match (is_export, infer_value(text)) {
                (true, time)
                    if time.as_f64().is_some() || text.parse::<jiff::Timestamp>().is_ok() =>
                {
                    time::from_export(&time)
                }
                (_, time) => {
                    let order = match inferred {
                        Type::Date { orders, .. } => Some(
                            orders[ParsedDate::parse(text).and_then(|it| it.mark).unwrap_or(0)],
                        ),
                        _ => None,
                    };
                    time::occurred_at(name, &time, order, options.time_zone.as_ref())?
                }
            },
            (Role::Version, _) => infer_value(text),
            (Role::Erasable, _) => Json::parse(text, DEPTH_MAX)
                .map_err(|it| ValueError::NotJson(it.into()).at(name, text))?,
            (Role::Void, _) => links::void(name, text)?,
            (Role::Inputs, _) => links::inputs(name, cell, self.flags.is_text)?,
            (Role::Details | Role::Reference("details_metadata"), _)
                if text.starts_with('{') && !self.flags.is_text =>
            {
                let object = Json::parse(text, DEPTH_MAX);
                object.map_err(|it| ValueError::NotJson(it.into()).at(name, text))?
            }
            (Role::Reference(_), _) if is_export => cell.1.as_str().into(),
            (Role::Reference(_) | Role::ChainAdded, _) => text.into(),
            _ => self.detail(cell, held).map_err(|it| it.at(name, text))?,
        };
        draft.add(self.role, name, &value)
    }

    /// Converts a cell to the value of a detail. `held` is the buffer from which a returned number
    /// borrows its digits.
    fn detail<'a>(&self, cell: &'a Cell, held: &'a mut String) -> Result<Json<'a>, ValueError> {
        let as_text = || Json::String(name::composed(&cell.1));
        Ok(match self.inferred {
            Type::Text => as_text(),
            Type::Number(mark) => {
                let number = self.number(cell, mark);
                *held = number.ok_or(ValueError::NotNumber(mark.name()))?;
                json_number(held)
            }
            Type::Boolean => match cell.classify(None) {
                CellClass::Boolean(boolean) => Json::Bool(boolean),
                _ => as_text(),
            },
            Type::Date { orders, has_time } => match cell.classify(None) {
                CellClass::Date(_) if time::check("", &cell.trimmed().into()).is_ok() => as_text(),
                CellClass::Date(date) => {
                    Json::String(date.iso(orders[date.mark.unwrap_or(0)], has_time)?.into())
                }
                _ => as_text(),
            },
        })
    }
}
