//! Writes and reads the console's cookies, whose values are encrypted.

use axum::http::{HeaderMap, header::COOKIE};
use jiff::Timestamp;

use crate::visit::Shared;

/// The start of a cookie's name under HTTPS. It stops other hosts of the domain from setting it.
const SECURE_PREFIX: &str = "__Host-";
/// The most bytes of a cookie's name and value that every browser keeps.
pub(crate) const BYTES_MAX: usize = 4096;

/// One of the console's cookies.
#[derive(Clone, Copy)]
pub(crate) struct Cookie(&'static str);

impl Cookie {
    /// Holds the visitor's API key, or `Bearer` and their token.
    pub(crate) const SESSION: Self = Self("selvage-key");
    /// Holds an attempt to sign in, while the visitor is at their provider.
    pub(crate) const ATTEMPT: Self = Self("selvage-attempt");

    /// Builds the `Set-Cookie` header that stores `text` for `seconds`.
    pub(crate) fn set(self, shared: &Shared, is_https: bool, text: &str, seconds: u32) -> String {
        let value = (shared.cipher)().seal(text, Timestamp::now().as_second() + i64::from(seconds));
        self.header(shared.has_tls || is_https, &value, seconds)
    }

    /// Builds the `Set-Cookie` header that deletes the cookie.
    pub(crate) fn delete(self, shared: &Shared, is_https: bool) -> String {
        self.header(shared.has_tls || is_https, "", 0)
    }

    /// Returns the cookie's text, unless it is absent, forged or expired.
    pub(crate) fn get(self, shared: &Shared, headers: &HeaderMap) -> Option<Vec<u8>> {
        let open = |value| (shared.cipher)().open(value, Timestamp::now().as_second());
        let find = |prefix: &str| {
            let cookies = headers.get_all(COOKIE).iter();
            let mut cookies = cookies.flat_map(|it| it.as_bytes().split(|byte| *byte == b';'));
            let start = format!("{prefix}{}=", self.0);
            cookies.find_map(|it| open(it.trim_ascii().strip_prefix(start.as_bytes())?))
        };
        find(SECURE_PREFIX).or_else(|| find("").filter(|_| !shared.has_tls))
    }

    /// `SameSite=Lax` lets a shared link open without a new sign-in.
    fn header(self, is_secure: bool, value: &str, seconds: u32) -> String {
        let (prefix, secure) = if is_secure { (SECURE_PREFIX, "; Secure") } else { ("", "") };
        let name = self.0;
        format!("{prefix}{name}={value}; Path=/; Max-Age={seconds}; HttpOnly; SameSite=Lax{secure}")
    }
}
