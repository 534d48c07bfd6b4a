//! Finds the known name that a misspelt one most likely means, for use in an error message.

/// Only this many characters of a name are compared, because an untrusted client chooses its
/// length.
const COMPARED_CHARS_MAX: usize = 100;

/// Returns the name in `known` that is most similar to `name` in lower case. The first one wins a
/// tie.
pub fn nearest_name<'a>(name: &str, known: &[&'a str]) -> Option<&'a str> {
    let name: String = name.chars().take(COMPARED_CHARS_MAX).flat_map(char::to_lowercase).collect();
    let likeness = |known: &str| strsim::jaro_winkler(&name, known);
    known.iter().copied().min_by(|a, b| likeness(b).total_cmp(&likeness(a)))
}

/// Returns the dotted path in `known` with the smallest edit distance from `path`, after applying
/// `normalize` to both. Omitting a path's leading sections counts as two edits.
pub fn nearest_path<'a>(
    path: &str,
    known: &'a [String],
    normalize: impl Fn(&str) -> String,
) -> Option<&'a str> {
    let path = normalize(path);
    let edits = |known: &str| strsim::osa_distance(&path, &normalize(known));
    let distance = |known: &&str| {
        let tails = known.match_indices('.').map(|(dot, _)| 2 + edits(&known[dot + 1..]));
        tails.fold(edits(known), usize::min)
    };
    known.iter().map(String::as_str).min_by_key(distance)
}
