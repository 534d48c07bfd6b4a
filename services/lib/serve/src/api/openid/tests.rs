//! The checks of a token and of an issuer's settings, at a fixed time and with fixed keys.

use std::time::{Duration, SystemTime};

use http::StatusCode;
use jsonwebtoken::{Algorithm, EncodingKey, Header, jwk::Jwk};
use selvage_config::RateLimit;
use serde_json::{Value, json};

use super::{policy::Policy, token::PublicKey, *};
use crate::api::{Error, Scope};

const NOW: u64 = 1_800_000_000;
const ISSUER: &str = "https://idp.invalid";

/// Returns `object` with the members of `changes`. A null removes a member.
fn with(mut object: Value, changes: Value) -> Value {
    let members = object.as_object_mut().unwrap();
    members.extend(changes.as_object().unwrap().clone());
    members.retain(|_, value| !value.is_null());
    object
}

fn policy(changes: Value) -> Result<Policy, String> {
    let grants = json!([
        {"claims": {"team": "audit"}, "permissions": ["read"], "organisation": "acme",
         "rate-limit": {"requests-per-second": 1}},
        {"claims": {"team": ["audit", "shop", 7, true]}, "permissions": ["events"]},
    ]);
    let settings = json!({"name": "idp", "url": ISSUER, "audiences": ["ledger"], "grants": grants});
    Policy::new(&serde_json::from_value(with(settings, changes)).unwrap())
        .map_err(|problem| problem.to_string())
}

fn private_key(seed: u8) -> EncodingKey {
    let pkcs8_prefix = hex::decode("302e020100300506032b657004220420").unwrap();
    EncodingKey::from_ed_der(&[pkcs8_prefix, vec![seed; 32]].concat())
}

fn public_key(seed: u8, changes: Value) -> Option<PublicKey> {
    let jwk = Jwk::from_encoding_key(&private_key(seed), Algorithm::EdDSA).unwrap();
    PublicKey::parse(&with(json!(jwk), changes))
}

/// Returns a token that is signed with key 1.
fn token(key_id: Option<&str>, changes: Value) -> String {
    let claims =
        json!({"iss": ISSUER, "aud": "ledger", "sub": "ann", "team": "shop", "exp": NOW + 1});
    let header = Header { kid: key_id.map(Into::into), ..Header::new(Algorithm::EdDSA) };
    jsonwebtoken::encode(&header, &with(claims, changes), &private_key(1)).unwrap()
}

fn at(seconds: u64) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_secs(seconds)
}

fn holder(policy: &Policy, keys: &[PublicKey], token: &str) -> Result<Caller, TokenError> {
    policy.holder(&Unverified::parse(token)?.verify(&policy.expected, keys, at(NOW))?)
}

fn holder_with(claims: Value) -> Result<Caller, TokenError> {
    holder(&policy(json!({})).unwrap(), &[public_key(1, json!({})).unwrap()], &token(None, claims))
}

#[test]
fn a_token_needs_its_issuer_audience_subject_and_times() {
    let claim = |name: &str| Some(TokenError::Claim(name.into()));
    for (claims, expected) in [
        (json!({}), None),
        (json!({"exp": NOW}), Some(TokenError::Expired)),
        (json!({"exp": null}), claim("exp")),
        (json!({"nbf": NOW + 60}), None),
        (json!({"nbf": NOW + 61}), Some(TokenError::Early)),
        (json!({"iss": "https://other.invalid"}), Some(TokenError::Issuer)),
        (json!({"aud": "other"}), Some(TokenError::Audience)),
        (json!({"aud": null}), claim("aud")),
        (json!({"sub": "é".repeat(255)}), None),
        (json!({"sub": "é".repeat(256)}), claim("sub")),
        (json!({"sub": ""}), claim("sub")),
        (json!({"sub": "a\nb"}), claim("sub")),
        (json!({"team": "other"}), Some(TokenError::NoGrant("oidc:idp:ann".into()))),
    ] {
        assert_eq!(holder_with(claims.clone()).err(), expected, "{claims}");
    }
}

#[test]
fn a_token_has_at_most_32_kib() {
    // Parsing does not read the signature, so padding can follow it.
    let parse = |bytes| Unverified::parse(&format!("{:A<bytes$}", token(None, json!({})))).err();
    assert_eq!([32 << 10, (32 << 10) + 1].map(parse), [None, Some(TokenError::Malformed)]);
}

#[test]
fn a_token_is_checked_with_each_published_key_that_fits_its_id_and_algorithm() {
    let policy = policy(json!({})).unwrap();
    for (key_id, seed, published, is_valid) in [
        (None, 1, json!({"kid": "a", "use": "sig"}), true),
        (Some("a"), 1, json!({"kid": "a"}), true),
        (Some("a"), 1, json!({"alg": null}), true),
        (Some("a"), 1, json!({"kid": "b"}), false),
        (Some("a"), 1, json!({"alg": "ES256"}), false),
        (Some("a"), 2, json!({"kid": "a"}), false),
    ] {
        let rsa = PublicKey::parse(&json!({"kty": "RSA", "n": "AQAB", "e": "AQAB"}));
        let keys = [rsa, public_key(3, json!({})), public_key(seed, published.clone())];
        let error = holder(&policy, &keys.map(Option::unwrap), &token(key_id, json!({}))).err();
        assert_eq!(error, (!is_valid).then_some(TokenError::Signature), "{key_id:?} {published}");
    }
    assert!(public_key(1, json!({"use": "enc"})).is_none());
    assert!(PublicKey::parse(&json!({"kty": "oct", "k": "A".repeat(64)})).is_none());
}

#[test]
fn a_token_must_use_an_algorithm_that_the_settings_list() {
    let (keys, token) = ([public_key(1, json!({})).unwrap()], token(None, json!({})));
    let error = |name| holder(&policy(json!({"algorithms": [name]})).unwrap(), &keys, &token).err();
    assert_eq!(
        ["EdDSA", "RS256"].map(error),
        [None, Some(TokenError::Algorithm(Algorithm::EdDSA))]
    );
}

#[test]
fn a_holder_gets_only_the_first_grant_that_matches() {
    let rate = RateLimit { requests_per_second: 1, burst: 0 };
    for (team, scope, organisation, rate) in
        [("audit", Scope::Read, Some("acme"), Some(rate)), ("shop", Scope::Events, None, None)]
    {
        let caller = holder_with(json!({"team": team})).unwrap();
        assert_eq!((&*caller.name, caller.expires_at), ("oidc:idp:ann", Some(at(NOW + 1))));
        assert_eq!(caller.grants.scopes(), [scope]);
        assert_eq!((caller.organisation.as_deref(), caller.rate_limit), (organisation, rate));
    }
}

#[test]
fn settings_that_would_admit_too_many_are_refused() {
    let grant = |claims| json!({"grants": [{"claims": claims, "permissions": ["all"]}]});
    for (changes, start) in [
        (json!({"name": "a:b"}), "name should have"),
        (json!({"audiences": []}), "audiences is missing"),
        (json!({"audiences": ["ledger", ""]}), "audiences is missing"),
        (json!({"algorithms": ["HS256"]}), "algorithms: \"HS256\" is not"),
        (grant(json!({})), "grants.0: claims should name at least one"),
        (grant(json!({"team": [null]})), "grants.0: claims.team should be text"),
    ] {
        let problem = policy(changes).err().unwrap();
        assert!(problem.starts_with(start), "{problem}");
    }
}

#[test]
fn a_refusal_says_whether_another_token_or_a_retry_can_help() {
    let errors =
        [TokenError::Expired, TokenError::NoGrant("".into()), TokenError::NoKeys("".into())];
    let expected =
        [StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN, StatusCode::SERVICE_UNAVAILABLE];
    assert_eq!(errors.map(|error| Error::from(error).status()), expected);
}
