//! How keys, rows and statuses are encoded in the trees.

use bytes::Bytes;
use fjall::Slice;
use selvage_ledger::{KEY_BYTES_MAX, TX_ID_BYTES_MAX, TxId, Version};

use crate::{Changes, Error, Row};

/// One row of a commit, encoded as it is stored.
pub(super) enum Edit {
    /// Requires the key to have the version `from`, and then writes `stored`, if there is a value.
    Expecting { key: Slice, from: Option<Version>, stored: Option<Slice> },
    /// Writes `value` whatever the key's version is, and counts as `writes` writes.
    Blind { key: Slice, writes: u64, value: Vec<u8> },
}

/// Encodes a commit's statuses, as key-value pairs, and its rows.
pub(super) fn encode(changes: &Changes) -> (Vec<(Slice, Slice)>, Vec<Edit>) {
    let mut stored = Vec::new();
    let statuses = changes.statuses.iter().map(|(id, outcome)| {
        stored.clear();
        stored.extend(outcome.status.0.to_be_bytes());
        outcome.height.encode(&mut stored);
        (id.as_bytes().into(), stored[..].into())
    });
    let mut edits = Vec::with_capacity(changes.len() - changes.statuses.len());
    for rows in &changes.namespaces {
        let expecting =
            |key, from, stored| Edit::Expecting { key: row_key(rows.id, key), from, stored };
        edits.extend(rows.checks.iter().map(|check| expecting(check.key, check.version, None)));
        edits.extend(rows.inserts.iter().map(|insert| {
            expecting(insert.key, None, Some(row_value(insert.version, insert.value)))
        }));
        edits.extend(rows.updates.iter().map(|update| {
            expecting(update.key, Some(update.from), Some(row_value(update.to, update.value)))
        }));
        edits.extend(rows.overwrites.iter().map(|overwrite| Edit::Blind {
            key: row_key(rows.id, overwrite.key),
            writes: overwrite.writes,
            value: overwrite.value.into(),
        }));
    }
    (statuses.collect(), edits)
}

/// Shortens a key for a lookup, because fjall limits the length even of keys that are only looked
/// up. One byte more than `stored_max` is kept, so the result matches no stored key and sorts among
/// them as the full key would.
fn truncate_key(key: &[u8], stored_max: usize) -> &[u8] {
    key.get(..=stored_max).unwrap_or(key)
}

pub(super) fn status_keys(ids: &[TxId<'_>]) -> Vec<Slice> {
    ids.iter().map(|id| truncate_key(id.as_bytes(), TX_ID_BYTES_MAX).into()).collect()
}

pub(super) fn row_keys(namespace: &str, keys: &[&[u8]]) -> Vec<Slice> {
    keys.iter().map(|key| row_key(namespace, key)).collect()
}

pub(super) fn row_key(namespace: &str, key: &[u8]) -> Slice {
    [namespace.as_bytes(), &[0], truncate_key(key, KEY_BYTES_MAX)].concat().into()
}

pub(super) fn row_value(version: Version, value: &[u8]) -> Slice {
    [&version.0.to_be_bytes(), value].concat().into()
}

pub(super) fn split_value(stored: &[u8]) -> Result<(Version, &[u8]), Error> {
    let (version, value) = stored.split_first_chunk().ok_or(Error::Damaged("a row"))?;
    Ok((Version(u64::from_be_bytes(*version)), value))
}

pub(super) fn decode_row(namespace: &str, key: &[u8], stored: &[u8]) -> Result<Row, Error> {
    let (version, value) = split_value(stored)?;
    let key = Bytes::copy_from_slice(&key[namespace.len() + 1..]);
    Ok(Row { key, value: Bytes::copy_from_slice(value), version: version.0 })
}
