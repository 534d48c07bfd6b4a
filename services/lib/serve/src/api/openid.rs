//! Accepts the tokens of OpenID providers, and maps their claims to grants.
//!
//! `token` and `policy` decide, without I/O. `key_cache` keeps an issuer's public keys, which
//! `fetch` downloads. `code_flow` gets a token for a person who signs in to the console.

mod code_flow;
mod fetch;
mod issuer;
mod key_cache;
mod policy;
#[cfg(test)]
mod tests;
mod token;

use std::sync::Arc;

use selvage_config::Openid;

pub use self::{code_flow::Attempt, issuer::Issuer};
use self::{
    policy::Problem,
    token::{TokenError, Unverified},
};
use super::caller::Caller;

/// The issuers whose tokens are accepted. Clones share the issuers' cached keys.
#[derive(Clone, Default)]
pub struct Issuers(Arc<[Issuer]>);

/// Why the settings of the issuer at this position cannot be used.
#[derive(Debug, thiserror::Error)]
#[error("openid.issuers.{0} is not valid")]
pub struct SettingsError(usize, #[source] Problem);

impl Issuers {
    /// Checks the settings, and reads the CA certificates that they name. It contacts no issuer.
    pub fn new(settings: &Openid) -> Result<Self, SettingsError> {
        let all = &settings.issuers;
        let issuers = all.iter().enumerate().map(|(index, settings)| {
            let is_repeated =
                all[..index].iter().any(|it| it.name == settings.name || it.url == settings.url);
            let issuer = if is_repeated { Err(Problem::Repeated) } else { Issuer::new(settings) };
            issuer.map_err(|problem| SettingsError(index, problem))
        });
        issuers.collect::<Result<_, _>>().map(Self)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns the issuers through which people can sign in to the console.
    pub fn for_console(&self) -> impl Iterator<Item = &Issuer> {
        self.0.iter().filter(|issuer| issuer.settings.console.is_some())
    }

    /// Verifies `token`, and returns its holder.
    pub(super) async fn holder(&self, token: &str) -> Result<Caller, TokenError> {
        let token = Unverified::parse(token)?;
        let issuer = self.0.iter().find(|issuer| issuer.settings.url == token.issuer);
        let issuer = issuer.ok_or(TokenError::Issuer)?;
        issuer.policy.holder(&issuer.verify(&token).await?)
    }
}
