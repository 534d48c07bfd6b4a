//! Namespace ids.

/// Holds each namespace's policy, under the namespace's id.
pub const META: &str = "_meta";
/// Holds the last channel config's envelope, under the key [`CONFIG_KEY`].
pub const CONFIG: &str = "_config";
/// The one key of [`CONFIG`].
pub const CONFIG_KEY: &[u8] = b"_config";
/// Snapshot requests. A system namespace only while the config has its policy and [`CHECKPOINT`]'s.
pub const SNAPSHOT: &str = "_snapshot";
/// Checkpoints. A system namespace on the same terms as [`SNAPSHOT`].
pub const CHECKPOINT: &str = "_checkpoint";
/// The namespaces that every database has.
pub const SYSTEM: [&str; 4] = [META, CONFIG, SNAPSHOT, CHECKPOINT];

/// The longest id. With the prefix `ns_` it fills a PostgreSQL identifier.
pub const ID_BYTES_MAX: usize = 60;

/// Whether `id` is 1 to 60 characters of `a-z`, `0-9` and `_`.
pub fn is_valid_id(id: impl AsRef<[u8]>) -> bool {
    let id = id.as_ref();
    (1..=ID_BYTES_MAX).contains(&id.len())
        && id.iter().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'))
}
