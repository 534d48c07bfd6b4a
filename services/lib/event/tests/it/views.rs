//! Tests of the fields that link events, and of the fold of events into an entity's view.

use bytes::Bytes;
use prost::Message;
use selvage_event::{
    Content, CorrectedOrder, Correction, Event, Form, Group, Uncorrectable, View, limits::*,
};
use selvage_proto::applicationpb::Endorsements;
use serde_json::{Value, json};

use crate::{admit, text, with};

fn event(id: &str, event_type: &str, mut fields: Value) -> Event {
    for (name, value) in [("event_id", id), ("event_type", event_type), ("entity_id", "P")] {
        fields[name] = value.into();
    }
    admit(&fields.to_string(), Form::Plain).unwrap()
}

fn order(events: &[Event]) -> CorrectedOrder<Bytes> {
    let mut order = CorrectedOrder::default();
    events.iter().for_each(|it| order.push(&it.id, it.correction.as_ref(), it.json.clone()));
    order
}

/// Returns a view's version, details, types, and the id of its last event.
fn shown(view: &View) -> Value {
    let parse = |json: &[u8]| serde_json::from_slice::<Value>(json).unwrap();
    let last = view.last.as_deref().map(|json| parse(json)["event_id"].clone());
    json!([view.version, view.details_json().map(|it| parse(it.as_bytes())), view.types(), last])
}

#[test]
fn links_are_validated_with_their_limits() {
    let inputs = |count: usize| format!(r#""inputs": {},"#, json!(vec!["L"; count]));
    assert_eq!(with(&inputs(INPUTS_MAX)).unwrap().inputs().len(), INPUTS_MAX);
    for (fields, start) in [
        (&*inputs(INPUTS_MAX + 1), "inputs: Input should be at most 1000 entity ids, not 1001"),
        (r#""inputs": "L","#, "inputs: Input should be an array of entity ids"),
        (r#""inputs": ["L", null],"#, "inputs.1: Input should be a string"),
        (r#""inputs": [7],"#, "inputs.0: Input should be a string"),
        (r#""inputs": [" "],"#, "inputs.0: Input should be a string that is not blank"),
        (r#""inputs": ["SYSTEM"],"#, "inputs: SYSTEM is reserved"),
        (r#""corrects": 7,"#, "corrects: Input should be a string"),
        (r#""corrects": "","#, "corrects: Input should be a string that is not blank"),
        (r#""corrects": "a", "void": "true","#, "void: Input should be true or false"),
        (r#""void": true,"#, "void: A void needs 'corrects'"),
        (r#""corrects": "a", "void": true, "inputs": ["L"],"#, "inputs: A void withdraws"),
    ] {
        let refusal = with(fields).unwrap_err().to_string();
        assert!(refusal.starts_with(start), "{fields:.60}: {refusal}");
    }
}

#[test]
fn links_are_stored_and_make_a_retry_differ_unless_they_are_empty() {
    assert_eq!(with(r#""corrects": null, "void": false, "inputs": [],"#), with(""));
    let different = [
        "",
        r#""corrects": "a","#,
        r#""corrects": "b","#,
        r#""corrects": "a", "void": true,"#,
        r#""inputs": ["a"],"#,
        r#""inputs": ["a", "b"],"#,
    ];
    let prints = different.map(|fields| with(fields).unwrap().fingerprint);
    assert_eq!(std::collections::HashSet::from(prints).len(), different.len());
    assert!(text(&with(different[3]).unwrap()).ends_with(r#""corrects":"a","void":true}"#));
}

#[test]
fn the_header_of_an_entry_tells_a_correction() {
    let void = event("v", "e", json!({"corrects": "a", "void": true}));
    assert_eq!(void.correction, Some(Correction { corrects: "a".into(), is_void: true }));
    let entry = void.wrap("channel", "events", |_| Endorsements::default());
    assert_eq!(Event::read(&entry, "events").as_ref(), Some(&void));

    let other = |id: &str, fields| Event { entity: id.into(), ..event(id, "e", fields) };
    let members = vec![other("b", json!({})), void, other("c", json!({"corrects": "x"}))];
    let group = Group::new(members).unwrap();
    let entry = group.wrap("channel", "events", |_| Endorsements::default());
    assert_eq!(Content::read(&entry, "events"), Content::Group(group));
}

#[test]
fn a_view_keeps_the_latest_value_of_each_detail_with_every_digit() {
    let mut view = View::default();
    assert_eq!((view.exists(), shown(&view)), (false, json!([null, {}, {}, null])));
    view.push(&with(r#""details": {"kg": 1.50, "a\"b": {"x": 1}, "gone": 1},"#).unwrap());
    view.push(&with(r#""details": {"a\"b": {"y": null}, "gone": null, "new": null},"#).unwrap());
    assert_eq!(view.details_json().unwrap(), r#"{"a\"b":{"y":null},"kg":1.50}"#);
    assert_eq!((view.version, json!(view.types())), (Some(1), json!({"made": 2})));
    assert_eq!(["kg", "a\"b", "gone"].map(|name| view.set_by(name)), [Some(0), Some(1), None]);
    assert_eq!(View::decode(&view.encode_to_vec()[..]).unwrap(), view);
}

#[test]
fn a_correction_stands_in_the_place_of_its_original() {
    let events = [
        event("a", "received", json!({"details": {"kg": 1, "at": "dock", "typo": 1}})),
        event("b", "moved", json!({"details": {"at": "shelf"}})),
        event("c", "received", json!({"details": {"kg": 2, "at": "gate"}, "corrects": "a"})),
        event("d", "made", json!({"details": {"kg": 3}, "corrects": "c"})),
        event("e", "moved", json!({"details": {"why": "no"}, "corrects": "b", "void": true})),
        event("f", "made", json!({"corrects": "d", "void": true})),
        event("g", "moved", json!({"details": {"at": "van"}, "corrects": "e"})),
    ];
    let after = |count: usize, without| shown(&order(&events[..count]).view(without, |it| &it[..]));
    let (received, made) = (json!({"received": 1, "moved": 1}), json!({"made": 1, "moved": 1}));
    assert_eq!(after(3, None), json!([2, {"kg": 2, "at": "shelf"}, received, "b"]));
    assert_eq!(after(4, None), json!([3, {"kg": 3, "at": "shelf"}, made, "b"]));
    assert_eq!(after(4, Some("d")), json!([3, {"at": "shelf"}, {"moved": 1}, "b"]));
    assert_eq!(after(5, None), json!([4, {"kg": 3}, {"made": 1}, "d"]));
    assert_eq!(after(6, None), json!([5, {}, {}, null]));
    assert_eq!(after(7, None), json!([6, {"at": "van"}, {"moved": 1}, "g"]));

    let order = order(&events);
    let check = |id: &str, is_void| order.check(&Correction { corrects: id.into(), is_void });
    assert_eq!(check("f", false), Ok(&events[5].json));
    assert_eq!(check("f", true), Err(Uncorrectable::AlreadyVoid("f".into())));
    assert_eq!(check("x", false), Err(Uncorrectable::Unknown("x".into())));
    let corrected = Uncorrectable::AlreadyCorrected { id: "a".into(), by: "c".into() };
    assert_eq!(check("a", false), Err(corrected));
    assert_eq!(["c", "g"].map(|id| order.corrected_by(id)), [Some("d"), None]);
}

#[test]
fn a_part_of_a_view_is_unknown_once_it_has_passed_its_limit() {
    let half = |name: &str, more: usize| {
        let value = "x".repeat(VIEW_DETAILS_BYTES_MAX / 2 - r#""a":"","#.len() + more);
        event(name, "e", json!({"details": {name: value}}))
    };
    let mut view = View::default();
    [half("a", 0), half("b", 0), half("a", 0)].iter().for_each(|it| view.push(it));
    assert_eq!(view.details().unwrap().count(), 2);
    [half("b", 1), half("b", 0)].iter().for_each(|it| view.push(it));
    assert_eq!(shown(&view), json!([4, null, {"e": 5}, "b"]));

    let mut view = View::default();
    (0..VIEW_TYPES_MAX).for_each(|kind| view.push(&event("a", &kind.to_string(), json!({}))));
    assert_eq!(view.types().unwrap().len(), VIEW_TYPES_MAX);
    view.push(&event("b", "one more", json!({"details": {"n": 1}})));
    assert_eq!(shown(&view), json!([VIEW_TYPES_MAX, {"n": 1}, null, "b"]));
}

#[test]
fn details_are_unknown_once_there_are_too_many() {
    let details: serde_json::Map<_, _> =
        (0..VIEW_DETAILS_MAX).map(|name| (name.to_string(), json!(1))).collect();
    let mut view = View::default();
    view.push(&event("a", "e", json!({"details": details})));
    view.push(&event("b", "e", json!({"details": {"new": 1, "0": null}})));
    assert_eq!(view.details().unwrap().count(), VIEW_DETAILS_MAX);
    view.push(&event("c", "e", json!({"details": {"one more": 1}})));
    assert_eq!(shown(&view), json!([2, null, {"e": 3}, "c"]));
}
