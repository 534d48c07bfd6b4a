//! Who makes a request, and how a handler asks what they may do.

use std::{
    convert::Infallible,
    sync::{Arc, LazyLock},
    time::SystemTime,
};

use axum::extract::FromRequestParts;
use http::{Extensions, HeaderMap, StatusCode, request::Parts};
use selvage_config::RateLimit;
use serde::{Deserialize, Serialize};

use super::{
    error::Error,
    extract::header,
    grants::{Denial, Grants, Limits},
    scope::Scope,
};

/// The start of the name of every token's holder. No API key may have such a name.
pub(super) const TOKEN_NAME_PREFIX: &str = "oidc:";

/// The header in which a SubChain tells a query service which entities its client may read.
const RELAY_HEADER: &str = "selvage-entity-prefixes";

static UNLIMITED: LazyLock<Grants> = LazyLock::new(Grants::unlimited);

/// The holder of an API key or a token. A protected route has it in the request's extensions as an
/// `Arc<Caller>`, unless the server is open to all.
#[derive(Clone, Debug, PartialEq)]
pub struct Caller {
    /// A key's `user_id`, or `oidc:ISSUER:SUBJECT` for a token.
    pub name: String,
    /// The party that the caller belongs to.
    pub organisation: Option<String>,
    /// What the caller may do.
    pub grants: Arc<Grants>,
    /// When the key or the token expires.
    pub expires_at: Option<SystemTime>,
    /// The caller's own rate limit, which replaces the server's default.
    pub rate_limit: Option<RateLimit>,
}

/// An extractor for what a request may do. On a server that is open to all, it allows everything.
#[derive(Clone, Debug, Default)]
pub struct Access(Option<Arc<Caller>>);

/// The value of [`RELAY_HEADER`].
#[derive(Serialize, Deserialize)]
struct Relayed {
    is_token: bool,
    entity_prefixes: Vec<String>,
}

impl Caller {
    /// Returns a caller who may do everything, for ever.
    pub fn unlimited(name: &str, organisation: Option<&str>) -> Self {
        Self {
            name: name.into(),
            organisation: organisation.map(Into::into),
            grants: Arc::new(Grants::unlimited()),
            expires_at: None,
            rate_limit: None,
        }
    }

    pub(super) fn has_expired(&self) -> bool {
        self.expires_at.is_some_and(|expiry| expiry <= SystemTime::now())
    }

    /// Returns what messages call the caller's credential.
    pub(super) fn credential(&self) -> &'static str {
        if self.name.starts_with(TOKEN_NAME_PREFIX) { "token" } else { "API key" }
    }

    /// Converts a denial to a 403.
    pub(super) fn forbid(&self, denial: &Denial) -> Error {
        Error::new(StatusCode::FORBIDDEN, format!("The {} {denial}", self.credential()))
    }
}

/// Treats a blank organisation as none. Otherwise all the callers for whom a template or a variable
/// left it empty would form one party, and could read each other's events.
pub(super) fn unless_blank(organisation: Option<String>) -> Option<String> {
    organisation.filter(|name| !name.trim().is_empty())
}

impl Access {
    /// Returns the access of the request that has these extensions.
    pub fn of(extensions: &Extensions) -> Self {
        Self(extensions.get().cloned())
    }

    /// Returns the header that passes the limit on entities to a query service, if there is such a
    /// limit.
    pub fn to_relay_header(&self) -> Option<(&'static str, String)> {
        let relayed = Relayed {
            is_token: self.name().starts_with(TOKEN_NAME_PREFIX),
            entity_prefixes: self.grants().entity_prefixes()?.into(),
        };
        Some((RELAY_HEADER, serde_json::json!(relayed).to_string()))
    }

    /// Returns the access of a request that a SubChain has passed on. Use it only on a listener
    /// that nobody else can reach.
    pub fn from_relay_header(headers: &HeaderMap) -> Result<Self, Error> {
        let Some(text) = header(headers, RELAY_HEADER)? else { return Ok(Self(None)) };
        let parse = || {
            let Relayed { is_token, entity_prefixes } = serde_json::from_str(text).ok()?;
            let limits = Limits { entity_prefixes: Some(entity_prefixes), ..Limits::default() };
            let grants = Arc::new(Grants::new(vec![Scope::Read], limits).ok()?);
            let name = if is_token { TOKEN_NAME_PREFIX } else { "" };
            Some(Self(Some(Arc::new(Caller { grants, ..Caller::unlimited(name, None) }))))
        };
        let message = format!("The header {RELAY_HEADER} is malformed");
        parse().ok_or_else(|| Error::new(StatusCode::BAD_REQUEST, message))
    }

    /// Returns who makes the request, unless the server is open to all.
    pub fn caller(&self) -> Option<&Caller> {
        self.0.as_deref()
    }

    /// Returns the caller's name, or an empty string if the server is open to all.
    pub fn name(&self) -> &str {
        self.caller().map_or("", |caller| &caller.name)
    }

    /// Returns what the request may do.
    pub fn grants(&self) -> &Grants {
        match self.caller() {
            Some(caller) => &caller.grants,
            None => &UNLIMITED,
        }
    }

    /// Fails with a 403 if `decide` denies the request.
    pub fn check(&self, decide: impl FnOnce(&Grants) -> Result<(), Denial>) -> Result<(), Error> {
        let Some(caller) = self.caller() else { return Ok(()) };
        decide(&caller.grants).map_err(|denial| caller.forbid(&denial))
    }

    /// Fails with a 403 unless the named chain may be used.
    pub fn check_chain(&self, name: &str) -> Result<(), Error> {
        self.check(|grants| grants.check_chain(name))
    }

    /// Fails with a 403 unless the entity may be read and written.
    pub fn check_entity(&self, id: &str) -> Result<(), Error> {
        self.check(|grants| grants.check_entity(id))
    }

    /// Fails with a 403 unless events of this type may be written.
    pub fn check_event_type(&self, name: &str) -> Result<(), Error> {
        self.check(|grants| grants.check_event_type(name))
    }
}

impl<S: Sync> FromRequestParts<S> for Access {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        Ok(Self::of(&parts.extensions))
    }
}
