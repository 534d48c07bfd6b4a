//! Authenticates and authorises requests by their API keys.
//!
//! The key file has HieraChain's format, with two additional fields:
//!
//! ```json
//! {"<32 or more characters>": {"user_id": "erp", "organisation": "acme", "permissions": ["events"],
//!   "expires_at": "2030-01-01T00:00:00Z", "rate_limit": {"requests_per_second": 100}}}
//! ```

mod caller;
mod file;

use std::{
    fs, io,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use axum::{
    Router,
    extract::{Request, State},
    middleware::{Next, from_fn_with_state},
    response::Response,
};
use http::{HeaderValue, StatusCode};
use parking_lot::Mutex;
use selvage_config::RateLimit;
use selvage_net::{KEY_HEADER, TokenBucket};
use selvage_telemetry::Causes;
use tokio::time::Instant;

pub use self::caller::{Caller, Scope};
use super::{Error, budget};

/// How often the key file is checked for changes. Its content is compared, because a mounted Secret
/// is swapped behind a symbolic link, and modification times can be too coarse to show an edit.
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// The API keys in a file, which is reloaded when it changes. The default has no file, and accepts
/// every request.
#[derive(Clone, Default)]
pub struct Keys(Option<Arc<Mutex<WatchedKeyFile>>>);

/// Why a key file cannot be used. The message never contains a whole key.
#[derive(Debug, thiserror::Error)]
pub enum KeysError {
    /// The file is missing or unreadable.
    #[error("cannot read the API key file {0}")]
    Read(PathBuf, #[source] io::Error),
    /// The file's content is invalid.
    #[error("the API key file {0} is not valid: {1}")]
    Invalid(PathBuf, file::FormatError),
}

/// A key file, and the keys that were last loaded from it.
struct WatchedKeyFile {
    path: PathBuf,
    read_at: Instant,
    /// The content at the last read, even if it was invalid, so that each error is logged once.
    content: Option<Vec<u8>>,
    keys: file::Keys,
    /// The rate limit for keys that have none of their own.
    default_limit: Option<TokenBucket>,
}

impl Keys {
    /// Loads the keys in the file at `path`. Without a path, every request is accepted.
    pub fn open(path: Option<&Path>) -> Result<Self, KeysError> {
        let Some(path) = path.map(Path::to_owned) else { return Ok(Self(None)) };
        let content = fs::read(&path).map_err(|error| KeysError::Read(path.clone(), error))?;
        let keys = file::parse(&content).map_err(|why| KeysError::Invalid(path.clone(), why))?;
        let watched = WatchedKeyFile {
            path,
            read_at: Instant::now(),
            content: Some(content),
            keys,
            default_limit: None,
        };
        Ok(Self(Some(Arc::new(Mutex::new(watched)))))
    }

    /// Sets the rate limit for the keys that have none of their own.
    pub fn limited_to(self, limit: &RateLimit) -> Self {
        if let Some(keys) = &self.0 {
            keys.lock().default_limit = TokenBucket::of(limit);
        }
        self
    }

    /// Returns whether there is no key file, so that every request is accepted.
    pub fn is_disabled(&self) -> bool {
        self.0.is_none()
    }

    /// Requires a key with one of `scopes` on the routes that `router` has so far.
    pub fn protect<S>(&self, scopes: &'static [Scope], router: Router<S>) -> Router<S>
    where
        S: Clone + Send + Sync + 'static,
    {
        match &self.0 {
            Some(keys) => router.route_layer(from_fn_with_state((Arc::clone(keys), scopes), guard)),
            None => router,
        }
    }
}

async fn guard(
    State((keys, scopes)): State<(Arc<Mutex<WatchedKeyFile>>, &'static [Scope])>,
    mut request: Request,
    next: Next,
) -> Result<Response, Error> {
    let Some(key) = super::header(request.headers(), KEY_HEADER)? else {
        return Err(unauthorised("An API key is required, in the header X-API-Key"));
    };
    let digest = file::digest(key.as_bytes());
    let (caller, has_others) = {
        let mut keys = keys.lock();
        (keys.authorise(&digest, scopes)?, keys.keys.len() > 1)
    };
    request.extensions_mut().insert(caller);
    Ok(budget::on_behalf_of(has_others.then_some(digest), next.run(request)).await)
}

impl WatchedKeyFile {
    fn authorise(&mut self, key: &file::Digest, scopes: &[Scope]) -> Result<Arc<Caller>, Error> {
        let now = Instant::now();
        if now >= self.read_at + RELOAD_INTERVAL {
            self.read_at = now;
            if let Err(error) = self.reload() {
                tracing::warn!("keeping the previous API keys: {}", Causes(&error));
            }
        }
        let key = self.keys.get_mut(key).ok_or_else(|| unauthorised("The API key is not known"))?;
        if key.expires_at.is_some_and(|expiry| expiry <= SystemTime::now()) {
            return Err(unauthorised("The API key has expired"));
        }
        if !key.scopes.iter().any(|scope| *scope == Scope::All || scopes.contains(scope)) {
            let names: Vec<_> = scopes.iter().map(|scope| format!("'{scope:?}'")).collect();
            let message =
                format!("The API key lacks the scope {}", names.join(" or ").to_lowercase());
            return Err(Error::new(StatusCode::FORBIDDEN, message));
        }
        key.limit = key.limit.or(self.default_limit);
        if let Some(limit) = &mut key.limit
            && !limit.take(now)
        {
            let message =
                format!("The API key is over its limit of {} requests a second", limit.per_second);
            let error = Error::new(StatusCode::TOO_MANY_REQUESTS, message);
            return Err(error.with_header("retry-after", 1.into()));
        }
        Ok(Arc::clone(&key.caller))
    }

    fn reload(&mut self) -> Result<(), KeysError> {
        let read = fs::read(&self.path);
        if read.as_ref().ok() == self.content.as_ref() {
            return Ok(());
        }
        self.content = None;
        let content = read.map_err(|error| KeysError::Read(self.path.clone(), error))?;
        let parsed = file::parse(self.content.insert(content));
        self.keys = parsed.map_err(|why| KeysError::Invalid(self.path.clone(), why))?;
        tracing::info!(keys = self.keys.len(), "reloaded {}", self.path.display());
        Ok(())
    }
}

fn unauthorised(message: &str) -> Error {
    Error::new(StatusCode::UNAUTHORIZED, message)
        .with_header("www-authenticate", HeaderValue::from_static("APIKey"))
}
