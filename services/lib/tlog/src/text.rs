//! The spellings of names, numbers and hashes that the formats share. Each value has only one.

use base64::{Engine, prelude::BASE64_STANDARD};
use selvage_ledger::Hash;

/// Returns whether `name` may be the name of a key.
pub(crate) fn is_name(name: &str) -> bool {
    !name.is_empty() && !name.contains(|c: char| c.is_whitespace() || c.is_control() || c == '+')
}

/// Parses a decimal number without a sign or leading zeros. Go's tools hold sizes in an `int64`, so
/// larger numbers are refused.
pub(crate) fn number(text: &str) -> Option<u64> {
    let number = u64::try_from(text.parse::<i64>().ok()?).ok()?;
    (number.to_string() == text).then_some(number)
}

/// Parses a hash in base64.
pub(crate) fn hash(text: &str) -> Option<Hash> {
    BASE64_STANDARD.decode(text).ok()?.try_into().ok()
}
