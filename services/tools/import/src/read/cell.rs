//! A table's cells, and the classification of a single cell. The final type of a cell is decided by
//! its whole column.

use std::sync::LazyLock;

use selvage_event::json::Json;

use super::{
    number::{self, Decimal, FRACTION_DIGITS_MAX, WHOLE_DIGITS_MAX, are_digits},
    time::ParsedDate,
};
use crate::spool::{Spooled, spooled};

/// The words, in lower case, that programs and people write in place of a missing value.
const PLACEHOLDERS: &str = "null (null) <null> \\n n/a n.a. na <na> nan nat none nil k.a. n.v. n/d \
    - -- --- – — ? . inf -inf infinity -infinity";
/// The spreadsheet errors that end in neither `!` nor `?`, in the languages of Excel and
/// LibreOffice.
const OPEN_ERRORS: &str = "#N/A #NV #N/D #N/B #N/V #ND #Н/Д #SAKNAS #I/T #YOK #NEDOSTUPNÝ \
    #NENÍ_K_DISPOZICI #HIÁNYZIK #GETTING_DATA";
/// The words for true and false. Spreadsheets write them in capitals, in the user's language.
const BOOLEANS: [(&str, &str); 12] = [
    ("WAHR", "FALSCH"),
    ("VRAI", "FAUX"),
    ("VERDADERO", "FALSO"),
    ("VERDADEIRO", "FALSO"),
    ("VERO", "FALSO"),
    ("WAAR", "ONWAAR"),
    ("PRAWDA", "FAŁSZ"),
    ("PRAVDA", "NEPRAVDA"),
    ("SANT", "FALSKT"),
    ("SAND", "FALSK"),
    ("TOSI", "EPÄTOSI"),
    ("ИСТИНА", "ЛОЖЬ"),
];
/// The most characters of a unit, currency or remark next to an amount.
const AFFIX_CHARS_MAX: usize = 8;

/// A row's cells, and the line on which it starts.
pub(super) struct Record {
    pub(super) line: u64,
    pub(super) cells: Vec<Cell>,
}

/// A cell: its type according to the file, and its text.
#[derive(Clone, Debug, Default)]
pub(super) struct Cell(pub(super) Kind, pub(super) String);

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Kind {
    /// An unquoted cell of a text file.
    #[default]
    Bare,
    /// A quoted cell of a text file. Quotes say nothing about the type, because some programs quote
    /// every cell.
    Quoted,
    /// A cell like `="000123"`, which programs write to make a spreadsheet keep it as text.
    Formula,
    /// A workbook's text or error.
    Text,
    /// A workbook's number, as JSON.
    Number,
    /// A workbook's `TRUE` or `FALSE`.
    Boolean,
    /// A workbook's date, in ISO 8601.
    Date,
}

spooled!(Record { line, cells });
spooled!(Cell { 0, 1 });

impl Spooled for Kind {
    fn encode(&self, out: &mut Vec<u8>) {
        out.push(*self as u8);
    }

    fn decode(input: &mut &[u8]) -> Option<Self> {
        use Kind::{Bare, Boolean, Date, Formula, Number, Quoted, Text};
        let byte = *input.split_off_first()?;
        [Bare, Quoted, Formula, Text, Number, Boolean, Date]
            .into_iter()
            .find(|it| *it as u8 == byte)
    }
}

/// What a cell appears to hold, judged without the rest of its column.
pub(super) enum CellClass {
    Empty,
    /// A word for a missing value, such as `NULL`.
    Placeholder,
    /// A spreadsheet error, such as `#DIV/0!`.
    SpreadsheetError,
    Boolean(bool),
    /// A number, with its value if read with a decimal point and with a decimal comma. At least one
    /// of the two is present.
    Number([Option<String>; 2]),
    /// A number like `4.00638E+12`, which may be a code that has lost digits.
    Rounded,
    Date(ParsedDate),
    /// A value that occurs only in a column of codes, such as `007` or `A17`.
    Code,
    /// A number with a unit or other decoration, such as `12 kg`, `(7.25)` or `ca. 30`.
    Amount,
    Words,
}

impl Cell {
    /// Returns the cell's text without surrounding whitespace.
    pub(super) fn trimmed(&self) -> &str {
        self.1.trim()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.trimmed().is_empty()
    }

    /// Classifies the cell. `decimal` is the decimal mark that the user has chosen, if any.
    pub(super) fn classify(&self, decimal: Option<Decimal>) -> CellClass {
        let text = self.trimmed();
        let is_untyped = matches!(self.0, Kind::Bare | Kind::Quoted);
        match self.0 {
            _ if text.is_empty() => return CellClass::Empty,
            Kind::Formula => return CellClass::Code,
            _ if number::is_rounded(text) => return CellClass::Rounded,
            Kind::Number => return CellClass::Number([Some(text.into()), Some(text.into())]),
            _ => {}
        }
        let read = |mark: Decimal| decimal.is_none_or(|it| it == mark).then(|| mark.read(text))?;
        if is_untyped && let readings @ ([Some(_), _] | [_, Some(_)]) = Decimal::BOTH.map(read) {
            CellClass::Number(readings)
        } else if let Some(boolean) = boolean(text).filter(|_| self.0 != Kind::Text) {
            CellClass::Boolean(boolean)
        } else if is_spreadsheet_error(text) {
            CellClass::SpreadsheetError
        } else if is_placeholder(text) {
            CellClass::Placeholder
        } else if self.0 != Kind::Text
            && let Some(date) = ParsedDate::parse(text).filter(ParsedDate::is_plainly_a_date)
        {
            CellClass::Date(date)
        } else if is_code(text) {
            CellClass::Code
        } else if is_amount(text) {
            CellClass::Amount
        } else {
            CellClass::Words
        }
    }
}

pub(crate) fn boolean(text: &str) -> Option<bool> {
    match text {
        _ if text.eq_ignore_ascii_case("true") => Some(true),
        _ if text.eq_ignore_ascii_case("false") => Some(false),
        _ => BOOLEANS.iter().find(|it| it.0 == text || it.1 == text).map(|it| it.0 == text),
    }
}

/// Returns whether `text` is a spreadsheet error, or the `#####` that a column shows when it is too
/// narrow.
pub(super) fn is_spreadsheet_error(text: &str) -> bool {
    let is_name = |name: &str| {
        name.contains(char::is_uppercase) && !name.contains(|it: char| it.is_lowercase())
    };
    let closed = text.strip_prefix('#').and_then(|it| it.strip_suffix(['!', '?']));
    let numbered = text.split_once(':').filter(|(word, code)| {
        ["Err", "Fehler", "Fout", "Errore", "Error"].contains(&word.trim()) && code.len() == 3
    });
    closed.is_some_and(is_name)
        || numbered.is_some_and(|(_, code)| are_digits(code))
        || (text.starts_with('#') && OPEN_ERRORS.split(' ').any(|it| it == text))
        || (text.len() > 2 && text.bytes().all(|byte| byte == b'#'))
}

fn is_placeholder(text: &str) -> bool {
    static WORDS: LazyLock<Vec<&str>> = LazyLock::new(|| PLACEHOLDERS.split(' ').collect());
    WORDS.iter().any(|it| it.eq_ignore_ascii_case(text))
}

fn is_code(text: &str) -> bool {
    /// A shorter number with a plus sign is more likely to be a difference than a telephone number.
    const TELEPHONE_DIGITS_MIN: usize = 7;
    let is_token = |it: char| it.is_alphanumeric() || matches!(it, '-' | '_' | '/');
    match text.strip_prefix('+') {
        Some(digits) => are_digits(digits) && digits.len() >= TELEPHONE_DIGITS_MIN,
        None if are_digits(text) => {
            text.len() > WHOLE_DIGITS_MAX || (text.len() > 1 && text.starts_with('0'))
        }
        None => {
            text.starts_with(char::is_alphabetic)
                && text.contains(|it: char| it.is_ascii_digit())
                && text.chars().all(is_token)
        }
    }
}

fn is_amount(text: &str) -> bool {
    let core = text.trim_matches(|it: char| !it.is_numeric());
    !core.is_empty()
        && text.chars().count() - core.chars().count() <= AFFIX_CHARS_MAX
        && !core.contains(char::is_alphabetic)
}

/// Returns whether `text` is a number in JSON syntax that loses nothing when it is stored as a
/// number.
pub(super) fn is_plain(text: &str) -> bool {
    let unsigned = text.strip_prefix('-').unwrap_or(text);
    if !unsigned.starts_with(|first: char| first.is_ascii_digit()) {
        return false;
    }
    let (digits, power) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "+0"));
    let (whole, fraction) = digits.split_once('.').unwrap_or((digits, "0"));
    let fits = |digits: &str, max| are_digits(digits) && digits.len() <= max;
    fits(whole, WHOLE_DIGITS_MAX)
        && (whole == "0" || !whole.starts_with('0'))
        && fits(fraction, FRACTION_DIGITS_MAX)
        && power.strip_prefix(['+', '-']).is_some_and(|power| fits(power, 2))
}

/// Infers the JSON value of a word that belongs to no column, such as a command-line argument.
pub(crate) fn infer_value(word: &str) -> Json<'_> {
    match word.trim() {
        text if is_plain(text) => json_number(text),
        text if text.eq_ignore_ascii_case("true") => Json::Bool(true),
        text if text.eq_ignore_ascii_case("false") => Json::Bool(false),
        _ => word.into(),
    }
}

pub(super) fn json_number(text: &str) -> Json<'_> {
    if text.contains(['.', 'e', 'E']) { Json::Float(text) } else { Json::Integer(text) }
}
