//! Gives each row its id, and asks the chain what it would do with the row. Nothing is recorded.

use std::time::Duration;

use selvage_client::rest::{self, Block, BulkResult, DryRun, Outcome, Refusal, Status, Wait};
use sha2::{Digest, Sha256};

use super::{
    Import, Summary,
    mark::Mark,
    report::Report,
    sending::{self, ID_CONFLICT},
    similar::Sample,
    staged::Staged,
    tally::Tally,
};
use crate::{
    Error,
    read::{identity::event_id, shown, stored_row},
    tape::{Playback, Tape},
};

/// The most line numbers of known rows that a message lists.
const LINES_SHOWN: usize = 5;

/// The rows that the chain already has or would accept, and their overlap with earlier imports.
pub(super) struct Comparison {
    pub(super) rows: Playback<Staged>,
    pub(super) overlap: Overlap,
    pub(super) mark: Mark,
}

/// How a file overlaps with earlier imports. Rows that have their own `event_id` are not counted.
pub(super) struct Overlap {
    pub(super) rows: u64,
    pub(super) known: u64,
    pub(super) first_lines: Vec<u64>,
    /// The ids of the rows that the chain already has.
    pub(super) claimed: Tally,
    /// A sample of the rows that the chain does not have.
    pub(super) sample: Sample,
}

struct Comparer<'a> {
    import: &'a Import<'a>,
    dry_run: &'a DryRun,
    /// The number of times that each id or digest has occurred in the file so far.
    tally: Tally,
    /// The number of digests to use for each row: three if any row of the file has a legacy digest,
    /// and otherwise one.
    readings: usize,
    /// The most recently fetched block. It is cached because rows usually come in the order of
    /// their events.
    block: Option<Block>,
}

pub(super) async fn run(
    import: &Import<'_>,
    dry_run: &DryRun,
    mut rows: Playback<Staged>,
    has_former_digests: bool,
    report: &Report<'_>,
    summary: &mut Summary,
) -> Result<Comparison, Error> {
    let readings = if has_former_digests { 3 } else { 1 };
    let tally = Tally::new(rows.count * readings as u64)?;
    let mut comparer = Comparer { import, dry_run, tally, readings, block: None };
    let (mut good, claimed, sample) = (Tape::new()?, Tally::new(rows.count)?, Sample::default());
    let mut overlap = Overlap { rows: 0, known: 0, first_lines: Vec::new(), claimed, sample };
    let mut all = Sha256::new_with_prefix([import.chain.server(), import.chain.name()].join("\0"));
    while let Some(batch) = rows.batch()? {
        for (row, fault) in comparer.batch(batch).await? {
            if let Some(cause) = fault {
                summary.bad += 1;
                report.bad(row.line, cause);
                continue;
            }
            summary.known += u64::from(row.is_known);
            overlap.add(&row)?;
            all.update([b"\0", row.id.as_bytes()].concat());
            good.push(&row)?;
        }
        import.tell(rows.progress("comparing"));
    }
    Ok(Comparison { rows: good.rewind()?, overlap, mark: Mark::new(import.marks, &all.finalize()) })
}

impl Comparer<'_> {
    /// Compares a batch of rows with the chain. Returns each row, with the reason why it is bad if
    /// it is.
    async fn batch(
        &mut self,
        mut rows: Vec<Staged>,
    ) -> Result<Vec<(Staged, Option<String>)>, Error> {
        let (mut faults, mut former_ids) = (vec![None; rows.len()], Vec::new());
        for (place, row) in rows.iter_mut().enumerate() {
            if !row.has_own_id {
                let mut ids = self.ids(row)?.into_iter();
                row.id = ids.next().unwrap_or_default();
                former_ids.extend(ids.filter(|id| *id != row.id).map(|id| (place, id)));
            } else if self.tally.count(&[b"own", row.id.as_bytes()])? > 0 {
                faults[place] =
                    Some(format!("an earlier row has the event_id {} too", shown(&row.id)));
            }
        }
        let outcomes = self.import.outcomes(rows.iter().map(|row| &*row.id)).await?;
        for (row, outcome) in rows.iter_mut().zip(&outcomes) {
            row.is_known = outcome.is_some();
        }
        former_ids.dedup();
        former_ids.retain(|(place, _)| !rows[*place].is_known);
        let found = self.import.outcomes(former_ids.iter().map(|(_, id)| &**id)).await?;
        for ((place, id), outcome) in former_ids.into_iter().zip(found) {
            // A row that was rejected under its legacy id is in no block, and may be accepted now.
            if outcome.is_some_and(|it| it.status != Status::Rejected) && !rows[place].is_known {
                (rows[place].id, rows[place].is_known) = (id, true);
            }
        }

        // Try new rows in a dry run. Also try known rows that have their own id, because only the
        // chain can tell whether that id belongs to different content.
        let is_open =
            |at: &usize| faults[*at].is_none() && (rows[*at].has_own_id || !rows[*at].is_known);
        let open: Vec<_> = (0..rows.len()).filter(is_open).collect();
        let tried: Vec<_> = open.iter().map(|at| &rows[*at]).collect();
        let results = sending::submit(self.import, &tried, Some(self.dry_run)).await?;
        for (at, result) in open.into_iter().zip(results) {
            let row = &mut rows[at];
            faults[at] = match result {
                BulkResult::Accepted(Outcome { duplicate: Some(true), .. }) => {
                    row.is_known = true;
                    None
                }
                BulkResult::Accepted(Outcome { status: Status::Rejected, message, .. }) => {
                    Some(row.fate(&format!("a rule would reject it: {message}")))
                }
                BulkResult::Accepted(_) => None,
                BulkResult::Refused(it) => self.refused(row, outcomes[at].as_ref(), &it).await?,
            };
        }
        Ok(rows.into_iter().zip(faults).collect())
    }

    /// Returns the row's id, followed by the ids that release 0.1.0 gave it.
    fn ids(&mut self, row: &Staged) -> Result<Vec<String>, Error> {
        let readings = (0_u8..).zip(row.digests()).take(self.readings);
        readings
            .map(|(reading, digest)| {
                let earlier = self.tally.count(&[&[reading], digest.as_bytes()])?;
                Ok(event_id(digest, earlier, self.import.batch))
            })
            .collect()
    }

    /// Returns why a refused row is bad. Returns `None` if the chain has the same event in another
    /// form: signed, as release 0.1.0 read it, or just sent by a concurrent run.
    async fn refused(
        &mut self,
        row: &mut Staged,
        outcome: Option<&Outcome>,
        refusal: &Refusal,
    ) -> Result<Option<String>, Error> {
        if refusal.status_code != ID_CONFLICT || !refusal.other.contains_key("event_id") {
            return Ok(Some(row.fate(&format!("refused: {refusal}"))));
        }
        row.is_known = match outcome {
            Some(outcome) => self.is_stored(row, outcome).await?,
            None if row.has_own_id => false,
            None => self.import.outcomes([&*row.id]).await?.iter().any(Option::is_some),
        };
        let why = match (row.has_own_id, outcome) {
            _ if row.is_known => return Ok(None),
            (true, Some(_)) => {
                format!("the chain has the event_id {} with other content", shown(&row.id))
            }
            (true, None) => format!("the event_id {} belongs to another party", shown(&row.id)),
            (false, _) => "another party has imported an equal row; give --batch NAME".into(),
        };
        Ok(Some(row.fate(&format!("refused: {why}"))))
    }

    /// Returns whether the stored event with this `outcome` has the same content as `row`. Returns
    /// `false` if the API key may not read blocks.
    async fn is_stored(&mut self, row: &Staged, outcome: &Outcome) -> Result<bool, Error> {
        let (Import { chain, patience, .. }, Some((number, index))) =
            (self.import, outcome.block.zip(outcome.index))
        else {
            return Ok(false);
        };
        if self.block.as_ref().is_none_or(|block| block.index != number) {
            self.block = if_allowed(patience.retry(async || chain.block(number).await).await)?;
        }
        let event = self.block.as_ref().and_then(|block| block.events.get(index as usize));
        let Some(stored) = event.and_then(|it| stored_row(it.get(), chain.name())) else {
            return Ok(false);
        };
        let ([digest, formers @ ..], stored) = (row.digests(), Staged::new(row.line, stored));
        let [stored_digest, stored_former, _] = stored.digests();
        Ok(stored.id == row.id && (stored_digest == digest || formers.contains(&stored_former)))
    }
}

/// Turns a 403 error, which means that the API key lacks the scope for the request, into `None`.
pub(super) fn if_allowed<T>(answer: Result<T, rest::Error>) -> Result<Option<T>, Error> {
    match answer {
        Err(error) if error.status() == Some(403) => Ok(None),
        answer => Ok(Some(answer?)),
    }
}

impl Import<'_> {
    /// Returns the current outcome of each id, or `None` for an id that the chain does not have.
    pub(super) async fn outcomes(
        &self,
        ids: impl IntoIterator<Item = &str>,
    ) -> Result<Vec<Option<Outcome>>, Error> {
        let (ids, mut outcomes) = (Vec::from_iter(ids), Vec::new());
        for ids in ids.chunks(selvage_event::limits::BULK_EVENTS_MAX) {
            let ask =
                async || self.chain.outcomes(ids, Some((Wait::Ordered, Duration::ZERO))).await;
            outcomes.extend(self.patience.retry(ask).await?);
        }
        match outcomes.len() == ids.len() {
            true => Ok(outcomes),
            false => Err(rest::Error::Garbled("an outcome for each id").into()),
        }
    }

    /// Calls `each` with every event of an entity, oldest first. Returns `false` if the API key may
    /// not read them.
    pub(super) async fn trace(
        &self,
        entity: &str,
        mut each: impl FnMut(&str) -> Result<(), Error>,
    ) -> Result<bool, Error> {
        let mut cursor = None;
        loop {
            let ask = async || self.chain.trace(entity, cursor.as_deref()).await;
            let Some(page) = if_allowed(self.patience.retry(ask).await)? else { return Ok(false) };
            page.events.iter().try_for_each(|event| each(event.get()))?;
            cursor = page.next_cursor;
            if cursor.is_none() {
                return Ok(true);
            }
        }
    }
}

impl Overlap {
    fn add(&mut self, row: &Staged) -> Result<(), Error> {
        if row.has_own_id {
            return Ok(());
        }
        self.rows += 1;
        if !row.is_known {
            self.sample.offer(row);
            return Ok(());
        }
        self.known += 1;
        if self.first_lines.len() < LINES_SHOWN {
            self.first_lines.push(row.line);
        }
        self.claimed.count(&[row.id.as_bytes()]).map(drop)
    }
}
