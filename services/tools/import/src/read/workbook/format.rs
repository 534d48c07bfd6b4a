//! Applies the number formats that turn whole numbers into codes, such as `007` and `PAL-0007`.

use crate::read::{
    cell::{Cell, Kind, is_spreadsheet_error},
    number::{are_digits, is_scientific},
};

/// The longest number format that spreadsheets allow.
pub(super) const FORMAT_BYTES_MAX: usize = 255;

/// Replaces a whole number with the text that is `shown` for it, if that text is a code. If the
/// cell is an identifier (`is_name`), any text around the digits makes it a code. In other cells,
/// such text may be a unit or a currency.
pub(super) fn apply(cell: &mut Cell, shown: String, is_name: bool) {
    let is_padded =
        are_digits(&shown) && shown.trim_start_matches('0') == cell.1.trim_start_matches('0');
    let has_prefix = shown.split_once('-').is_some_and(|(letters, digits)| {
        !letters.is_empty() && letters.chars().all(char::is_alphabetic) && are_digits(digits)
    });
    let is_in_number = |it: char| it.is_ascii_digit() || ",.'’\u{a0}\u{202f}".contains(it);
    let is_punctuated = !are_digits(&shown)
        && shown.chars().all(is_in_number)
        && (!shown.starts_with('0') || cell.1 == "0");
    let is_number = is_punctuated || is_scientific(&shown) || is_spreadsheet_error(&shown);
    if cell.0 == Kind::Number && (is_padded || has_prefix || (is_name && !is_number)) {
        *cell = Cell(Kind::Text, shown);
    }
}

#[derive(PartialEq)]
enum Piece {
    Literal(char),
    /// A digit placeholder. If it `is_padded`, it shows a zero when the number has too few digits.
    Digit {
        is_padded: bool,
    },
}

/// Returns the text that Excel's `format` displays for a whole number, or `None` if that is just
/// the number. Thousands separators are omitted, because they depend on the reader's locale.
pub(super) fn render(format: &str, digits: &str) -> Option<String> {
    if format.len() > FORMAT_BYTES_MAX || !are_digits(digits) {
        return None;
    }
    let pieces = section(format, digits.parse().ok()?)?;
    let first = pieces.iter().position(|it| matches!(it, Piece::Digit { .. }))?;
    let (mut rest, mut reversed) = (digits.chars().rev(), Vec::new());
    for (place, piece) in pieces.iter().enumerate().rev() {
        match piece {
            Piece::Literal(letter) => reversed.push(*letter),
            Piece::Digit { is_padded } => reversed.extend(rest.next().or(is_padded.then_some('0'))),
        }
        if place == first {
            reversed.extend(rest.by_ref());
        }
    }
    let shown: String = reversed.into_iter().rev().collect();
    let zeros = pieces.iter().filter(|it| **it == Piece::Digit { is_padded: true }).count();
    (shown.trim() != digits || zeros > 1).then(|| shown.trim().into())
}

/// Parses the first section of a format whose condition holds for `number`. Returns `None` for
/// percentages, fractions and scientific notation, which are never codes.
fn section(format: &str, number: f64) -> Option<Vec<Piece>> {
    let format = format.replace("General", "#");
    let (mut letters, mut pieces) = (format.chars(), Vec::new());
    let (mut holds, mut is_fraction) = (true, false);
    while let Some(letter) = letters.next() {
        match letter {
            ';' if holds => break,
            ';' => (pieces, holds, is_fraction) = (Vec::new(), true, false),
            '"' => pieces.extend(letters.by_ref().take_while(|it| *it != '"').map(Piece::Literal)),
            '\\' => pieces.extend(letters.next().map(Piece::Literal)),
            '_' | '*' => _ = letters.next(),
            '[' => {
                // Brackets hold a condition, a colour, or a currency and a locale.
                let inside: String = letters.by_ref().take_while(|it| *it != ']').collect();
                let currency = inside.strip_prefix('$').and_then(|it| it.split('-').next());
                pieces.extend(currency.unwrap_or_default().chars().map(Piece::Literal));
                let bound = inside.trim_start_matches(['<', '=', '>']);
                let signs = &inside[..inside.len() - bound.len()];
                if let Ok(bound) = bound.parse::<f64>() {
                    holds = signs
                        .contains(['<', '=', '>'][(number.total_cmp(&bound) as i8 + 1) as usize]);
                }
            }
            '%' => return None,
            'E' | 'e' if letters.as_str().starts_with(['+', '-']) => return None,
            '/' if letters.as_str().starts_with('?') => return None,
            '0' if is_fraction => pieces.push(Piece::Literal('0')),
            '#' | '?' if is_fraction => {}
            '0' | '#' | '?' | '@' => pieces.push(Piece::Digit { is_padded: letter == '0' }),
            ',' => {}
            _ => {
                is_fraction |= letter == '.';
                pieces.push(Piece::Literal(letter));
            }
        }
    }
    Some(pieces)
}
