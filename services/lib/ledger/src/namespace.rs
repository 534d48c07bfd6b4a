//! The ids of the system namespaces, and the rule for valid ids.

/// The namespace that holds each namespace's policy, keyed by that namespace's id.
pub const META: &str = "_meta";
/// The namespace that holds the envelope of the latest channel config, under [`CONFIG_KEY`].
pub const CONFIG: &str = "_config";
/// The only key in [`CONFIG`].
pub const CONFIG_KEY: &[u8] = b"_config";
/// The namespace for snapshot requests. It is a system namespace only while the channel config has
/// policies for both it and [`CHECKPOINT`].
pub const SNAPSHOT: &str = "_snapshot";
/// The namespace for checkpoints. It is a system namespace whenever [`SNAPSHOT`] is.
pub const CHECKPOINT: &str = "_checkpoint";
/// The namespaces that every database has.
pub const SYSTEM: [&str; 4] = [META, CONFIG, SNAPSHOT, CHECKPOINT];

/// The longest id. With the prefix `ns_`, it is as long as a PostgreSQL identifier may be.
pub const ID_BYTES_MAX: usize = 60;

/// Returns whether `id` is 1 to 60 characters of `a-z`, `0-9` and `_`.
pub fn is_valid_id(id: impl AsRef<[u8]>) -> bool {
    let id = id.as_ref();
    (1..=ID_BYTES_MAX).contains(&id.len())
        && id.iter().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
}
