//! Sends rows whose verdict depends on the rows before them, one batch at a time.
//!
//! A dry run sees the chain and its own request, so the check before the import cannot judge a row
//! whose entity has new rows in an earlier batch. Here each batch is tried again once the earlier
//! ones have their verdicts. After an entity's row has failed, none of its later rows is sent,
//! because they were written for a history that the entity does not have.

use selvage_client::rest::{BulkResult, DryRun, Outcome, Status};

use super::{
    counter::DiskCounter,
    job::{Import, Summary},
    report::Report,
    sending,
    staged::StagedRow,
};
use crate::{error::Error, spool::SpoolReader};

struct Sender<'a> {
    import: &'a Import<'a>,
    dry_run: &'a DryRun,
    report: &'a Report<'a>,
    /// For each entity whose rows are held back, the line of its first row that was not recorded.
    stopped: DiskCounter,
    summary: Summary,
}

pub(super) async fn run(
    import: &Import<'_>,
    dry_run: &DryRun,
    mut rows: SpoolReader<StagedRow>,
    report: &Report<'_>,
) -> Result<Summary, Error> {
    let (stopped, mut last) = (DiskCounter::new(rows.count)?, None);
    let mut sender = Sender { import, dry_run, report, stopped, summary: Summary::default() };
    while let Some(batch) = rows.batch()? {
        let batch = sending::send_new(import, sender.select(batch).await?).await?;
        let counted = sending::count_outcomes(import, batch, report, &mut sender.summary).await?;
        counted.unrecorded.iter().try_for_each(|row| sender.stop(row))?;
        last = counted.last.or(last);
        import.notify(rows.progress("sending"));
    }
    sending::settle(import, last).await;
    Ok(sender.summary)
}

impl Sender<'_> {
    /// Returns the rows of `batch` that the chain has or would accept now, and reports the others.
    async fn select(&mut self, batch: Vec<StagedRow>) -> Result<Vec<StagedRow>, Error> {
        let known = batch.iter().filter(|row| row.is_known).map(|row| &*row.id);
        let mut outcomes = self.import.outcomes(known).await?.into_iter();
        let new = Vec::from_iter(batch.iter().filter(|row| !row.is_known));
        let mut trials = sending::submit(self.import, &new, Some(self.dry_run)).await?.into_iter();
        // One row that is held back holds back its whole atomic group.
        let mut group_stopped_at = None;
        for row in batch.iter().filter(|row| row.is_in_group()) {
            group_stopped_at = group_stopped_at.or(self.stopped_at(row)?);
        }

        let mut selected = Vec::new();
        for row in batch {
            if row.is_known {
                if outcomes.next().flatten().is_some_and(|it| it.status == Status::Rejected) {
                    self.stop(&row)?;
                }
                selected.push(row);
                continue;
            }
            let cause = match (group_stopped_at.or(self.stopped_at(&row)?), trials.next()) {
                (Some(line), _) => {
                    self.summary.not_sent += 1;
                    format!("not sent, because it follows line {line}, which was not recorded")
                }
                (
                    _,
                    Some(BulkResult::Accepted(Outcome {
                        status: Status::Rejected, message, ..
                    })),
                ) => {
                    self.summary.failed += 1;
                    format!("a rule would reject it: {message}")
                }
                (_, Some(BulkResult::Refused(it))) if !sending::is_ours(&row, &it) => {
                    self.summary.failed += 1;
                    format!("refused: {it}")
                }
                _ => {
                    selected.push(row);
                    continue;
                }
            };
            self.stop(&row)?;
            self.report.bad(row.line, row.describe(&cause));
        }
        Ok(selected)
    }

    fn stopped_at(&self, row: &StagedRow) -> Result<Option<u64>, Error> {
        Ok(Some(self.stopped.get(&[row.names().entity_id.as_bytes()])?).filter(|line| *line > 0))
    }

    /// Holds back the later rows of the entity of `row`.
    fn stop(&mut self, row: &StagedRow) -> Result<(), Error> {
        if self.stopped_at(row)?.is_none() {
            self.stopped.add(&[row.names().entity_id.as_bytes()], row.line)?;
        }
        Ok(())
    }
}
