//! The tokens of OpenID providers, from the header to the grant.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
    sync::{Arc, LazyLock},
    thread,
    time::SystemTime,
};

use aws_lc_rs::signature::{Ed25519KeyPair, KeyPair};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use http::{Request, StatusCode, header::AUTHORIZATION};
use selvage_serve::api::{Caller, Keys, READERS};
use serde_json::{Value, json};
use tokio::runtime::{self, Runtime};

use crate::Parser;

/// The issuer's identifier. Its keys are fetched from loopback, so this name is never looked up.
const ISSUER: &str = "https://issuer.invalid";
const HEADER: &str = r#"{"alg":"EdDSA","typ":"JWT","kid":"a"}"#;
const CLAIMS: [&str; 3] = [
    r#"{"iss":"https://issuer.invalid","aud":"ledger","sub":"a","exp":9e9,"groups":["staff"]}"#,
    r#"{"iss":"https://issuer.invalid","aud":["x","ledger"],"sub":"é","exp":9000000000,"nbf":1,"scope":"a read"}"#,
    r#"{"iss":"https://issuer.invalid","aud":"ledger","sub":"a","exp":9e9,"email":"a@b","email_verified":false}"#,
];

/// A token is accepted only if the issuer signed it, and its claims entitle its holder. An input of
/// two lines is a header and claims, which the issuer signs. Any other input is a whole token.
pub(crate) const TOKEN: Parser = Parser {
    name: "token",
    seeds: || {
        let unsigned = CLAIMS.map(|claims| format!("{HEADER}\n{claims}"));
        unsigned.into_iter().chain([valid_token()]).map(Vec::from).collect()
    },
    check: |input| {
        let [header, claims] = input.split(|byte| *byte == b'\n').collect::<Vec<_>>()[..] else {
            let Ok(_) = SERVER.check(input) else { return false };
            assert_eq!(str::from_utf8(input).unwrap().trim(), valid_token());
            return true;
        };
        let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs() as f64;
        let caller = match SERVER.check(sign(header, claims).as_bytes()) {
            Ok(caller) => caller,
            Err(status) => {
                assert!([StatusCode::UNAUTHORIZED, StatusCode::FORBIDDEN].contains(&status));
                return false;
            }
        };
        let claims: Value = serde_json::from_slice(claims).unwrap();
        let has = |name: &str, wanted: &str| {
            let claim = &claims[name];
            claim == wanted || claim.as_array().is_some_and(|all| all.contains(&wanted.into()))
        };
        assert!(claims["iss"] == ISSUER && has("aud", "ledger"));
        assert!(claims["exp"].as_f64().unwrap() > now);
        assert_eq!(caller.name, format!("oidc:test:{}", claims["sub"].as_str().unwrap()));
        let scopes = claims["scope"].as_str().unwrap_or_default();
        let may_read = has("scope", "read") || scopes.split(' ').any(|scope| scope == "read");
        let has_email = has("email", "a@b") && claims["email_verified"] == true;
        assert!(has("groups", "staff") || may_read || has_email);
        true
    },
};

static KEY: LazyLock<Ed25519KeyPair> =
    LazyLock::new(|| Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap());
static SERVER: LazyLock<Server> = LazyLock::new(Server::start);

/// The part of a server that checks tokens.
struct Server {
    runtime: Runtime,
    keys: Keys,
}

impl Server {
    fn start() -> Self {
        let grants =
            [json!({"groups": "staff"}), json!({"scope": "read"}), json!({"email": "a@b"})];
        let grants = grants.map(|claims| json!({"claims": claims, "permissions": ["read"]}));
        let settings = json!({"issuers": [{
            "name": "test",
            "url": ISSUER,
            "audiences": ["ledger"],
            "jwks-url": publish_key(),
            "grants": grants,
        }]});
        let settings: selvage_config::Openid = serde_json::from_value(settings).unwrap();
        let server = Self {
            runtime: runtime::Builder::new_current_thread().enable_all().build().unwrap(),
            keys: Keys::default().with_issuers(&settings).unwrap(),
        };
        // The first fetch of the key can time out on a busy machine.
        assert!((0..20).any(|_| server.check(valid_token().as_bytes()).is_ok()));
        server
    }

    fn check(&self, token: &[u8]) -> Result<Arc<Caller>, StatusCode> {
        let request = Request::get("/").header(AUTHORIZATION, [b"Bearer ", token].concat());
        let (head, ()) = request.body(()).or(Err(StatusCode::BAD_REQUEST))?.into_parts();
        self.runtime.block_on(self.keys.check(&head, READERS)).map_err(|error| error.status())
    }
}

/// Serves the issuer's key on loopback, and returns its URL. The key has no id, so that no token
/// makes the server wait for another fetch.
fn publish_key() -> String {
    let public = BASE64_URL_SAFE_NO_PAD.encode(KEY.public_key());
    let body = json!({"keys": [{"kty": "OKP", "crv": "Ed25519", "x": public}]});
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}/keys", listener.local_addr().unwrap());
    thread::spawn(move || {
        for mut stream in listener.incoming().map_while(Result::ok) {
            // The request ends with an empty line.
            let _ = BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            let _ = write!(stream, "HTTP/1.0 200 OK\r\n\r\n{body}");
        }
    });
    url
}

fn valid_token() -> String {
    sign(HEADER.as_bytes(), CLAIMS[0].as_bytes())
}

fn sign(header: &[u8], claims: &[u8]) -> String {
    let message = [header, claims].map(|part| BASE64_URL_SAFE_NO_PAD.encode(part)).join(".");
    format!("{message}.{}", BASE64_URL_SAFE_NO_PAD.encode(KEY.sign(message.as_bytes())))
}
