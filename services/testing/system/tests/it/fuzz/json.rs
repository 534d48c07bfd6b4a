//! Fuzzes JSON as clients send it, and the forms in which it is hashed and signed.

use std::time::Duration;

use selvage_event::{
    Admission, Event, Form, RawEvent, Submitter,
    json::{self, Json, Style},
};
use serde_json::Value;

use super::fuzz;

const REQUESTS: [&str; 5] = [
    r#"{"entity_id":"P-1","event_type":"made","event_id":"e","expected_version":3}"#,
    r#"{"entity_id":"é","event_type":"e","occurred_at":"2030-01-01T00:00:00+07:00","details":{}}"#,
    r#"{"entity_id":"a","event_type":"e","details":{"z":[1,-0,1.5,1e21,0.00001,null],"a":{"\n":"e\u0301"}}}"#,
    r#"{"entity_id":"a","event_type":"e","occurred_at":1.5e9,"details_cid":"Qm","details_nonce":"00"}"#,
    concat!(
        r#"{"signature":"eyJhbGciOiJFZERTQSJ9..AAAA","signed_text":"{\"entity_id\":\"a\","#,
        r#"\"event_type\":\"e\",\"event_id\":\"i\",\"chain_id\":\"chain\",\"sender\":"#,
        r#"\"8a88e3dd7409f195fd52db2d3cba5d72ca6709bf1d94121bf3748801b40f6f5c\"}"}"#,
    ),
];

fn corpus() -> Vec<Vec<u8>> {
    REQUESTS.map(Vec::from).into()
}

#[test]
fn json_means_what_it_does_to_another_parser_and_has_one_canonical_form() {
    fuzz("json", corpus(), 20_000, |input| {
        let Ok(text) = json::decode(input) else { return "not text".into() };
        let parsed = match Json::parse(&text, 10) {
            Ok(parsed) => parsed,
            Err(problem) => return problem.message,
        };
        let again = |style| String::from_utf8(parsed.to_vec(style)).unwrap();
        assert_eq!(Json::parse(&again(Style::AsSent), 10).ok().as_ref(), Some(&parsed));
        for style in [Style::Canonical, Style::Signed] {
            assert_eq!(
                Json::parse(&again(style), 10).unwrap().to_vec(style),
                again(style).as_bytes()
            );
        }
        // serde_json rejects integers beyond the range of a float, which our parser accepts.
        match serde_json::from_str::<Value>(&text) {
            Ok(value) => {
                assert_eq!(floats(value), floats(again(Style::Canonical).parse().unwrap()))
            }
            Err(error) => assert!(error.to_string().starts_with("number out of range"), "{error}"),
        }
        "ok".into()
    });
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

#[test]
fn request_that_is_taken_comes_back_from_its_envelope() {
    fuzz("request", corpus(), 20_000, |input| {
        let Ok(text) = json::decode(input) else { return "not text".into() };
        let _ = selvage_event::split_bulk(&text);
        let _ = json::Json::parse(&text, 11).map(|it| it.to_vec(json::Style::Signed));
        let Ok(sent) = RawEvent::parse(&text) else { return "not a signed text".into() };
        let request = match sent.request(Form::Plain, "chain") {
            Ok(request) => request,
            Err(invalid) => return invalid.0.into_iter().map(|it| it.message).collect(),
        };
        let submitter = Submitter { name: None, organisation: None };
        let id = request.id().unwrap_or("id");
        let event = request.admit(Admission { id, time: Duration::from_secs(1), submitter });
        assert!(event.parse().is_ok());
        let envelope = event.wrap("chain", "events", |_| Default::default());
        assert_eq!(Event::read(&envelope, "events"), Some(event));
        "ok".into()
    });
}
