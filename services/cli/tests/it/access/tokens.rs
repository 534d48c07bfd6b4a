//! Tests which tokens a server accepts, and how it follows their issuer's keys. The console's
//! browser tests do so with a real provider.

use std::fs;

use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use futures_util::future::join_all;
use jsonwebtoken::{Algorithm, EncodingKey};
use selvage_client::rest::Client;
use selvage_config::{Tls, TlsMode};
use selvage_identity::{Authority, Validity};
use selvage_testkit::eventually;
use serde_json::{Value, json};

use super::{
    issuer::{AUDIENCE, Issuer, SigningKey, now},
    ledger::{Ledger, run},
};

const STATS: &str = "default/stats";

fn grant(subject: &str) -> Value {
    json!([{"claims": {"sub": subject}, "permissions": ["events", "read"]}])
}

#[tokio::test]
async fn only_a_signed_current_token_of_a_listed_issuer_for_this_audience_is_accepted() {
    let (root, issuer) = (tempfile::tempdir().unwrap(), Issuer::start(Tls::default()).await);
    let [rsa, edwards, unlisted, for_encryption] = [
        ("rsa", Algorithm::RS256),
        ("edwards", Algorithm::EdDSA),
        ("pss", Algorithm::PS256),
        ("encryption", Algorithm::ES256),
    ]
    .map(|(id, algorithm)| SigningKey::new(id, algorithm));
    let mut published = [&rsa, &edwards, &unlisted, &for_encryption].map(SigningKey::jwk).to_vec();
    published[3]["use"] = "enc".into();
    published.extend([json!({"kty": "oct", "k": "c2hhcmVk", "kid": "shared"}), json!({"kty": 7})]);
    issuer.state.lock().unwrap().published.extend(published);
    let stranger = Issuer::start(Tls::default()).await;
    let mut listed = issuer.settings("corp", grant("ann"));
    listed["algorithms"] = json!(["ES256", "RS256", "EdDSA"]);
    let settings = json!({"openid": {"issuers": [listed]}, "logging": {"logSpec": "trace"}});
    let ledger = Ledger::start(root.path(), &settings, "--no-history").await;

    let valid = issuer.claims("ann");
    let with = |name: &str, value: Value| {
        let mut claims = valid.clone();
        claims[name] = value;
        claims.as_object_mut().unwrap().retain(|_, value| !value.is_null());
        issuer.key.sign(&claims)
    };
    let accepted = [
        issuer.token("ann"),
        rsa.sign(&valid),
        edwards.sign(&valid),
        with("aud", json!(["other", AUDIENCE])),
        with("nbf", json!(now() + 30)),
    ];
    for token in &accepted {
        ledger.get(token, STATS).await.expect(200);
    }

    let part = |value: &Value| BASE64_URL_SAFE_NO_PAD.encode(value.to_string());
    let mut shared = SigningKey::new("shared", Algorithm::ES256);
    (shared.header.alg, shared.key) =
        (Algorithm::HS256, EncodingKey::from_secret(b"shared").unwrap());
    let mut own_key = SigningKey::new("first", Algorithm::ES256);
    own_key.header.jwk = serde_json::from_value(own_key.jwk()).unwrap();
    own_key.header.jku = Some(format!("{}/keys", stranger.url));
    let refused = [
        (stranger.token("ann"), 401, "issuer is not one"),
        (with("iss", json!(format!("{}/", issuer.url))), 401, "issuer is not one"),
        (with("aud", json!("other")), 401, "audience"),
        (with("aud", json!([])), 401, "audience"),
        (with("aud", Value::Null), 401, "claim 'aud'"),
        (with("exp", json!(now() - 1)), 401, "expired"),
        (with("exp", Value::Null), 401, "claim 'exp'"),
        (with("exp", json!("never")), 401, "claim 'exp'"),
        (with("exp", json!(1e300)), 401, "claim 'exp'"),
        (with("nbf", json!(now() + 600)), 401, "not valid yet"),
        (with("sub", json!("")), 401, "claim 'sub'"),
        (with("sub", json!("ann\n")), 401, "claim 'sub'"),
        (with("padding", json!("x".repeat(32 << 10))), 401, "at most 32768 bytes"),
        (format!("{}.{}.", part(&json!({"alg": "none"})), part(&valid)), 401, "not a JWT"),
        ("neither.is.this.a.token".into(), 401, "not a JWT"),
        (shared.sign(&valid), 401, "HS256"),
        (unlisted.sign(&valid), 401, "PS256"),
        (for_encryption.sign(&valid), 401, "not signed by any key"),
        (own_key.sign(&valid), 401, "not signed by any key"),
        (issuer.token("bob"), 403, "oidc:corp:bob is valid, but no grant"),
    ];
    let mut shown = String::new();
    for (token, status, words) in &refused {
        let answer = ledger.get(token, STATS).await;
        shown += &answer.text;
        answer.refuses(*status, words);
    }
    let of_bob = issuer.token("bob");
    let [header, _, signature] = Vec::from_iter(of_bob.split('.'))[..] else { unreachable!() };
    let edited = format!("{header}.{}.{signature}", part(&valid));
    ledger.get(&edited, STATS).await.refuses(401, "not signed by any key");
    ledger.get("a-key-where-there-are-none", STATS).await.refuses(401, "not known");
    assert_eq!(stranger.state.lock().unwrap().fetches, 0);

    let logged = |log: &String| log.contains("refused GET /api/ledger/chains/{chain}/stats");
    shown += &eventually("a refusal", async || Some(ledger.process.output()).filter(logged)).await;
    for token in accepted.iter().chain(refused.iter().map(|it| &it.0)) {
        assert!(!shown.contains(&token[token.len() - 20..]), "the end of {token} is shown");
    }
}

#[tokio::test]
async fn holders_of_the_same_name_and_a_blank_organisation_are_separate_parties() {
    let root = tempfile::tempdir().unwrap();
    let [corp, partner] =
        [Issuer::start(Tls::default()).await, Issuer::start(Tls::default()).await];
    let key = "k".repeat(32);
    let keys = json!({&key: {"user_id": "ann", "organisation": "", "permissions": ["events"]}});
    fs::write(root.path().join("keys.json"), keys.to_string()).unwrap();
    let grants = json!([{"claims": {"sub": "ann"}, "organisation": "", "permissions": ["events"]}]);
    let issuers = [corp.settings("corp", grants.clone()), partner.settings("partner", grants)];
    let settings = json!({"openid": {"issuers": issuers}, "api-keys-path": "keys.json"});
    let ledger = Ledger::start(root.path(), &settings, "").await;

    let holders = [
        ("ann", key),
        ("oidc:corp:ann", corp.token("ann")),
        ("oidc:partner:ann", partner.token("ann")),
    ];
    for (_, credential) in &holders {
        let event = json!({"entity_id": "P", "event_type": "made"});
        ledger.post(credential, "default/events?wait=committed", &event).await.expect(200);
    }
    for (name, credential) in &holders {
        let found = ledger.get(credential, "default/events").await.expect(200);
        let senders = found["events"].as_array().unwrap().iter().map(|it| &it["submitted_by"]);
        assert_eq!(Vec::from_iter(senders), [name]);
    }
    let signed_by_the_other = partner.key.sign(&corp.claims("ann"));
    ledger.get(&signed_by_the_other, "default/events").await.refuses(401, "not signed by any key");
}

#[tokio::test]
async fn a_feed_ends_with_its_token_and_a_rate_limit_belongs_to_the_holder() {
    let (root, issuer) = (tempfile::tempdir().unwrap(), Issuer::start(Tls::default()).await);
    let limit = json!({"requests-per-second": 1});
    let grants =
        json!([{"claims": {"iss": issuer.url}, "permissions": ["read"], "rate-limit": limit}]);
    let settings = json!({"openid": {"issuers": [issuer.settings("corp", grants)]}});
    let ledger = Ledger::start(root.path(), &settings, "--no-history").await;

    // Each request has a new token, because no two ECDSA signatures are the same.
    let is_limited = async || ledger.get(&issuer.token("ann"), STATS).await.status == 429;
    eventually("a 429", async || is_limited().await.then_some(())).await;
    ledger.get(&issuer.token("bob"), STATS).await.expect(200);

    let feed = eventually("a feed", async || {
        let mut claims = issuer.claims("eve");
        claims["exp"] = json!(now() + 2);
        Some(ledger.get(&issuer.key.sign(&claims), "default/feed").await)
            .filter(|it| it.status == 200)
    });
    assert!(feed.await.text.contains("event: renew"));
}

/// Kubernetes serves its keys with a certificate of the cluster's CA, and only to a service account.
#[tokio::test]
async fn keys_behind_a_private_ca_and_a_token_are_followed_and_a_token_file_is_read_again() {
    let root = tempfile::tempdir().unwrap();
    let write = |name: &str, text: &str| {
        fs::write(root.path().join(name), text).unwrap();
        root.path().join(name)
    };
    let [authority, other] = ["cluster"; 2].map(|it| Authority::new(it, Validity::unlimited()));
    let leaf = authority.issue_tls(&["127.0.0.1"], Validity::unlimited()).unwrap();
    let issuer = Issuer::start(Tls {
        mode: TlsMode::Tls,
        cert_path: Some(write("tls.crt", &leaf.certificate_pem)),
        key_path: Some(write("tls.key", &leaf.key_pem)),
        ..Tls::default()
    })
    .await;
    issuer.state.lock().unwrap().authorization = Some("Bearer own-token".into());
    let subject = "system:serviceaccount:shop:erp";
    let mut listed = issuer.settings("kubernetes", grant(subject));
    listed["url"] = "kubernetes/serviceaccount".into();
    listed["jwks-url"] = format!("{}/keys", issuer.url).into();
    listed["ca-cert-paths"] = json!([write("ca.crt", other.certificate_pem())]);
    listed["token-path"] = json!(write("own", "expired-token"));
    let mut claims = issuer.claims(subject);
    claims["iss"] = listed["url"].clone();
    let settings = json!({"openid": {"issuers": [listed]}});
    let ledger = Ledger::start(root.path(), &settings, "--no-history").await;

    let old = issuer.key.sign(&claims);
    ledger.get(&old, STATS).await.refuses(503, "cannot be fetched");
    write("ca.crt", authority.certificate_pem());
    ledger.get(&old, STATS).await.refuses(503, "cannot be fetched");
    write("own", "own-token\n");
    let url = format!("http://{}", ledger.address);
    let chain =
        Client::new(&url).unwrap().token_file(write("token", &old)).unwrap().chain("default");
    chain.stats().await.unwrap();
    let log = ledger.process.output();
    assert!(log.contains("certificate") && log.contains("answered with 401"), "{log}");

    let next = SigningKey::new("next", Algorithm::ES256);
    let (new, made_up) =
        (next.sign(&claims), SigningKey::new("none", Algorithm::ES256).sign(&claims));
    issuer.state.lock().unwrap().published = vec![next.jwk()];
    ledger.get(&new, STATS).await.expect(200);
    let fetches = issuer.state.lock().unwrap().fetches;
    for answer in join_all((0..40).map(|_| ledger.get(&made_up, STATS))).await {
        answer.refuses(401, "not signed by any key");
    }
    assert!(issuer.state.lock().unwrap().fetches <= fetches + 3);
    assert_eq!(chain.stats().await.unwrap_err().status(), Some(401));
    write("token", &format!("\u{feff}{new}\r\n"));
    chain.stats().await.unwrap();
    write("token", "");
    chain.stats().await.unwrap();

    let send = format!("event send P made --url {url}");
    let [_, said] = run(root.path(), &format!("{send} --token-file token"), 1).await;
    assert!(said.contains("cannot read a token from token"), "{said}");
    write("token", &new);
    run(root.path(), &format!("{send} --token-file token"), 0).await;
    run(root.path(), &format!("{send} --token {new}"), 0).await;
    run(root.path(), &send, 4).await;
}

#[tokio::test]
async fn unsafe_settings_for_an_issuer_are_refused_by_name() {
    let root = tempfile::tempdir().unwrap();
    let valid = json!({"name": "n", "url": "https://127.0.0.1:1", "audiences": ["a"]});
    let granting = |more: Value| {
        let mut grants = grant("ann");
        grants[0].as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        grants
    };
    for (setting, value, words) in [
        ("name", json!("a:b"), "name should have"),
        ("url", json!("http://issuer.invalid"), "url should be an https URL"),
        ("jwks-url", json!("http://issuer.invalid/keys"), "jwks-url should be an https URL"),
        ("audiences", json!([]), "audiences is missing"),
        ("algorithms", json!(["HS256"]), "\"HS256\" is not"),
        ("ca-cert-paths", json!(["absent.crt"]), "cannot read absent.crt"),
        ("console", json!({"client-id": "c", "redirect-url": "https://a/"}), "/sign-in/callback"),
        ("grants", granting(json!({"claims": {}})), "grants.0: claims should name"),
        ("grants", granting(json!({"claims": {"sub": null}})), "claims.sub should be text"),
        ("grants", granting(json!({"permissions": ["write"]})), "unknown variant `write`"),
        ("grants", granting(json!({"entity-prefixes": [""]})), "an item is empty"),
        (
            "grants",
            granting(json!({"entity-prefix": ["A"]})),
            "no setting openid.issuers.0.grants.0.entity-prefix",
        ),
    ] {
        let mut issuer = valid.clone();
        issuer[setting] = value;
        let settings = json!({"openid": {"issuers": [issuer]}});
        fs::write(root.path().join("dev.yaml"), settings.to_string()).unwrap();
        let [_, said] = run(root.path(), "dev -c dev.yaml --listen 127.0.0.1:0", 1).await;
        assert!(said.contains(words), "{said} should contain {words}");
    }
}
