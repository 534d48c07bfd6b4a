//! Reads the JSON of receipts and bundles strictly, and reports a field that is wrong.

use serde::{Deserialize, Deserializer};

use crate::ReceiptError;

/// The fields that every version of a receipt or a bundle has. They are read first, so that a newer
/// file is reported as newer and not as malformed.
#[derive(Deserialize)]
#[serde(expecting = "a JSON object")]
pub(crate) struct Label {
    pub(crate) format: String,
    pub(crate) version: u64,
}

/// Parses `text`, and names the field at fault if it is malformed.
pub(crate) fn read<'a, T: Deserialize<'a>>(text: &'a str) -> Result<T, ReceiptError> {
    serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_str(text))
        .map_err(|error| malformed(&error))
}

/// Deserialises an optional field that may be absent, but not null.
pub(crate) fn non_null<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    T::deserialize(deserializer).map(Some)
}

/// Reports `field` as altered, unless `is_true`.
pub(crate) fn holds(field: &'static str, is_true: bool) -> Result<(), ReceiptError> {
    is_true.then_some(()).ok_or(ReceiptError::Altered(field))
}

/// Builds the error for an unparsable receipt. It truncates `cause`, because a parser's message may
/// quote a long input.
pub(crate) fn malformed(cause: &dyn std::fmt::Display) -> ReceiptError {
    ReceiptError::Malformed(format!("{:.400}", cause.to_string()))
}
