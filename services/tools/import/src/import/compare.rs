//! Gives each row its id, and asks the chain what it would do with the row. Nothing is recorded.

use selvage_client::rest::{Block, BulkResult, DryRun, Outcome, Refusal, Status};
use selvage_event::{json::Json, limits::DEPTH_MAX};
use sha2::{Digest, Sha256};

use super::{
    counter::DiskCounter,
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

/// The rows that the chain already has or would accept, and their overlap with earlier imports.
pub(super) struct Comparison {
    pub(super) rows: SpoolReader<StagedRow>,
    pub(super) overlap: Overlap,
    pub(super) marker: Marker,
    /// How many rows the rules can judge only once the rows before them have been sent.
    pub(super) unchecked: u64,
}

/// What the rows of a file need from the later stages of an import.
#[derive(Clone, Copy, Default)]
pub(super) struct Traits {
    pub(super) has_legacy_digests: bool,
    pub(super) has_conditions: bool,
    /// Whether the verdict on a row can depend on its entity's earlier rows.
    pub(super) is_stateful: bool,
}

struct Comparer<'a> {
    import: &'a Import<'a>,
    dry_run: &'a DryRun,
    /// What the API key requires at the start of an id.
    id_prefix: &'a str,
    /// The number of times that each id or digest has occurred in the file so far.
    counter: DiskCounter,
    /// The number of digests to use for each row: three if any row of the file has a legacy digest,
    /// and otherwise one.
    readings: usize,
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
    Traits { has_legacy_digests, is_stateful, .. }: Traits,
    report: &Report<'_>,
    summary: &mut Summary,
) -> Result<Comparison, Error> {
    let readings = if has_legacy_digests { 3 } else { 1 };
    let counter = DiskCounter::new(rows.count * readings as u64)?;
    let changed = is_stateful.then(|| DiskCounter::new(rows.count)).transpose()?;
    let mut comparer = Comparer {
        import,
        dry_run,
        id_prefix,
        counter,
        readings,
        block: None,
        changed,
        unchecked: 0,
    };
    let (mut good, known_ids, sample) =
        (Spool::new()?, DiskCounter::new(rows.count)?, Default::default());
    let mut overlap = Overlap { rows: 0, known: 0, first_lines: Vec::new(), known_ids, sample };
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
        import.notify(rows.progress("comparing"));
    }
    let marker = Marker::new(import.markers, &all.finalize());
    Ok(Comparison { rows: good.rewind()?, overlap, marker, unchecked: comparer.unchecked })
}

impl Comparer<'_> {
    /// Compares a batch of rows with the chain. Returns each row, with the reason why it is bad if
    /// it is.
    async fn batch(
        &mut self,
        mut rows: Vec<StagedRow>,
    ) -> Result<Vec<(StagedRow, Option<String>)>, Error> {
        let (mut faults, mut legacy_ids) = (vec![None; rows.len()], Vec::new());
        for (place, row) in rows.iter_mut().enumerate() {
            if !row.has_own_id {
                // The row may have been imported before its sender's key had a prefix.
                let ids = self.ids(row)?;
                row.id = format!("{}{}", self.id_prefix, ids[0]);
                legacy_ids.extend(ids.into_iter().filter(|id| *id != row.id).map(|id| (place, id)));
            } else if self.counter.count(&[b"own", row.id.as_bytes()])? > 0 {
                faults[place] =
                    Some(format!("an earlier row has the event_id {} too", quote(&row.id)));
            }
        }
        let outcomes = self.import.outcomes(rows.iter().map(|row| &*row.id)).await?;
        for (row, outcome) in rows.iter_mut().zip(&outcomes) {
            row.is_known = outcome.is_some();
        }
        legacy_ids.dedup();
        legacy_ids.retain(|(place, _)| !rows[*place].is_known);
        let found = self.import.outcomes(legacy_ids.iter().map(|(_, id)| &**id)).await?;
        for ((place, id), outcome) in legacy_ids.into_iter().zip(found) {
            // A row that was rejected under its legacy id is in no block, and may be accepted now.
            if outcome.is_some_and(|it| it.status != Status::Rejected) && !rows[place].is_known {
                (rows[place].id, rows[place].is_known) = (id, true);
            }
        }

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
        let is_unchecked = self.follow_unseen_rows(&rows)?;
        for (at, result) in open.into_iter().zip(results) {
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

    /// Returns the row's id without the API key's prefix, followed by the ids that release 0.1.0 gave it.
    fn ids(&mut self, row: &StagedRow) -> Result<Vec<String>, Error> {
        let readings = (0_u8..).zip(row.digests()).take(self.readings);
        readings
            .map(|(reading, digest)| {
                let earlier = self.counter.count(&[&[reading], digest.as_bytes()])?;
                Ok(event_id(digest, earlier, self.import.batch))
            })
            .collect()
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
            (false, Some(_)) if row.has_erasable => "an earlier import has a row that differs only in its erasable values; give --batch NAME".into(),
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
    let parse = |text| Json::parse(text, DEPTH_MAX + 2).ok();
    let erased = match parse(event).as_ref().and_then(|event| event.get("erased")) {
        Some(Json::Object(members)) => members.iter().map(|(name, _)| name.to_string()).collect(),
        _ => Vec::new(),
    };
    let digest = |text| Some(RowContent::digest_without(&parse(text)?, &erased));
    digest(ours).is_some_and(|ours| Some(ours) == digest(theirs))
}
