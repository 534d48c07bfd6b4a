//! The guard in front of each route: it finds out who holds a request's API key or token, and
//! admits the request if their grants and their rate limit allow it.

pub mod file;
mod rates;
mod refusals;
mod watched;

use std::{path::Path, sync::Arc};

use axum::{
    RequestPartsExt, Router,
    extract::{RawPathParams, Request, State},
    middleware::{Next, from_fn_with_state},
    response::Response,
};
use http::{HeaderMap, HeaderValue, StatusCode, header::AUTHORIZATION, request::Parts};
use parking_lot::Mutex;
use selvage_config::{Openid, RateLimit};
use selvage_net::KEY_HEADER;

pub use self::watched::KeysError;
use self::{
    file::Digest,
    rates::Rates,
    refusals::{Origin, Refusal, RefusalLog},
    watched::WatchedKeyFile,
};
use super::{
    budget,
    caller::{Caller, TOKEN_NAME_PREFIX},
    error::Error,
    extract::header,
    grants::Bound,
    openid::{Issuers, SettingsError},
    scope::Scope,
};

/// The API keys and the issuers of tokens that a listener accepts. The default has neither, and
/// accepts every request.
#[derive(Clone, Default)]
pub struct Keys {
    file: Option<Arc<Mutex<WatchedKeyFile>>>,
    issuers: Issuers,
    /// The rate limit for callers who have none of their own.
    default_limit: RateLimit,
    rates: Arc<Rates>,
    refusals: Arc<RefusalLog>,
}

/// The scopes of which a caller needs one, and how the route keeps within the caller's limits.
type Requirement = (&'static [Scope], Bound);

/// A caller whose key or token is valid.
struct Holder {
    caller: Arc<Caller>,
    /// Identifies the caller in rate limits and budgets.
    digest: Digest,
    /// Whether the server may have other callers, with whom this one shares its budgets.
    has_others: bool,
}

/// Tells a long response whether its request would still be admitted. A protected route has it in
/// the request's extensions, unless the server is open to all.
#[derive(Clone)]
pub struct Validity {
    caller: Arc<Caller>,
    digest: Digest,
    /// The key file, unless the request had a token.
    file: Option<Arc<Mutex<WatchedKeyFile>>>,
}

impl Validity {
    /// Returns whether the key or the token has not expired, and a key's entry is still in the file
    /// and unchanged.
    pub fn holds(&self) -> bool {
        let is_listed = |file: &Arc<Mutex<WatchedKeyFile>>| {
            file.lock().find(&self.digest).is_some_and(|(listed, _)| listed == self.caller)
        };
        !self.caller.has_expired() && self.file.as_ref().is_none_or(is_listed)
    }
}

impl Keys {
    /// Loads the keys in the file at `path`, and follows its changes. Without a path, there are no
    /// keys.
    pub fn open(path: Option<&Path>) -> Result<Self, KeysError> {
        let file = path.map(WatchedKeyFile::open).transpose()?;
        Ok(Self { file: file.map(|file| Arc::new(Mutex::new(file))), ..Self::default() })
    }

    /// Also accepts the tokens of the issuers in `settings`. None is contacted before a token of
    /// its own arrives.
    pub fn with_issuers(self, settings: &Openid) -> Result<Self, SettingsError> {
        Ok(Self { issuers: Issuers::new(settings)?, ..self })
    }

    /// Sets the rate limit for the callers who have none of their own.
    pub fn limited_to(self, limit: &RateLimit) -> Self {
        Self { default_limit: limit.clone(), ..self }
    }

    /// Returns whether there is neither a key file nor an issuer, so that every request is accepted.
    pub fn is_disabled(&self) -> bool {
        !self.has_file() && self.issuers.is_empty()
    }

    /// Returns whether there is a file of API keys.
    pub fn has_file(&self) -> bool {
        self.file.is_some()
    }

    /// Returns the issuers whose tokens are accepted.
    pub fn issuers(&self) -> &Issuers {
        &self.issuers
    }

    /// Requires a key or a token with one of `scopes` on the routes that `router` has so far.
    /// `bound` says how those routes keep within a caller's limits.
    pub fn protect<S>(&self, scopes: &'static [Scope], bound: Bound, router: Router<S>) -> Router<S>
    where
        S: Clone + Send + Sync + 'static,
    {
        if self.is_disabled() {
            return router;
        }
        router.route_layer(from_fn_with_state((Arc::new(self.clone()), (scopes, bound)), guard))
    }

    /// Checks a request as a route with `scopes` and [`Bound::Handler`] would, and returns its
    /// caller.
    pub async fn check(
        &self,
        head: &Parts,
        scopes: &'static [Scope],
    ) -> Result<Arc<Caller>, Error> {
        Ok(self.admit(head, (scopes, Bound::Handler), None).await?.caller)
    }

    async fn admit(
        &self,
        head: &Parts,
        requirement: Requirement,
        chain: Option<&str>,
    ) -> Result<Holder, Error> {
        let refuse = |refusal: Refusal| {
            self.refusals.note(&Origin::of(head), &refusal);
            self.challenge(refusal.error)
        };
        // A request without credentials is not logged, because every visit to the console starts so.
        let holder = match (header(&head.headers, KEY_HEADER)?, bearer(&head.headers)?) {
            (Some(key), _) => self.holder_of_key(key).map_err(refuse)?,
            (None, Some(token)) if !self.issuers.is_empty() => {
                self.holder_of_token(token).await.map_err(refuse)?
            }
            (None, token) => return Err(self.challenge(self.missing(token.is_some()))),
        };
        let caller = &holder.caller;
        let allowed = caller.grants.check_route(requirement, chain, head.method.is_safe());
        allowed.map_err(|denial| refuse(Refusal::of(&caller.name, caller.forbid(&denial))))?;
        let limit = caller.rate_limit.as_ref().unwrap_or(&self.default_limit);
        if !self.rates.take(holder.digest, limit) {
            let (credential, rate) = (caller.credential(), limit.requests_per_second);
            let message = format!("The {credential} is over its limit of {rate} requests a second");
            let error = Error::new(StatusCode::TOO_MANY_REQUESTS, message);
            return Err(error.with_header("retry-after", 1.into()));
        }
        Ok(holder)
    }

    fn holder_of_key(&self, key: &str) -> Result<Holder, Refusal> {
        let digest = file::digest(key);
        let found = self.file.as_ref().and_then(|file| file.lock().find(&digest));
        let Some((caller, key_count)) = found else {
            // Shorter text may be a mistyped password, which could be guessed from its hash.
            let who =
                (key.len() >= file::KEY_CHARS_MIN).then(|| format!("key {}", file::id(&digest)));
            return Err(Refusal { who, error: unauthorised("The API key is not known") });
        };
        if caller.has_expired() {
            return Err(Refusal::of(&caller.name, unauthorised("The API key has expired")));
        }
        Ok(Holder { caller, digest, has_others: key_count > 1 || !self.issuers.is_empty() })
    }

    async fn holder_of_token(&self, token: &str) -> Result<Holder, Refusal> {
        let caller = self.issuers.holder(token).await;
        let caller = caller.map_err(|why| Refusal { who: None, error: why.into() })?;
        // No API key has a space, so this is not the digest of one.
        let digest = file::digest(&format!("token {}", caller.name));
        Ok(Holder { caller: Arc::new(caller), digest, has_others: true })
    }

    fn missing(&self, has_token: bool) -> Error {
        unauthorised(match (self.has_file(), self.issuers.is_empty()) {
            (false, _) => "A token is required, in the header Authorization: Bearer",
            (true, false) => {
                "An API key is required in the header X-API-Key, or a token in Authorization: Bearer"
            }
            (true, true) if has_token => {
                "This server accepts no tokens. An API key is required, in the header X-API-Key"
            }
            (true, true) => "An API key is required, in the header X-API-Key",
        })
    }

    /// Names the accepted kinds of credential in a 401.
    fn challenge(&self, error: Error) -> Error {
        let schemes = match (self.has_file(), self.issuers.is_empty()) {
            _ if error.status() != StatusCode::UNAUTHORIZED => return error,
            (false, _) => "Bearer",
            (true, false) => "APIKey, Bearer",
            (true, true) => "APIKey",
        };
        error.with_header("www-authenticate", HeaderValue::from_static(schemes))
    }
}

async fn guard(
    State((keys, requirement)): State<(Arc<Keys>, Requirement)>,
    request: Request,
    next: Next,
) -> Result<Response, Error> {
    let (mut head, body) = request.into_parts();
    let parameters = head.extract::<RawPathParams>().await.ok();
    let chain = parameters.iter().flatten().find(|it| it.0 == "chain").map(|it| it.1);
    let Holder { caller, digest, has_others } = keys.admit(&head, requirement, chain).await?;
    let origin = Origin::of(&head);
    let file = keys.file.clone().filter(|_| !caller.name.starts_with(TOKEN_NAME_PREFIX));
    head.extensions.insert(Validity { caller: Arc::clone(&caller), digest, file });
    head.extensions.insert(Arc::clone(&caller));
    let response = next.run(Request::from_parts(head, body));
    let response = budget::on_behalf_of(has_others.then_some(digest), response).await;
    if response.status() == StatusCode::FORBIDDEN {
        let message = "The request goes beyond what the caller may read or write";
        let error = Error::new(StatusCode::FORBIDDEN, message);
        keys.refusals.note(&origin, &Refusal::of(&caller.name, error));
    }
    Ok(response)
}

/// Returns the token in `Authorization: Bearer`. Another scheme may be meant for a proxy, and is
/// ignored. So is the whole header if the request has an API key.
fn bearer(headers: &HeaderMap) -> Result<Option<&str>, Error> {
    if headers.contains_key(KEY_HEADER) {
        return Ok(None);
    }
    let credentials = header(headers, AUTHORIZATION.as_str())?.and_then(|it| it.split_once(' '));
    Ok(credentials.filter(|it| it.0.eq_ignore_ascii_case("bearer")).map(|it| it.1.trim()))
}

fn unauthorised(message: &str) -> Error {
    Error::new(StatusCode::UNAUTHORIZED, message)
}
