//! Tests that an event survives being wrapped in a transaction and read back.

use std::time::Duration;

use bytes::Bytes;
use prost::Message;
use selvage_event::{Event, SYSTEM_ENTITY};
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
