//! The format of the key file.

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

use super::{Caller, Scope};

const KEY_CHARS_MIN: usize = 32;

/// Keys are found by their hashes, so the time that a lookup takes says nothing about any key.
pub(super) type Keys = HashMap<Digest, Key>;
pub(super) type Digest = [u8; 32];

pub(super) struct Key {
    pub caller: Arc<Caller>,
    pub scopes: Vec<Scope>,
    pub expires_at: Option<SystemTime>,
    pub limit: Option<TokenBucket>,
}

/// Unknown fields are refused: a misspelt `expires_at` must not make a key last for ever.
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

pub(super) fn digest(key: &[u8]) -> Digest {
    Sha256::digest(key).into()
}

pub(super) fn parse(content: &[u8]) -> Result<Keys, String> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(content);
    if malformed {
        return Err("it is not UTF-8".into());
    }
    // Errors about a value's type quote the value, which here could be a key. Syntax errors do not.
    let file: Value = serde_json::from_str(&text).map_err(|error| error.to_string())?;
    let entries: BTreeMap<String, Value> = serde_json::from_value(file)
        .map_err(|_| "it should be an object that maps each key to its user_id and permissions")?;
    let keys = entries.into_iter().map(|(key, entry)| {
        let name = match entry.get("user_id").or(entry.get("name")) {
            Some(user) => format!("the key of {user}"),
            None => {
                format!("the key that starts with {:?}", key.chars().take(4).collect::<String>())
            }
        };
        let parsed = check(&key).and_then(|()| parse_entry(entry));
        Ok((digest(key.as_bytes()), parsed.map_err(|why| format!("{name}: {why}"))?))
    });
    keys.collect()
}

fn check(key: &str) -> Result<(), String> {
    if !key.bytes().all(|byte| byte.is_ascii_graphic()) {
        Err("a key should be printable ASCII, without spaces".into())
    } else if key.len() < KEY_CHARS_MIN {
        Err(format!("a key should have at least {KEY_CHARS_MIN} characters, not {}", key.len()))
    } else {
        Ok(())
    }
}

fn parse_entry(entry: Value) -> Result<Key, String> {
    if !entry.is_object() {
        return Err("its value should be an object with user_id and permissions".into());
    }
    let entry: KeyRecord =
        serde_path_to_error::deserialize(entry).map_err(|error| error.to_string())?;
    if entry.user_id.trim().is_empty() {
        return Err("user_id is blank".into());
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

fn expiry(value: &Value) -> Result<SystemTime, String> {
    let from_seconds = |seconds| {
        jiff::Timestamp::UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds).ok()?).ok()
    };
    let time = match value {
        Value::String(text) => text.parse().ok(),
        _ => value.as_f64().and_then(from_seconds),
    };
    time.map(SystemTime::from).ok_or_else(|| {
        format!(
            "expires_at is {value}; it should be a time with its offset, such as \
             \"2030-01-01T00:00:00Z\", or a number of Unix seconds (not milliseconds)"
        )
    })
}
