//! Imports a file, in constant memory and without recording any row twice.
//!
//! Nothing on a chain can be undone. So nothing is sent until the whole file has been read, and the
//! chain has reported which rows it already has and which it would accept. Meanwhile the rows are
//! kept in a temporary file, so exactly what was checked is sent, even if the input changes or is a
//! pipe.
//!
//! A row without an `event_id` gets one that is derived from its content and from the number of
//! identical rows before it in the file. The chain itself therefore remembers what was imported,
//! even if the file is renamed or imported from another machine. The drawback is that a new event
//! that is identical to an old one gets the old one's id, so rows are skipped only with the user's
//! consent.

mod compare;
mod counter;
mod earlier_lists;
mod erasable;
mod grouping;
mod job;
mod marker;
mod overlap;
mod predict;
mod report;
mod searched_lists;
mod sending;
mod similar;
mod staged;
mod stepwise;

pub use job::{Import, Summary};

use std::io::Read;

use selvage_client::rest::DryRun;
use selvage_event::erasable::ALL;

use self::{
    compare::{Comparison, Traits},
    earlier_lists::EarlierLists,
    grouping::Grouper,
    overlap::Overlap,
    report::Report,
    searched_lists::SearchedLists,
    staged::StagedRow,
};
use crate::{
    error::Error,
    notice::Notice,
    quote::quote,
    read::{self, role::same_name, row::RowResult},
    spool::{Spool, SpoolReader},
};

impl Import<'_> {
    /// Imports `input`. After an error, it is safe to run the import again.
    pub async fn run(&self, input: &mut dyn Read) -> Result<Summary, Error> {
        // Make a request first, so that a wrong address, key or chain is reported before a long
        // file is read.
        self.chain.outcomes(&[] as &[&str], None).await?;
        let dry_run = self.policy.retry(async || self.chain.dry_run().await).await?;
        let id_prefix = self.policy.retry(async || self.chain.id_prefix().await).await?;
        let (report, mut summary) =
            (Report::new(self.policy.notify, self.list_rows), Summary::default());
        let mut entities = Spool::new()?;
        let (rows, mut traits) =
            self.check(input, &dry_run, &report, &mut summary, &mut entities)?;
        let mut searched = SearchedLists::of(self, entities.rewind()?).await?;
        searched.lists.extend(traits.earlier_lists);
        traits.earlier_lists = searched.lists.into_iter().collect();
        traits.is_stateful |= dry_run.rules_read_entity();
        let Comparison { rows, overlap, marker, unchecked } =
            compare::run(self, &dry_run, &id_prefix, rows, &traits, &report, &mut summary).await?;
        let not_sent = rows.count - summary.known;
        if summary.bad > 0 && !self.skip_bad_rows {
            return Ok(Summary { not_sent, ..summary });
        }
        if let Some(cause) = searched.failure
            && overlap.rows > overlap.known
            && !self.add_similar_rows
        {
            return Err(Error::Input(format!(
                "{cause}, so the import cannot tell whether these rows were imported with other \
                 erasable details, and nothing was sent. If the rows are new, give --add-similar-rows"
            )));
        }
        if !marker.is_set() && !self.add_similar_rows {
            self.refuse_changed_copy(&overlap, &id_prefix).await?;
        }
        self.check_overlap(&overlap, not_sent == 0 || marker.is_set())?;
        if unchecked > 0 {
            self.notify(Notice::Note(format!(
                "the rules can judge {unchecked} of the rows only once earlier rows of their entity \
                 have been sent; if they reject one, no later row of its entity is sent"
            )));
        }
        let ended = if self.dry_run {
            predict::run(self, rows, traits.has_conditions, &report).await?
        } else {
            marker.set();
            let sent = match traits.is_stateful {
                true => stepwise::run(self, &dry_run, rows, &report).await?,
                false => sending::run(self, rows, &report).await?,
            };
            marker.clear();
            sent
        };
        Ok(Summary { rows: summary.rows, left_out: summary.left_out, bad: summary.bad, ..ended })
    }

    /// Reads the whole file, reports its bad rows, and spools the good ones. If the chain has not
    /// reported all its lists of erasable details, the `entities` to search for them are spooled too.
    fn check(
        &self,
        input: &mut dyn Read,
        dry_run: &DryRun,
        report: &Report,
        summary: &mut Summary,
        entities: &mut Spool<String>,
    ) -> Result<(SpoolReader<StagedRow>, Traits), Error> {
        let mut rows = Grouper::new(report, self.atomic)?;
        let mut traits = Traits::default();
        let mut lists = EarlierLists::new(dry_run.erasable_lists());
        let options =
            read::Options { always_erasable: dry_run.erasable().into(), ..self.options.clone() };
        let mut unused = Vec::from_iter(options.erasable_columns.iter().filter(|it| *it != ALL));
        let mut each = |line, found| {
            summary.rows += 1;
            if summary.rows.is_multiple_of(1000) {
                self.notify(Notice::Progress { stage: "reading", done: summary.rows, total: None });
            }
            match found {
                RowResult::Event(mut row) => {
                    let (group, names) = (row.group.take(), row.erasable.clone());
                    let row = StagedRow::new(line, row);
                    let names = match if row.is_signed {
                        erasable::of_signed(&row, &options)
                    } else {
                        Ok(names)
                    } {
                        Ok(names) => names,
                        Err(name) => {
                            let name = quote(&name);
                            return Err(Error::Input(format!(
                                "line {line} is signed and does not list {name} as erasable, so \
                                 --erasable cannot cover it, and nothing was sent"
                            )));
                        }
                    };
                    unused.retain(|column| !names.iter().any(|name| same_name(column, name)));
                    lists.observe(&row, &names);
                    if dry_run.erasable_lists_incomplete() && !row.has_own_id {
                        entities.push(&row.names().entity_id)?;
                    }
                    traits.has_legacy_digests |= row.has_legacy_digest();
                    traits.has_conditions |= row.is_conditional;
                    traits.is_stateful |= row.is_correction;
                    rows.push(row, group)?;
                }
                RowResult::Bad(cause) => {
                    summary.bad += 1;
                    report.bad(line, cause);
                }
                RowResult::LeftOut(what) => {
                    summary.left_out += 1;
                    report.left_out(line, &what);
                }
            }
            Ok(())
        };
        read::rows(input, &options, self.chain.name(), self.policy.notify, &mut each)?;
        // A misspelt name would put its values on the chain for ever.
        if let Some(name) = unused.first().filter(|_| summary.rows > summary.bad + summary.left_out)
        {
            let name = quote(name);
            return Err(Error::Input(format!(
                "no row has a detail {name} to make erasable, and nothing was sent"
            )));
        }
        let (rows, bad) = rows.finish(self.skip_bad_rows && summary.bad > 0)?;
        summary.bad += bad;
        Ok((rows, Traits { earlier_lists: lists.finish(), ..traits }))
    }

    /// Fails if the file seems to be a modified copy of one that was imported before.
    async fn refuse_changed_copy(&self, overlap: &Overlap, id_prefix: &str) -> Result<(), Error> {
        let Some((line, id)) = similar::find(self, overlap, id_prefix).await? else {
            return Ok(());
        };
        Err(Error::Input(format!(
            "most rows match events of an earlier import in entity, type and time, but are not \
             the same (line {line} is like the event {id}), and nothing was sent. Has the file \
             gained a column, lost seconds or the zeros of a code such as 007, or been read with \
             other flags? If those are the same events, remove their rows. If they are new ones, \
             give --add-similar-rows, or a name for this file with --batch NAME"
        )))
    }

    /// Fails if the file has both known and new rows, unless the user has said what that means. It
    /// could be an extended or corrected file. It could also be a different file whose identical
    /// rows are separate events.
    fn check_overlap(&self, overlap: &Overlap, is_run_again: bool) -> Result<(), Error> {
        let Overlap { rows, known, first_lines, .. } = overlap;
        let lines: Vec<_> = first_lines.iter().map(u64::to_string).collect();
        let more = if *known > lines.len() as u64 { ", …" } else { "" };
        let plural = if *known == 1 { "" } else { "s" };
        let which = format!(
            "the chain has {known} of these {rows} rows from an earlier import (line{plural} {}{more})",
            lines.join(", ")
        );
        if *known == 0 || self.skip_known_rows {
            Ok(())
        } else if is_run_again {
            self.notify(Notice::Note(format!(
                "{which}, and gets no row twice; for a file of new events that only look the same, \
                 there is --batch NAME"
            )));
            Ok(())
        } else {
            Err(Error::Input(format!(
                "{which}, and nothing was sent. If those are the same events, as after an \
                 interrupted import, give --skip-known-rows. If they are new ones that only look \
                 the same, give this file a name of its own with --batch NAME"
            )))
        }
    }
}
