//! Encrypts the API key or token that a session's cookie holds.
//!
//! Browsers send a cookie to every port of its host, so other servers on that host receive it. They
//! must not learn the API key, with which they could write to the chain.

use aws_lc_rs::{
    aead::{AES_256_GCM, Aad, NONCE_LEN, Nonce, RandomizedNonceKey},
    hmac,
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};

/// Seals and opens the values of cookies.
pub(crate) struct Cipher(RandomizedNonceKey);

impl Cipher {
    /// Derives the cipher from a secret that all replicas of a chain share.
    pub(crate) fn new(secret: &[u8]) -> Self {
        let key = hmac::sign(&hmac::Key::new(hmac::HMAC_SHA256, secret), b"selvage console cookie");
        Self(RandomizedNonceKey::new(&AES_256_GCM, key.as_ref()).expect("the key has 32 bytes"))
    }

    /// Returns a cookie's value that holds `api_key` until `expires`, in Unix seconds.
    pub(crate) fn seal(&self, api_key: &str, expires: i64) -> String {
        let mut text = [&expires.to_be_bytes(), api_key.as_bytes()].concat();
        let nonce = self.0.seal_in_place_append_tag(Aad::empty(), &mut text);
        let nonce = nonce.expect("the system has randomness");
        BASE64_URL_SAFE_NO_PAD.encode([&nonce.as_ref()[..], &text[..]].concat())
    }

    /// Returns the API key in a cookie's value, unless the value is forged or has expired by `now`.
    pub(crate) fn open(&self, value: &[u8], now: i64) -> Option<Vec<u8>> {
        let mut sealed = BASE64_URL_SAFE_NO_PAD.decode(value).ok()?;
        let (nonce, text) = sealed.split_first_chunk_mut::<NONCE_LEN>()?;
        let nonce = Nonce::assume_unique_for_key(*nonce);
        let text = self.0.open_in_place(nonce, Aad::empty(), text).ok()?;
        let (expires, api_key) = text.split_first_chunk()?;
        (now < i64::from_be_bytes(*expires)).then(|| api_key.to_vec())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_replica_of_the_chain_reads_a_cookie_and_only_until_it_expires() {
        let value = Cipher::new(b"ours").seal("the-api-key", 100);
        let bytes = BASE64_URL_SAFE_NO_PAD.decode(&value).unwrap();
        assert!(!bytes.escape_ascii().to_string().contains("the-api-key"));
        let open = |secret, value: &str, now| Cipher::new(secret).open(value.as_bytes(), now);
        assert_eq!(open(b"ours", &value, 99).unwrap(), b"the-api-key");
        assert_eq!(open(b"ours", &value, 100), None);
        assert_eq!(open(b"them", &value, 99), None);
        assert_eq!(open(b"ours", &value[..10], 99), None);
    }
}
