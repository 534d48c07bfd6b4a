//! Recording what clients were told about their writes, and checking that against the final chain.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use parking_lot::Mutex;
use rand::seq::IndexedRandom;
use selvage_core::{id_of, member_ids, rejection::redact};
use selvage_event::Content;
use selvage_ledger::{BlockNumber, Height, TxId, block};
use selvage_proto::common::Block;

use super::{
    calls::{Span, timed},
    entities::is_modelled,
    report::{count, fail},
    violation::Violation,
};
use crate::{Admission, Chain, Lookup, Verdict};

#[derive(Default)]
pub(super) struct History(Mutex<Record>);

#[derive(Default)]
struct Record {
    /// The answers to each id. An atomic group is listed under its own id and under each of its
    /// events' ids, so the checks of each id show that it stays whole.
    answers: BTreeMap<String, Vec<Answer>>,
    /// The ids of the events that were sent, whether or not they were answered.
    ids: Vec<String>,
    /// The envelopes of those events.
    envelopes: Vec<Bytes>,
    /// The ids that each request got accepted, in order.
    requests: Vec<Vec<String>>,
    verdicts: Vec<(String, Lookup)>,
}

#[derive(Clone, Debug)]
struct Answer {
    envelope: Bytes,
    admission: Admission,
    span: Span,
}

/// What one replica holds after the faults.
pub(super) struct Stored {
    pub(super) blocks: Vec<Block>,
    /// The record of each id that was sent, if it has one.
    pub(super) records: HashMap<String, Lookup>,
}

impl Answer {
    fn acknowledges(&self) -> bool {
        matches!(self.admission, Admission::Accepted | Admission::Duplicate)
    }
}

/// Returns whether `stored` is `sent`, its redacted form, or its events with a newer endorsement.
fn is_same(stored: &Bytes, sent: &Bytes) -> bool {
    let events = |entry| Content::read(entry, "events").events().to_vec();
    stored == sent
        || *stored == redact(sent, "events")
        || (!events(sent).is_empty() && events(stored) == events(sent))
}

/// Returns the id of `entry`, after those of its events if it is an atomic group.
fn all_ids(entry: &Bytes) -> impl Iterator<Item = String> {
    member_ids(entry).into_iter().chain([id_of(entry).into()])
}

/// Picks one of `all`. Half the time it is a recent one, whose request may still be in progress.
fn pick<T: Clone>(all: &[T]) -> Option<T> {
    let from = if rand::random() { 0 } else { all.len().saturating_sub(6) };
    all[from..].choose(&mut rand::rng()).cloned()
}

impl History {
    pub(super) fn any_id(&self) -> Option<String> {
        pick(&self.0.lock().ids)
    }

    pub(super) fn any_envelope(&self) -> Option<Bytes> {
        pick(&self.0.lock().envelopes)
    }

    /// Submits envelopes and records the answers. Returns whether all were acknowledged.
    pub(super) async fn submit(&self, chain: &Chain, envelopes: Vec<Bytes>) -> bool {
        for envelope in &envelopes {
            let mut record = self.0.lock();
            record.ids.extend(Content::read(envelope, "events").into_events().map(|it| it.id));
            record.envelopes.push(envelope.clone());
        }
        let ids = Vec::from_iter(envelopes.iter().map(|it| id_of(it)));
        let submit = chain.submit_all(envelopes.iter().cloned().map(Into::into).collect());
        let (span, admissions) = timed(chain, ("submit", ids), submit).await;
        let (mut record, mut accepted, mut is_acknowledged) = (self.0.lock(), Vec::new(), true);
        for (envelope, admission) in envelopes.into_iter().zip(admissions) {
            let kind =
                if member_ids(&envelope).is_empty() { "an event" } else { "an atomic group" };
            count(format_args!("answer to {kind}: {admission:?}"));
            accepted.extend((admission == Admission::Accepted).then(|| id_of(&envelope).into()));
            let answer = Answer { envelope, admission, span };
            is_acknowledged &= answer.acknowledges();
            for id in all_ids(&answer.envelope) {
                record.answers.entry(id).or_default().push(answer.clone());
            }
        }
        record.requests.push(accepted);
        is_acknowledged
    }

    /// Looks `id` up, which must find it if it has been acknowledged.
    pub(super) async fn find(&self, chain: &Chain, id: &str) {
        let (span, found) = timed(chain, ("find", id), chain.find(TxId(id))).await;
        let Ok(found) = found else { return };
        if self.span(id).is_some_and(|written| written.precedes(span)) {
            count("read after an acknowledged write");
            if found.is_none() {
                fail(Violation::Stale(format!("{id} was acknowledged, and is not found")));
            }
        }
        self.0.lock().verdicts.extend(found.map(|found| (id.into(), found)));
    }

    /// Returns the span in which `id` got its place in the order, if it has one: from its first
    /// submission to its first acknowledgement.
    pub(super) fn span(&self, id: &str) -> Option<Span> {
        self.0.lock().span(id)
    }

    /// Reads a replica's blocks and records. Returns `None` if it cannot answer now, or has events
    /// that are not sealed.
    pub(super) async fn read_back(&self, chain: &Chain) -> Option<Stored> {
        let ids = Vec::from_iter(self.0.lock().answers.keys().cloned());
        let (mut blocks, height) = (Vec::new(), chain.height().await.ok()?);
        let ledger = chain.replica().ok().filter(|_| chain.stats().unsealed == 0)?.ledger.clone();
        for number in 0..height {
            blocks.push(chain.block(BlockNumber(number)).await.ok()??);
        }
        let all = ledger.read(move |ledger| {
            ids.into_iter().map(|id| Ok((ledger.records(TxId(&id))?, id))).collect()
        });
        let all: Vec<(Vec<Lookup>, String)> = all.await.ok()?;
        (chain.stats().height == height && chain.stats().unsealed == 0).then_some(())?;
        let mut records = HashMap::new();
        for (mut found, id) in all {
            if found.len() > 1 {
                fail(Violation::Doubled(id));
            }
            records.extend(found.pop().map(|found| (id, found)));
        }
        Some(Stored { blocks, records })
    }

    /// Checks one replica. Its verdicts are added to the history, so the next must have the same.
    pub(super) fn check(&self, stored: &Stored) -> Result<(), Violation> {
        let (mut record, places) = (self.0.lock(), places(&stored.blocks)?);
        record.check_answers(&stored.records, &places)?;
        record.check_verdicts(&stored.records)?;
        record.check_order(&places)?;
        record.verdicts.extend(stored.records.clone());
        Ok(())
    }
}

impl Record {
    fn span(&self, id: &str) -> Option<Span> {
        let answers = self.answers.get(id)?;
        let end = answers.iter().filter(|it| it.acknowledges()).map(|it| it.span.end).min();
        let start = answers.iter().map(|it| it.span.start).min()?;
        Some(Span { start, end: end.unwrap_or(u64::MAX) })
    }

    fn check_answers(
        &self,
        records: &HashMap<String, Lookup>,
        places: &HashMap<String, Height>,
    ) -> Result<(), Violation> {
        for (id, answers) in &self.answers {
            let stored = records.get(id).map(|found| &found.envelope);
            let is_stored = |sent: &Answer| stored.is_some_and(|it| is_same(it, &sent.envelope));
            if answers.iter().any(|answer| answer.acknowledges() && !is_stored(answer)) {
                return Err(Violation::Lost(id.clone()));
            }
            let with = |admission| answers.iter().filter(move |it| it.admission == admission);
            if with(Admission::Accepted).count() > 1 {
                return Err(Violation::Doubled(id.clone()));
            }
            let has_rival = |sent: &Bytes| {
                all_ids(sent)
                    .any(|id| records.get(&id).is_some_and(|it| !is_same(&it.envelope, sent)))
            };
            if !with(Admission::IdConflict).all(|answer| has_rival(&answer.envelope)) {
                return Err(Violation::FalseConflict(id.clone()));
            }
            let explains = |answer: &Answer| {
                (answer.acknowledges() || answer.admission == Admission::Unknown)
                    && is_stored(answer)
            };
            let ids = Vec::from_iter(stored.into_iter().flat_map(all_ids));
            let is_bad = ids.iter().any(|id| id.starts_with("bad"));
            let fits = match (records.get(id).map(|found| &found.verdict), places.get(&**id)) {
                (None, None) => true,
                (Some(Verdict::Rejected(_)), None) => is_bad || is_modelled(&ids[0]),
                (Some(Verdict::Ordered(at)), Some(place)) => at == place && !is_bad,
                _ => return Err(Violation::Doubled(id.clone())),
            };
            if !fits || (stored.is_some() && !answers.iter().any(explains)) {
                let admissions = Vec::from_iter(answers.iter().map(|it| (it.admission, it.span)));
                let verdict = &records[id].verdict;
                return Err(Violation::Unwanted(format!("{id} is {verdict:?}: {admissions:?}")));
            }
        }
        Ok(())
    }

    fn check_verdicts(&self, records: &HashMap<String, Lookup>) -> Result<(), Violation> {
        for (id, seen) in &self.verdicts {
            // Each replica redacts the rejections of format level 1 in its own time.
            let holds = |now: &Lookup| {
                [&now.verdict, &Verdict::Pending].contains(&&seen.verdict)
                    && (is_same(&now.envelope, &seen.envelope)
                        || is_same(&seen.envelope, &now.envelope))
            };
            if !records.get(id).is_some_and(holds) {
                return Err(Violation::Revised(id.clone()));
            }
        }
        Ok(())
    }

    fn check_order(&self, places: &HashMap<String, Height>) -> Result<(), Violation> {
        let in_order =
            |ids: &&Vec<String>| ids.iter().filter_map(|id| places.get(&**id)).is_sorted();
        if let Some(ids) = self.requests.iter().find(|ids| !in_order(ids)) {
            return Err(Violation::Reordered(ids.clone()));
        }
        let ordered = places.iter().filter_map(|(id, place)| Some((place, (id, self.span(id)?))));
        let mut last_sent: Option<(&String, Span)> = None;
        for (id, span) in BTreeMap::from_iter(ordered).into_values() {
            if let Some((other, _)) = last_sent.filter(|(_, other)| span.precedes(*other)) {
                return Err(Violation::Reordered(vec![id.clone(), other.clone()]));
            }
            last_sent =
                last_sent.filter(|(_, other)| other.start > span.start).or(Some((id, span)));
        }
        Ok(())
    }
}

/// Returns the height of each id in `blocks`.
fn places(blocks: &[Block]) -> Result<HashMap<String, Height>, Violation> {
    let mut places = HashMap::new();
    for (height, entry) in entries(blocks) {
        if let Some(id) = all_ids(entry).find(|id| places.insert(id.clone(), height).is_some()) {
            return Err(Violation::Doubled(id));
        }
    }
    Ok(places)
}

/// Iterates over the entries of `blocks`, with their heights.
pub(super) fn entries(blocks: &[Block]) -> impl Iterator<Item = (Height, &Bytes)> {
    blocks.iter().flat_map(|block| {
        let at = |index| Height::new(block::number(block), index);
        (0..).map(at).zip(block::entries(block))
    })
}
