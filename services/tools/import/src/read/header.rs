//! Finds a table's header, which is the first row that names the columns that every event needs.

use std::collections::{HashMap, HashSet};

use super::{
    cell::Cell,
    column::Column,
    exported,
    options::Options,
    role::{Role, key, same_name},
};
use crate::{
    error::Error,
    formula::unescape,
    quote::{quote, quote_list},
};

/// The number of non-empty rows that are searched for the header.
pub(super) const HEAD_ROWS_MAX: usize = 100;

pub(super) struct Header {
    pub(super) line: u64,
    /// The character between the cells of a text file. This is `None` for a workbook.
    pub(super) separator: Option<char>,
    /// The headings, without any empty ones at the end.
    pub(super) headings: Vec<String>,
}

impl Header {
    pub(super) fn new(line: u64, separator: Option<char>, cells: &[Cell]) -> Self {
        let mut headings: Vec<_> = cells.iter().map(|cell| cell.1.clone()).collect();
        while headings.pop_if(|last| last.trim().is_empty()).is_some() {}
        Self { line, separator, headings }
    }

    fn names(&self) -> impl Iterator<Item = &str> + Clone {
        self.headings.iter().map(|it| &**it)
    }

    pub(super) fn is_export(&self) -> bool {
        exported::is_export(self.names())
    }

    fn has(&self, role: Role, options: &Options) -> bool {
        self.names().any(|heading| options.role(heading, false) == role)
    }

    /// Describes a required column that the header lacks, and the flag that chooses another.
    /// Returns `None` if nothing is missing.
    pub(super) fn missing_column(&self, options: &Options) -> Option<String> {
        let [entity, kind, ..] = options.renamed();
        let needs_type = options.event_type.is_none();
        let mut needed = [(entity, ""), (kind, ", or give every row one with --event-type TYPE")]
            .into_iter()
            .take(1 + usize::from(needs_type));
        let ((role, flag, given), or) = needed.find(|(it, _)| !self.has(it.0, options))?;
        let name = given.or(role.field()).expect("only the columns of fields are required");
        Some(format!("no column {name}; name the one to use with {flag} COLUMN{or}"))
    }

    pub(super) fn is_repeated_by(&self, cells: &[Cell]) -> bool {
        cells.len() >= self.headings.len()
            && self.names().zip(cells).all(|(heading, cell)| same_name(heading, &cell.1))
    }

    /// Creates the table's columns. Details with the same heading are numbered: `unit`, `unit_2`.
    pub(super) fn columns(&self, options: &Options) -> Result<Vec<Column>, Error> {
        let is_export = self.is_export();
        let mut taken: HashSet<_> = self.names().map(key).collect();
        let (mut counts, mut columns) = (HashMap::new(), Vec::new());
        for (heading, place) in self.names().zip(1..) {
            let is_escaped = is_export && self.separator.is_some();
            let heading = if is_escaped { unescape(heading) } else { heading.into() };
            let detail = exported::prefixed_detail(&heading).filter(|_| is_export);
            let mut name = key(detail.unwrap_or(&heading));
            if name.is_empty() {
                name = format!("column_{place}");
            }
            let role = if detail.is_some() { Role::Detail } else { options.role(&name, is_export) };
            let used = (role == Role::Detail, role.field().unwrap_or(&name).to_owned());
            let count = counts.entry(used).and_modify(|count| *count += 1).or_insert(1);
            if *count > 1 && role != Role::Detail {
                let cause = format!("two columns are called {}; rename one", quote(&name));
                return Err(Error::at(self.line, cause));
            } else if *count > 1 {
                while !taken.insert(format!("{name}_{count}")) {
                    *count += 1;
                }
                name = format!("{name}_{count}");
            }
            columns.push(Column::new(name, &heading, role, self.separator, options));
        }
        let is_there = |name: &&str| columns.iter().any(|column| column.is_called(name));
        match options.named_columns().find(|name| !is_there(name)) {
            Some(name) => {
                let (name, names) = (quote(name), quote_list(self.names()));
                Err(Error::at(self.line, format!("there is no column {name}, only {names}")))
            }
            None => Ok(columns),
        }
    }
}

/// A search for the header. It remembers the most likely rejected row, for the error message.
#[derive(Default)]
pub(super) struct Search(Option<((bool, usize), Header)>);

impl Search {
    /// Returns `header` if it has the required columns, and otherwise remembers it as a candidate.
    pub(super) fn offer(&mut self, header: Header, options: &Options) -> Option<Header> {
        if header.missing_column(options).is_none() {
            return Some(header);
        }
        let score = (header.has(Role::Entity, options), header.headings.len());
        if self.0.as_ref().is_none_or(|(best, _)| score > *best) {
            self.0 = Some((score, header));
        }
        None
    }

    pub(super) fn failure(&self, options: &Options) -> Error {
        let Some((_, header)) = &self.0 else {
            return Error::Input("the file has no header".into());
        };
        let headings = quote_list(header.names());
        let missing_column =
            header.missing_column(options).expect("only headers that lack a column are remembered");
        let cause =
            format!("this seems to be the header ({headings}), but it has {missing_column}");
        Error::at(header.line, cause)
    }
}
