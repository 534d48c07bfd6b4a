//! One issuer of tokens: its settings, its policy and its keys.

use std::{sync::Arc, time::SystemTime};

use reqwest::Url;
use selvage_config::OpenidIssuer;
use selvage_net::tls::{self, Roots};
use tokio::sync::Semaphore;

use super::{
    fetch::{self, Published},
    key_cache::KeyCache,
    policy::{Policy, Problem},
    token::{TokenError, Unverified, Verified},
};

/// The most sign-ins that wait for an issuer at a time.
const SIGN_INS_MAX: usize = 16;

/// An issuer whose tokens are accepted.
pub struct Issuer {
    pub(super) settings: Arc<OpenidIssuer>,
    pub(super) policy: Policy,
    pub(super) sign_ins: Semaphore,
    cache: Arc<KeyCache>,
}

impl Issuer {
    pub(super) fn new(settings: &OpenidIssuer) -> Result<Self, Problem> {
        let policy = Policy::new(settings)?;
        if fetch::needs_discovery(settings) && fetch::secure_url(&settings.url).is_none() {
            return Err(Problem::Url("url"));
        }
        if settings.jwks_url.as_ref().is_some_and(|url| fetch::secure_url(url).is_none()) {
            return Err(Problem::Url("jwks-url"));
        }
        let is_callback = |url: Url| url.path() == "/sign-in/callback";
        if settings.console.iter().any(|it| !Url::parse(&it.redirect_url).is_ok_and(is_callback)) {
            return Err(Problem::RedirectUrl);
        }
        tls::store(&settings.ca_cert_paths, &Roots::default()).map_err(Problem::Authorities)?;

        let settings = Arc::new(settings.clone());
        let shared = Arc::clone(&settings);
        let cache = KeyCache::new(
            &settings.name,
            Box::new(move || {
                let settings = Arc::clone(&shared);
                Box::pin(async move { fetch::published(&settings).await })
            }),
        );
        Ok(Self { settings, policy, sign_ins: Semaphore::new(SIGN_INS_MAX), cache })
    }

    /// Returns the issuer's name in the settings.
    pub fn name(&self) -> &str {
        &self.settings.name
    }

    pub(super) async fn verify(&self, token: &Unverified<'_>) -> Result<Verified, TokenError> {
        token.check_algorithm(&self.policy.expected)?;
        let published = self.published(token.key_id.as_deref()).await?;
        token.verify(&self.policy.expected, &published.keys, SystemTime::now())
    }

    pub(super) async fn published(
        &self,
        key_id: Option<&str>,
    ) -> Result<Arc<Published>, TokenError> {
        self.cache.get(key_id).await.ok_or_else(|| TokenError::NoKeys(self.name().into()))
    }
}
