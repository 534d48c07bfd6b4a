//! JSON as clients send it, and the forms in which it is hashed and signed.

use std::time::Duration;

use aws_lc_rs::signature::Ed25519KeyPair;
use bytes::Bytes;
use selvage_event::{
    Admission, Event, Form, Group, RawEvent, Request, Submitter,
    json::{self, Json, Style},
    jws,
};
use serde_json::Value;

use crate::Parser;

const REQUESTS: [&str; 9] = [
    r#"{"entity_id":"P-1","event_type":"made","event_id":"e","expected_version":3}"#,
    r#"{"entity_id":"é","event_type":"e","occurred_at":"2030-01-01T00:00:00+07:00","details":{}}"#,
    r#"{"entity_id":"a","event_type":"e","details":{"z":[1,-0,1.5,1e21,0.00001,null],"a":{"\n":"e\u0301"}}}"#,
    r#"{"entity_id":"a","event_type":"e","occurred_at":1.5e9,"details_cid":"Qm","details_nonce":"00"}"#,
    r#"{"entity_id":"a","event_type":"e","inputs":["b","c"],"details":{"x":1},"erasable":["x"]}"#,
    r#"{"entity_id":"a","event_type":"e","corrects":"e","void":true}"#,
    r#"{"events":[{"entity_id":"a","event_type":"e"}]}"#,
    concat!(
        r#"{"entity_id":"a","event_type":"e","signature":"00","timestamp":1.5e9,"sender":"#,
        r#""8a88e3dd7409f195fd52db2d3cba5d72ca6709bf1d94121bf3748801b40f6f5c"}"#,
    ),
    concat!(
        r#"{"signature":"eyJhbGciOiJFZERTQSJ9..AAAA","signed_text":"{\"entity_id\":\"a\","#,
        r#"\"event_type\":\"e\",\"event_id\":\"i\",\"chain_id\":\"chain\",\"sender\":"#,
        r#"\"8a88e3dd7409f195fd52db2d3cba5d72ca6709bf1d94121bf3748801b40f6f5c\"}"}"#,
    ),
];

/// JSON means what it does to another parser, and has one canonical form.
pub(crate) const JSON: Parser = Parser {
    name: "json",
    seeds: || REQUESTS.map(Vec::from).into(),
    check: |input| {
        let Ok(text) = json::decode(input) else { return false };
        let Ok(parsed) = Json::parse(&text, 10) else { return false };
        let again = |style| String::from_utf8(parsed.to_vec(style)).unwrap();
        assert_eq!(Json::parse(&again(Style::AsSent), 10).ok().as_ref(), Some(&parsed));
        for style in [Style::Canonical, Style::Signed] {
            let written = again(style);
            assert_eq!(Json::parse(&written, 10).unwrap().to_vec(style), written.as_bytes());
        }
        // serde_json rejects integers beyond the range of a float, which our parser accepts.
        match serde_json::from_str::<Value>(&text) {
            Ok(value) => {
                assert_eq!(floats(value), floats(again(Style::Canonical).parse().unwrap()))
            }
            Err(error) => assert!(error.to_string().starts_with("number out of range"), "{error}"),
        }
        true
    },
};

/// A request that is accepted comes back from its envelope.
pub(crate) const REQUEST: Parser = Parser {
    name: "request",
    seeds: || REQUESTS.map(Vec::from).into_iter().chain([signed().into()]).collect(),
    check: |input| {
        let Ok(text) = json::decode(input) else { return false };
        let _ = selvage_event::split_bulk(&text);
        let _ = Request::parse(&text, Form::Signed, "chain");
        let Some(event) = admit(&text) else { return false };
        assert!(event.parse().is_ok());
        assert_eq!(Event::read(&wrap(&event), "events"), Some(event));
        true
    },
};

/// Returns envelopes of single events, and one of an atomic group.
pub(crate) fn envelopes() -> Vec<Vec<u8>> {
    let events = Vec::from_iter(REQUESTS.into_iter().filter_map(admit));
    let group = Group::new(events[..2].into()).unwrap();
    let group = group.wrap("chain", "events", |_| Default::default());
    events.iter().map(wrap).chain([group]).map(Vec::from).collect()
}

/// Returns a request with a valid signature.
pub(crate) fn signed() -> String {
    let pair = Ed25519KeyPair::from_seed_unchecked(&[7; 32]).unwrap();
    let key = jws::Key::from_pkcs8(pair.to_pkcs8v1().unwrap().as_ref()).unwrap();
    key.sign(REQUESTS[0], "chain").unwrap()
}

fn admit(text: &str) -> Option<Event> {
    let sent = RawEvent::parse(text).ok()?;
    let request = sent.request(Form::Plain, "chain").ok()?;
    let submitter = Submitter { name: None, organisation: None };
    let id = request.id().unwrap_or("id");
    Some(request.admit(Admission { id, time: Duration::from_secs(1), submitter }))
}

fn wrap(event: &Event) -> Bytes {
    event.wrap("chain", "events", |_| Default::default())
}

/// Converts every number to a float, so that `-0` and `0` compare equal.
fn floats(value: Value) -> Value {
    match value {
        Value::Number(number) => number.as_f64().into(),
        Value::Array(items) => items.into_iter().map(floats).collect(),
        Value::Object(members) => members.into_iter().map(|(key, it)| (key, floats(it))).collect(),
        other => other,
    }
}
