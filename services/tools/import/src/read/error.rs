//! The reasons why a row, or one of its values, cannot become an event.

use selvage_event::{Invalid, Problem};

use crate::quote::quote;

pub(super) const NEEDS_ZONE: &str = "has no offset from UTC; name its time zone, as in --time-zone Europe/Berlin or --time-zone UTC";

/// Why a row cannot become an event. The message includes its cause, because it is shown by itself.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum RowError {
    #[error("{column}: {} {cause}", quote(.value))]
    Value { column: String, value: String, cause: ValueError },
    #[error("{column}: {} {cause}, or keep it with --text {column}", quote(.value))]
    Name { column: String, value: String, cause: NameError },
    #[error("{column}: {cause}")]
    Field { column: String, cause: Problem },
    #[error("it has {0} twice")]
    DuplicateField(&'static str),
    #[error("it has the detail {} twice", quote(.0))]
    DuplicateDetail(String),
    #[error("it has no {field}, only {}", quote(.values))]
    MissingValue { field: String, values: String },
    #[error("it has no {field}, only {keys}; --entity-column names another")]
    MissingEntityKey { field: String, keys: String },
    #[error("{}", explain(.invalid, .fields))]
    Refused { invalid: Invalid, fields: Vec<(&'static str, String)> },
    #[error(transparent)]
    Invalid(#[from] Invalid),
    // Each object is parsed by itself, so the parser's line 1 is not the file's.
    #[error("{}", .0.to_string().replace("at line 1 column", "at column"))]
    Json(Problem),
    #[error("it is not a JSON object")]
    NotObject,
    #[error(r#"--details takes a JSON object, such as {{"weight": 412.5}}"#)]
    DetailsNotObject,
    #[error("a signed event needs its own event_id, or it could be recorded twice")]
    SignedWithoutId,
}

/// What is wrong with a value. The message continues a sentence that starts with the value.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum ValueError {
    #[error("is not JSON: {0}")]
    NotJson(Box<Problem>),
    #[error("is not true or false")]
    NotBoolean,
    #[error("is not a number with a decimal {0}")]
    NotNumber(&'static str),
    #[error(
        "is a long code that a spreadsheet has rounded as a number, so its last digits are lost; \
         get the file from its source again, and open this column as text"
    )]
    RoundedCode,
    #[error(
        "differs from the same detail in the column details; make them agree, or remove one of the \
         two columns"
    )]
    DiffersFromDetails,
    #[error(
        "is not a date or time; write it as in 2026-03-01 08:30, or keep the column among the \
         details with --detail COLUMN"
    )]
    NotTime,
    #[error("is not a date or time; write it as in 2026-03-01 or 2026-03-01T08:30:00Z")]
    NotSearchTime,
    #[error("is not a date in the order {0}")]
    NotInOrder(&'static str),
    #[error("can be more than one date; give --date-order dmy, mdy or ymd")]
    AmbiguousDate,
    #[error(
        "is in the year {0}; correct it or, if that is meant, write it as in 1850-03-01T08:30:00Z"
    )]
    ImplausibleYear(i16),
    #[error("{NEEDS_ZONE}")]
    NeedsZone,
    #[error("is out of range")]
    OutOfRange,
    #[error("was skipped by a clock change in {0}; {WITH_OFFSET}")]
    SkippedTime(String),
    #[error("came twice because of a clock change in {0}; {WITH_OFFSET}")]
    RepeatedTime(String),
}

const WITH_OFFSET: &str = "write it with its offset, as in 2026-10-25 02:30+02:00";

/// Why a cell is probably not the identifier that it should be. `--text` overrides these checks.
#[derive(Debug, thiserror::Error)]
#[allow(missing_docs, reason = "the messages describe the variants")]
pub enum NameError {
    #[error("has the invisible character U+{0:04X}; remove that")]
    Invisible(u32),
    #[error("is a spreadsheet's error; correct its formula")]
    SpreadsheetError,
    #[error("stands for a missing value; fill it in")]
    Placeholder,
    #[error("is a date in the workbook, which may have converted it from a code; enter it as text")]
    Date,
}

impl ValueError {
    /// Adds the column and the value that this error is about.
    pub(super) fn at(self, column: &str, value: &str) -> RowError {
        RowError::Value { column: column.into(), value: value.into(), cause: self }
    }
}

/// Formats the problems that a server would report, each with the value that it concerns.
fn explain(invalid: &Invalid, fields: &[(&'static str, String)]) -> String {
    let explain = |problem: &Problem| {
        let field = fields.iter().find(|it| problem.path.iter().eq([it.0]));
        let Some((name, value)) = field else { return problem.to_string() };
        let advice = match *name {
            "entity_id" | "event_type" | "corrects" | "void" | "inputs" => "",
            _ => "; --detail COLUMN keeps a column among the details as it is",
        };
        format!("{name} is {}: {}{advice}", quote(value.trim_matches('"')), problem.message)
    };
    invalid.0.iter().map(explain).collect::<Vec<_>>().join("; ")
}
