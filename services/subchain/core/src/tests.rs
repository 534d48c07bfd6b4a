//! Tests of the state machine alone. The ordering service's tests run it under Raft.

mod seals;
mod transactions;

use std::time::{Duration, Instant};

use prost::Message;
use selvage_event::{Admission, Event, Submitter};
use selvage_ledger::{BlockNumber, block, envelope};
use selvage_proto::{
    common::HeaderType,
    selvage::v1::{
        cross::{CommitMessage, Half, Step, step::Phase},
        raft::{Accept, Admitted, Cut, Seal, Snapshot, entry::Kind},
    },
};

use crate::{
    Error, Head, State,
    cross::{Footprint, TransactionState, TransactionTable, refusal},
    level::FORMAT_LEVEL,
    rejection::{Summary, redact},
};

#[expect(clippy::disallowed_methods, reason = "there is no other way to make an Instant")]
fn now() -> Instant {
    Instant::now()
}

fn new_chain() -> State {
    State::new(&block::new(BlockNumber::GENESIS, &[], Vec::new()), "events")
}

/// Applies `entry`, and returns whether it took effect.
fn apply(state: &mut State, entry: Kind) -> bool {
    state.plan(entry, now()).unwrap().map(|transition| state.commit(transition)).is_some()
}

fn accept(state: &mut State, admitted: Vec<Admitted>) {
    assert!(apply(state, Kind::Accept(Accept { after: state.accepted, admitted })));
}

/// Returns an event that was submitted with the API key `key`.
fn event(id: &str, key: &str) -> Event {
    let submitter = Submitter { name: Some(key), organisation: None };
    let admission = Admission { id, time: Duration::ZERO, submitter };
    Event::cross_chain_part(r#"{"entity_id": "parcel", "event_type": "secret"}"#, "here", admission)
        .unwrap()
}

fn admitted(event: &Event) -> Admitted {
    Admitted {
        envelope: event.wrap("here", "events", |_| Default::default()),
        ..Default::default()
    }
}

#[test]
fn seal_yields_its_records_before_the_state_changes_and_a_snapshot_keeps_the_rest() {
    let mut state = new_chain();
    assert!(apply(&mut state, Kind::FormatLevel(FORMAT_LEVEL)));
    let all = ["rejected", "ordered", "waiting"].map(|id| admitted(&event(id, "erp")));
    accept(&mut state, all.to_vec());
    let expected = block::new(BlockNumber(1), &state.head.hash, vec![all[1].envelope.clone()]);
    let seal = |hash: &[u8]| {
        Kind::Seal(Seal {
            previous_hash: new_chain().head.hash.to_vec().into(),
            rejected: [(0, "no".into())].into(),
            cuts: vec![Cut { envelopes: 1, hash: hash.to_vec().into(), ..Cut::default() }],
            ..Seal::default()
        })
    };
    assert_eq!(state.plan(seal(&[0; 32]), now()).err(), Some(Error::Diverged));

    let seal = seal(&Head::of(&expected).hash);
    let transition = state.plan(seal.clone(), now()).unwrap().unwrap();
    let records = transition.records().unwrap();
    assert_eq!(records.blocks[0].0.data, expected.data);
    assert_eq!(records.rejections[0].envelope, redact(&all[0].envelope, "events"));
    assert!(state.unsealed("ordered").is_some());
    state.commit(transition);
    assert!(!apply(&mut state, seal));

    let restored = State::restore(state.snapshot(), "events", now()).unwrap();
    assert_eq!(restored.snapshot(), state.snapshot());
    assert_eq!((restored.head.height, restored.rejections), (2, 1));
    assert_eq!(restored.snapshot().unsealed, all[2..]);
}

#[test]
fn format_level_never_falls_and_an_unknown_one_is_refused() {
    let mut state = new_chain();
    for level in [FORMAT_LEVEL, 1] {
        apply(&mut state, Kind::FormatLevel(level));
        assert_eq!(state.config.format_level, FORMAT_LEVEL);
    }
    let unknown = Some(Error::UnknownLevel(FORMAT_LEVEL + 1));
    assert_eq!(state.plan(Kind::FormatLevel(FORMAT_LEVEL + 1), now()).err(), unknown);
    let restore = |format_level| {
        State::restore(Snapshot { format_level, ..state.snapshot() }, "events", now())
    };
    assert_eq!(restore(FORMAT_LEVEL + 1).err(), unknown);
    assert_eq!(restore(0).unwrap().config.format_level, 1);
}

#[test]
fn snapshot_without_a_head_is_refused() {
    let whole = new_chain().snapshot();
    let short_hash = Snapshot { head_hash: "short".into(), ..whole.clone() };
    let no_blocks = Snapshot { extent: Some(Default::default()), ..whole.clone() };
    for snapshot in [short_hash, no_blocks, Snapshot { extent: None, ..whole }] {
        assert_eq!(State::restore(snapshot, "events", now()).err(), Some(Error::MalformedSnapshot));
    }
}

#[test]
fn redacted_envelope_has_the_same_summary_and_none_of_the_text() {
    let event = Event { nonce: Some([7; 32]), ..event("id", "erp").with_route("a", "b", b"") };
    let whole = admitted(&event).envelope;
    let redacted = redact(&whole, "events");
    assert!(!redacted.windows(6).any(|it| it == b"secret"));
    assert_eq!(redact(&redacted, "events"), redacted);
    for summary in [whole, redacted].map(|entry| Summary::of(&entry, "events")) {
        assert!(summary.has_fingerprint(&event.fingerprint) && !summary.has_fingerprint(&[0; 32]));
        assert_eq!((summary.owner(), summary.nonces()), (event.owner(), vec![[7; 32]]));
        assert_eq!(summary.route(), Some(("a".into(), "b".into())));
    }
}

#[test]
fn verdict_in_a_backup_is_the_decision_that_a_restored_source_must_still_send() {
    let half = |id: &str, at_source| {
        let envelope = envelope::unsigned(HeaderType::Message, "a", id, "tx".into());
        let message = Some(CommitMessage { id: id.into(), ..CommitMessage::default() });
        let half = Some(Half { message, at_source }.into());
        Admitted { envelope: envelope.encode_to_vec().into(), half, ..Admitted::default() }
    };
    let held = vec![half("no", true), half("open", true), half("in", false), half("yes", true)];
    let mut table = TransactionTable::restore(held, Vec::new(), "events", now());
    table.decide_from_verdict("no", Some("refused".into()));
    ["in", "yes", "no", "other"].into_iter().for_each(|id| table.decide_from_verdict(id, None));
    assert_eq!(Vec::from_iter(table.outgoing_ids()), ["open", "no", "yes"]);
    let tx_states = ["open", "in", "no", "yes"].map(|id| table.state_of(id));
    assert_eq!(
        tx_states,
        [Some(TransactionState::Pending), None, None, Some(TransactionState::InDoubt)]
    );
}

fn message(id: &str, source: &str, destination: &str) -> CommitMessage {
    let (id, source, destination) = (id.into(), source.into(), destination.into());
    CommitMessage { id, source, destination, ..CommitMessage::default() }
}

#[test]
fn peer_that_confirms_nothing_uses_up_only_its_own_limit() {
    let footprint = |source, destination| {
        let message = Some(message("0", source, destination));
        let half = Some(Half { message, at_source: source == "here" }.into());
        Footprint::of(&Admitted { half, ..Admitted::default() }, None).unwrap()
    };
    let unconfirmed = (1..1000).map(|id| message(&id.to_string(), "here", "gone")).collect();
    let table = TransactionTable::restore(Vec::new(), unconfirmed, "events", now());
    let last = [footprint("here", "gone")];
    assert!(table.has_capacity(&[], &last[0]));
    let next = [footprint("here", "gone"), footprint("gone", "here"), footprint("here", "other")];
    assert_eq!(next.map(|next| table.has_capacity(&last, &next)), [false, false, true]);
    assert!(Footprint::of(&Admitted::default(), None).is_none());
}

#[test]
fn party_gets_half_of_what_the_others_leave_until_its_transactions_are_confirmed() {
    // Begins transactions with the API key `key` until one is refused, and returns their ids.
    let fill = |state: &mut State, key: &str| {
        let begin = |number| {
            let id = format!("{key}-{number}");
            let event = event(&id, key);
            let half = Half { message: Some(message(&id, "here", "there")), at_source: true };
            let half = Admitted { half: Some(half.into()), ..admitted(&event) };
            let footprint = Footprint::of(&half, Some(&event)).unwrap();
            let fits = state.transactions.has_capacity(&[], &footprint);
            fits.then(|| accept(state, vec![half])).map(|()| id)
        };
        (0_u32..).map_while(begin).collect::<Vec<_>>()
    };
    let mut state = new_chain();
    let greedy = fill(&mut state, "greedy");
    assert_eq!((greedy.len(), fill(&mut state, "other").len()), (500, 250));
    for (phase, admitted) in [(Phase::Decide(refusal("there", "no")), 0), (Phase::Confirm(()), 375)]
    {
        for id in greedy.clone() {
            apply(
                &mut state,
                Kind::Cross(Step { id, phase: Some(phase.clone()), ..Step::default() }),
            );
        }
        assert_eq!(fill(&mut state, "greedy").len(), admitted);
    }
}
