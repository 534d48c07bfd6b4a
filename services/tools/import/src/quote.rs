//! Quotes users' text for error messages.

/// Quotes a user's text for a message. The text is truncated, and its control characters are
/// escaped.
pub(crate) fn quote(text: &str) -> String {
    const CHARS_MAX: usize = 60;
    match text.char_indices().nth(CHARS_MAX) {
        Some((end, _)) => format!("{:?}…", &text[..end]),
        None => format!("{text:?}"),
    }
}

/// Quotes the first few of `names`, separated by commas.
pub(crate) fn quote_list<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    names.into_iter().take(20).map(quote).collect::<Vec<_>>().join(", ")
}
