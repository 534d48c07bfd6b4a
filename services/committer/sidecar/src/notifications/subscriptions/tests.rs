//! Each subscribed id gets exactly one outcome, and leaves nothing behind in the table.

use selvage_ledger::BlockNumber;

use super::*;

const SECOND: Duration = Duration::from_secs(1);

fn subscriptions() -> Subscriptions {
    let limits =
        Notification { max_active_tx_ids: 4, max_tx_ids_per_request: 3, ..Notification::default() };
    Subscriptions::new(limits)
}

fn ids(text: &str) -> Vec<String> {
    text.split(' ').map(String::from).collect()
}

fn commit(all: &mut Subscriptions, id: &str) {
    all.resolve(id, Height::new(BlockNumber(1), 0), Status::COMMITTED);
}

/// Returns the ids that have a status in the next response, and the ids that have timed out.
fn outcomes(all: &mut Subscriptions, stream: StreamId) -> Option<[Vec<String>; 2]> {
    let response = all.take_response(stream)?;
    let statuses = response.tx_status_events.into_iter().map(|it| it.r#ref.unwrap().tx_id);
    Some([statuses.collect(), response.timeout_tx_ids])
}

fn assert_nothing_is_left(all: &Subscriptions) {
    assert!(all.requests.is_empty() && all.awaited.is_empty() && all.unchecked.is_empty());
    assert_eq!(all.active(), 0);
}

#[test]
fn status_racing_the_timeout_gives_one_outcome_and_no_empty_message() {
    let (mut all, now) = (subscriptions(), Instant::now());
    let stream = all.open();
    all.subscribe(stream, ids("early early"), Lookup::Needed, Some(SECOND), now);
    all.subscribe(stream, ids("late"), Lookup::Needed, Some(SECOND), now);

    commit(&mut all, "early");
    all.expire(now + SECOND);
    commit(&mut all, "late");
    commit(&mut all, "early");
    assert_eq!(outcomes(&mut all, stream), Some([ids("early"), ids("late")]));
    assert_eq!(outcomes(&mut all, stream), None);
    assert!(all.is_settled(stream));
    assert_nothing_is_left(&all);
}

#[test]
fn each_subscriber_has_its_own_outcome() {
    let (mut all, now) = (subscriptions(), Instant::now());
    let [hasty, patient, gone] = [(); 3].map(|()| all.open());
    for (stream, timeout) in [(hasty, Some(SECOND)), (patient, None), (gone, None)] {
        all.subscribe(stream, ids("a"), Lookup::Needed, timeout, now);
    }
    all.close(gone);
    all.expire(now + SECOND);
    commit(&mut all, "a");
    assert_eq!(all.take_woken().collect::<BTreeSet<_>>(), [hasty, patient].into());
    assert_eq!(outcomes(&mut all, hasty), Some([vec![], ids("a")]));
    assert_eq!(outcomes(&mut all, patient), Some([ids("a"), vec![]]));
    assert_nothing_is_left(&all);
}

#[test]
fn large_request_is_rejected_whole_and_the_global_limit_rejects_the_excess() {
    let (mut all, now) = (subscriptions(), Instant::now());
    let stream = all.open();
    let mut rejected = |text: &str| {
        all.subscribe(stream, ids(text), Lookup::Needed, None, now).map(|it| it.tx_ids)
    };
    let long = "x".repeat(TX_ID_BYTES_MAX + 1);
    assert_eq!(rejected(&long), Some(ids(&long)));
    assert_eq!(rejected("a b c d"), Some(ids("a b c d")));
    assert_eq!(rejected("a b c"), None);
    assert_eq!(rejected("d e d"), Some(ids("e")));
    all.close(stream);
    assert_nothing_is_left(&all);
}

#[test]
fn missing_or_excessive_timeout_becomes_the_longest() {
    for timeout in [None, Some(Duration::ZERO), Some(Duration::MAX)] {
        let (mut all, now) = (subscriptions(), Instant::now());
        let stream = all.open();
        all.subscribe(stream, ids("a"), Lookup::Needed, timeout, now);
        assert_eq!(all.deadline(), Some(now + all.limits.max_timeout.0));
    }
}

#[test]
fn failed_lookup_is_repeated_for_ids_that_are_still_awaited() {
    let mut all = subscriptions();
    let stream = all.open();
    all.subscribe(stream, ids("a b"), Lookup::Needed, None, Instant::now());
    let taken = [all.take_unchecked(1), all.take_unchecked(5)].concat();
    assert_eq!(taken.len(), 2);
    commit(&mut all, "a");
    all.return_unchecked(taken);
    assert_eq!(all.take_unchecked(5), ids("b"));
}

#[test]
fn id_is_looked_up_only_if_one_of_its_requests_needs_that() {
    let (mut all, now) = (subscriptions(), Instant::now());
    let stream = all.open();
    all.subscribe(stream, ids("b"), Lookup::Needed, None, now);
    all.subscribe(stream, ids("a b"), Lookup::Skipped, None, now);
    assert_eq!(all.take_unchecked(5), ids("b"));
    commit(&mut all, "a");
    commit(&mut all, "b");
    assert_eq!(outcomes(&mut all, stream), Some([ids("a b b"), vec![]]));
    assert_nothing_is_left(&all);
}
