//! The result of reading one row of a file.

use serde::Deserialize;

use super::error::RowError;
use crate::error::Error;

/// The result of reading one row of a file.
#[derive(Clone, Debug, PartialEq, Eq)]
#[expect(clippy::large_enum_variant, reason = "nearly every row is an event")]
pub enum RowResult {
    /// A valid event.
    Event(Row),
    /// A row that may be meant as an event, with the reason why it cannot be sent.
    Bad(String),
    /// A row that is certainly not an event to send, such as a row of totals, with a description of
    /// it.
    LeftOut(String),
}

/// A row that passes the checks that a server makes on an event's form.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// The event to submit, as JSON on one line.
    pub request: String,
    /// The event's `event_id`, if the file gave one.
    pub id: Option<String>,
    /// A hash of the row's content, which does not depend on how the file was saved.
    pub digest: [u8; 32],
    /// The digests that release 0.1.0 gave the row: without any flags, and with the current
    /// `--decimal` and `--text`.
    pub legacy_digests: [[u8; 32]; 2],
    /// The names and values that release 0.1.0 read without flags, or empty if they give the same
    /// digest as today's.
    pub legacy_values: Vec<(String, String)>,
    /// Whether the event has an `expected_version`, and so may end in a conflict.
    pub is_conditional: bool,
    /// Whether the event has `corrects`, so that its verdict depends on earlier events.
    pub is_correction: bool,
    /// Whether the event came with a signature.
    pub is_signed: bool,
    /// The erasable details, which `digest` leaves out.
    pub erasable: Vec<String>,
    /// The atomic group that the event was in, if the file is an export.
    pub group: Option<ExportedGroup>,
}

/// What an export says about an event's atomic group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
pub struct ExportedGroup {
    /// The group's id on the chain that was exported.
    pub id: String,
    /// The number of events in the group.
    pub size: usize,
    /// Whether the export shows that the group committed.
    #[serde(skip)]
    pub is_committed: bool,
}

/// A callback that receives the line on which each row starts, and the result of reading it.
pub type RowCallback<'a> = &'a mut dyn FnMut(u64, RowResult) -> Result<(), Error>;

impl From<Result<Row, RowError>> for RowResult {
    fn from(row: Result<Row, RowError>) -> Self {
        row.map_or_else(|error| Self::Bad(error.to_string()), Self::Event)
    }
}
