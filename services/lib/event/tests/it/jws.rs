//! Tests of events that are signed with a detached JWS.

use aws_lc_rs::signature::{self, EcdsaKeyPair, Ed25519KeyPair};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use selvage_event::{
    Form, Scheme,
    jws::Key,
    limits::{EVENT_BYTES_MAX, STORED_EVENT_BYTES_MAX},
};
use serde_json::{Value, json};

use crate::{admit, text};

const TEXT: &str = r#"{ "entity_id": "a", "event_type": "e", "details": {"v": 4e-17},
  "event_id": "i", "chain_id": "sc",
  "sender": "0x8a88e3dd7409f195fd52db2d3cba5d72ca6709bf1d94121bf3748801b40f6f5c" }"#;

/// Returns the request that carries `text` and a JWS over it with this `header`.
fn signed(header: &Value, text: &str) -> Value {
    let payload = if header["b64"] == false { text.into() } else { BASE64.encode(text) };
    let header = BASE64.encode(header.to_string());
    let key = Ed25519KeyPair::from_seed_unchecked(&[1; 32]).unwrap();
    let signature = BASE64.encode(key.sign(format!("{header}.{payload}").as_bytes()));
    json!({"signed_text": text, "signature": format!("{header}..{signature}")})
}

fn refusal(sent: &Value) -> String {
    admit(&sent.to_string(), Form::Plain).unwrap_err().to_string()
}

#[test]
fn the_stored_event_holds_what_was_sent_and_so_can_be_checked_again() {
    for header in
        [json!({"alg": "EdDSA"}), json!({"alg": "Ed25519", "b64": false, "crit": ["b64"]})]
    {
        let sent = signed(&header, TEXT);
        let event = admit(&sent.to_string(), Form::Signed).unwrap();
        let stored: Value = serde_json::from_str(text(&event)).unwrap();
        assert_eq!(
            json!({"signed_text": stored["signed_text"], "signature": stored["signature"]}),
            sent
        );
        assert_eq!(stored["signature_scheme"], "jws");
        assert_eq!(Scheme::of(&event.parse().unwrap()), Some(Scheme::Jws));
        assert!(text(&event).contains(r#""details":{"v":4e-17}"#));
    }
}

#[test]
fn any_changed_byte_breaks_the_signature() {
    let mut sent = signed(&json!({"alg": "EdDSA"}), TEXT);
    for (from, to) in [("4e-17", "4E-17"), ("{ ", "{"), (r#""a""#, r#""\u0061""#)] {
        sent["signed_text"] = TEXT.replace(from, to).into();
        assert!(refusal(&sent).starts_with("signature: Invalid signature"), "{to}");
    }
}

#[test]
fn the_text_is_bound_to_a_chain_and_an_id() {
    for (from, to, start) in [
        (r#""sc""#, r#""other""#, "chain_id: Input should be 'sc'"),
        (r#""sc""#, "null", "chain_id: Field required"),
        (r#""i""#, "null", "event_id: Field required"),
        ("{ ", r#"{"signature": "00","#, "signature: The text that a JWS signs"),
        ("{ ", r#"{"signed_text": "","#, "signed_text: Unknown field"),
    ] {
        let refusal = refusal(&signed(&json!({"alg": "EdDSA"}), &TEXT.replace(from, to)));
        assert!(refusal.starts_with(start), "{refusal}");
    }
    let mut sent = signed(&json!({"alg": "EdDSA"}), TEXT);
    sent["event_id"] = "unsigned".into();
    assert!(refusal(&sent).starts_with("event_id: Unknown field"));
}

#[test]
fn a_jws_that_is_not_understood_is_refused() {
    for (header, words) in [
        (json!({"alg": "none"}), "alg should be"),
        (json!({"alg": "HS256"}), "alg should be"),
        (json!({"alg": "ES256"}), "not a key for that"),
        (json!({"alg": "EdDSA", "b64": false}), "crit"),
        (json!({"alg": "EdDSA", "crit": ["exp"], "exp": 1}), "crit"),
    ] {
        assert!(refusal(&signed(&header, TEXT)).contains(words), "{header}");
    }
    for jws in ["", "a.b.c", "..", "é..é"] {
        let sent = json!({"signed_text": TEXT, "signature": jws});
        assert!(refusal(&sent).starts_with("signature: "), "{jws}");
    }
}

#[test]
fn a_key_signs_the_largest_event_and_that_fits_its_stored_limit() {
    let p256 = EcdsaKeyPair::generate(&signature::ECDSA_P256_SHA256_ASN1_SIGNING).unwrap();
    let files = [p256.to_pkcs8v1(), Ed25519KeyPair::generate().unwrap().to_pkcs8v1()];
    let quotes = "\"".repeat(EVENT_BYTES_MAX / 2 - 30);
    let event =
        json!({"entity_id": "a", "event_type": "e", "event_id": "i", "details": {"q": quotes}});
    for file in files {
        let key = Key::from_pkcs8(file.unwrap().as_ref()).unwrap();
        let stored = admit(&key.sign(&event.to_string(), "sc").unwrap(), Form::Signed).unwrap();
        assert!(text(&stored).contains(&key.sender().to_string()));
        assert!(stored.json.len() <= STORED_EVENT_BYTES_MAX);
    }
}
