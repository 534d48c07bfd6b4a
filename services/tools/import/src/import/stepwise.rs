//! Sends rows whose verdict depends on the rows before them.
//!
//! After an entity's row has failed, none of its later rows is sent, because they were written for a
//! history that the entity does not have. Two things find such a failure in time:
//!
//! - A dry run sees the chain and its own request, so the check before the import cannot judge a row
//!   whose entity has new rows in an earlier batch. Here each batch is tried again once the earlier
//!   ones have their verdicts.
//! - Another client can change an entity after that trial. So a batch is sent in rounds, and a row
//!   waits for the verdict on each earlier row of its entity that could lose such a race.

use std::collections::HashMap;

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

/// A row, with the reason why the chain would not record it, if there is one.
type Tried = (StagedRow, Option<String>);

pub(super) async fn run(
    import: &Import<'_>,
    dry_run: &DryRun,
    mut rows: SpoolReader<StagedRow>,
    report: &Report<'_>,
) -> Result<Summary, Error> {
    let (stopped, mut last) = (DiskCounter::new(rows.count)?, None);
    let mut sender = Sender { import, dry_run, report, stopped, summary: Summary::default() };
    while let Some(batch) = rows.batch()? {
        for round in rounds(sender.try_again(batch).await?, dry_run.rules_read_entity()) {
            let selected = sender.select(round)?;
            if selected.is_empty() {
                continue;
            }
            let sent = sending::send_new(import, selected).await?;
            let counted =
                sending::count_outcomes(import, sent, report, &mut sender.summary).await?;
            counted.unrecorded.iter().try_for_each(|row| sender.stop(row))?;
            last = counted.last.or(last);
        }
        import.notify(rows.progress("sending"));
    }
    sending::settle(import, last).await;
    Ok(sender.summary)
}

/// Splits a batch into requests, so that no row shares one with an earlier row of its entity whose
/// verdict could still change.
///
/// If the rules read the entity, that is every new row. A file that lists each entity's rows together
/// would then take a request for nearly every row, so rows may overtake those of unrelated entities.
fn rounds(batch: Vec<Tried>, rules_read_entity: bool) -> Vec<Vec<Tried>> {
    if batch[0].0.is_in_group() {
        return vec![batch];
    }
    // For each entity: the round of its latest row, and the first round that its next row may take.
    let mut entities = HashMap::<String, (usize, usize)>::new();
    let mut rounds: Vec<Vec<Tried>> = Vec::new();
    for (row, fault) in batch {
        let (entity, inputs) = (row.names().entity_id, row.inputs());
        let own = entities.get(&entity).map(|it| it.1);
        let of_inputs = inputs.iter().filter_map(|input| Some(entities.get(input)?.0));
        let in_file_order = rounds.len().checked_sub(1).filter(|_| !rules_read_entity);
        let round = own.into_iter().chain(of_inputs).chain(in_file_order).max().unwrap_or(0);
        // An input's later rows stay behind this one, so that lineage sees the file's order.
        for input in inputs {
            let next = &mut entities.entry(input).or_default().1;
            *next = round.max(*next);
        }
        let can_lose = !row.is_known && fault.is_none() && (rules_read_entity || row.is_correction);
        entities.insert(entity, (round, round + usize::from(can_lose)));
        rounds.resize_with(rounds.len().max(round + 1), Vec::new);
        rounds[round].push((row, fault));
    }
    rounds
}

impl Sender<'_> {
    /// Asks the chain what it would do with each row of `batch` now.
    async fn try_again(&self, batch: Vec<StagedRow>) -> Result<Vec<Tried>, Error> {
        let (known, new): (Vec<_>, Vec<_>) = batch.iter().partition(|row| row.is_known);
        // A row from an interrupted import may still be waiting for its verdict.
        let mut outcomes = sending::final_outcomes(self.import, &known).await?.into_iter();
        let mut trials = sending::submit(self.import, &new, Some(self.dry_run)).await?.into_iter();
        let with_fault = |row: StagedRow| {
            let result = match row.is_known {
                true => outcomes.next().map(BulkResult::Accepted),
                false => trials.next(),
            };
            let fault = match result {
                Some(BulkResult::Accepted(Outcome {
                    status: Status::Rejected, message, ..
                })) => Some(format!("a rule would reject it: {message}")),
                Some(BulkResult::Refused(it)) if !sending::is_ours(&row, &it) => {
                    Some(format!("refused: {it}"))
                }
                _ => None,
            };
            (row, fault)
        };
        Ok(batch.into_iter().map(with_fault).collect())
    }

    /// Returns the rows of `round` that the chain has or that may be sent, and reports the others.
    fn select(&mut self, round: Vec<Tried>) -> Result<Vec<StagedRow>, Error> {
        // One row that is held back holds back its whole atomic group.
        let mut group_stopped_at = None;
        for (row, _) in round.iter().filter(|(row, _)| row.is_in_group()) {
            group_stopped_at = group_stopped_at.or(self.stopped_at(row)?);
        }

        let mut selected = Vec::new();
        for (row, fault) in round {
            if row.is_known {
                if fault.is_some() {
                    self.stop(&row)?;
                }
                selected.push(row);
                continue;
            }
            let cause = match (group_stopped_at.or(self.stopped_at(&row)?), fault) {
                (Some(line), _) => {
                    self.summary.not_sent += 1;
                    format!("not sent, because it follows line {line}, which was not recorded")
                }
                (None, Some(cause)) => {
                    self.summary.failed += 1;
                    cause
                }
                (None, None) => {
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

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// Returns the rounds of rows that are written as `A`, as `A!` for a correction, or as `A<B` for
    /// a row with the input `B`.
    fn rounds_of(rows: &str, rules_read_entity: bool) -> String {
        let row = |word: &str| {
            let inputs = Vec::from_iter(word.split('<').skip(1));
            let event = json!({"entity_id": &word[..1], "event_type": word, "inputs": inputs});
            let (request, is_correction) = (event.to_string(), word.ends_with('!'));
            (StagedRow { request, is_correction, ..StagedRow::default() }, None)
        };
        let words = |round: Vec<Tried>| {
            Vec::from_iter(round.iter().map(|(row, _)| row.names().event_type)).join(" ")
        };
        let rounds = rounds(rows.split(' ').map(row).collect(), rules_read_entity);
        Vec::from_iter(rounds.into_iter().map(words)).join(" / ")
    }

    #[test]
    fn under_rules_an_entity_has_one_row_in_a_round_and_inputs_keep_their_order() {
        assert_eq!(rounds_of("A A A B B C", true), "A B C / A B / A");
        assert_eq!(rounds_of("A A B<A<C C D", true), "A D / A B<A<C C");
    }

    #[test]
    fn without_rules_only_a_correction_ends_a_round_and_the_files_order_is_kept() {
        assert_eq!(rounds_of("A A A! B A C", false), "A A A! B / A C");
    }
}
