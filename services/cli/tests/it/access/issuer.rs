//! An issuer of tokens on loopback, which publishes its keys and signs whatever a test asks for.

use std::{
    sync::{Arc, Mutex},
    time::SystemTime,
};

use aws_lc_rs::{
    encoding::AsDer,
    rsa,
    signature::{ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, Ed25519KeyPair},
};
use axum::{Json, Router, routing::get};
use http::{HeaderMap, StatusCode};
use jsonwebtoken::{Algorithm, EncodingKey, Header, jwk::Jwk};
use selvage_config::{Server, Tls, TlsMode};
use selvage_serve::Listener;
use serde_json::{Value, json};
use tokio_util::sync::{CancellationToken, DropGuard};

pub(super) const AUDIENCE: &str = "selvage";

pub(super) struct Issuer {
    pub url: String,
    /// The key that the issuer publishes at first.
    pub key: SigningKey,
    pub state: Arc<Mutex<State>>,
    _running: DropGuard,
}

#[derive(Default)]
pub(super) struct State {
    pub published: Vec<Value>,
    /// The header `Authorization` that a request for the keys must have.
    pub authorization: Option<String>,
    pub fetches: usize,
}

pub(super) struct SigningKey {
    pub header: Header,
    pub key: EncodingKey,
}

pub(super) fn now() -> u64 {
    SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs()
}

impl SigningKey {
    pub(super) fn new(id: &str, algorithm: Algorithm) -> Self {
        let key = match algorithm {
            Algorithm::ES256 => {
                let pair = EcdsaKeyPair::generate(&ECDSA_P256_SHA256_FIXED_SIGNING).unwrap();
                EncodingKey::from_ec_der(pair.to_pkcs8v1().unwrap().as_ref())
            }
            Algorithm::EdDSA => {
                let pair = Ed25519KeyPair::generate().unwrap();
                EncodingKey::from_ed_der(pair.to_pkcs8v1().unwrap().as_ref())
            }
            _ => {
                // The library takes PKCS #1, which follows 26 bytes of header in PKCS #8.
                let pair = rsa::KeyPair::generate(rsa::KeySize::Rsa2048).unwrap();
                EncodingKey::from_rsa_der(&pair.as_der().unwrap().as_ref()[26..])
            }
        };
        Self { header: Header { kid: Some(id.into()), ..Header::new(algorithm) }, key }
    }

    /// Returns the public key.
    pub(super) fn jwk(&self) -> Value {
        let mut jwk = json!(Jwk::from_encoding_key(&self.key, self.header.alg).unwrap());
        jwk["kid"] = json!(self.header.kid);
        jwk
    }

    pub(super) fn sign(&self, claims: &Value) -> String {
        jsonwebtoken::encode(&self.header, claims, &self.key).unwrap()
    }
}

impl Issuer {
    pub(super) async fn start(tls: Tls) -> Self {
        let scheme = if tls.mode == TlsMode::None { "http" } else { "https" };
        let listener = Listener::bind(&Server { tls, ..Server::default() }).await.unwrap();
        let url = format!("{scheme}://{}", listener.address());
        let key = SigningKey::new("first", Algorithm::ES256);
        let state = Arc::new(Mutex::new(State { published: vec![key.jwk()], ..State::default() }));
        let shared = Arc::clone(&state);
        let keys = async move |headers: HeaderMap| {
            let mut state = shared.lock().unwrap();
            state.fetches += 1;
            let sent = headers.get("authorization").map(|it| it.to_str().unwrap());
            match sent == state.authorization.as_deref() {
                true => Ok(Json(json!({"keys": state.published}))),
                false => Err(StatusCode::UNAUTHORIZED),
            }
        };
        let discovery = Json(json!({"issuer": url, "jwks_uri": format!("{url}/keys")}));
        let router = Router::new().route("/keys", get(keys));
        let router = router.route("/.well-known/openid-configuration", get(discovery));
        let stop = CancellationToken::new();
        tokio::spawn(listener.serve_http(router, stop.clone()));
        Self { url, key, state, _running: stop.drop_guard() }
    }

    /// Returns the settings with which a server accepts this issuer's tokens.
    pub(super) fn settings(&self, name: &str, grants: Value) -> Value {
        json!({"name": name, "url": self.url, "audiences": [AUDIENCE], "grants": grants})
    }

    /// Returns the claims of a valid token.
    pub(super) fn claims(&self, subject: &str) -> Value {
        json!({"iss": self.url, "sub": subject, "aud": AUDIENCE, "exp": now() + 3600})
    }

    pub(super) fn token(&self, subject: &str) -> String {
        self.key.sign(&self.claims(subject))
    }
}
