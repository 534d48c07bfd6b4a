//! Tests of concealing and revealing erasable values.

use std::convert::Infallible;

use selvage_event::{
    Event, View,
    erasable::{self, ErasableValue, Find},
    limits::ERASABLE_MAX,
};
use selvage_ledger::Hash;
use serde_json::{Value, json};

use super::*;

fn conceal(details: Value, names: Value, always: &[&str]) -> (Event, Vec<ErasableValue>) {
    let mut event = with(&format!(r#""details":{details},"erasable":{names},"#)).unwrap();
    let values = event.conceal(&Vec::from_iter(always.iter().map(|it| it.to_string()))).unwrap();
    (event, values)
}

fn among(values: &[ErasableValue]) -> impl Find<Infallible> {
    |digest: &Hash| Ok(values.iter().find(|it| it.digest == digest[..]).cloned())
}

fn shown(event: &Event, values: &[ErasableValue]) -> Value {
    serde_json::from_slice(&erasable::reveal(&event.json, &mut among(values)).unwrap()).unwrap()
}

#[test]
fn a_disclosure_has_the_digest_that_rfc_9901_gives_it() {
    // The example in sections 4.2.1 and 4.2.3.
    let text = "WyJfMjZiYzRMVC1hYzZxMktJNmNCVzVlcyIsICJmYW1pbHlfbmFtZSIsICJNw7ZiaXVzIl0";
    let placeholder = r#"{"_sd":"X9yH0Ajrdm1Oij4tWso9UzzKJvPoDxwmuEcO3XAdRC0"}"#;
    let stored = format!(r#"{{"details":{{"family_name":{placeholder}}}}}"#);
    let values = [erasable::read_disclosure(text).unwrap()];
    let revealed = erasable::reveal(&stored.into(), &mut among(&values)).unwrap();
    assert_eq!(revealed, r#"{"details":{"family_name":"Möbius"}}"#);
}

#[test]
fn nothing_that_is_stored_depends_on_an_erasable_value() {
    let send = |name| conceal(json!({"driver": name, "lot": 7}), json!(["driver"]), &[]);
    let [(ann, values), (again, _), (bob, _)] = ["Ann Lee", "Ann Lee", "Bob"].map(send);
    assert!(!text(&ann).contains("Ann") && ann.json != again.json, "{}", text(&ann));
    assert_eq!((ann.fingerprint, ann.json.len()), (bob.fingerprint, bob.json.len()));
    let read = erasable::read_disclosure(&erasable::disclosure(&values[0])).unwrap();
    assert_eq!((read.digest, read.json), (values[0].digest.clone(), r#""Ann Lee""#.into()));
}

#[test]
fn readers_see_the_values_and_then_their_erasure() {
    let details = json!({"driver": {"name": "Zoë"}, "gone": null, "kg": 1.5, "zk_proof": {}});
    let (event, mut values) = conceal(details.clone(), json!(["gone"]), &["driver", "absent"]);
    assert_eq!(shown(&event, &values)["details"], details);
    assert_eq!(shown(&event, &values)["erasable"], json!(["driver", "zk_proof"]));
    assert_eq!(event.unconcealed(&["driver".into(), "gone".into()]), None);
    assert_eq!(event.unconcealed(&["*".into()]).as_deref(), Some("kg"));

    erasable::erase(&mut values[0], "first");
    erasable::erase(&mut values[0], "second");
    let (after, mut view) = (shown(&event, &values), View::default());
    assert_eq!(after["details"]["driver"], json!({"erased_by": "first"}));
    assert_eq!(after["erased"], json!({"driver": "first"}));
    view.push(&event);
    let details = view.revealed(&mut among(&values)).unwrap().unwrap().details_json().unwrap();
    assert_eq!(details, r#"{"driver":{"erased_by":"first"},"kg":1.5,"zk_proof":{}}"#);
}

#[test]
fn a_retry_is_judged_by_what_is_not_erased() {
    let (first, mut values) = conceal(json!({"driver": "Ann", "lot": 7}), json!(["driver"]), &[]);
    for is_erased in [false, true] {
        for (details, names, expected) in [
            (json!({"driver": "Ann", "lot": 7}), json!(["driver"]), true),
            (json!({"driver": "Ann", "lot": 7}), json!(["*"]), true),
            (json!({"driver": "Ann", "lot": 7}), json!([]), true),
            (json!({"driver": "Bob", "lot": 7}), json!(["driver"]), is_erased),
            (json!({"driver": "Ann", "lot": 8}), json!(["*"]), false),
        ] {
            let (again, own) = conceal(details.clone(), names, &[]);
            let both = [values.clone(), own].concat();
            let is_retry = erasable::is_retry(&first, &again, &mut among(&both));
            assert_eq!(is_retry, Ok(expected), "{details} {is_erased}");
        }
        erasable::erase(&mut values[0], "erasure");
    }
}

#[test]
fn a_wrong_list_and_an_imitated_digest_are_refused() {
    let imitation = format!(r#""details":{{"a":{{"_sd":"{}"}}}},"#, "A".repeat(43));
    for (fields, words) in [
        (r#""details":{"driver":1},"erasable":["drivr"],"#, "'drivr' is not one of"),
        (r#""details":{"driver":1},"erasable":"driver","#, "an array of the names"),
        (&imitation, "details.a: An object with only a digest"),
    ] {
        let message = with(fields).unwrap_err().to_string();
        assert!(message.contains(words), "{message}");
    }
    for (count, is_accepted) in [(ERASABLE_MAX, true), (ERASABLE_MAX + 1, false)] {
        let details = Value::from_iter((0..count).map(|name| (name.to_string(), 0)));
        let mut event = with(&format!(r#""details":{details},"erasable":["*"],"#)).unwrap();
        assert_eq!(event.conceal(&[]).is_ok(), is_accepted);
    }
}

#[test]
fn values_count_towards_the_limit_of_a_view() {
    let (mut view, mut values) = (View::default(), Vec::new());
    for (name, fits) in [("a", true), ("b", false)] {
        let (event, own) = conceal(json!({name: "x".repeat(600_000)}), json!(["*"]), &[]);
        view.push(&event);
        values.extend(own);
        let revealed = view.revealed(&mut among(&values)).unwrap().unwrap();
        let text = erasable::reveal_details(&view.details_json().unwrap(), &mut among(&values));
        assert_eq!((revealed.details().is_some(), text.unwrap() != "null"), (fits, fits));
    }
}
