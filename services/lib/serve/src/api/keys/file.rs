//! Parses and edits the file of API keys. Nothing here performs I/O.
//!
//! The file has HieraChain's format, with further fields. An entry's name is a key, or `sha256:`
//! and the key's hash in hex. A key is random and long, so a fast hash protects it.
//!
//! ```json
//! {"<32 or more characters>": {"user_id": "erp", "organisation": "acme", "permissions": ["events"],
//!   "entity_prefixes": ["ACME-"], "expires_at": "2030-01-01T00:00:00Z"}}
//! ```

use std::{
    collections::HashSet,
    fmt,
    num::NonZeroU32,
    sync::Arc,
    time::{Duration, SystemTime},
};

use jiff::Timestamp;
use selvage_config::stated_limit;
use serde::{
    Deserialize, Deserializer, Serialize,
    de::{IgnoredAny, MapAccess, Visitor},
};
use serde_json::{Value, value::RawValue};
use sha2::{Digest as _, Sha256};

use crate::api::{
    caller::{Caller, TOKEN_NAME_PREFIX, unless_blank},
    grants::{Grants, GrantsError, Limits},
    scope::Scope,
};

pub(super) const KEY_CHARS_MIN: usize = 32;
const HASH_PREFIX: &str = "sha256:";
/// The start of a generated key, by which a scanner can recognise one that has leaked.
const GENERATED_PREFIX: &str = "selvage_";

pub(super) type Digest = [u8; 32];

/// The entries of a key file, in the file's order.
#[derive(Default)]
pub struct KeyFile(Vec<Key>);

/// One entry of a key file.
pub struct Key {
    /// Who holds the key, and what they may do.
    pub caller: Arc<Caller>,
    /// Whether the file holds only the key's hash.
    pub is_hashed: bool,
    pub(super) digest: Digest,
    /// The entry's name and value as the file has them, so that an edit leaves them as they are.
    text: (String, Box<RawValue>),
}

/// What a new entry says of its key.
#[derive(Serialize)]
pub struct NewKey {
    /// The key's name.
    pub user_id: String,
    /// The party that it belongs to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub organisation: Option<String>,
    /// Its scopes.
    pub permissions: Vec<Scope>,
    /// Its limits.
    #[serde(flatten)]
    pub limits: Limits,
    /// Its own rate limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate_limit: Option<KeyRateLimit>,
    /// When it expires, in RFC 3339.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<String>,
    /// When it was created, in RFC 3339. Release 0.1.0 does not know this field, so it refuses the
    /// file instead of taking the hash for a key.
    pub created_at: String,
}

/// A key's rate limit, as the file has it.
#[derive(Serialize, Deserialize)]
#[serde(deny_unknown_fields, expecting = "a rate_limit such as {\"requests_per_second\": 100}")]
pub struct KeyRateLimit {
    /// The sustained rate.
    pub requests_per_second: NonZeroU32,
    /// How many requests may arrive at once. The default is one second's worth.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub burst: Option<NonZeroU32>,
}

/// The fields of an entry. Unknown ones are refused, because a misspelt `expires_at` or
/// `entity_prefixes` must not lift a limit.
#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "an object with user_id and permissions")]
struct KeyRecord {
    #[serde(alias = "name")]
    user_id: String,
    #[serde(alias = "organization")]
    organisation: Option<String>,
    #[serde(alias = "scopes")]
    permissions: Vec<Scope>,
    #[serde(default, deserialize_with = "stated_limit")]
    chains: Option<Vec<String>>,
    #[serde(default, deserialize_with = "stated_limit")]
    entity_prefixes: Option<Vec<String>>,
    #[serde(default, deserialize_with = "stated_limit")]
    event_types: Option<Vec<String>>,
    #[serde(default, deserialize_with = "stated_limit")]
    event_id_prefixes: Option<Vec<String>>,
    #[serde(default, deserialize_with = "stated_limit")]
    peers: Option<Vec<String>>,
    expires_at: Option<Value>,
    rate_limit: Option<KeyRateLimit>,
    #[serde(rename = "created_at")]
    _created_at: Option<IgnoredAny>,
}

/// Why the content of a key file is invalid.
#[derive(Debug, thiserror::Error)]
pub enum FormatError {
    /// The file is not text.
    #[error("it is not UTF-8")]
    Encoding,
    /// The file is not JSON.
    #[error(transparent)]
    Syntax(serde_json::Error),
    /// The file is JSON, but not an object.
    #[error("it should be an object that maps each key to its user_id and permissions")]
    NotAnObject,
    /// An entry is invalid. The text identifies the entry without revealing its key.
    #[error("{0}: {1}")]
    Entry(String, EntryError),
}

/// Why one entry of a key file is invalid.
#[derive(Debug, thiserror::Error)]
#[expect(missing_docs, reason = "each message says what its variant means")]
pub enum EntryError {
    #[error("a key should be printable ASCII, without spaces")]
    KeyCharacters,
    #[error("a key should have at least {KEY_CHARS_MIN} characters, not {0}")]
    KeyLength(usize),
    #[error("{HASH_PREFIX} should be followed by the 64 hex digits of a key's hash")]
    Hash,
    #[error("an earlier entry has the same key")]
    RepeatedKey,
    #[error("the field {0:.100} appears twice")]
    RepeatedField(String),
    #[error("its value should be an object with user_id and permissions")]
    NotAnObject,
    #[error(transparent)]
    Field(#[from] Box<serde_path_to_error::Error<serde_json::Error>>),
    #[error("user_id is blank")]
    BlankUser,
    #[error("user_id may not start with {TOKEN_NAME_PREFIX}, because that names a token's holder")]
    ReservedUser,
    #[error(transparent)]
    Limits(#[from] GrantsError),
    #[error(
        "expires_at is {0}; it should be a time with its offset, such as \
         \"2030-01-01T00:00:00Z\", or a number of Unix seconds (not milliseconds)"
    )]
    Expiry(String),
}

pub(super) fn digest(key: &str) -> Digest {
    Sha256::digest(key).into()
}

/// Returns the start of a key's hash, which identifies the key in lists and logs.
pub(super) fn id(digest: &Digest) -> String {
    hex::encode(&digest[..6])
}

impl KeyFile {
    /// Parses a key file, and checks every entry.
    pub fn parse(content: &[u8]) -> Result<Self, FormatError> {
        let (text, _, malformed) = encoding_rs::UTF_8.decode(content);
        if malformed {
            return Err(FormatError::Encoding);
        }
        // Parse in two steps. An error about a value's type quotes the value, which could be a key,
        // so only a syntax error is passed on.
        serde_json::from_str::<Value>(&text).map_err(FormatError::Syntax)?;
        let Members(entries) = serde_json::from_str(&text).map_err(|_| FormatError::NotAnObject)?;
        let mut digests = HashSet::new();
        let keys = entries.into_iter().map(|(name, value)| {
            let fields: Value = serde_json::from_str(value.get()).map_err(FormatError::Syntax)?;
            let whose = match fields.get("user_id").or(fields.get("name")) {
                Some(user) => format!("the key of {user}"),
                None => format!("the key that starts with {:?}", format!("{name:.4}")),
            };
            let key = Key::parse(name, value, fields).and_then(|key| {
                if digests.insert(key.digest) { Ok(key) } else { Err(EntryError::RepeatedKey) }
            });
            key.map_err(|why| FormatError::Entry(whose, why))
        });
        keys.collect::<Result<_, _>>().map(Self)
    }

    /// Returns the entries.
    pub fn keys(&self) -> &[Key] {
        &self.0
    }

    /// Adds the hash of the key that is made from 32 `random` bytes, and returns that key and its
    /// entry.
    pub fn add(&mut self, random: [u8; 32], entry: &NewKey) -> Result<(String, &Key), EntryError> {
        let key = format!("{GENERATED_PREFIX}{}", hex::encode(random));
        let name = format!("{HASH_PREFIX}{}", hex::encode(digest(&key)));
        let text = serde_json::to_string_pretty(entry).expect("an entry is text and numbers");
        let value = RawValue::from_string(text.replace('\n', "\n  ")).expect("it is JSON");
        self.0.push(Key::parse(name, value, serde_json::json!(entry))?);
        Ok((key, &self.0[self.0.len() - 1]))
    }

    /// Removes the entry at `index` of [`Self::keys`].
    pub fn remove(&mut self, index: usize) -> Key {
        self.0.remove(index)
    }

    /// Returns the file's content.
    pub fn to_text(&self) -> String {
        let entry = |Key { text: (name, value), .. }: &Key| {
            format!("\n  {}: {}", Value::from(name.as_str()), value.get())
        };
        format!("{{{}\n}}\n", Vec::from_iter(self.0.iter().map(entry)).join(","))
    }
}

impl Key {
    /// Returns the start of the key's hash, which identifies it in lists and logs.
    pub fn id(&self) -> String {
        id(&self.digest)
    }

    /// Returns whether this is the entry of `key`.
    pub fn is_for(&self, key: &str) -> bool {
        self.digest == digest(key)
    }

    /// Checks an entry. `fields` is its `value`, parsed.
    fn parse(name: String, value: Box<RawValue>, fields: Value) -> Result<Self, EntryError> {
        let (digest, is_hashed) = parse_name(&name)?;
        let Members(members) =
            serde_json::from_str(value.get()).map_err(|_| EntryError::NotAnObject)?;
        let mut seen = HashSet::new();
        if let Some((field, _)) = members.iter().find(|member| !seen.insert(member.0.clone())) {
            return Err(EntryError::RepeatedField(field.clone()));
        }
        let record: KeyRecord = serde_path_to_error::deserialize(fields).map_err(Box::new)?;
        Ok(Self { caller: Arc::new(record.caller()?), is_hashed, digest, text: (name, value) })
    }
}

/// Returns the digest of the key that an entry's name gives, and whether it gives only that digest.
fn parse_name(name: &str) -> Result<(Digest, bool), EntryError> {
    if !name.bytes().all(|byte| byte.is_ascii_graphic()) {
        return Err(EntryError::KeyCharacters);
    }
    if let Some(digits) = name.to_ascii_lowercase().strip_prefix(HASH_PREFIX) {
        let mut digest = Digest::default();
        hex::decode_to_slice(digits, &mut digest).map_err(|_| EntryError::Hash)?;
        return Ok((digest, true));
    }
    if name.len() < KEY_CHARS_MIN {
        return Err(EntryError::KeyLength(name.len()));
    }
    Ok((digest(name), false))
}

impl KeyRecord {
    fn caller(self) -> Result<Caller, EntryError> {
        let Self {
            user_id, chains, entity_prefixes, event_types, event_id_prefixes, peers, ..
        } = self;
        if user_id.trim().is_empty() {
            return Err(EntryError::BlankUser);
        }
        if user_id.starts_with(TOKEN_NAME_PREFIX) {
            return Err(EntryError::ReservedUser);
        }
        let limits = Limits { chains, entity_prefixes, event_types, event_id_prefixes, peers };
        Ok(Caller {
            name: user_id,
            organisation: unless_blank(self.organisation),
            grants: Arc::new(Grants::new(self.permissions, limits)?),
            expires_at: self.expires_at.as_ref().map(expiry).transpose()?,
            rate_limit: self.rate_limit.map(|limit| selvage_config::RateLimit {
                requests_per_second: limit.requests_per_second.get(),
                burst: limit.burst.map_or(0, NonZeroU32::get),
            }),
        })
    }
}

fn expiry(value: &Value) -> Result<SystemTime, EntryError> {
    let from_seconds = |seconds| {
        Timestamp::UNIX_EPOCH.checked_add(Duration::try_from_secs_f64(seconds).ok()?).ok()
    };
    let time = match value {
        Value::String(text) => text.parse().ok(),
        _ => value.as_f64().and_then(from_seconds),
    };
    time.map(SystemTime::from).ok_or_else(|| EntryError::Expiry(value.to_string()))
}

/// The members of a JSON object, in order, and with any that are repeated.
struct Members(Vec<(String, Box<RawValue>)>);

impl<'de> Deserialize<'de> for Members {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
