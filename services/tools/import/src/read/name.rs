//! The cells that name an entity, a type or an event. Damage to one of these merges different
//! things or splits one, so it makes a bad row.

use std::borrow::Cow;

use icu_properties::{CodePointSetData, props::DefaultIgnorableCodePoint};
use unicode_normalization::{IsNormalized, UnicodeNormalization, is_nfc_quick};

use super::{
    cell::{Cell, Kind, is_failure},
    number, shown,
};

/// Unlike `NA` and `None`, these are nobody's name.
const NO_NAMES: [&str; 8] = ["null", "(null)", "\\n", "n/a", "nan", "<na>", "-", "--"];

/// Refuses a cell of `column` that a spreadsheet or a copy from a web page has damaged.
pub(super) fn check(column: &str, cell: &Cell) -> Result<(), String> {
    let text = cell.trimmed();
    if cell.0 != Kind::Formula {
        check_digits(column, text)?;
    }
    let fault = if let Some(letter) = text.chars().find(|it| is_invisible(*it)) {
        format!("has the invisible character U+{:04X}; remove that", u32::from(letter))
    } else if is_failure(text) {
        "is a spreadsheet's error; correct its formula".into()
    } else if NO_NAMES.iter().any(|it| it.eq_ignore_ascii_case(text)) {
        "stands for a missing value; fill it in".into()
    } else if cell.0 == Kind::Date {
        "is a date in the workbook, which may have made it of a code; enter it as text".into()
    } else {
        return Ok(());
    };
    Err(format!("{column}: {} {fault}, or keep it with --text {column}", shown(text)))
}

/// Refuses a long code that has been saved as a rounded number.
pub(super) fn check_digits(column: &str, text: &str) -> Result<(), String> {
    if !number::is_scientific(text) {
        return Ok(());
    }
    Err(format!(
        "{column}: {} is a long code that a spreadsheet has rounded as a number, so its last \
         digits are lost; get the file from its source again, and open this column as text",
        shown(text)
    ))
}

fn is_invisible(letter: char) -> bool {
    letter.is_control()
        || (!letter.is_ascii()
            && ((letter.is_whitespace() && letter != '\u{3000}')
                || CodePointSetData::new::<DefaultIgnorableCodePoint>().contains(letter)))
}

/// Joins accents to their letters, as most systems store them. Text that full normalization would
/// change in other ways, such as some Japanese names, stays as it is.
pub(super) fn composed(text: &str) -> Cow<'_, str> {
    match is_nfc_quick(text.chars()) {
        IsNormalized::Maybe => text.nfc().collect::<String>().into(),
        IsNormalized::Yes | IsNormalized::No => text.into(),
    }
}
