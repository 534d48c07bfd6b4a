//! Tests of HieraChain's signature scheme and canonical JSON.

use aws_lc_rs::{
    encoding::AsDer,
    rand::SystemRandom,
    signature::{self, EcdsaKeyPair, Ed25519KeyPair, KeyPair},
};
use selvage_event::{
    Form,
    json::{Json, Style},
};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::{admit, text};

const SENDER: &str = "0x8a88e3dd7409f195fd52db2d3cba5d72ca6709bf1d94121bf3748801b40f6f5c";

/// Returns the bytes that a client signs for a request that has no signature yet.
fn signed_bytes(request: &str) -> Vec<u8> {
    written(request, Style::Signed).into()
}

fn sign(message: &[u8]) -> String {
    format!(
        "0x{}",
        hex::encode(Ed25519KeyPair::from_seed_unchecked(&[1; 32]).unwrap().sign(message))
    )
}

/// Returns the text of `sent`, with a signature that was made over `signed`.
fn signed_as(mut sent: Value, signed: &Value) -> String {
    sent["signature"] = sign(&signed_bytes(&signed.to_string())).into();
    sent.to_string()
}

fn request(more: Value) -> Value {
    let mut request = json!({"entity_id": "a", "event_type": "e", "sender": SENDER});
    request.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    request
}

fn written(text: &str, style: Style) -> String {
    String::from_utf8(Json::parse(text, 5).unwrap().to_vec(style)).unwrap()
}

#[test]
fn signed_bytes_match_hierachains_vector() {
    let text = format!(
        r#"{{"entity_id":"a","event_type":"e","details":{{"w":0.1,"n":2,"z":3.0}},"sender":"{SENDER}"}}"#
    );
    let bytes = signed_bytes(&text);
    assert_eq!(
        str::from_utf8(&bytes).unwrap(),
        format!(
            r#"{{"details":{{"n":2,"w":"0.1","z":"3"}},"entity_id":"a","event_type":"e","sender":"{SENDER}"}}"#
        )
    );
    assert!(sign(&bytes).starts_with("0x1bf3180f3876b7da1f97ce8a3a967714"));
    assert_eq!(
        written(r#"[1798218837.973443, 1e-20, 100.0, -0, {"e\u0301": "e\u0301"}]"#, Style::Signed),
        "[\"1798218837.9734430313110352\",\"0\",\"100\",0,{\"e\u{301}\":\"é\"}]"
    );
}

#[test]
fn canonical_json_gives_hierachains_hashes() {
    let hash = |bytes: &[u8]| hex::encode(Sha256::digest(bytes));
    let canonical = |text: String| hash(written(&text, Style::Canonical).as_bytes());
    let leaf =
        |id| canonical(format!(r#"{{"timestamp": 1.5, "entity_id": "{id}", "event": "e"}}"#));
    let parent = |left: String, right: String| hash(format!("\x01{left}{right}").as_bytes());
    let root = parent(parent(leaf("a"), leaf("b")), leaf("c"));
    assert_eq!(root, "2f998c470c5776347a77dc74ead938267f755b46ce03d31ba50b5c1e61b1871e");
    assert_eq!(
        canonical(format!(
            r#"{{"index":1,"merkle_root":"{root}","timestamp":2.00,"previous_hash":"0","creator_id":"n1","nonce":0}}"#
        )),
        "a236d06132798948f4c302fc296f7a33797a061d8327eb25375ca3ac57ee7fb9"
    );
    assert_eq!(
        written("[0.00001, 0.0001, 1e16, 1e15, 1.5e300, -0.0]", Style::Canonical),
        "[1e-05,0.0001,1e+16,1000000000000000.0,1.5e+300,-0.0]"
    );
}

#[test]
fn each_releases_way_of_signing_is_accepted_and_can_be_checked_again_from_the_stored_event() {
    let bare = request(json!({}));
    let filled =
        request(json!({"details": {}, "nonce": null, "timestamp": null, "chain_id": null}));
    let full = request(json!({"nonce": "n", "timestamp": 17.5, "chain_id": "sc", "event_id": "i"}));
    let null_time = request(json!({"timestamp": null}));
    for (sent, signed) in [(&bare, &bare), (&bare, &filled), (&full, &full), (&null_time, &bare)] {
        for form in [Form::Plain, Form::Signed] {
            let event = admit(&signed_as(sent.clone(), signed), form).unwrap();
            let stored: Value = serde_json::from_str(text(&event)).unwrap();
            let mut content = stored["signature_content"].clone();
            content["sender"] = stored["sender"].clone();
            assert_eq!(&content, signed);
            assert_eq!(event.signed_at, sent["timestamp"].as_f64());
            assert_eq!(stored["timestamp"], event.signed_at.unwrap_or(1798218837.000042));
            assert_eq!(event.nonce.is_some(), sent["nonce"].is_string());
        }
    }
}

#[test]
fn a_changed_or_added_field_breaks_the_signature() {
    let signed = request(json!({"details": {"n": 1}}));
    for change in [
        json!({"details": {"n": 2}}),
        json!({"details": {"n": 1}, "entity_id": "b"}),
        json!({"details": {"n": 1}, "event_id": "other"}),
        json!({"details": {"n": 1}, "expected_version": null}),
    ] {
        let invalid = admit(&signed_as(request(change), &signed), Form::Plain).unwrap_err();
        assert!(invalid.to_string().starts_with("signature: Invalid signature"));
    }
}

#[test]
fn the_signed_form_is_strict() {
    for (more, start) in [
        (json!({"colour": 1}), "colour: Unknown field"),
        (json!({"chain_id": "other"}), "chain_id: Input should be 'sc'"),
        (json!({"entity_id": "x".repeat(129)}), "entity_id: Input should be at most 128"),
        (json!({"event_type": "x".repeat(65)}), "event_type: Input should be at most 64"),
        (json!({"sender": "ab".repeat(40)}), "sender: Input should be a public key"),
    ] {
        let invalid = admit(&signed_as(request(more.clone()), &request(more)), Form::Signed);
        assert!(invalid.as_ref().unwrap_err().to_string().starts_with(start), "{invalid:?}");
    }
    let unsigned = admit(&request(json!({})).to_string(), Form::Plain).unwrap_err();
    assert_eq!(unsigned.to_string(), "signature: Field required");
}

#[test]
fn ecdsa_keys_sign_too_and_a_retry_may_be_signed_afresh() {
    for curve in
        [&signature::ECDSA_P256_SHA256_ASN1_SIGNING, &signature::ECDSA_P256K1_SHA256_ASN1_SIGNING]
    {
        let key = EcdsaKeyPair::generate(curve).unwrap();
        let sender = hex::encode(key.public_key().as_der().unwrap().as_ref());
        let mut request = request(json!({"sender": sender}));
        let message = signed_bytes(&request.to_string());
        let mut send = || {
            request["signature"] =
                hex::encode(key.sign(&SystemRandom::new(), &message).unwrap()).into();
            admit(&request.to_string(), Form::Signed).unwrap().fingerprint
        };
        assert_eq!(send(), send());
    }
}

#[test]
fn a_signature_over_the_payload_alone_does_not_make_a_signed_event() {
    let legacy = request(json!({"details": {"payload": "hello"}, "signature": sign(b"hello")}));
    let event = admit(&legacy.to_string(), Form::Plain).unwrap();
    assert!(!text(&event).contains("signature_content"));
    assert!(admit(&legacy.to_string(), Form::Signed).is_err());
    assert!(admit(&legacy.to_string().replace("hello", "other"), Form::Plain).is_err());
}

#[test]
fn a_float_must_have_the_value_that_was_signed() {
    let sent = |number: &str| {
        let text = request(json!({"details": {"v": ["N"]}})).to_string().replace(r#""N""#, number);
        let signature = sign(&signed_bytes(&text));
        admit(&format!(r#"{{"signature":"{signature}",{}"#, &text[1..]), Form::Plain)
    };
    for number in [
        "0.0",
        "-0.0",
        "0.10",
        "1e-16",
        "1e300",
        "1798218837.973443",
        "1798218837.9734430313110352",
    ] {
        assert!(sent(number).is_ok(), "{number}");
    }
    for number in ["4e-17", "0.10000000000000000999", "0.30000000000000004", "1798218837.97344304"]
    {
        let refusal = sent(number).unwrap_err().to_string();
        assert!(refusal.starts_with("details.v.0: The signature covers"), "{refusal}");
    }
}

#[test]
fn no_signature_leaves_a_link_open_to_change() {
    let refusal = |text: &str| admit(text, Form::Plain).unwrap_err().to_string();
    let signed = request(json!({"corrects": "é"}));
    assert!(admit(&signed_as(signed.clone(), &signed), Form::Signed).is_ok());
    for change in [
        json!({}),
        json!({"corrects": "b"}),
        json!({"corrects": "é", "void": true}),
        json!({"corrects": "é", "inputs": ["b"]}),
    ] {
        assert!(refusal(&signed_as(request(change), &signed)).starts_with("signature: Invalid"));
    }
    for (sent, signed) in [
        (json!({"corrects": "e\u{301}"}), json!({"corrects": "é"})),
        (json!({"inputs": ["e\u{301}"]}), json!({"inputs": ["é"]})),
    ] {
        assert!(refusal(&signed_as(request(sent), &request(signed))).contains("Unicode NFC"));
    }
    for (field, value) in [("corrects", json!("b")), ("inputs", json!(["b"]))] {
        let legacy = json!({"details": {"payload": "hi"}, "signature": sign(b"hi"), field: value});
        let start = format!("{field}: A signature over details.payload does not cover");
        assert!(refusal(&request(legacy).to_string()).starts_with(&start));
    }
}
