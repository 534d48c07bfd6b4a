//! What a client presents to the server: an API key, a token, or the token that a file holds.

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
};

use parking_lot::Mutex;
use reqwest::{RequestBuilder, header::AUTHORIZATION, header::HeaderValue};
use selvage_net::KEY_HEADER;

use super::error::Error;

/// The values are marked as sensitive, so `Debug` does not show them.
#[derive(Clone, Debug)]
pub(super) enum Credential {
    None,
    Key(HeaderValue),
    Token(HeaderValue),
    /// A file, and the last token that was read from it.
    TokenFile(PathBuf, Arc<Mutex<HeaderValue>>),
}

impl Credential {
    pub(super) fn key(key: &str) -> Result<Self, Error> {
        sensitive(key.trim()).map(Self::Key).ok_or(Error::Key)
    }

    pub(super) fn token(token: &str) -> Result<Self, Error> {
        bearer(token).map(Self::Token).ok_or(Error::Token)
    }

    pub(super) fn token_file(path: PathBuf) -> Result<Self, Error> {
        let token = read(&path).map_err(|cause| Error::TokenFile(path.clone(), cause))?;
        Ok(Self::TokenFile(path, Arc::new(Mutex::new(token))))
    }

    /// Adds the credential to `request`.
    pub(super) fn add_to(&self, request: RequestBuilder) -> RequestBuilder {
        match self {
            Self::None => request,
            Self::Key(key) => request.header(KEY_HEADER, key),
            Self::Token(token) => request.header(AUTHORIZATION, token),
            Self::TokenFile(path, last) => {
                let mut last = last.lock();
                // The file may be missing or empty for a moment while it is rewritten.
                if let Ok(token) = read(path) {
                    *last = token;
                }
                request.header(AUTHORIZATION, last.clone())
            }
        }
    }
}

fn read(path: &Path) -> io::Result<HeaderValue> {
    let token = bearer(&encoding_rs::UTF_8.decode(&fs::read(path)?).0);
    token.ok_or_else(|| io::Error::other(Error::Token))
}

/// Returns the header's value for a token, which may have been copied with the word `Bearer`.
fn bearer(text: &str) -> Option<HeaderValue> {
    let token = match Vec::from_iter(text.split_whitespace())[..] {
        [token] => token,
        [scheme, token] if scheme.eq_ignore_ascii_case("bearer") => token,
        _ => return None,
    };
    sensitive(&format!("Bearer {token}")).filter(|_| token.is_ascii())
}

fn sensitive(text: &str) -> Option<HeaderValue> {
    let mut value = HeaderValue::from_str(text).ok()?;
    value.set_sensitive(true);
    Some(value)
}
