//! Tests of what rules see, and that their verdicts are deterministic. The REST service's tests
//! cover the rest.

use std::{collections::BTreeSet, time::Duration};

use selvage_config::{CelRule, Certification};
use selvage_event::{Event, View, limits::VIEW_DETAILS_BYTES_MAX};
use serde_json::{Value, json};

use crate::{
    CertificationError, Certifier, Facts,
    offline::{Example, Rehearsal},
};

fn compile(expression: &str) -> Result<Certifier, CertificationError> {
    let rules = vec![CelRule { expression: expression.into(), message: "no".into() }];
    Certifier::new(&Certification { rules, ..Default::default() })
}

/// Returns the verdict of `expression` on the last of `events`, after all the others have passed.
/// An event is of the entity `P` and the type `made`, and has its place as its id, unless it says
/// otherwise.
fn last_verdict(expression: &str, events: Value) -> Result<(), String> {
    let events = events.as_array().unwrap();
    let guarded = format!("event.event_id != '{}' || ({expression})", events.len() - 1);
    let certifier = compile(&guarded).unwrap();
    let mut rehearsal = Rehearsal::new(&certifier, ["P".into()].into());
    events.iter().enumerate().try_for_each(|(place, more)| {
        let mut event =
            json!({"entity_id": "P", "event_type": "made", "now": "2026-03-01T08:00:00Z"});
        event.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        let example = Example::parse(&event.to_string(), "a", &place.to_string(), Duration::ZERO);
        rehearsal.submit(&[example.unwrap()]).map_err(|rejection| rejection.to_string())
    })
}

#[test]
fn rules_see_the_entity_as_its_committed_events_left_it() {
    let absent = "!entity.exists && entity.version == -1 && entity.last == null \
        && entity.details == {} && entity.types == {} && corrected == null";
    assert_eq!(last_verdict(absent, json!([{"entity_id": "Q"}, {}])), Ok(()));
    let events = json!([
        {"details": {"kg": 5, "lot": "007", "tags": [1.5]}},
        {"event_type": "moved", "details": {"kg": 6, "lot": null}},
        {"event_type": "lost", "expected_version": 0, "details": {"kg": 7}},
        {},
    ]);
    for expression in [
        "entity.exists && entity.version == 1 && entity.last.event_id == '1'",
        "entity.details == {'kg': 6, 'tags': [1.5]} && entity.types == {'made': 1, 'moved': 1}",
        "entity['last'].signature_scheme == '' && size(entity) == 5",
        "entity.types.all(entity, entity != 'lost')",
    ] {
        assert_eq!(last_verdict(expression, events.clone()), Ok(()), "{expression}");
    }
    assert_eq!(last_verdict("'lost' in entity.types", events), Err("no".into()));
    assert!(compile("entity.exists").unwrap().names_entity());
    assert!(!compile("[true].all(entity, entity)").unwrap().names_entity());
}

#[test]
fn correction_is_judged_with_its_original_and_the_entity_without_it() {
    let events = |last| json!([{"details": {"kg": 5}}, {"event_type": "moved"}, last]);
    let expression = "corrected.details.kg == 5 && entity.types == {'moved': 1} \
        && entity.details == {} && entity.version == 1";
    assert_eq!(last_verdict(expression, events(json!({"corrects": "0"}))), Ok(()));
    let foreign = json!({"corrects": "0", "submitted_by": "erp", "organisation": "other"});
    assert!(last_verdict("true", events(foreign)).unwrap_err().contains("only the organisation"));
}

#[test]
fn times_are_timestamps_and_business_time_defaults_to_recorded_time() {
    let timely = "occurred_at <= now + duration('5m')";
    for (occurred_at, passes) in [
        (json!("2026-03-01T10:05:00+02:00"), true),
        (json!("2026-03-01T08:05:00.000001Z"), false),
        (json!("1901-01-01T00:00:00.5Z"), true),
        (json!(1_772_352_300), true),
        (json!(1_772_352_300.001), false),
    ] {
        let verdict = last_verdict(timely, json!([{"occurred_at": occurred_at}]));
        assert_eq!(verdict, if passes { Ok(()) } else { Err("no".into()) }, "{occurred_at}");
    }
    let same = "occurred_at == now && now == timestamp('2026-03-01T08:00:00Z') \
        && now.getHours('Europe/Berlin') == 9";
    assert_eq!(last_verdict(same, json!([{}])), Ok(()));
}

#[test]
fn rule_that_reads_details_past_their_limit_names_the_limit_and_other_rules_go_on() {
    let half = "x".repeat(VIEW_DETAILS_BYTES_MAX / 2);
    let events = json!([{"details": {"a": half}}, {"details": {"b": half}}, {}]);
    let message =
        format!("no (The entity's details are over {VIEW_DETAILS_BYTES_MAX} bytes or 1000 names)");
    assert_eq!(last_verdict("!has(entity.details.c)", events.clone()), Err(message));
    assert_eq!(last_verdict("entity.types.made == 2", events), Ok(()));
}

#[test]
fn misspelt_field_or_time_is_refused_when_the_rule_is_compiled() {
    for (expression, words) in [
        ("'a' in entity.type", "`entity` has no field `type`"),
        ("entity.last.type == 'a'", "`entity.last` has no field `type`"),
        ("corrected.detail.kg > 0", "`corrected` has no field `detail`"),
        ("occurred_at > now - duration('7d')", "`duration` cannot read"),
        ("now < timestamp('2030-01-01')", "`timestamp` cannot read"),
        ("entity.version", "gives a int"),
    ] {
        let message = compile(expression).err().unwrap().to_string();
        assert!(message.contains(words), "{message}");
    }
}

#[test]
fn text_holds_every_setting_and_does_not_depend_on_how_the_signers_are_written() {
    let keys =
        ["8a88e3dd7409f195fd52db2d3cba5d72ca6709bf1d94121bf3748801b40f6f5c", &"3b".repeat(32)];
    let with_signers = |trusted_signers| {
        let mut config =
            Certification { trusted_signers, signature_required: true, ..Default::default() };
        config.zk.verification_key_path = Some(
            concat!(env!("CARGO_MANIFEST_DIR"), "/../../../fixtures/groth16/verification_key.json")
                .into(),
        );
        config.zk.public_inputs = vec!["product".into()];
        Certifier::new(&config).unwrap()
    };
    let one = with_signers(vec![keys[0].into(), keys[1].into()]);
    let other = with_signers(vec![format!("0x{}", keys[1]), keys[0].to_uppercase()]);
    let copy = Certifier::from_text(one.text().as_bytes()).unwrap();
    assert_eq!([other.text(), copy.text()], [one.text(); 2]);
    assert!(!copy.is_quick() && !copy.is_default() && Certifier::default().is_default());
    let newer = one.text().replacen('{', r#"{"stricter":true,"#, 1);
    assert!(Certifier::from_text(newer.as_bytes()).is_err());
}

#[test]
fn verdict_does_not_depend_on_the_order_of_a_map() {
    let members: Vec<_> = (0..30).map(|number| format!(r#""k{number:02}": 1"#)).collect();
    let details = format!("{{{}}}", members.join(","));
    let event = Event::system("id", "type", &details, Duration::ZERO).unwrap();
    let facts = Facts { entity: &View::default(), corrected: None };
    let over_budget = Err("no (The rules need over 2000000 steps for this event)".into());
    // Each key that comes before the wanted one costs a tenth of the budget.
    for (expression, expected) in [
        ("event.details.exists(k, k == 'k08' || 'x'.matches(k))", Ok(())),
        ("event.details.exists(k, k == 'k10' || 'x'.matches(k))", over_budget),
        ("event.details.map(k, k)[29] == 'k29'", Ok(())),
        ("{'b': 1, 'c': 1, 'a': 1}.filter(k, true) == ['a', 'b', 'c']", Ok(())),
        ("([] + event.details)[0] == 'k00'", Ok(())),
    ] {
        let certifier = compile(expression).unwrap();
        let verdict = |_| certifier.certify("a", &event, facts).map_err(|it| it.to_string());
        let verdicts: BTreeSet<_> = (0..30).map(verdict).collect();
        assert_eq!(verdicts, [expected].into(), "{expression}");
    }
}

#[test]
fn manuals_rules_cannot_be_passed_by_correcting_a_recall() {
    let page = include_str!("../../../../docs/tasks/rules.md");
    let expressions = page.lines().filter_map(|line| line.trim().strip_prefix("- expression: "));
    let all = Vec::from_iter(expressions.map(|it| format!("({it})"))).join(" && ");
    let after_recall = |last| {
        last_verdict(&all, json!([{"event_type": "received"}, {"event_type": "recalled"}, last]))
    };
    assert_eq!(after_recall(json!({"event_type": "shipped", "corrects": "1"})), Err("no".into()));
    assert_eq!(after_recall(json!({"corrects": "1", "void": true})), Err("no".into()));
    assert_eq!(after_recall(json!({"event_type": "received", "corrects": "0"})), Ok(()));
}
