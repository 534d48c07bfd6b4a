//! The user's options for reading a file, and the role that they give to each column.

use encoding_rs::Encoding;
use jiff::tz::TimeZone;
use selvage_event::{Event, erasable::ALL};

use super::{
    number::Decimal,
    role::{Role, same_name},
    time::DateOrder,
};
use crate::notice::{Notice, Notify};

/// The format of a text file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    /// Lines of cells under a header, separated by commas, semicolons, tabs or vertical bars.
    Table,
    /// An array of objects, or one object after another.
    Json,
}

/// How to read a file. A column is named by its heading, or by its key in JSON.
#[derive(Clone, Debug, Default)]
pub struct Options {
    /// The file's format. By default it is detected from the first bytes.
    pub format: Option<Format>,
    /// The file's encoding, if that is not UTF-8 and no byte-order mark names it.
    pub encoding: Option<&'static Encoding>,
    /// The sheet to read from a workbook.
    pub sheet: Option<String>,
    /// The decimal marks of the file's numbers.
    pub decimals: Vec<Choice<Decimal>>,
    /// The order of day, month and year in the file's dates.
    pub date_orders: Vec<Choice<DateOrder>>,
    /// The time zone for times that have no UTC offset.
    pub time_zone: Option<TimeZone>,
    /// Cell texts that mean "no value". They are compared without regard to case.
    pub empty_cells: Vec<String>,
    /// The column to use as `entity_id`.
    pub entity_column: Option<String>,
    /// The column to use as `event_type`.
    pub type_column: Option<String>,
    /// The column to use as `event_id`.
    pub id_column: Option<String>,
    /// The column to use as `occurred_at`.
    pub time_column: Option<String>,
    /// The column to use as `corrects`. Like the next two, it is a detail unless it is named here
    /// or the file is an export.
    pub corrects_column: Option<String>,
    /// The column to use as `void`.
    pub void_column: Option<String>,
    /// The column to use as `inputs`.
    pub inputs_column: Option<String>,
    /// The event type for rows that have none.
    pub event_type: Option<String>,
    /// Columns whose values are text, whatever they look like.
    pub text_columns: Vec<String>,
    /// Columns whose values are numbers, even if they look like codes.
    pub number_columns: Vec<String>,
    /// Columns that are details, even if they are named like an event field.
    pub detail_columns: Vec<String>,
    /// Columns whose values can be erased later. `*` stands for all details.
    pub erasable_columns: Vec<String>,
    /// The exact names of the details that the chain makes erasable in every event.
    pub always_erasable: Vec<String>,
    /// Whether to remove the signatures of exported events, because they will be signed again.
    pub drops_signatures: bool,
}

/// A convention, such as a decimal mark, that the user has chosen for one column or for all.
#[derive(Clone, Debug)]
pub struct Choice<T> {
    /// The column to which the choice applies. `None` applies it to every column that has no choice
    /// of its own.
    pub column: Option<String>,
    /// The chosen convention.
    pub value: T,
}

impl<T: Copy> Choice<T> {
    /// Returns the choice that applies to a column. `is_called` tests whether a name refers to that
    /// column.
    pub(super) fn among(choices: &[Self], is_called: impl Fn(&str) -> bool) -> Option<T> {
        let own = choices.iter().rfind(|it| it.column.as_deref().is_some_and(&is_called));
        own.or_else(|| choices.iter().rfind(|it| it.column.is_none())).map(|it| it.value)
    }
}

/// The options, chain name and notice callback that the readers of all formats need.
#[derive(Clone, Copy)]
pub(super) struct Context<'a> {
    pub(super) options: &'a Options,
    pub(super) chain: &'a str,
    pub(super) notify: Notify<'a>,
}

impl Context<'_> {
    pub(super) fn note(self, note: impl Into<String>) {
        (self.notify)(Notice::Note(note.into()));
    }
}

impl Options {
    /// Returns the roles whose column a flag can choose, each with that flag and the column name
    /// given to it.
    pub(super) fn renamed(&self) -> [(Role, &'static str, Option<&str>); 4] {
        [
            (Role::Entity, "--entity-column", self.entity_column.as_deref()),
            (Role::Type, "--type-column", self.type_column.as_deref()),
            (Role::Id, "--id-column", self.id_column.as_deref()),
            (Role::Time, "--time-column", self.time_column.as_deref()),
        ]
    }

    /// Does what [`Self::renamed`] does for the roles that have no column by default. Release 0.1.0
    /// read columns with their names as details, and files that have them must keep their meaning.
    fn links(&self) -> [(Role, &'static str, Option<&str>); 3] {
        [
            (Role::Corrects, "--corrects-column", self.corrects_column.as_deref()),
            (Role::Void, "--void-column", self.void_column.as_deref()),
            (Role::Inputs, "--inputs-column", self.inputs_column.as_deref()),
        ]
    }

    /// Returns a note if the detail `name` is named like a field that only a flag can fill.
    pub(super) fn note_on_detail(&self, name: &str) -> Option<String> {
        let is_meant = self.detail_columns.iter().any(|column| same_name(column, name));
        let (role, flag, _) = self.links().into_iter().find(|(role, _, given)| {
            given.is_none() && !is_meant && role.field().is_some_and(|it| same_name(it, name))
        })?;
        let field = role.field()?;
        Some(format!(
            "{name} is read as a detail; to make it the event's {field}, give {flag} {field}"
        ))
    }

    pub(super) fn role(&self, name: &str, in_export: bool) -> Role {
        let renamed = self.renamed();
        let given = |role| renamed.iter().find(|it| it.0 == role).and_then(|it| it.2);
        let references = ["details_cid", "details_nonce", "details_metadata"].map(Role::Reference);
        let mut usual = (renamed.iter().map(|it| it.0))
            .chain([Role::Version, Role::Details])
            .chain(references)
            .filter(|role| given(*role).is_none());
        let usual = usual.find(|role| role.field().is_some_and(|field| same_name(field, name)));
        let links = self.links();
        let mut flags = renamed.iter().chain(&links);
        let chosen = flags.find(|it| it.2.is_some_and(|given| same_name(given, name)));
        let is_exported = |role: Role| in_export && role.field() == Some(name);
        let exported_link = links.iter().find(|it| it.2.is_none() && is_exported(it.0));
        match (chosen, exported_link) {
            (Some((role, ..)), _) => *role,
            _ if self.detail_columns.iter().any(|column| same_name(column, name)) => Role::Detail,
            (_, Some((role, ..))) => *role,
            _ if is_exported(Role::Erasable) => Role::Erasable,
            _ if in_export && is_chain_added(name) => Role::ChainAdded,
            _ => usual.unwrap_or(Role::Detail),
        }
    }

    /// Returns whether the user or the chain makes the detail `name` erasable.
    pub(super) fn is_erasable(&self, name: &str) -> bool {
        self.erasable_columns.iter().any(|it| it == ALL || same_name(it, name))
            || self.always_erasable.iter().any(|it| it == ALL || it == name)
    }

    pub(super) fn is_text(&self, name: &str) -> bool {
        self.text_columns.iter().any(|column| same_name(column, name))
    }

    /// Returns every column name that the user has given to a flag.
    pub(super) fn named_columns(&self) -> impl Iterator<Item = &str> {
        let lists = [&self.text_columns, &self.number_columns, &self.detail_columns];
        (self.renamed().into_iter().chain(self.links()).filter_map(|(.., given)| given))
            .chain(lists.into_iter().flatten().map(|it| &**it))
            .chain(self.decimals.iter().filter_map(|it| it.column.as_deref()))
            .chain(self.date_orders.iter().filter_map(|it| it.column.as_deref()))
    }
}

/// The fields of an export that give an event's position and what has become of it.
const POSITION_FIELDS: [&str; 8] = [
    "chain",
    "block",
    "index",
    "status",
    "corrected_by",
    "entity_details",
    "erased",
    "signature_erased_by",
];

/// Returns whether a chain added this field to an event, or the field is part of a signature that
/// is valid only on that chain.
fn is_chain_added(name: &str) -> bool {
    POSITION_FIELDS.contains(&name)
        || (Event::FIELDS.contains(&name) && Options::default().role(name, false) == Role::Detail)
}
