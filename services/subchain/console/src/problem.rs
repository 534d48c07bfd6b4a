//! Puts into words what is wrong with a request.

use selvage_serve::api::Error;

use crate::format::{FULL_CHARS, visible};

/// Something that is wrong, and what the reader can do about it.
pub(crate) struct Problem {
    pub title: &'static str,
    /// The cause, usually in the API's words.
    pub cause: String,
    pub advice: &'static str,
    /// The page of the manual that tells an operator what to do.
    pub runbook: Option<&'static str>,
}

impl From<Error> for Problem {
    fn from(error: Error) -> Self {
        let (title, advice) = match error.status().as_u16() {
            401 => ("You are not signed in", ""),
            403 => ("This is not allowed", "Whoever runs this ledger can give you more access."),
            404 => ("Not found", "Check the spelling, which must match exactly, and the chain."),
            400 | 422 => ("This request cannot be answered", ""),
            409 => ("The chain cannot provide this", ""),
            424 | 501 => (
                "This chain cannot be searched",
                "You can still open a block by its number, or an event by its id.",
            ),
            429 => ("Too many requests", "Wait a moment, and then reload the page."),
            _ => ("The ledger cannot answer now", "Reload the page in a moment."),
        };
        Self { title, cause: sentence(error.body()["message"].as_str()), advice, runbook: None }
    }
}

/// Returns one of the API's messages with a capital letter and a full stop.
pub(crate) fn sentence(message: Option<&str>) -> String {
    let mut text = visible(message.unwrap_or_default().trim_end_matches('.'), FULL_CHARS);
    if let Some(first) = text.get_mut(..1) {
        first.make_ascii_uppercase();
    }
    if text.is_empty() { text } else { text + "." }
}
