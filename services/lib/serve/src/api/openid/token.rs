//! Verifies a token's signature, issuer, audience and times. Nothing here performs I/O.

use std::time::{Duration, SystemTime};

use http::StatusCode;
use jsonwebtoken::{
    Algorithm, AlgorithmFamily, DecodingKey, Validation, dangerous::insecure_decode,
    errors::ErrorKind, jwk::Jwk,
};
use serde::Deserialize;
use serde_json::Value;

use crate::api::error::Error;

const TOKEN_BYTES_MAX: usize = 32 << 10;
/// How far the issuer's clock may be ahead. A token is never accepted after its expiry.
const CLOCK_SKEW: Duration = Duration::from_secs(60);

/// A token whose claims cannot be trusted yet.
pub(super) struct Unverified<'a> {
    text: &'a str,
    pub issuer: String,
    pub key_id: Option<String>,
    algorithm: Algorithm,
}

/// The claims of a valid token.
pub(super) struct Verified {
    pub claims: Value,
    pub expires_at: SystemTime,
}

/// What a token of one issuer must have.
pub(super) struct Expected {
    pub issuer: String,
    pub audiences: Vec<String>,
    pub algorithms: Vec<Algorithm>,
}

/// One of the keys that an issuer publishes.
pub(super) struct PublicKey {
    id: Option<String>,
    /// The only algorithm that the key is for, if the issuer names one.
    algorithm: Option<String>,
    key: DecodingKey,
}

/// Why a token is refused. The text repeats nothing of a token that has not been verified.
#[derive(Debug, PartialEq, thiserror::Error)]
pub(crate) enum TokenError {
    #[error(
        "The token is not a JWT of at most {TOKEN_BYTES_MAX} bytes, with an issuer and a signature of a supported algorithm"
    )]
    Malformed,
    #[error("The token's issuer is not one that this server accepts")]
    Issuer,
    #[error("The token is signed with {0:?}, which this server does not accept from its issuer")]
    Algorithm(Algorithm),
    #[error("The token is not signed by any key that its issuer publishes")]
    Signature,
    #[error("The token's audience does not include this server")]
    Audience,
    #[error("The token has expired")]
    Expired,
    #[error("The token is not valid yet")]
    Early,
    #[error("The token's claim '{0}' is missing or unusable")]
    Claim(String),
    #[error("The token of {0} is valid, but no grant matches its claims")]
    NoGrant(String),
    #[error(
        "The token cannot be checked now, because the keys of the issuer '{0}' cannot be fetched"
    )]
    NoKeys(String),
}

impl From<TokenError> for Error {
    fn from(error: TokenError) -> Self {
        let with = |status| Self::new(status, error.to_string());
        match error {
            TokenError::NoGrant(_) => with(StatusCode::FORBIDDEN),
            TokenError::NoKeys(_) => {
                with(StatusCode::SERVICE_UNAVAILABLE).with_header("retry-after", 2.into())
            }
            _ => with(StatusCode::UNAUTHORIZED),
        }
    }
}

impl<'a> Unverified<'a> {
    /// Reads which issuer and key a token claims to be from.
    pub(super) fn parse(text: &'a str) -> Result<Self, TokenError> {
        #[derive(Deserialize)]
        struct Claims {
            iss: String,
        }
        if text.len() > TOKEN_BYTES_MAX {
            return Err(TokenError::Malformed);
        }
        let token = insecure_decode::<Claims>(text).map_err(|_| TokenError::Malformed)?;
        let (key_id, algorithm) = (token.header.kid, token.header.alg);
        Ok(Self { text, issuer: token.claims.iss, key_id, algorithm })
    }

    /// Checks the token's algorithm, which needs no key.
    pub(super) fn check_algorithm(&self, expected: &Expected) -> Result<(), TokenError> {
        let is_accepted = expected.algorithms.contains(&self.algorithm);
        if is_accepted { Ok(()) } else { Err(TokenError::Algorithm(self.algorithm)) }
    }

    /// Verifies the token with the issuer's `keys`. A key in the token's own header is never used.
    pub(super) fn verify(
        &self,
        expected: &Expected,
        keys: &[PublicKey],
        now: SystemTime,
    ) -> Result<Verified, TokenError> {
        self.check_algorithm(expected)?;
        let mut validation = Validation::new(self.algorithm);
        validation.set_issuer(&[&expected.issuer]);
        validation.set_audience(&expected.audiences);
        validation.set_required_spec_claims(&["iss", "aud"]);
        // The times are checked below, against `now`.
        validation.validate_exp = false;
        let algorithm = format!("{:?}", self.algorithm);
        let fits = |key: &&PublicKey| {
            key.answers_to(self.key_id.as_deref())
                && key.key.family() == self.algorithm.family()
                && key.algorithm.as_ref().is_none_or(|only| *only == algorithm)
        };
        for PublicKey { key, .. } in keys.iter().filter(fits) {
            let error = match jsonwebtoken::decode::<Value>(self.text, key, &validation) {
                Ok(token) => return check_times(token.claims, now),
                Err(error) => error,
            };
            return Err(match error.into_kind() {
                ErrorKind::InvalidSignature => continue,
                ErrorKind::InvalidAudience => TokenError::Audience,
                ErrorKind::InvalidIssuer => TokenError::Issuer,
                ErrorKind::MissingRequiredClaim(name) | ErrorKind::InvalidClaimFormat(name) => {
                    TokenError::Claim(name)
                }
                _ => TokenError::Malformed,
            });
        }
        Err(TokenError::Signature)
    }
}

fn check_times(claims: Value, now: SystemTime) -> Result<Verified, TokenError> {
    let time = |name: &str| {
        let since = claims[name].as_f64().and_then(|it| Duration::try_from_secs_f64(it).ok());
        let time = since.and_then(|since| SystemTime::UNIX_EPOCH.checked_add(since));
        time.ok_or_else(|| TokenError::Claim(name.into()))
    };
    let expires_at = time("exp")?;
    if expires_at <= now {
        return Err(TokenError::Expired);
    }
    if claims.get("nbf").is_some() && time("nbf")? > now + CLOCK_SKEW {
        return Err(TokenError::Early);
    }
    Ok(Verified { claims, expires_at })
}

impl PublicKey {
    /// Reads one key of a JSON Web Key Set. Returns `None` unless it is a public key for
    /// signatures, of a supported type.
    pub(super) fn parse(jwk: &Value) -> Option<Self> {
        let key = DecodingKey::from_jwk(&Jwk::deserialize(jwk).ok()?).ok()?;
        let text = |name: &str| jwk[name].as_str().map(String::from);
        let is_for_signatures = text("use").is_none_or(|purpose| purpose == "sig");
        (is_for_signatures && key.family() != AlgorithmFamily::Hmac).then(|| Self {
            id: text("kid"),
            algorithm: text("alg"),
            key,
        })
    }

    /// Returns whether a token with this key id may be signed with this key.
    pub(super) fn answers_to(&self, id: Option<&str>) -> bool {
        id.is_none() || self.id.is_none() || self.id.as_deref() == id
    }
}
