//! Checks the cells that identify an entity, an event type or an event. Damage to such a cell would
//! merge different things or split one, so it makes the row bad.

use std::borrow::Cow;

use icu_properties::{CodePointSetData, props::DefaultIgnorableCodePoint};
use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfc_quick};

use super::{
    cell::{Cell, Kind, is_spreadsheet_error},
    error::{NameError, RowError, ValueError},
    number,
};

/// Placeholders that are never real names, unlike `NA` and `None`.
const NO_NAMES: [&str; 8] = ["null", "(null)", "\\n", "n/a", "nan", "<na>", "-", "--"];

/// Rejects a cell of `column` that was damaged by a spreadsheet, or by copying from a web page.
pub(super) fn check(column: &str, cell: &Cell) -> Result<(), RowError> {
    let text = cell.trimmed();
    if cell.0 != Kind::Formula {
        check_digits(column, text)?;
    }
    let cause = if let Some(letter) = text.chars().find(|it| is_invisible(*it)) {
        NameError::Invisible(letter.into())
    } else if is_spreadsheet_error(text) {
        NameError::SpreadsheetError
    } else if NO_NAMES.iter().any(|it| it.eq_ignore_ascii_case(text)) {
        NameError::Placeholder
    } else if cell.0 == Kind::Date {
        NameError::Date
    } else {
        return Ok(());
    };
    Err(RowError::Name { column: column.into(), value: text.into(), cause })
}

/// Rejects a long code that was saved as a rounded number.
pub(super) fn check_digits(column: &str, text: &str) -> Result<(), RowError> {
    if number::is_scientific(text) { Err(ValueError::RoundedCode.at(column, text)) } else { Ok(()) }
}

fn is_invisible(letter: char) -> bool {
    letter.is_control()
        || (!letter.is_ascii()
            && ((letter.is_whitespace() && letter != '\u{3000}')
                || CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(letter)))
}

/// Combines accents with their letters (NFC), as most systems store them. Text that full
/// normalization would change in other ways, such as some Japanese names, is left unchanged.
pub(super) fn composed(text: &str) -> Cow<'_, str> {
    match is_nfc_quick(text.chars()) {
        IsNormalized::Maybe => text.nfc().collect::<String>().into(),
        IsNormalized::Yes | IsNormalized::No => text.into(),
    }
}
