//! Tests that an event survives being wrapped in a transaction and read back.

use std::time::Duration;

use base64::{Engine, prelude::BASE64_STANDARD};
use bytes::Bytes;
use prost::Message;
use selvage_event::{Content, Event, Expected, Group, SYSTEM_ENTITY, member_ids};
use selvage_ledger::{digest::Endorsed, envelope, form};
use selvage_proto::{
    applicationpb::{EndorsementWithIdentity, Endorsements},
    common::HeaderType,
};

use crate::with;

/// Wraps `event`, with the digest itself as its endorsement, so that a test can see what was
/// signed.
fn wrap(event: &Event) -> Bytes {
    event.wrap("channel", "events", |endorsed| Endorsements {
        endorsements_with_identity: vec![EndorsementWithIdentity {
            endorsement: Bytes::from_owner(endorsed.digest()),
            identity: None,
        }],
    })
}

#[test]
fn an_event_reads_back_from_its_envelope() {
    let system = Event::system("id", "sealed", r#"{"n": 1}"#, Duration::from_secs(5)).unwrap();
    assert_eq!(system.entity, SYSTEM_ENTITY);
    let signed = Event { nonce: Some([7; 32]), signed_at: Some(1.5), ..system.clone() };
    let requests = ["", r#""expected_version": null,"#, r#""expected_version": 0,"#];
    for event in requests.map(|fields| with(fields).unwrap()).into_iter().chain([system, signed]) {
        assert_eq!(Event::read(&wrap(&event), "events"), Some(event));
    }
}

#[test]
fn a_committer_sees_a_well_formed_endorsed_write() {
    let event = with(r#""expected_version": 3,"#).unwrap();
    let entry = wrap(&event);
    let scanned = envelope::scan(&entry).unwrap();
    let tx = form::transaction(entry.slice_ref(scanned.data), form::Rules::LENIENT).unwrap();
    let namespace = &tx.namespaces[0];
    let write = &namespace.read_writes[0];
    assert_eq!((&write.key[..], &write.value, write.version), (&b"P-1"[..], &event.json, Some(3)));
    assert_eq!(
        tx.endorsements[0].endorsements_with_identity[0].endorsement[..],
        Endorsed { tx_id: scanned.tx_id, metadata: &tx.metadata, namespace }.digest()
    );
}

#[test]
fn other_transactions_are_not_events() {
    assert_eq!(Event::read(&wrap(&with("").unwrap()), "another_namespace"), None);
    let other = envelope::unsigned(HeaderType::Message, "channel", "id", Bytes::new());
    assert_eq!(Event::read(&other.encode_to_vec().into(), "events"), None);
    assert_eq!(Event::read(&Bytes::from_static(b"\xff"), "events"), None);
}

#[test]
fn a_single_event_has_the_envelope_that_release_0_1_0_gave_it() {
    let receipt = include_str!("../../../../../clients/fixtures/0.1.0/receipt.json");
    let receipt: serde_json::Value = serde_json::from_str(receipt).unwrap();
    let entry = Bytes::from(BASE64_STANDARD.decode(receipt["entry"].as_str().unwrap()).unwrap());
    let data = entry.slice_ref(envelope::scan(&entry).unwrap().data);
    let endorsements =
        form::transaction(data, form::Rules::LENIENT).unwrap().endorsements.remove(0);
    let (event, channel) = (Event::read(&entry, "events").unwrap(), &receipt["channel_id"]);
    assert_eq!(event.wrap(channel.as_str().unwrap(), "events", |_| endorsements), entry);
}

fn member(id: &str, expected: Expected) -> Event {
    Event { id: id.into(), entity: format!("P-{id}"), expected, ..with("").unwrap() }
}

#[test]
fn a_group_reads_back_in_its_order_and_is_no_single_event() {
    let signed =
        Event { nonce: Some([7; 32]), signed_at: Some(1.5), ..member("c", Expected::Absent) };
    let [blind, also_blind] = ["b", "a"].map(|id| member(id, Expected::Anything));
    let group =
        Group::new(vec![blind, signed, also_blind, member("d", Expected::Version(0))]).unwrap();
    let entry = group.wrap("channel", "events", |_| Endorsements::default());
    assert_eq!(envelope::scan(&entry).unwrap().tx_id.0, group.id());
    assert_eq!(member_ids(&entry), ["b", "c", "a", "d"]);
    assert_eq!(
        group.events()[2]
            .parse()
            .unwrap()
            .get("atomic_group")
            .unwrap()
            .get("index")
            .unwrap()
            .as_f64(),
        Some(2.0)
    );
    assert_eq!(Content::read(&entry, "events"), Content::Group(group));
    assert_eq!(Content::read(&entry, "another_namespace"), Content::Transaction);
    assert_eq!(Event::read(&entry, "events"), None);
}

#[test]
fn a_groups_id_depends_on_its_event_ids_and_not_on_their_order_or_content() {
    let group = |ids: [&str; 2], fingerprint| {
        let event = |id| Event { fingerprint, ..member(id, Expected::Anything) };
        let group = Group::new(ids.map(event).into()).unwrap();
        (group.id().to_owned(), group.fingerprint())
    };
    let (first, changed) = (group(["a", "bc"], [0; 32]), group(["a", "bc"], [1; 32]));
    assert_eq!(group(["bc", "a"], [0; 32]), first);
    assert!(changed.0 == first.0 && changed.1 != first.1);
    assert_ne!(group(["ab", "c"], [0; 32]).0, first.0);
}
