//! Disclosures (RFC 9901, section 4.2.1), which show that a value is the one behind a digest.

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use bytes::Bytes;
use sha2::{Digest, Sha256};

use super::ErasableValue;
use crate::{
    json::{Json, Style, quoted},
    limits::STORED_DEPTH_MAX,
};

/// Returns the disclosure of a value that is not erased: `[salt, name, value]` in base64url.
pub fn disclosure(value: &ErasableValue) -> String {
    let start = format!(r#"["{}",{},"#, BASE64.encode(&value.salt), quoted(&value.name));
    BASE64.encode([start.as_bytes(), &value.json, b"]"].concat())
}

/// Returns the name, the value and the digest of a disclosure, or `None` if it is malformed.
pub fn read_disclosure(disclosure: &str) -> Option<ErasableValue> {
    let text = String::from_utf8(BASE64.decode(disclosure).ok()?).ok()?;
    // The deepest value is `signature_content`, which has the details one level down.
    let Json::Array(items) = Json::parse(&text, STORED_DEPTH_MAX).ok()? else { return None };
    let [Json::String(_), Json::String(name), value] = &items[..] else { return None };
    Some(ErasableValue {
        digest: digest(disclosure),
        name: name.to_string(),
        json: value.to_vec(Style::AsSent).into(),
        ..ErasableValue::default()
    })
}

/// Returns whether `value` matches its digest, or else is erased and has nothing left.
pub fn is_intact(value: &ErasableValue) -> bool {
    match value.erased_by.is_empty() {
        true => digest(&disclosure(value)) == value.digest,
        false => value.salt.is_empty() && value.json.is_empty(),
    }
}

/// Gives the value `json` a random salt of 128 bits, and its digest.
pub(super) fn salted(name: &str, json: &str, is_signature: bool) -> ErasableValue {
    let value = ErasableValue {
        name: name.into(),
        is_signature,
        salt: Bytes::from_owner(rand::random::<[u8; 16]>()),
        json: Bytes::copy_from_slice(json.as_bytes()),
        ..ErasableValue::default()
    };
    ErasableValue { digest: digest(&disclosure(&value)), ..value }
}

fn digest(disclosure: &str) -> Bytes {
    Bytes::copy_from_slice(&Sha256::digest(disclosure))
}
