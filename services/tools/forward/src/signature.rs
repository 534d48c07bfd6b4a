//! Signs a delivery with the symmetric scheme of Standard Webhooks, which is HMAC-SHA256.

use std::str::FromStr;

use aws_lc_rs::hmac;
use base64::{
    Engine,
    prelude::{BASE64_STANDARD, BASE64_STANDARD_NO_PAD},
};

/// The signing secrets. There are two while a secret is being replaced.
pub struct Secrets(Vec<hmac::Key>);

/// The text does not hold signing secrets. The message never quotes it.
#[derive(Debug, thiserror::Error)]
#[error(
    "a signing secret is whsec_ followed by 24 to 64 random bytes in base64; make one with \
     `echo whsec_$(openssl rand -base64 32)`"
)]
pub struct SecretError;

impl FromStr for Secrets {
    type Err = SecretError;

    /// Parses one or more secrets that are separated by white space.
    fn from_str(text: &str) -> Result<Self, SecretError> {
        let key = |word: &str| {
            let encoded = word.strip_prefix("whsec_")?.trim_end_matches('=');
            let bytes = BASE64_STANDARD_NO_PAD.decode(encoded).ok()?;
            (24..=64).contains(&bytes.len()).then(|| hmac::Key::new(hmac::HMAC_SHA256, &bytes))
        };
        let words = text.trim_start_matches('\u{FEFF}').split_whitespace();
        let keys: Option<Vec<_>> = words.map(key).collect();
        keys.filter(|keys| !keys.is_empty()).map(Self).ok_or(SecretError)
    }
}

impl Secrets {
    /// Returns the value of the header `webhook-signature`, which has a signature by each secret.
    pub(crate) fn sign(&self, id: &str, timestamp: i64, body: &[u8]) -> String {
        let content = [format!("{id}.{timestamp}.").as_bytes(), body].concat();
        let sign = |key| format!("v1,{}", BASE64_STANDARD.encode(hmac::sign(key, &content)));
        self.0.iter().map(sign).collect::<Vec<_>>().join(" ")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_has_the_prefix_and_24_to_64_bytes() {
        let secret = |bytes| format!("whsec_{}", BASE64_STANDARD.encode(vec![7; bytes]));
        for (text, count) in [
            (secret(24), Some(1)),
            (format!("{}\r\n{}\n", secret(64), secret(32).replace('=', "")), Some(2)),
            (secret(23), None),
            (secret(65), None),
            (secret(32).replace("whsec_", ""), None),
            (secret(32) + " password", None),
            ("\n".into(), None),
        ] {
            assert_eq!(text.parse().ok().map(|Secrets(keys)| keys.len()), count, "{text}");
        }
    }
}
