//! Matches keys, however they are spelt, to the settings that they name.

use serde_json::Value;

/// Returns the canonical spelling of a key. Keys are case-insensitive, and `.`, `-` and `_` are
/// interchangeable in them.
pub(super) fn normalize(key: &str) -> String {
    key.trim().to_lowercase().replace(['.', '-'], "_")
}

/// Returns the setting or section whose whole path, once normalized, is `path`.
pub(super) fn find<'a>(settings: &'a mut Value, path: &str) -> Option<&'a mut Value> {
    settings.as_object_mut()?.iter_mut().find_map(|(key, value)| {
        match path.strip_prefix(&normalize(key))? {
            "" => Some(value),
            rest => find(value, rest.strip_prefix('_')?),
        }
    })
}
