//! Compares JSON numbers exactly, however many digits they have and however they are spelt.

use std::{cmp::Ordering, fmt};

/// Exponents are clamped to this magnitude, which leaves room to add a number's length to them.
const EXPONENT_MAX: i64 = 1_000_000_000_000_000_000;

/// The number `0.digits × 10^exponent`, with a sign. Equal numbers have equal fields.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Decimal {
    /// How the number compares with zero.
    sign: Ordering,
    exponent: i64,
    /// The significant digits, with no zero at either end.
    digits: String,
}

impl Decimal {
    /// Parses `text` if it follows JSON's grammar for a number, which `007` and `+7` do not.
    pub fn parse(text: &str) -> Option<Self> {
        let is_digits = |part: &str| !part.is_empty() && part.bytes().all(|it| it.is_ascii_digit());
        let (sign, unsigned) = match text.strip_prefix('-') {
            Some(unsigned) => (Ordering::Less, unsigned),
            None => (Ordering::Greater, text),
        };
        if !unsigned.starts_with(|first: char| first.is_ascii_digit()) {
            return None;
        }
        let (mantissa, power) = unsigned.split_once(['e', 'E']).unwrap_or((unsigned, "0"));
        let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, "0"));
        let magnitude = power.strip_prefix(['+', '-']).unwrap_or(power);
        let has_leading_zero = whole.len() > 1 && whole.starts_with('0');
        if has_leading_zero || ![whole, fraction, magnitude].into_iter().all(is_digits) {
            return None;
        }
        let magnitude = magnitude.parse().unwrap_or(EXPONENT_MAX).min(EXPONENT_MAX);
        let power = if power.starts_with('-') { -magnitude } else { magnitude };

        let all = [whole, fraction].concat();
        let leading_zeros = all.len() - all.trim_start_matches('0').len();
        let exponent = power + whole.len() as i64 - leading_zeros as i64;
        Some(match all.trim_matches('0') {
            "" => Self { sign: Ordering::Equal, exponent: 0, digits: String::new() },
            digits => Self { sign, exponent, digits: digits.into() },
        })
    }

    /// Compares the values of two numbers.
    pub fn compare(&self, other: &Self) -> Ordering {
        let magnitude = (self.exponent, &self.digits).cmp(&(other.exponent, &other.digits));
        let is_negative = self.sign.is_lt();
        self.sign.cmp(&other.sign).then(if is_negative { magnitude.reverse() } else { magnitude })
    }
}

/// Writes the same text for equal numbers.
impl fmt::Display for Decimal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sign = if self.sign.is_lt() { "-" } else { "" };
        write!(f, "{sign}.{}e{}", self.digits, self.exponent)
    }
}

/// Maps a number to an integer, so that a greater number never gets a smaller integer. Numbers
/// that round to the same `f64` get the same integer.
pub fn rank(number: f64) -> i64 {
    // The magnitude is used alone, so that -0 and 0 are equal.
    let magnitude = number.abs().to_bits() as i64;
    if number < 0.0 { -magnitude } else { magnitude }
}
