//! Tests of parsing and validating requests.

use selvage_event::{Expected, Form, json, limits::*, split_bulk};

use crate::{admit, text, with};

fn refusal(fields: &str) -> String {
    with(fields).unwrap_err().to_string()
}

#[test]
fn a_plain_event_is_stored_in_hierachains_shape() {
    assert_eq!(
        text(&with(r#""timestamp": null,"#).unwrap()),
        concat!(
            r#"{"event_id":"generated","entity_id":"P-1","event":"made","event_type":"made","#,
            r#""timestamp":1798218837.000042,"details":{},"submitted_by":"erp","#,
            r#""organisation":"acme","sender":null,"signature":null}"#,
        )
    );
}

#[test]
fn text_numbers_and_order_are_kept_as_sent() {
    let details = concat!(
        r#"{"z":123456789012345678901234567890,"f":1.5777777777770001,"t":1.50,"e":1E+2,"n":-0,"#,
        r#""s":"A&B <é> {{x}} ${y} 'token' \"\u0000\n","a":[null,true,{"amount":"007"}]}"#,
    );
    let event = with(&format!(r#""details": {},"#, details.replace(',', ",\r\n "))).unwrap();
    assert!(text(&event).contains(details), "{}", text(&event));
}

#[test]
fn every_bad_field_is_named() {
    let invalid = admit(r#"{"entity_id": 7, "details": []}"#, Form::Plain).unwrap_err();
    assert_eq!(
        invalid.to_string(),
        "event_type: Field required; entity_id: Input should be a string; \
         details: Input should be a JSON object"
    );
    for (fields, start) in [
        (r#""event_id": " ","#, "event_id: Input should be a string that is not blank"),
        (r#""expected_version": -1,"#, "expected_version: Input should be an integer from 0"),
        (r#""expected_version": 1.5,"#, "expected_version: "),
        (r#""expected_version": 9223372036854775808,"#, "expected_version: "),
        (r#""occurred_at": "2026-03-01 08:30","#, "occurred_at: Input should be a time with its"),
        (r#""occurred_at": 1798218837000,"#, "occurred_at: "),
        (r#""details_nonce": "abcd","#, "details_nonce: Input should be a string of 24 hex"),
        (r#""details": {"a": [{"b": 1, "b": 2}]},"#, "details.a.0.b: This key appears twice"),
        (r#""details": {"a": 1e999},"#, "details.a: A float should be between"),
        (r#""details": {"a": "\ud800"},"#, "details.a: Invalid JSON"),
        (r#""details": {"a": NaN},"#, "Invalid JSON: expected value at line 1 column"),
        (r#""entity_id": "again","#, "entity_id: This key appears twice"),
    ] {
        assert!(refusal(fields).starts_with(start), "{fields}: {}", refusal(fields));
    }
    let system = admit(r#"{"entity_id": "SYSTEM", "event_type": "e"}"#, Form::Plain);
    assert!(system.unwrap_err().to_string().starts_with("entity_id: SYSTEM is reserved"));
}

#[test]
fn limits_hold_from_both_sides() {
    let nested = |depth: usize| {
        format!(r#""details": {{"a": {}1{}}},"#, "[".repeat(depth - 1), "]".repeat(depth - 1))
    };
    assert!(with(&nested(DEPTH_MAX)).unwrap().parse().is_ok());
    for depth in [DEPTH_MAX + 1, 100_000] {
        assert!(refusal(&nested(depth)).contains("limit of 10 levels"));
    }

    let number = |digits| format!(r#""details": {{"a": {}}},"#, "9".repeat(digits));
    assert!(with(&number(NUMBER_CHARS_MAX)).is_ok());
    assert!(refusal(&number(NUMBER_CHARS_MAX + 1)).contains("at most 1000 characters"));

    let entity = |chars| {
        let text = format!(r#"{{"entity_id": "{}", "event_type": "e"}}"#, "𝄞".repeat(chars));
        admit(&text, Form::Plain)
    };
    assert!(entity(ENTITY_CHARS_MAX).is_ok());
    assert!(entity(ENTITY_CHARS_MAX + 1).unwrap_err().to_string().contains("at most 512"));
}

#[test]
fn bulk_is_an_array_or_an_object_that_holds_one() {
    assert_eq!(split_bulk(" [{}, 1]"), Ok(vec!["{}", "1"]));
    assert_eq!(split_bulk(r#"{"events": [{}]}"#), Ok(vec!["{}"]));
    for text in ["[]", "{}", r#"{"events": {}}"#, "7"] {
        assert!(split_bulk(text).unwrap_err().to_string().starts_with("events: "), "{text}");
    }
}

#[test]
fn expected_version_tells_null_from_absent() {
    let expected = |fields| with(fields).unwrap().expected;
    assert_eq!(expected(""), Expected::Anything);
    assert_eq!(expected(r#""expected_version": null,"#), Expected::Absent);
    assert_eq!(expected(r#""expected_version": 0,"#), Expected::Version(0));
    assert_eq!(expected(r#""expected_version": 10.00,"#), Expected::Version(10));
}

#[test]
fn a_retry_is_compared_on_what_the_client_meant() {
    let print = |fields| with(fields).unwrap().fingerprint;
    assert_eq!(print(""), print(r#""details": {}, "event_id": "x", "occurred_at": null,"#));
    assert_eq!(
        print(r#""details": {"a": 1.50, "b": "é"},"#),
        print(r#""details":{"b":"\u00e9","a":1.5},"#)
    );
    let different = [
        "",
        r#""expected_version": null,"#,
        r#""expected_version": 0,"#,
        r#""occurred_at": "2026-03-01T08:30:00+07:00","#,
        r#""details": {"a": null},"#,
        r#""details": {"a": 1},"#,
        r#""details": {"a": 1.0},"#,
        r#""details": {"a": "1"},"#,
        r#""details": {"a": 18446744073709551617},"#,
        r#""details": {"a": 18446744073709551618},"#,
        r#""details": {"a": 12345678901234567.01},"#,
        r#""details": {"a": 12345678901234567.02},"#,
        r#""details": {"a": 0.0},"#,
        r#""details": {"a": 1e-400},"#,
    ];
    assert_eq!(std::collections::HashSet::from(different.map(print)).len(), different.len());
}

#[test]
fn a_byte_order_mark_chooses_the_encoding() {
    let utf16: Vec<u8> = "\u{feff}\"é\"".encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(json::decode(&utf16).unwrap(), "\"é\"");
    assert_eq!(json::decode("\u{feff}\"é\"".as_bytes()).unwrap(), "\"é\"");
    assert!(json::decode(b"\"\xe9\"").unwrap_err().message.contains("UTF-8"));
}

#[test]
fn a_damaged_request_is_refused_or_stored_as_valid_json() {
    let whole = r#"{"entity_id":"P","event_type":"e","details":{"a":[-1.5e3,"\u00e9"]},"expected_version":1}"#;
    for at in 0..whole.len() {
        assert!(admit(&whole[..at], Form::Plain).is_err());
        for other in ["", "\"", "\\", "{", "]", ",", "9", "e", "\0", "é"] {
            if let Ok(event) = admit(&[&whole[..at], other, &whole[at + 1..]].concat(), Form::Plain)
            {
                serde_json::from_slice::<serde_json::Value>(&event.json).unwrap();
            }
        }
    }
}

#[test]
fn an_unknown_field_is_refused_with_the_nearest_known_one() {
    for (field, nearest) in [
        ("expectedVersion", "expected_version"),
        ("detail", "details"),
        ("idempotency_key", "event_id"),
        ("OccuredAt", "occurred_at"),
        ("entityId", "entity_id"),
    ] {
        let start = format!("{field}: Unknown field; the nearest known one is '{nearest}'");
        let refusal = refusal(&format!(r#""{field}": null,"#));
        assert!(refusal.starts_with(&start), "{refusal}");
    }
    assert!(refusal(r#""weight": 412.5,"#).ends_with("own data goes in 'details'"));
    for field in [r#""timestamp": 5,"#, r#""nonce": "n","#, r#""chain_id": "sc","#] {
        assert!(refusal(field).contains("Only a signed event has this field"), "{field}");
    }
    let bulk = split_bulk(r#"{"events": [{}], "wait": true}"#).unwrap_err().to_string();
    assert_eq!(bulk, "wait: Unknown field; the nearest known one is 'events'");
}

#[test]
fn a_time_is_rfc_3339_or_a_number_that_cannot_be_a_date() {
    let is_taken = |time: &str| with(&format!(r#""occurred_at": {time},"#)).is_ok();
    for time in [
        r#""2026-03-04T14:30:00Z""#,
        r#""2026-03-04t14:30:00.123456789012z""#,
        r#""1815-06-18T11:00:00-00:30""#,
        r#""2016-12-31T23:59:60Z""#,
        "100000000",
        "9999999999.5",
    ] {
        assert!(is_taken(time), "{time}");
    }
    for time in [
        r#""2026-03-04 14:30:00+02""#,
        r#""2026-03-04 14:30:00+02:00""#,
        r#""2026-03-04T14:30:00+0200""#,
        r#""2026-03-04T14:30Z""#,
        r#""20260304T143000Z""#,
        r#""2026-03-04T14:30:00,5Z""#,
        r#""2026-03-04T14:30:00.Z""#,
        r#""2026-03-04T14:30:00+24:00""#,
        r#""2026-03-04T14:30:00+01:00[Europe/Berlin]""#,
        r#""2026-02-30T14:30:00Z""#,
        r#""2026-03-04T14:30:0é""#,
        "20260304",
        "46085.6",
        "202603041430",
        "10000000000",
        "-1",
        "true",
    ] {
        assert!(!is_taken(time), "{time}");
    }
}

#[test]
fn the_largest_event_still_fits_with_the_id_that_an_export_gives_it() {
    let sized = |bytes: usize, more: &str| {
        let with = |text: &str| {
            format!(r#""entity_id":"P","event_type":"e","details_metadata":{{"a":"{text}"}}}}"#)
        };
        let rest = with(&"x".repeat(bytes - 1 - with("").len()));
        admit(&format!("{{{more}{rest}"), Form::Plain)
    };
    for more in ["", r#""event_id":"0123456789abcdef","details":{},"#] {
        assert!(sized(EVENT_BYTES_MAX, more).is_ok());
        assert!(sized(EVENT_BYTES_MAX + 1, more).unwrap_err().to_string().contains("1048576"));
    }
}
