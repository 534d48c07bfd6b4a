//! Gives each row its id, and asks the chain what it would do with the row. Nothing is recorded.
//!
//! Batches are numbered and judged in order. In between, the chain is asked about several at once, so
//! that the server and this process work at the same time.

use futures_util::{StreamExt, stream::FuturesOrdered};
use selvage_client::rest::{Block, BulkResult, DryRun, Outcome, Refusal, Status};
use selvage_event::{json::Json, limits::STORED_DEPTH_MAX};
use sha2::{Digest, Sha256};

use super::{
    counter::DiskCounter,
    erasable::{self, List},
    job::{Import, Summary, if_allowed},
    marker::Marker,
    overlap::Overlap,
    report::Report,
    sending::{self, ID_CONFLICT},
    staged::StagedRow,
};
use crate::{
    error::Error,
    quote::quote,
    read::{
        object::stored_row,
        row_id::{RowContent, event_id},
    },
    spool::{Spool, SpoolReader},
};

/// How many batches the chain is asked about at once.
const BATCHES_IN_FLIGHT: usize = 3;

/// The rows that the chain already has or would accept, and their overlap with earlier imports.
pub(super) struct Comparison {
    pub(super) rows: SpoolReader<StagedRow>,
    pub(super) overlap: Overlap,
    pub(super) marker: Marker,
    /// How many rows the rules can judge only once the rows before them have been sent.
    pub(super) unchecked: u64,
}

/// What the rows of a file need from the later stages of an import.
#[derive(Default)]
pub(super) struct Traits {
    pub(super) has_legacy_digests: bool,
    pub(super) has_conditions: bool,
    /// Whether the verdict on a row can depend on its entity's earlier rows.
    pub(super) is_stateful: bool,
    /// The other lists of erasable details with which rows may have been imported before.
    pub(super) earlier_lists: Vec<List>,
}

/// Gives rows their ids.
struct Numberer<'a> {
    /// The name that the user has given to the file.
    batch: &'a str,
    /// What the API key requires at the start of an id.
    id_prefix: &'a str,
    /// The number of times that each id or digest has occurred in the file so far.
    counter: DiskCounter,
    /// The number of digests to use for each row: three if any row of the file has a legacy digest,
    /// and otherwise one.
    readings: usize,
    earlier_lists: &'a [List],
}

/// A batch of rows that have their ids.
struct Numbered {
    rows: Vec<StagedRow>,
    /// For each row, the reason why it is bad, if it is.
    faults: Vec<Option<String>>,
    other_ids: Vec<OtherId>,
}

/// Another id under which the chain may have a row.
#[derive(PartialEq)]
struct OtherId {
    /// The row's place in its batch.
    place: usize,
    id: String,
    /// Whether the id leaves out values that were erasable in an earlier import.
    is_of_list: bool,
}

/// A batch of rows, with what the chain has said about them.
struct Answered {
    rows: Vec<StagedRow>,
    faults: Vec<Option<String>>,
    outcomes: Vec<Option<Outcome>>,
    /// The place and the result of each row that was tried in a dry run.
    trials: Vec<(usize, BulkResult)>,
}

/// Asks the chain about rows.
#[derive(Clone, Copy)]
struct Asker<'a> {
    import: &'a Import<'a>,
    dry_run: &'a DryRun,
    id_prefix: &'a str,
}

/// Decides which rows are bad.
struct Judge<'a> {
    import: &'a Import<'a>,
    dry_run: &'a DryRun,
    /// The digests of the known rows whose erasable values have been erased.
    erased: DiskCounter,
    /// The most recently fetched block. It is cached because rows usually come in the order of
    /// their events.
    block: Option<Block>,
    /// The entities that have a new row in an earlier batch, if a verdict can depend on that.
    changed: Option<DiskCounter>,
    unchecked: u64,
}

pub(super) async fn run(
    import: &Import<'_>,
    dry_run: &DryRun,
    id_prefix: &str,
    mut rows: SpoolReader<StagedRow>,
    Traits { has_legacy_digests, is_stateful, earlier_lists, .. }: &Traits,
    report: &Report<'_>,
    summary: &mut Summary,
) -> Result<Comparison, Error> {
    let readings = if *has_legacy_digests { 3 } else { 1 };
    let counter = DiskCounter::new(rows.count * (readings + earlier_lists.len()) as u64)?;
    let changed = is_stateful.then(|| DiskCounter::new(rows.count)).transpose()?;
    let mut numberer =
        Numberer { batch: import.batch, id_prefix, counter, readings, earlier_lists };
    let (asker, erased) = (Asker { import, dry_run, id_prefix }, DiskCounter::new(rows.count)?);
    let mut judge = Judge { import, dry_run, erased, block: None, changed, unchecked: 0 };
    let (mut good, known_ids, sample) =
        (Spool::new()?, DiskCounter::new(rows.count)?, Default::default());
    let mut overlap = Overlap { rows: 0, known: 0, first_lines: Vec::new(), known_ids, sample };
    let mut all = Sha256::new_with_prefix([import.chain.server(), import.chain.name()].join("\0"));
    let mut asked = FuturesOrdered::new();
    loop {
        while asked.len() < BATCHES_IN_FLIGHT
            && let Some(batch) = rows.batch()?
        {
            asked.push_back(asker.ask(numberer.number(batch)?));
        }
        let Some(answered) = asked.next().await else { break };
        for (row, fault) in judge.batch(answered?).await? {
            if let Some(cause) = fault {
                summary.bad += 1;
                report.bad(row.line, cause);
                continue;
            }
            summary.known += u64::from(row.is_known);
            overlap.add(&row)?;
            all.update(b"\0");
            all.update(&row.id);
            good.push(&row)?;
        }
        import.notify(rows.progress("comparing"));
    }
    let marker = Marker::new(import.markers, &all.finalize());
    Ok(Comparison { rows: good.rewind()?, overlap, marker, unchecked: judge.unchecked })
}

impl Numberer<'_> {
    /// Gives each row its id, and lists the ids that release 0.1.0, a key without a prefix or another
    /// list of erasable details would have given it.
    fn number(&mut self, mut rows: Vec<StagedRow>) -> Result<Numbered, Error> {
        let (mut faults, mut other_ids) = (vec![None; rows.len()], Vec::new());
        for (place, row) in rows.iter_mut().enumerate() {
            if row.has_own_id {
                if self.counter.count(&[b"own", row.id.as_bytes()])? > 0 {
                    faults[place] =
                        Some(format!("an earlier row has the event_id {} too", quote(&row.id)));
                }
                continue;
            }
            let ids = self.ids(row)?;
            row.id = [self.id_prefix, &ids[0]].concat();
            for (reading, id) in ids.into_iter().enumerate() {
                let is_of_list = reading >= self.readings;
                let prefixed = is_of_list.then(|| [self.id_prefix, &id].concat());
                let others = prefixed.into_iter().chain([id]).filter(|id| *id != row.id);
                other_ids.extend(others.map(|id| OtherId { place, id, is_of_list }));
            }
        }
        other_ids.dedup();
        Ok(Numbered { rows, faults, other_ids })
    }

    /// Returns the row's id without the API key's prefix, followed by the ids that release 0.1.0 and
    /// the earlier lists of erasable details gave it.
    fn ids(&mut self, row: &StagedRow) -> Result<Vec<String>, Error> {
        let earlier = erasable::digests_with(row, self.earlier_lists);
        let digests = row.digests().into_iter().take(self.readings);
        let readings = (0_u32..).zip(digests.chain(earlier.iter().map(String::as_str)));
        readings
            .map(|(reading, digest)| {
                let earlier = self.counter.count(&[&reading.to_be_bytes(), digest.as_bytes()])?;
                Ok(event_id(digest, earlier, self.batch))
            })
            .collect()
    }
}

impl Asker<'_> {
    /// Finds out which rows the chain has, and what it would do with the others.
    async fn ask(
        self,
        Numbered { mut rows, faults, other_ids }: Numbered,
    ) -> Result<Answered, Error> {
        let mut outcomes = self.import.outcomes(rows.iter().map(|row| &*row.id)).await?;
        self.pass_rejections(&mut rows, &mut outcomes).await?;
        for (row, outcome) in rows.iter_mut().zip(&outcomes) {
            row.is_known = outcome.is_some();
        }
        self.find_under(other_ids, &mut rows, &mut outcomes).await?;

        // Try new rows in a dry run. Also try known rows that have their own id, because only the
        // chain can tell whether that id belongs to different content. The same goes for an id that
        // leaves out erasable values.
        // An atomic group is tried whole or not at all.
        let (is_group, has_fault) = (rows[0].is_in_group(), faults.iter().any(Option::is_some));
        let is_open = |at: &usize| match is_group {
            true => !has_fault,
            false => {
                faults[*at].is_none()
                    && (rows[*at].has_own_id || rows[*at].has_erasable || !rows[*at].is_known)
            }
        };
        let open: Vec<_> = (0..rows.len()).filter(is_open).collect();
        let tried: Vec<_> = open.iter().map(|at| &rows[*at]).collect();
        let results = sending::submit(self.import, &tried, Some(self.dry_run)).await?;
        Ok(Answered { rows, faults, outcomes, trials: open.into_iter().zip(results).collect() })
    }

    /// Gives the next id to each row with erasable values whose id has a rejection. The chain keeps
    /// nothing of a rejected value, so it would take the row for a retry even if that was mended.
    async fn pass_rejections(
        &self,
        rows: &mut [StagedRow],
        outcomes: &mut [Option<Outcome>],
    ) -> Result<(), Error> {
        loop {
            let is_rejected =
                |at: &usize| outcomes[*at].as_ref().is_some_and(|it| it.status == Status::Rejected);
            let places =
                (0..rows.len()).filter(|at| rows[*at].has_erasable && !rows[*at].has_own_id);
            let places = Vec::from_iter(places.filter(is_rejected));
            if places.is_empty() {
                return Ok(());
            }
            for &at in &places {
                rows[at].id = id_after_rejection(self.id_prefix, &rows[at].id);
            }
            let ids = Vec::from_iter(places.iter().map(|at| &*rows[*at].id));
            for (at, outcome) in places.iter().zip(self.import.outcomes(ids).await?) {
                outcomes[*at] = outcome;
            }
        }
    }

    /// Gives each new row the first of its `others` that the chain has, if there is one.
    async fn find_under(
        &self,
        mut others: Vec<OtherId>,
        rows: &mut [StagedRow],
        outcomes: &mut [Option<Outcome>],
    ) -> Result<(), Error> {
        while !others.is_empty() {
            others.retain(|other| !rows[other.place].is_known);
            let found = self.import.outcomes(others.iter().map(|other| &*other.id)).await?;
            for (other, outcome) in std::mem::take(&mut others).into_iter().zip(found) {
                let row = &mut rows[other.place];
                let Some(outcome) = outcome.filter(|_| !row.is_known) else { continue };
                // A row that was rejected under another id is in no block, and may be accepted now.
                if outcome.status != Status::Rejected {
                    (row.id, row.is_known) = (other.id, true);
                    row.has_erasable |= other.is_of_list;
                    outcomes[other.place] = row.has_erasable.then_some(outcome);
                } else if other.is_of_list {
                    let prefix =
                        if other.id.starts_with(self.id_prefix) { self.id_prefix } else { "" };
                    others.push(OtherId { id: id_after_rejection(prefix, &other.id), ..other });
                }
            }
        }
        Ok(())
    }
}

/// Returns the id of a row with erasable values whose `id` has a rejection.
fn id_after_rejection(id_prefix: &str, id: &str) -> String {
    [id_prefix, &event_id(id, 0, "")].concat()
}

impl Judge<'_> {
    /// Returns each row of a batch, with the reason why it is bad if it is.
    async fn batch(
        &mut self,
        Answered { mut rows, mut faults, outcomes, trials }: Answered,
    ) -> Result<Vec<(StagedRow, Option<String>)>, Error> {
        let (is_group, is_unchecked) = (rows[0].is_in_group(), self.follow_unseen_rows(&rows)?);
        for (at, result) in trials {
            let row = &mut rows[at];
            faults[at] = match result {
                BulkResult::Accepted(Outcome { duplicate: Some(true), .. }) => {
                    row.is_known = true;
                    None
                }
                BulkResult::Accepted(_) if is_unchecked[at] => {
                    self.unchecked += 1;
                    None
                }
                BulkResult::Accepted(Outcome { status: Status::Rejected, message, .. }) => {
                    Some(row.describe(&format!("a rule would reject it: {message}")))
                }
                BulkResult::Accepted(_) => None,
                BulkResult::Refused(it) => self.refused(row, outcomes[at].as_ref(), &it).await?,
            };
        }
        self.refuse_ambiguous(&rows, &mut faults).await?;
        let is_bad = faults.iter().any(Option::is_some);
        if is_group && (is_bad || rows.iter().any(|it| it.is_known)) {
            // The group will not be sent, so none of its rows may be sent alone either.
            for (row, fault) in rows.iter_mut().zip(&mut faults) {
                // A row that is on the chain as part of a different group may never have committed.
                (row.group_size, row.is_known) = (1, row.is_known && !is_bad);
                if !row.is_known && fault.is_none() {
                    *fault = Some(row.describe("another row of its atomic group is bad"));
                }
            }
        }
        if let Some(changed) = &mut self.changed {
            for (row, _) in
                rows.iter().zip(&faults).filter(|(row, it)| !row.is_known && it.is_none())
            {
                changed.count(&[row.names().entity_id.as_bytes()])?;
            }
        }
        Ok(rows.into_iter().zip(faults).collect())
    }

    /// Finds fault with each new row that differs from an erased one only in its erasable values. Such
    /// rows get their ids by position, so it may be the erased row, and a new one may have taken its id.
    async fn refuse_ambiguous(
        &mut self,
        rows: &[StagedRow],
        faults: &mut [Option<String>],
    ) -> Result<(), Error> {
        let is_numbered =
            |row: &StagedRow| row.has_erasable && !row.has_own_id && !row.is_in_group();
        let known = rows.iter().filter(|row| row.is_known && is_numbered(row));
        let probes = Vec::from_iter(known.filter_map(erasable::with_other_values));
        let results =
            sending::submit(self.import, &Vec::from_iter(&probes), Some(self.dry_run)).await?;
        for (row, _) in probes.iter().zip(results).filter(|it| erasable::is_duplicate(&it.1)) {
            self.erased.count(&[row.digest.as_bytes()])?;
        }
        for (row, fault) in rows.iter().zip(faults).filter(|it| !it.0.is_known && is_numbered(it.0))
        {
            if self.erased.get(&[row.digest.as_bytes()])? > 0 {
                let why = "it cannot be told from a row whose values were erased; put the new rows in \
                           a file of their own, and give --batch NAME";
                fault.get_or_insert_with(|| row.describe(why));
            }
        }
        Ok(())
    }

    /// Returns for each of a batch's rows whether its verdict may depend on a new row of an earlier
    /// batch, which the dry run did not see. An atomic group has one verdict.
    fn follow_unseen_rows(&self, rows: &[StagedRow]) -> Result<Vec<bool>, Error> {
        let follows = |row: &StagedRow| match &self.changed {
            Some(changed) if row.is_correction || self.dry_run.rules_read_entity() => {
                Ok(changed.get(&[row.names().entity_id.as_bytes()])? > 0)
            }
            _ => Ok(false),
        };
        let each = rows.iter().map(follows).collect::<Result<Vec<_>, Error>>()?;
        Ok(if rows[0].is_in_group() { vec![each.contains(&true); rows.len()] } else { each })
    }

    /// Returns why a refused row is bad. Returns `None` if the chain has the same event in another
    /// form: signed, as release 0.1.0 read it, or just sent by a concurrent run.
    async fn refused(
        &mut self,
        row: &mut StagedRow,
        outcome: Option<&Outcome>,
        refusal: &Refusal,
    ) -> Result<Option<String>, Error> {
        if refusal.status_code != ID_CONFLICT || !refusal.other.contains_key("event_id") {
            return Ok(Some(row.describe(&format!("refused: {refusal}"))));
        }
        row.is_known = match outcome {
            Some(outcome) => self.is_stored(row, outcome).await?,
            None if row.has_own_id => false,
            None => self.import.outcomes([&*row.id]).await?.iter().any(Option::is_some),
        };
        let why = match (row.has_own_id, outcome) {
            _ if row.is_known => return Ok(None),
            (true, None) if row.is_in_group() => "an event_id of its atomic group is taken".into(),
            (false, None) if row.is_in_group() => {
                "a row of its atomic group was imported before; give --batch NAME".into()
            }
            (false, Some(_)) if row.has_erasable => {
                "an earlier row differs only in its erasable values; give --batch NAME".into()
            }
            (true, Some(_)) => {
                format!("the chain has the event_id {} with other content", quote(&row.id))
            }
            (true, None) => format!("the event_id {} belongs to another party", quote(&row.id)),
            (false, _) => "another party has imported an equal row; give --batch NAME".into(),
        };
        Ok(Some(row.describe(&format!("refused: {why}"))))
    }

    /// Returns whether the stored event with this `outcome` has the same content as `row`. Returns
    /// `false` if the API key may not read blocks.
    async fn is_stored(&mut self, row: &StagedRow, outcome: &Outcome) -> Result<bool, Error> {
        let (Import { chain, policy, .. }, Some((number, index))) =
            (self.import, outcome.block.zip(outcome.index))
        else {
            return Ok(false);
        };
        if self.block.as_ref().is_none_or(|block| block.index != number) {
            self.block = if_allowed(policy.retry(async || chain.block(number).await).await)?;
        }
        // A block lists each event of an atomic group, so the event may come after its entry's
        // index. The id is the first field of a stored event.
        let start = format!(r#"{{"event_id":{},"#, serde_json::Value::from(&*row.id));
        let mut events = self.block.iter().flat_map(|block| &block.events).skip(index as usize);
        let event = events.find(|event| event.get().starts_with(&start));
        let Some(stored) = event.and_then(|it| stored_row(it.get(), chain.name())) else {
            return Ok(false);
        };
        if row.has_erasable {
            return Ok(event
                .is_some_and(|event| has_same_values(&row.event(), &stored.request, event.get())));
        }
        let ([digest, legacies @ ..], stored) = (row.digests(), StagedRow::new(row.line, stored));
        let [stored_digest, stored_legacy, _] = stored.digests();
        Ok(stored.id == row.id && (stored_digest == digest || legacies.contains(&stored_legacy)))
    }
}

/// Returns whether two requests have the same content, apart from the details that are erased in the
/// stored `event`.
fn has_same_values(ours: &str, theirs: &str, event: &str) -> bool {
    let parse = |text| Json::parse(text, STORED_DEPTH_MAX).ok();
    let erased = match parse(event).as_ref().and_then(|event| event.get("erased")) {
        Some(Json::Object(members)) => members.iter().map(|(name, _)| name.to_string()).collect(),
        _ => Vec::new(),
    };
    let digest = |text| Some(RowContent::digest_without(&parse(text)?, &erased));
    digest(ours).is_some_and(|ours| Some(ours) == digest(theirs))
}
