//! What accepting and sealing envelopes does to the state, and what a snapshot keeps of that.

use std::sync::Arc;

use bytes::Bytes;
use selvage_event::Group;
use selvage_ledger::Tip;
use selvage_proto::{
    applicationpb::{Endorsements, Tx, TxNamespace},
    common::BlockMetadata,
    selvage::v1::{
        Declaration, Deletion, ErasableValue, ValueExtent, Values,
        raft::{Prechecked, Rules, prechecked},
    },
};

use super::*;
use crate::{
    ChainConfig, Unsealed, config_event_id, event_count, has_id, level, member_ids, rules, values,
};

/// Returns the Seal that rejects the backlog's positions `rejected`, and cuts one block of the next
/// `count` envelopes and `additions`.
fn seal(state: &State, rejected: &[u32], count: u32, additions: Vec<Bytes>) -> Seal {
    let passed = (0..).zip(state.backlog.iter()).filter(|(at, _)| !rejected.contains(at));
    let entries = passed.take(count as usize).map(|(_, it)| it.envelope().clone());
    let entries = entries.chain(additions.clone()).collect();
    let block = block::new(BlockNumber(state.head.height), &state.head.hash, entries);
    let hash = Head::of(&block).hash.to_vec().into();
    Seal {
        previous_hash: state.head.hash.to_vec().into(),
        rejections: state.rejections,
        rejected: rejected.iter().map(|at| (*at, "no".into())).collect(),
        cuts: vec![Cut { envelopes: count, additions, hash, ..Cut::default() }],
        ..Seal::default()
    }
}

fn cut(state: &mut State, rejected: &[u32], count: u32, additions: Vec<Bytes>) {
    assert!(apply(state, Kind::Seal(seal(state, rejected, count, additions))));
}

fn plain(id: &str) -> Admitted {
    admitted(&event(id, "erp"))
}

/// Returns an atomic group with an event for each byte of `ids`. The byte is also its nonce.
fn group(ids: &str) -> Admitted {
    let member = |byte: u8| {
        let id = char::from(byte).to_string();
        Event { entity: id.clone(), nonce: Some([byte; 32]), ..event(&id, "erp") }
    };
    let group = Group::new(ids.bytes().map(member).collect()).unwrap();
    let envelope = group.wrap("here", "events", |_| Default::default());
    Admitted { envelope, ..Admitted::default() }
}

fn entry(kind: HeaderType, data: impl Into<Bytes>) -> Bytes {
    envelope::unsigned(kind, "here", "id", data.into()).encode_to_vec().into()
}

#[test]
fn entry_that_was_written_for_an_older_state_has_no_effect() {
    let mut state = new_chain();
    let first = Kind::Accept(Accept { after: 0, admitted: vec![plain("a"), plain("b")] });
    assert_eq!([first.clone(), first].map(|it| apply(&mut state, it)), [true, false]);
    assert_eq!((state.accepted, state.backlog.iter().len()), (2, 2));

    // A Seal without a block leaves the head as it is, so only the count of rejections dates it.
    let rejecting = Kind::Seal(Seal { cuts: Vec::new(), ..seal(&state, &[0], 0, Vec::new()) });
    assert_eq!([rejecting.clone(), rejecting].map(|it| apply(&mut state, it)), [true, false]);
    let cutting = Kind::Seal(seal(&state, &[], 1, Vec::new()));
    assert_eq!([cutting.clone(), cutting].map(|it| apply(&mut state, it)), [true, false]);
    assert_eq!(state.head.tip(), Tip { next: BlockNumber(2), hash: Some(state.head.hash) });
    assert_eq!(state.rejections, 1);
}

#[test]
fn block_has_the_signature_and_the_newer_endorsements_of_its_cut() {
    let mut state = new_chain();
    accept(&mut state, vec![plain("a"), plain("b")]);
    let entries = vec![plain("a").envelope, "endorsed again".into()];
    let metadata = Some(BlockMetadata { metadata: vec!["signature".into()] });
    let mut expected = block::new(BlockNumber(1), &state.head.hash, entries.clone());
    expected.metadata = metadata.clone();
    let (hash, replacements) =
        (Head::of(&expected).hash.to_vec().into(), [(1, entries[1].clone())]);
    let cut =
        Cut { envelopes: 2, hash, metadata, replacements: replacements.into(), ..Cut::default() };
    let seal = Seal { cuts: vec![cut], ..seal(&state, &[], 0, Vec::new()) };
    let transition = state.plan(Kind::Seal(seal), now()).unwrap().unwrap();
    assert_eq!(transition.records().unwrap().blocks[0].0, expected);
}

#[test]
fn seal_that_rejects_more_than_the_backlog_holds_has_diverged() {
    let state = new_chain();
    let seal = Kind::Seal(seal(&state, &[0], 0, Vec::new()));
    assert_eq!(state.plan(seal, now()).err(), Some(Error::Diverged));
}

#[test]
fn either_lockdown_switch_lets_in_only_the_event_that_records_it() {
    let declare = |lockdown| Kind::Declare(Declaration { lockdown, ..Declaration::default() });
    for [lock, resume] in [[true, false].map(Kind::Lockdown), [true, false].map(declare)] {
        let mut state = new_chain();
        assert!(apply(&mut state, lock) && apply(&mut state, Kind::Record(plain("record"))));
        let mut state = State::restore(state.snapshot(), "events", now()).unwrap();
        let entries = [
            Kind::Accept(Accept { after: 1, admitted: vec![plain("a")] }),
            Kind::Seal(seal(&state, &[], 1, Vec::new())),
        ];
        assert_eq!(entries.clone().map(|it| apply(&mut state, it)), [false; 2]);
        assert!(apply(&mut state, resume));
        assert_eq!(entries.map(|it| apply(&mut state, it)), [true; 2]);
    }
}

#[test]
fn ids_nonces_and_bytes_leave_the_backlog_with_their_envelope() {
    let (mut state, all) = (new_chain(), [group("ab"), group("cd"), group("ef")]);
    accept(&mut state, all.to_vec());
    let waiting = |state: &State| {
        let ids = "abcdef".chars().filter(|id| state.unsealed(&id.to_string()).is_some());
        let nonces = "abcdef".chars().filter(|id| state.has_nonce(&[*id as u8; 32]));
        (String::from_iter(ids), String::from_iter(nonces), state.backlog.bytes())
    };
    let size = all[0].envelope.len();
    assert_eq!(waiting(&state), ("abcdef".into(), "abcdef".into(), 3 * size));
    cut(&mut state, &[2], 1, Vec::new());
    assert_eq!(waiting(&state), ("cd".into(), "cd".into(), size));
}

#[test]
fn totals_count_each_event_of_a_group_and_outlast_a_snapshot() {
    let mut state = new_chain();
    apply(&mut state, Kind::FormatLevel(FORMAT_LEVEL));
    let anchor = Event::system("SYSTEM:anchor:1", "anchor", "{}", Duration::ZERO).unwrap();
    accept(&mut state, vec![group("abc"), plain("d"), group("efgh"), admitted(&anchor)]);
    cut(&mut state, &[0, 1], 2, vec![plain("added").envelope]);
    state.head.stamp = "stamp".into();
    let restored = State::restore(state.snapshot(), "events", now()).unwrap();
    assert_eq!((&restored.head, &restored.config), (&state.head, &state.config));
    for State { accepted, rejections, rejected_members, entries, anchors, .. } in [state, restored]
    {
        assert_eq!([accepted, rejections, rejected_members, entries, anchors], [4, 2, 2, 6, 1]);
    }
}

#[test]
fn rejection_keeps_its_text_only_at_the_format_level_of_release_0_1_0() {
    for (field, has_text) in [(0, true), (1, true), (level::REDACTED_REJECTIONS, false)] {
        let mut state = new_chain();
        apply(&mut state, Kind::FormatLevel(field));
        assert_eq!(state.config.format_level, level::from_field(field));
        accept(&mut state, vec![plain("a")]);
        let planned = state.plan(Kind::Seal(seal(&state, &[0], 0, Vec::new())), now());
        let kept = planned.unwrap().unwrap().records().unwrap().rejections[0].envelope.clone();
        assert_eq!(kept.windows(6).any(|it| it == b"secret"), has_text, "level {field}");
    }
}

#[test]
fn redacted_group_keeps_the_ids_and_nonces_of_its_events() {
    let whole = group("ab").envelope;
    for entry in [redact(&whole, "events"), whole.clone()] {
        assert_eq!((member_ids(&entry), event_count(&entry)), (vec!["a".into(), "b".into()], 2));
        let ids = [crate::id_of(&whole), "b", "c"];
        assert_eq!(ids.map(|id| has_id(&entry, id)), [true, true, false]);
        let summary = Summary::of(&entry, "events");
        assert_eq!(summary.nonces(), [[b'a'; 32], [b'b'; 32]]);
        assert_eq!(summary.owner().name.as_deref(), Some("erp"));
    }
    assert_eq!(event_count(&plain("a").envelope), 1);
}

#[test]
fn redacted_envelope_keeps_its_organisation_and_has_a_salt_of_its_own() {
    let redacted = |id| {
        let submitter = Submitter { name: Some("erp"), organisation: Some("acme") };
        let admission = Admission { id, time: Duration::ZERO, submitter };
        let event = Event::cross_chain_part(r#"{"entity_id":"p","event_type":"t"}"#, "", admission);
        let entry = redact(&admitted(&event.unwrap()).envelope, "events");
        crate::rejection::decode_redacted(&entry).unwrap()
    };
    let [one, other] = ["one", "other"].map(redacted);
    assert_eq!((one.organisation.as_deref(), one.salt.len()), (Some("acme"), 16));
    assert_ne!(one.fingerprint, other.fingerprint);
}

#[test]
fn fingerprint_of_a_transaction_covers_all_but_its_endorsements() {
    let fingerprint = |namespace: &str, endorsements| {
        let namespaces = vec![TxNamespace { ns_id: namespace.into(), ..TxNamespace::default() }];
        let tx = Tx { namespaces, endorsements, ..Tx::default() };
        let entry = entry(HeaderType::Message, tx.encode_to_vec());
        crate::rejection::fingerprint(&entry, &selvage_event::Content::Transaction).unwrap()
    };
    assert_eq!(fingerprint("a", Vec::new()), fingerprint("a", vec![Endorsements::default()]));
    assert_ne!(fingerprint("a", Vec::new()), fingerprint("b", Vec::new()));
}

#[test]
fn only_an_entry_that_the_chain_adds_puts_rules_in_force() {
    let change = |block, text| admitted(&rules::event(BlockNumber(block), text, Duration::ZERO));
    let mut state = new_chain();
    assert_eq!(state.snapshot().rules, None);
    cut(&mut state, &[], 0, vec![change(1, r#"{"a":1}"#).envelope]);
    accept(&mut state, vec![change(2, r#"{"b":2}"#)]);
    cut(&mut state, &[], 1, vec![plain("other").envelope]);
    let restored = State::restore(state.snapshot(), "events", now()).unwrap();
    assert_eq!(restored.rules, Rules { block: 1, text: r#"{"a":1}"#.into() });
}

#[test]
fn config_block_is_a_later_block_whose_only_entry_is_a_config() {
    let (config, other) = (entry(HeaderType::Config, "config"), plain("a").envelope);
    let genesis = block::new(BlockNumber::GENESIS, &[], vec![config.clone()]);
    assert!(!ChainConfig::is_changed_by(&genesis));
    let mut state = State::new(&genesis, "events");
    for entries in [vec![config.clone()], vec![config.clone()], vec![config, other.clone()]] {
        cut(&mut state, &[], 0, entries);
    }
    cut(&mut state, &[], 0, vec![other]);
    let config = State::restore(state.snapshot(), "events", now()).unwrap().config;
    assert_eq!(*config.config_blocks, [1, 2]);
    assert_eq!(block::number(&config.latest.unwrap()), BlockNumber(2));
    assert_eq!(config_event_id(2), "SYSTEM:config-changed:2");
}

fn with_values(names: &[&str], deletions: Vec<Deletion>) -> Admitted {
    let value = |name: &&str| ErasableValue { name: (*name).into(), ..ErasableValue::default() };
    let values =
        Values { values: names.iter().map(value).collect(), deletions, ..Values::default() };
    Admitted { values: Some(values.into()), ..plain("a") }
}

#[test]
fn value_extent_spans_the_blocks_with_values_and_ends_its_purge_at_the_last_erasure() {
    let decided = |at_source, erasable: &[&str]| {
        let erasable = erasable.iter().map(|name| (*name).into()).collect();
        let decision = Some(refusal("there", "no"));
        let message = Some(CommitMessage { erasable, decision, ..CommitMessage::default() });
        Admitted { half: Some(Half { message, at_source }.into()), ..plain("a") }
    };
    let mut state = new_chain();
    for (next, expected) in [
        (plain("a"), None),
        (with_values(&["x"], Vec::new()), Some([2, 3, 0])),
        (with_values(&[], vec![Deletion::default()]), Some([2, 4, 4])),
        (decided(false, &["x"]), Some([2, 4, 4])),
        (decided(true, &[]), Some([2, 4, 4])),
        (decided(true, &["x"]), Some([2, 4, 7])),
    ] {
        accept(&mut state, vec![next]);
        cut(&mut state, &[], 1, Vec::new());
        let expected =
            expected.map(|[start, end, purge_height]| ValueExtent { start, end, purge_height });
        assert_eq!(state.snapshot().values, expected);
    }
}

#[test]
fn record_of_values_says_which_entry_has_each() {
    let erasure = with_values(&[], vec![Deletion::default()]);
    let all = [plain("a"), with_values(&["x", "y"], Vec::new()), erasure];
    let all = all.map(|it| Arc::new(Unsealed::new(it, "events", now())));
    assert_eq!(values::record(7, &all[..1]), None);
    let Values { block, values, deletions, .. } = values::record(7, &all).unwrap();
    let values = Vec::from_iter(values.iter().map(|it| (it.entry, &*it.name)));
    assert_eq!((block, values, deletions.len()), (7, vec![(1, "x"), (1, "y")], 1));
}

#[test]
fn size_of_an_envelope_includes_its_values_and_views() {
    let steps = vec![prechecked::Step { corrected: Some("view".into()), ..Default::default() }; 2];
    let prechecked = Some(Prechecked { steps, ..Prechecked::default() }.into());
    let admitted = Admitted { envelope: "abc".into(), prechecked, ..with_values(&["x"], vec![]) };
    assert_eq!(values::bytes_with_values(&admitted), 3 + 5 + 8);
}
