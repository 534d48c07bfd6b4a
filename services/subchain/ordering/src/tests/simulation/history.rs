//! Recording every answer that clients got, and checking those answers against the final chain.

use std::collections::{BTreeMap, HashMap};

use bytes::Bytes;
use parking_lot::Mutex;
use rand::{rngs::Xoshiro256PlusPlus as Rng, seq::IndexedRandom};
use selvage_core::{Head, id_of, member_ids, rejection::redact};
use selvage_event::Content;
use selvage_ledger::{BlockNumber, Height, TxId, block};
use selvage_proto::common::Block;

use crate::{Admission, Chain, Lookup, Verdict, stamp, tests::eras::first_invalid};

/// A guarantee that the service has violated.
#[derive(Debug)]
#[expect(dead_code, reason = "a failure prints the fields")]
pub(super) enum Violation {
    /// An acknowledged event is missing, or differs from what was sent.
    Lost(String),
    /// An id has two verdicts, or was accepted twice.
    Doubled(String),
    /// An event is stored although it was refused, or is in a block although it breaks a rule.
    Unwanted(String),
    /// The events of one request are out of order.
    Reordered(Vec<String>),
    /// An event's verdict has changed.
    Revised(String),
    /// Two different blocks have this number, or the block's hash or time does not follow from the
    /// previous block.
    Forked(u64),
    /// A Committer would refuse this block, or would fail one of its entries for its endorsement.
    Invalid(u64),
    /// A cross-chain transaction is on only one chain, or its outcome differs from what a client
    /// was told.
    Split(String),
    /// An erased value is shown, or is in a file of a replica that has confirmed its erasure.
    Unerased(String),
    /// The faults have ended, and the chain does not recover.
    Stuck(String),
    Panicked(String),
}

#[derive(Default)]
pub(super) struct History(Mutex<Record>);

#[derive(Default)]
struct Record {
    /// Each submitted envelope and its answer, by id. An atomic group is listed under its own id
    /// and under each of its events' ids, so the checks of each id show that it stays whole.
    answers: BTreeMap<String, Vec<(Bytes, Admission)>>,
    /// The ids that were sent, whether or not they were answered.
    sent: Vec<String>,
    /// The atomic groups that were sent.
    groups: Vec<Bytes>,
    /// The ids that each request got accepted, in order.
    requests: Vec<Vec<String>>,
    verdicts: Vec<(String, Lookup)>,
    blocks: Vec<Block>,
    /// The ids that a replica reported as unknown after they had been acknowledged.
    denied: Vec<String>,
}

fn acknowledges(admission: Admission) -> bool {
    matches!(admission, Admission::Accepted | Admission::Duplicate)
}

/// Returns whether `stored` is `sent`, its redacted form, or its events with a newer endorsement.
fn is_same(stored: &Bytes, sent: &Bytes) -> bool {
    let events = |entry| Content::read(entry, "events").events().to_vec();
    stored == sent
        || *stored == redact(sent, "events")
        || (!events(sent).is_empty() && events(stored) == events(sent))
}

impl History {
    /// Picks an id that was sent. Half the time it is a recent one, whose request may still be in
    /// progress.
    pub(super) fn any_id(&self, rng: &mut Rng) -> Option<String> {
        let sent = &self.0.lock().sent;
        let from = *[0, sent.len().saturating_sub(8)].choose(rng)?;
        sent[from..].choose(rng).cloned()
    }

    /// Picks one of the latest atomic groups that were sent.
    pub(super) fn any_group(&self, rng: &mut Rng) -> Option<Bytes> {
        let groups = &self.0.lock().groups;
        groups[groups.len().saturating_sub(4)..].choose(rng).cloned()
    }

    /// Submits events and records the answers. Returns whether all were acknowledged.
    pub(super) async fn submit(&self, chain: &Chain, events: Vec<(String, Bytes)>) -> bool {
        for (id, envelope) in &events {
            let (mut record, members) = (self.0.lock(), member_ids(envelope));
            if members.is_empty() {
                record.sent.push(id.clone());
            } else {
                record.sent.extend(members);
                record.groups.push(envelope.clone());
            }
        }
        let submissions = events.iter().map(|(_, envelope)| envelope.clone().into()).collect();
        let admissions = chain.submit_all(submissions).await;
        let (mut record, mut accepted) = (self.0.lock(), Vec::new());
        for ((id, envelope), &admission) in events.into_iter().zip(&admissions) {
            accepted.extend((admission == Admission::Accepted).then(|| id.clone()));
            for id in member_ids(&envelope).into_iter().chain([id]) {
                record.answers.entry(id).or_default().push((envelope.clone(), admission));
            }
        }
        record.requests.push(accepted);
        admissions.into_iter().all(acknowledges)
    }

    pub(super) async fn find(&self, chain: &Chain, id: &str) {
        let answers = self.0.lock().answers.get(id).cloned().unwrap_or_default();
        match chain.find(TxId(id)).await {
            Ok(None) if answers.iter().any(|answer| acknowledges(answer.1)) => {
                self.0.lock().denied.push(id.into());
            }
            Ok(Some(found)) => self.0.lock().verdicts.push((id.into(), found)),
            Ok(None) | Err(_) => {}
        }
    }

    pub(super) async fn read_newest_block(&self, chain: &Chain) {
        let newest = chain.block(BlockNumber(chain.stats().height.saturating_sub(1))).await;
        self.0.lock().blocks.extend(newest.ok().flatten());
    }

    /// Looks up every id. Returns `None` if the replica cannot answer for one of them now.
    pub(super) async fn read_all(&self, chain: &Chain) -> Option<()> {
        let ids = self.0.lock().answers.keys().cloned().collect();
        chain.verdicts(ids, std::time::Duration::ZERO).await.ok().map(drop)
    }

    /// Returns a label for each answer that was given, for the statistics.
    pub(super) fn tally(&self) -> Vec<String> {
        let answers = &self.0.lock().answers;
        let kind = |sent| if member_ids(sent).is_empty() { "answer" } else { "answer to a group" };
        answers.values().flatten().map(|(sent, it)| format!("{} {it:?}", kind(sent))).collect()
    }

    /// Checks a replica that has nothing unsealed. Its blocks are added to the history, so the next
    /// replica must have the same ones.
    pub(super) async fn check(&self, chain: &Chain) -> Result<(), Violation> {
        let stuck = |error: crate::Unavailable| Violation::Stuck(error.to_string());
        let (mut blocks, mut found) = (Vec::new(), HashMap::new());
        for number in 0..chain.stats().height {
            blocks.extend(chain.block(BlockNumber(number)).await.map_err(stuck)?);
        }
        let ledger = chain.replica().map_err(stuck)?.ledger.clone();
        for id in self.0.lock().answers.keys() {
            let stored =
                ledger.records(TxId(id)).map_err(|error| Violation::Stuck(error.to_string()))?;
            if stored.len() > 1 {
                return Err(Violation::Doubled(id.clone()));
            }
            found.extend(stored.into_iter().map(|stored| (id.clone(), stored)));
        }
        let mut record = self.0.lock();
        record.check_events(&found, &places(&blocks)?)?;
        record.check_blocks(&blocks)?;
        first_invalid(&blocks).map_or(Ok(()), |number| Err(Violation::Invalid(number)))?;
        record.verdicts.extend(found);
        record.blocks.extend(blocks);
        Ok(())
    }
}

impl Record {
    fn check_events(
        &self,
        found: &HashMap<String, Lookup>,
        places: &HashMap<String, Height>,
    ) -> Result<(), Violation> {
        for (id, answers) in &self.answers {
            let stored = found.get(id).map(|found| &found.envelope);
            let is_stored = |sent| stored.is_some_and(|stored| is_same(stored, sent));
            let mut acknowledged = answers.iter().filter(|answer| acknowledges(answer.1));
            if acknowledged.any(|(sent, _)| !is_stored(sent)) || self.denied.contains(id) {
                return Err(Violation::Lost(id.clone()));
            }
            if answers.iter().filter(|answer| answer.1 == Admission::Accepted).count() > 1 {
                return Err(Violation::Doubled(id.clone()));
            }
            let explains = |(sent, admission): &(Bytes, Admission)| {
                stored.is_some_and(|stored| is_same(stored, sent))
                    && (acknowledges(*admission) || *admission == Admission::Unknown)
            };
            let members = stored.map(member_ids).unwrap_or_default();
            let is_bad = members.iter().chain([id]).any(|id| id.starts_with("bad"));
            let fits = match (found.get(id).map(|found| &found.verdict), places.get(&**id)) {
                (None, None) => true,
                (Some(Verdict::Rejected(_)), None) => is_bad,
                (Some(Verdict::Ordered(at)), Some(place)) => at == place && !is_bad,
                (Some(Verdict::Pending), _) => return Err(Violation::Stuck(id.clone())),
                _ => return Err(Violation::Doubled(id.clone())),
            };
            if !fits || (stored.is_some() && !answers.iter().any(explains)) {
                return Err(Violation::Unwanted(format!("{id}: {answers:?}")));
            }
        }
        for (id, seen) in &self.verdicts {
            let holds = |now: &Lookup| {
                [&now.verdict, &Verdict::Pending].contains(&&seen.verdict)
                    && is_same(&now.envelope, &seen.envelope)
            };
            if !found.get(id).is_some_and(holds) {
                return Err(Violation::Revised(id.clone()));
            }
        }
        let in_order =
            |ids: &&Vec<String>| ids.iter().filter_map(|id| places.get(&**id)).is_sorted();
        let reordered = self.requests.iter().find(|ids| !in_order(ids));
        reordered.map_or(Ok(()), |ids| Err(Violation::Reordered(ids.clone())))
    }

    fn check_blocks(&self, blocks: &[Block]) -> Result<(), Violation> {
        let header = |block: &Block| block.header.clone().unwrap_or_default();
        let time = |block| stamp(block).map(|stamp| stamp.time_micros);
        let unlinked = blocks.array_windows().find_map(|[before, block]| {
            let follows = header(block).previous_hash == Head::of(before).hash[..];
            let correction =
                selvage_ledger::stamp::correction_id(BlockNumber(header(block).number));
            let sets_back = block::entries(block).last().is_some_and(|it| id_of(it) == correction);
            (!follows || (time(block) < time(before)) != sets_back).then_some(block)
        });
        let changed =
            self.blocks.iter().find(|it| blocks.get(header(it).number as usize) != Some(it));
        unlinked.or(changed).map_or(Ok(()), |block| Err(Violation::Forked(header(block).number)))
    }
}

/// Returns the height of each id in `blocks`.
fn places(blocks: &[Block]) -> Result<HashMap<String, Height>, Violation> {
    let mut places = HashMap::new();
    for (number, block) in (0..).zip(blocks) {
        for (index, entry) in (0..).zip(block::entries(block)) {
            for id in member_ids(entry).into_iter().chain([id_of(entry).into()]) {
                if places.insert(id.clone(), Height::new(BlockNumber(number), index)).is_some() {
                    return Err(Violation::Doubled(id));
                }
            }
        }
    }
    Ok(places)
}
