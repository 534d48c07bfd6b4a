//! Tests of writing and verifying bundles.

use selvage_policy::KeyRole;
use selvage_proof::{
    Outcome, Proved,
    bundle::{BundleError, Found, Reader, Writer, by_entry, is_bundle},
};
use serde_json::{Value, json};

use super::{
    configs::Living,
    outcomes::{full, with_sample_block, witnessed},
    receipts::{changes, pointers, text},
};

fn add(
    writer: &mut Writer,
    chain: &Living,
    number: usize,
    ids: &[&str],
) -> Result<String, BundleError> {
    let ids = Vec::from_iter(ids.iter().map(|id| id.to_string()));
    writer.add(full(chain, number, &ids[0]), "events", &ids, &[])
}

/// Returns the lines of a bundle with events from before and after the outcome key was replaced.
fn sample() -> Vec<String> {
    let (early, mut writer) = (with_sample_block(Living::new()), Writer::default());
    let late = with_sample_block(early.clone().rotate(KeyRole::Outcome));
    let parts = [
        add(&mut writer, &late, 3, &["kept"]),
        add(&mut writer, &late, 3, &["lost"]),
        add(&mut writer, &late, 3, &["a", "b"]),
    ];
    assert!(matches!(add(&mut writer, &early, 3, &["invalid"]), Err(BundleError::Stale)));
    let last = add(&mut writer, &late, 5, &["b"]).unwrap();
    let all = parts.map(Result::unwrap).concat() + &last + &writer.finish();
    all.lines().map(Into::into).collect()
}

fn verify(lines: &[String]) -> Result<Vec<Proved>, BundleError> {
    let trust = witnessed();
    let mut reader = Reader::start(&lines[0], &trust)?;
    let events = lines[1..].iter().filter_map(|line| reader.read(line).transpose());
    let events = events.collect::<Result<_, _>>()?;
    reader.finish().map(|()| events)
}

#[test]
fn a_bundle_proves_each_event_and_stores_shared_parts_once() {
    let lines = sample();
    let summary = |it: Proved| format!("{} {} {}", it.height.block, it.event.id, it.outcome);
    let events = verify(&lines).unwrap();
    assert!(events.iter().all(|it| matches!(it.outcome, Outcome::Signed(_))));
    assert_eq!(
        Vec::from_iter(events.into_iter().map(summary)),
        ["3 kept committed", "3 lost conflict", "3 a committed", "3 b committed", "5 b committed"]
    );
    assert!(is_bundle(&lines[0]) && !is_bundle(&lines[0].replace("bundle", "receipt")));
    let kinds = Vec::from_iter(lines.iter().map(|line| line.split('"').nth(1).unwrap()));
    assert_eq!(
        kinds.join(" "),
        "format config note block entry event entry event entry event event block entry event end"
    );
    assert!(lines[4].contains("signature\":\"") && !lines[6].contains("signature\":\""));
}

#[test]
fn an_event_cannot_come_before_the_config_that_replaces_its_key() {
    let (early, mut writer) = (with_sample_block(Living::new()), Writer::default());
    let late = with_sample_block(early.clone().rotate(KeyRole::Outcome));
    let start = add(&mut writer, &early, 3, &["kept"]).unwrap();
    assert!(matches!(add(&mut writer, &late, 5, &["b"]), Err(BundleError::ConfigChanged)));

    let rest = add(&mut Writer::default(), &late, 5, &["b"]).unwrap();
    let lines = start.lines().chain(rest.lines().skip(1)).chain([r#"{"end":{"events":2}}"#]);
    let refused = verify(&Vec::from_iter(lines.map(String::from))).unwrap_err();
    assert_eq!(refused.to_string(), "a config comes after a block");
}

#[test]
fn changing_any_one_value_of_a_bundle_fails() {
    let lines = sample();
    for (at, line) in lines.iter().enumerate() {
        let record: Value = serde_json::from_str(line).unwrap();
        // A receipt's test walks the inside of an event, with more changes to each value.
        let pointers = pointers(String::new(), &record);
        for pointer in pointers.iter().filter(|it| !it.starts_with("/event/event/")) {
            for change in changes(record.pointer(pointer).unwrap()).into_iter().take(2) {
                let (mut changed, mut lines) = (record.clone(), lines.clone());
                *changed.pointer_mut(pointer).unwrap() = change.clone();
                lines[at] = text(&changed);
                let is_weaker = |events: Vec<Proved>| {
                    events.iter().any(|it| matches!(it.outcome, Outcome::Unproved(_)))
                };
                let is_noticed =
                    verify(&lines).map_or(true, |it| pointer == "/entry" && is_weaker(it));
                assert!(is_noticed, "{pointer} of line {at} may be {change}");
            }
        }
    }
}

#[test]
fn a_missing_line_and_a_repeated_event_fail() {
    let lines = sample();
    for at in 0..lines.len() {
        assert!(verify(&[&lines[..at], &lines[at + 1..]].concat()).is_err(), "line {at}");
    }
    let mut repeated = lines.clone();
    repeated[10] = lines[9].clone();
    assert!(verify(&repeated).unwrap_err().to_string().contains("repeated"));
    let other = lines[0].replace("bundle", "receipt");
    assert!(verify(&[other]).unwrap_err().to_string().contains("a bundle's header"));
    let newer = lines[0].replace(r#""version":1"#, r#""version":2,"more":0"#);
    assert!(matches!(verify(&[newer]), Err(BundleError::Version(2))));
}

#[test]
fn a_searchs_results_are_grouped_by_their_entry() {
    let places = [("a", 2, 0), ("b", 2, 3), ("c", 2, 3), ("d", 5, 3)];
    let found = places.map(|(id, block, index)| {
        let result = json!({"event_id": id, "block": block, "index": index});
        serde_json::from_value::<Found>(result).unwrap()
    });
    assert_eq!(found[3].place(), (5, 3));
    assert_eq!(by_entry(&found), [&["a"][..], &["b", "c"], &["d"]]);
}
