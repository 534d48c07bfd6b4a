//! API keys: who is calling, and what they may do.
//!
//! The key file is HieraChain's, with two more fields:
//!
//! ```json
//! {"<32 or more characters>": {"user_id": "erp", "organisation": "acme", "permissions": ["events"],
//!   "expires_at": "2030-01-01T00:00:00Z", "rate_limit": {"requests_per_second": 100}}}
//! ```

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
use serde::Deserialize;
use tokio::time::Instant;

use super::{Error, budget};

/// How stale the keys may be. The file's content is compared, because a mounted Secret is swapped
/// behind a link, and times of change can be too coarse to show an edit.
const RELOAD_INTERVAL: Duration = Duration::from_secs(1);

/// What a key may do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// Submit events, and ask what became of one's own party's.
    Events,
    /// Read chains and state, create chains, and submit signed events.
    Chains,
    /// Anchor a chain.
    Proofs,
    /// Flush, lock down and resume.
    Admin,
    /// Everything.
    All,
}

/// The holder of a key. A protected route finds it in the request's extensions, as an
/// `Arc<Caller>`, unless there are no keys.
#[derive(Debug, PartialEq, Eq)]
pub struct Caller {
    /// The key's `user_id`.
    pub name: String,
    /// The key's `organisation`.
    pub organisation: Option<String>,
    /// Whether its scopes let it read other parties' events.
    pub reads_all: bool,
}

/// The keys in a file, which is read again when it changes. The default lets everybody in.
#[derive(Clone, Default)]
pub struct Keys(Option<Arc<Mutex<Watched>>>);

/// Why a key file cannot be used. It never shows a key.
#[derive(Debug, thiserror::Error)]
pub enum KeysError {
    /// It is missing or closed to this user.
    #[error("cannot read the API key file {0}")]
    Read(PathBuf, #[source] io::Error),
    /// Its content is wrong.
    #[error("the API key file {0} is not valid: {1}")]
    Invalid(PathBuf, String),
}

struct Watched {
    path: PathBuf,
    read_at: Instant,
    /// What the last read gave, usable or not, so that a fault is reported once.
    content: Option<Vec<u8>>,
    keys: file::Keys,
    /// For keys that have no limit of their own.
    default_limit: Option<TokenBucket>,
}

impl Keys {
    /// The keys in the file at `path`. Without a path, everybody may do everything.
    pub fn open(path: Option<&Path>) -> Result<Self, KeysError> {
        let Some(path) = path.map(Path::to_owned) else { return Ok(Self(None)) };
        let content = fs::read(&path).map_err(|error| KeysError::Read(path.clone(), error))?;
        let keys = file::parse(&content).map_err(|why| KeysError::Invalid(path.clone(), why))?;
        let watched = Watched {
            path,
            read_at: Instant::now(),
            content: Some(content),
            keys,
            default_limit: None,
        };
        Ok(Self(Some(Arc::new(Mutex::new(watched)))))
    }

    /// Gives each key that has no rate limit of its own this one.
    pub fn limited_to(self, limit: &RateLimit) -> Self {
        if let Some(keys) = &self.0 {
            keys.lock().default_limit = TokenBucket::of(limit);
        }
        self
    }

    /// Whether there is no key file, so that everybody may do everything.
    pub fn are_absent(&self) -> bool {
        self.0.is_none()
    }

    /// Closes the routes that `router` has so far to all but keys with one of `scopes`.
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
    State((keys, scopes)): State<(Arc<Mutex<Watched>>, &'static [Scope])>,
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

impl Watched {
    fn authorise(&mut self, key: &file::Digest, scopes: &[Scope]) -> Result<Arc<Caller>, Error> {
        let now = Instant::now();
        if now >= self.read_at + RELOAD_INTERVAL {
            self.read_at = now;
            if let Err(error) = self.reload() {
                tracing::warn!("keeping the API keys as they were: {}", Causes(&error));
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
