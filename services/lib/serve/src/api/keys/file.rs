//! Parses the file of API keys.

use std::{
    collections::{BTreeMap, HashMap},
    num::NonZeroU32,
    sync::Arc,
    time::{Duration, SystemTime},
};

use selvage_net::TokenBucket;
use serde::Deserialize;
use serde_json::Value;
use sha2::{Digest as _, Sha256};

use super::caller::{Caller, Scope};

const KEY_CHARS_MIN: usize = 32;

/// The keys by their hashes, so that the duration of a lookup reveals nothing about any key.
pub(super) type Keys = HashMap<Digest, Key>;
pub(super) type Digest = [u8; 32];

pub(super) struct Key {
    pub caller: Arc<Caller>,
    pub scopes: Vec<Scope>,
    pub expires_at: Option<SystemTime>,
    pub limit: Option<TokenBucket>,
}

/// One key's entry in the file. Unknown fields are refused, because a misspelt `expires_at` must
/// not make a key last for ever.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with user_id and permissions")]
struct KeyRecord {
    #[serde(alias = "name")]
    user_id: String,
    #[serde(alias = "organization")]
    organisation: Option<String>,
    #[serde(alias = "scopes")]
    permissions: Vec<Scope>,
    expires_at: Option<Value>,
    rate_limit: Option<RateLimit>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a rate_limit such as {\"requests_per_second\": 100}")]
struct RateLimit {
    requests_per_second: NonZeroU32,
    burst: Option<NonZeroU32>,
}

/// Why the content of a key file is invalid.
#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    #[error("it is not UTF-8")]
    Encoding,
    #[error(transparent)]
    Syntax(serde_json::Error),
    #[error("it should be an object that maps each key to its user_id and permissions")]
    NotAnObject,
    /// An entry is invalid. The text identifies the entry without revealing its key.
    #[error("{0}: {1}")]
    Entry(String, EntryError),
}

/// Why one entry of a key file is invalid.
#[derive(Debug, thiserror::Error)]
pub enum EntryError {
    #[error("a key should be printable ASCII, without spaces")]
    KeyCharacters,
    #[error("a key should have at least {KEY_CHARS_MIN} characters, not {0}")]
    KeyLength(usize),
    #[error("its value should be an object with user_id and permissions")]
    NotAnObject,
    #[error(transparent)]
    Field(#[from] Box<serde_path_to_error::Error<serde_json::Error>>),
    #[error("user_id is blank")]
    BlankUser,
    #[error(
        "expires_at is {0}; it should be a time with its offset, such as \
         \"2030-01-01T00:00:00Z\", or a number of Unix seconds (not milliseconds)"
    )]
    Expiry(String),
}

pub(super) fn digest(key: &[u8]) -> Digest {
    Sha256::digest(key).into()
}

pub(super) fn parse(content: &[u8]) -> Result<Keys, FormatError> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(content);
    if malformed {
        return Err(FormatError::Encoding);
    }
    // Parse in two steps. An error about a value's type quotes the value, which could be a key,
    // so only a syntax error is passed on.
    let file: Value = serde_json::from_str(&text).map_err(FormatError::Syntax)?;
    let entries: BTreeMap<String, Value> =
        serde_json::from_value(file).map_err(|_| FormatError::NotAnObject)?;
    let keys = entries.into_iter().map(|(key, entry)| {
        let name = match entry.get("user_id").or(entry.get("name")) {
            Some(user) => format!("the key of {user}"),
            None => {
                format!("the key that starts with {:?}", key.chars().take(4).collect::<String>())
            }
        };
        let parsed = parse_entry(&key, entry);
        Ok((digest(key.as_bytes()), parsed.map_err(|why| FormatError::Entry(name, why))?))
    });
    keys.collect()
}

fn parse_entry(key: &str, entry: Value) -> Result<Key, EntryError> {
    if !key.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(EntryError::KeyCharacters);
    }
    if key.len() < KEY_CHARS_MIN {
        return Err(EntryError::KeyLength(key.len()));
    }
    if !entry.is_object() {
        return Err(EntryError::NotAnObject);
    }
    let entry: KeyRecord = serde_path_to_error::deserialize(entry).map_err(Box::new)?;
    if entry.user_id.trim().is_empty() {
        return Err(EntryError::BlankUser);
    }
    let reads_all =
        entry.permissions.iter().any(|scope| matches!(scope, Scope::Chains | Scope::All));
    Ok(Key {
        caller: Arc::new(Caller {
            name: entry.user_id,
            organisation: entry.organisation,
            reads_all,
        }),
        scopes: entry.permissions,
        expires_at: entry.expires_at.as_ref().map(expiry).transpose()?,
        limit: entry
            .rate_limit
            .map(|limit| TokenBucket::new(limit.requests_per_second, limit.burst)),
    })
}

fn expiry(value: &Value) -> Result<SystemTime, EntryError> {
    let from_seconds = |seconds| {
        jiff::Timestamp::UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds).ok()?).ok()
    };
    let time = match value {
        Value::String(text) => text.parse().ok(),
        _ => value.as_f64().and_then(from_seconds),
    };
    time.map(SystemTime::from).ok_or_else(|| EntryError::Expiry(value.to_string()))
}
