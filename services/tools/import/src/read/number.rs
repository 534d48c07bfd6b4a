//! Parses numbers as spreadsheets write them in different countries.

/// The most digits that a spreadsheet or an `f64` holds exactly.
pub(super) const WHOLE_DIGITS_MAX: usize = 15;
pub(super) const FRACTION_DIGITS_MAX: usize = 30;
/// A number with at least this exponent may really be an article code or a telephone number.
const CODE_POWER_MIN: usize = 7;
/// Thousands separators that go with either decimal mark: non-breaking spaces, and Swiss
/// apostrophes.
const NEUTRAL_SEPARATORS: [char; 5] = ['\u{a0}', '\u{202f}', '\u{2009}', '\'', '’'];
const MINUS_SIGNS: [char; 2] = ['-', '−'];

/// The mark before a number's fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Decimal {
    /// A decimal point, as in `1,234.5`.
    Point,
    /// A decimal comma, as in `1.234,5`.
    Comma,
}

impl Decimal {
    pub(super) const BOTH: [Self; 2] = [Self::Point, Self::Comma];

    /// Returns the decimal mark, and the thousands separator that goes with it.
    pub(super) fn marks(self) -> (char, char) {
        if self == Self::Point { ('.', ',') } else { (',', '.') }
    }

    pub(super) fn name(self) -> &'static str {
        if self == Self::Point { "point" } else { "comma" }
    }

    /// Converts `text` to a JSON number, if it uses `self` as its decimal mark and the conversion
    /// loses nothing.
    ///
    /// `007`, `+49301234`, `1E5`, `030 123 456` and `10.100.200.100` are not converted,
    /// because they are more often codes than amounts.
    pub(super) fn read(self, text: &str) -> Option<String> {
        let unsigned = text.strip_prefix(MINUS_SIGNS).unwrap_or(text);
        let Parts { whole, fraction, power } = self.split(unsigned)?;
        let digits = self.ungrouped(whole)?;
        let is_number = digits.len() <= WHOLE_DIGITS_MAX
            && (digits == "0" || digits.starts_with(|first| first != '0'))
            && fraction.is_none_or(|it| (1..=FRACTION_DIGITS_MAX).contains(&it.len()))
            && power.is_none_or(|it| it.starts_with(['+', '-']))
            && (fraction.is_some() || !(whole.contains(' ') || whole.matches('.').count() > 2));
        is_number.then(|| json(unsigned.len() < text.len(), &digits, fraction, power, text))
    }

    /// Like [`Self::read`], but for a column that is known to hold numbers. It also converts `007`,
    /// `+5`, `.5`, `1 250`, and the accounting forms `(7.25)` and `7.25-`.
    pub(super) fn read_any(self, text: &str) -> Option<String> {
        let negative = (text.strip_prefix(MINUS_SIGNS).or_else(|| text.strip_suffix(MINUS_SIGNS)))
            .or_else(|| text.strip_prefix('(')?.strip_suffix(')'));
        let unsigned = negative.or_else(|| text.strip_prefix('+')).unwrap_or(text).trim();
        let Parts { whole, fraction, power } = self.split(unsigned)?;
        let (digits, fraction) = (self.ungrouped(whole)?, fraction.filter(|it| !it.is_empty()));
        let is_number = !digits.is_empty() || fraction.is_some();
        let digits = Some(digits.trim_start_matches('0')).filter(|it| !it.is_empty());
        is_number.then(|| json(negative.is_some(), digits.unwrap_or("0"), fraction, power, text))
    }

    fn split(self, unsigned: &str) -> Option<Parts<'_>> {
        let (digits, power) = split_at(unsigned, ['e', 'E']);
        let (whole, fraction) = split_at(digits, [self.marks().0]);
        let is_power = |power: &str| {
            let digits = power.strip_prefix(['+', '-']).unwrap_or(power);
            are_digits(digits) && digits.len() <= 3 && digits.trim_start_matches('0').len() <= 2
        };
        (fraction.is_none_or(|it| it.is_empty() || are_digits(it)) && power.is_none_or(is_power))
            .then_some(Parts { whole, fraction, power })
    }

    /// Removes the thousands separators from a whole number. Digits may be grouped by three or, as
    /// in India, by two.
    fn ungrouped(self, whole: &str) -> Option<String> {
        let Some(separator) = whole.chars().find(|it| !it.is_ascii_digit()) else {
            return Some(whole.into());
        };
        if ![self.marks().1, ' '].contains(&separator) && !NEUTRAL_SEPARATORS.contains(&separator) {
            return None;
        }
        let groups: Vec<_> = whole.split(separator).collect();
        let [first, middle @ .., last] = &groups[..] else { return None };
        let are_of = |size| first.len() <= size && middle.iter().all(|it| it.len() == size);
        let is_grouped = groups.iter().all(|it| are_digits(it))
            && !first.starts_with('0')
            && last.len() == 3
            && (are_of(3) || (separator == ',' && are_of(2)));
        is_grouped.then(|| groups.concat())
    }
}

struct Parts<'a> {
    whole: &'a str,
    fraction: Option<&'a str>,
    power: Option<&'a str>,
}

fn split_at<const N: usize>(text: &str, marks: [char; N]) -> (&str, Option<&str>) {
    text.split_once(marks).map_or((text, None), |(before, after)| (before, Some(after)))
}

/// Assembles a JSON number from its parts. The exponent's letter has the same case as in `written`.
fn json(
    is_negative: bool,
    whole: &str,
    fraction: Option<&str>,
    power: Option<&str>,
    written: &str,
) -> String {
    let letter = if written.contains('e') { "e" } else { "E" };
    let sign = if is_negative { ["-", ""] } else { ["", ""] };
    let fraction = fraction.map_or(["", ""], |it| [".", it]);
    let power = power.map_or(["", ""], |it| [letter, it]);
    [sign, [whole, ""], fraction, power].as_flattened().concat()
}

/// Returns whether `text` consists of one or more ASCII digits.
pub(crate) fn are_digits(text: &str) -> bool {
    !text.is_empty() && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// Returns whether `text` is in the notation that a spreadsheet uses for a long whole number, such
/// as `4.00638E+12`.
pub(super) fn is_scientific(text: &str) -> bool {
    scientific(text).is_some()
}

/// Returns whether `text` is in that notation, and has lost some of the number's digits.
pub(super) fn is_rounded(text: &str) -> bool {
    scientific(text).is_some_and(|(fraction_digits, power)| power > fraction_digits)
}

fn scientific(text: &str) -> Option<(usize, usize)> {
    let (digits, power) = text.split_once(['e', 'E'])?;
    let (whole, fraction) = split_at(digits, ['.', ',']);
    let power = power.strip_prefix('+').or(fraction.and(Some(power)))?.parse().ok()?;
    let is_long = whole.len() == 1 && are_digits(whole) && power >= CODE_POWER_MIN;
    (is_long && fraction.is_none_or(are_digits)).then(|| (fraction.map_or(0, str::len), power))
}

/// Formats a workbook's number as JSON, with the 15 significant digits that spreadsheets show.
pub(super) fn of_double(value: f64) -> String {
    let shown = format!("{value:.14e}").parse().unwrap_or(value);
    match f64::abs(shown) {
        0.0 => "0".into(),
        1e-15..1e15 => shown.to_string(),
        ..1.0 => format!("{shown:E}"),
        _ => format!("{shown:E}").replace('E', "E+"),
    }
}
