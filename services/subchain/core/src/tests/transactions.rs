//! The steps of two-phase commit, at the source and at the destination.

use selvage_proto::selvage::v1::cross::Decision;

use super::*;
use crate::cross::{CrossChainTransaction, decision, is_undecided, roll_back};

const NONCE: [u8; 32] = [7; 32];

fn half(id: &str, at_source: bool) -> Admitted {
    let message = Some(CommitMessage { event: "text".into(), ..message(id, "from", "to") });
    let event = Event { nonce: Some(NONCE), ..event(id, "erp") };
    Admitted { half: Some(Half { message, at_source }.into()), ..admitted(&event) }
}

fn commit() -> Phase {
    Phase::Decide(Decision { commit: true, reason: String::new() })
}

fn step(state: &mut State, phase: Phase) {
    let step = Step { id: "x".into(), phase: Some(phase), ..Step::default() };
    assert!(apply(state, Kind::Cross(step)));
}

/// Returns the state of the only unfinished transaction, as a snapshot keeps it.
fn unfinished(state: &State) -> Option<TransactionState> {
    let restored = State::restore(state.snapshot(), "events", now()).unwrap();
    let (id, CrossChainTransaction { source, destination, tx_state }) =
        restored.transactions.unfinished().next()?;
    assert_eq!([id, source, destination], ["x", "from", "to"]);
    Some(tx_state)
}

#[test]
fn event_is_held_until_the_first_decision_which_only_the_source_must_send() {
    use TransactionState::{InDoubt, Pending, Prepared, RolledBack};
    let refuse = || Phase::Decide(refusal("to", "no"));
    for (at_source, first, second, before, after) in [
        (true, commit(), refuse(), Pending, Some(InDoubt)),
        (true, refuse(), commit(), Pending, Some(RolledBack("to refused: no".into()))),
        (false, commit(), refuse(), Prepared, None),
    ] {
        let outgoing = |state: &State| state.transactions.outgoing("x").map(|it| it.event.clone());
        let mut state = new_chain();
        accept(&mut state, vec![half("x", at_source)]);
        step(&mut state, Phase::Confirm(()));
        assert!(state.unsealed("x").is_some());
        assert!(state.has_nonce(&NONCE) && !state.has_nonce(&[8; 32]));
        assert_eq!((state.backlog.iter().len(), state.transactions.all_held().count()), (0, 1));
        assert_eq!(unfinished(&state), Some(before));
        assert_eq!(outgoing(&state), at_source.then(|| "text".into()));

        [first.clone(), second].into_iter().for_each(|phase| step(&mut state, phase));
        let queued = state.backlog.iter().map(|it| decision(&it.admitted).cloned().unwrap());
        assert_eq!(Vec::from_iter(queued.map(Phase::Decide)), [first]);
        assert_eq!((unfinished(&state), outgoing(&state)), (after, at_source.then(String::new)));
        step(&mut state, Phase::Confirm(()));
        assert_eq!((unfinished(&state), outgoing(&state)), (None, None));
    }
}

#[test]
fn administrators_step_is_recorded_only_if_it_takes_effect() {
    let (mut state, later) = (new_chain(), now() + Duration::from_secs(60));
    accept(&mut state, vec![half("x", true)]);
    let confirm = || Some(Phase::Confirm(()));
    for (phase, id) in [
        (confirm(), "early"),
        (None, "empty"),
        (Some(commit()), "decided"),
        (Some(commit()), "again"),
        (confirm(), "confirmed"),
    ] {
        let record = admitted(&event(id, "admin")).envelope;
        let step = Step { id: "x".into(), phase, record, received_micros: 9 };
        let transition = state.plan(Kind::Cross(step), later).unwrap().unwrap();
        state.commit(transition);
    }
    let queued = state.backlog.iter().map(|it| (&*it.id, it.admitted.received_micros, it.since));
    let expected = [("x", 0, later), ("decided", 9, later), ("confirmed", 9, later)];
    assert_eq!((Vec::from_iter(queued), state.accepted), (expected.into(), 3));
}

#[test]
fn rolling_back_drops_the_text_and_names_the_chain_only_at_the_source() {
    for (at_source, reason) in [(true, "here refused: no"), (false, "no")] {
        let mut admitted = half("x", at_source);
        assert!(is_undecided(&admitted));
        roll_back(&mut admitted, "here", "no".into());
        assert_eq!(decision(&admitted), Some(&Decision { commit: false, reason: reason.into() }));
        assert!(Footprint::of(&admitted, None).is_none());
        assert_eq!(admitted.half.unwrap().message.unwrap().event, "");
    }
}

#[test]
fn transactions_share_16_mib_and_a_partys_own_count_twice() {
    let sized = |bytes: usize, key: &str| {
        let mut admitted = Admitted { envelope: vec![0; bytes].into(), ..half("x", true) };
        admitted.envelope.truncate(2 * bytes - admitted.encoded_len());
        Footprint::of(&admitted, Some(&event("x", key))).unwrap()
    };
    let (table, earlier) =
        (TransactionTable::default(), [sized(3 << 20, "a"), sized(4 << 20, "b")]);
    for (key, free) in [("a", 6 << 20), ("b", 5 << 20), ("c", 9 << 20)] {
        let fits = [free, free + 1].map(|bytes| table.has_capacity(&earlier, &sized(bytes, key)));
        assert_eq!(fits, [true, false], "{key}");
    }
}
