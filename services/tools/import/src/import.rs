//! Importing a file, in constant memory and without doubling a row.
//!
//! Nothing on a chain can be taken back, so nothing is sent until the whole file has been read and
//! the chain has said which of its rows it has and which it would take. In between, the rows wait in a temporary file: what
//! is sent is what was checked, even if the file changes or is a pipe.
//!
//! A row without an `event_id` gets one that is made of what it says, and of how many rows before it
//! in the file say the same. So the chain itself remembers what was imported, whatever the file is
//! called now and on whichever machine the import is run again. The price is that a new event
//! which looks like an old one gets its id, so no row is left out of an import without consent.

mod compare;
mod forecast;
mod mark;
mod report;
mod sending;
mod similar;
mod staged;
mod tally;

use std::{io::Read, path::Path};

use selvage_client::rest::Chain;
use serde::Serialize;

use self::{
    compare::{Comparison, Overlap},
    report::Report,
    staged::Staged,
};
use crate::{
    Error, Notice, Patience, SigningKey,
    read::{self, Found},
    tape::{Playback, Tape},
};

/// An import of one file.
pub struct Import<'a> {
    /// Where to.
    pub chain: &'a Chain,
    /// How to read the file.
    pub options: &'a read::Options,
    /// Sets the file's rows apart from equal ones that were imported under another name.
    pub batch: &'a str,
    /// Whether to import the good rows of a file that has bad ones.
    pub skip_bad_rows: bool,
    /// Whether rows that the chain has are the same events, in a file that has new rows too.
    pub skip_known_rows: bool,
    /// Whether rows that only resemble earlier imported events are new events.
    pub add_similar_rows: bool,
    /// Whether to name every row that is not imported, and not just the first with each fault.
    pub list_rows: bool,
    /// Where imports that have not ended are noted, so that they can go on without that consent.
    pub marks: Option<&'a Path>,
    /// Whether to stop before the first row is sent.
    pub dry_run: bool,
    /// Signs each row.
    pub key: Option<&'a SigningKey>,
    /// How long to wait for a server in trouble, and who hears of bad rows and progress.
    pub patience: Patience<'a>,
}

/// What became of a file's rows. Each is counted once.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Summary {
    /// All of them.
    pub rows: u64,
    /// This run has put them in blocks.
    pub imported: u64,
    /// The chain had them already.
    pub known: u64,
    /// They are no events to send, such as totals and an export's conflicts.
    pub left_out: u64,
    /// They cannot be read as events, or the chain would refuse or reject them.
    pub bad: u64,
    /// They met a conflict or would in a dry run, or the chain did not take them after all.
    pub failed: u64,
    /// They are good, but were held back by bad rows or a dry run.
    pub not_sent: u64,
}

/// A file's good rows, before the chain has been asked about them.
struct Checked {
    rows: Playback<Staged>,
    has_former_digests: bool,
    has_conditions: bool,
}

impl Import<'_> {
    /// Imports `input`. After an error it is safe to run it again.
    pub async fn run(&self, input: &mut dyn Read) -> Result<Summary, Error> {
        // A wrong address, key or chain shows before a long file is read.
        self.chain.outcomes(&[] as &[&str], None).await?;
        let dry_run = self.patience.retry(async || self.chain.dry_run().await).await?;
        let (report, mut summary) =
            (Report::new(self.patience.tell, self.list_rows), Summary::default());
        let Checked { rows, has_former_digests, has_conditions } =
            self.check(input, &report, &mut summary)?;
        let Comparison { rows, overlap, mark } =
            compare::run(self, &dry_run, rows, has_former_digests, &report, &mut summary).await?;
        let not_sent = rows.count - summary.known;
        if summary.bad > 0 && !self.skip_bad_rows {
            return Ok(Summary { not_sent, ..summary });
        }
        if !mark.is_set() && !self.add_similar_rows {
            self.refuse_changed_copy(&overlap).await?;
        }
        self.judge(&overlap, not_sent == 0 || mark.is_set())?;
        let ended = if self.dry_run {
            forecast::run(self, rows, has_conditions, &report).await?
        } else {
            mark.set();
            let sent = sending::run(self, rows, &report).await?;
            mark.clear();
            sent
        };
        Ok(Summary { rows: summary.rows, left_out: summary.left_out, bad: summary.bad, ..ended })
    }

    /// Reads the whole file.
    fn check(
        &self,
        input: &mut dyn Read,
        report: &Report,
        summary: &mut Summary,
    ) -> Result<Checked, Error> {
        let (mut rows, mut has_former_digests, mut has_conditions) = (Tape::new()?, false, false);
        let mut each = |line, found| {
            summary.rows += 1;
            if summary.rows.is_multiple_of(1000) {
                self.tell(Notice::Progress { stage: "reading", done: summary.rows, total: None });
            }
            match found {
                Found::Event(row) => {
                    let row = Staged::new(line, row);
                    has_former_digests |= row.has_former_digest();
                    has_conditions |= row.is_conditional;
                    rows.push(&row)?;
                }
                Found::Bad(cause) => {
                    summary.bad += 1;
                    report.bad(line, cause);
                }
                Found::LeftOut(what) => {
                    summary.left_out += 1;
                    report.left_out(line, &what);
                }
            }
            Ok(())
        };
        read::rows(input, self.options, self.chain.name(), self.patience.tell, &mut each)?;
        Ok(Checked { rows: rows.rewind()?, has_former_digests, has_conditions })
    }

    /// Stops a file that seems to have been imported before, in another form.
    async fn refuse_changed_copy(&self, overlap: &Overlap) -> Result<(), Error> {
        let Some((line, id)) = similar::find(self, overlap).await? else { return Ok(()) };
        Err(Error::Input(format!(
            "most rows match events of an earlier import in entity, type and time, but are not \
             the same (line {line} is like the event {id}), and nothing was sent. Has the file \
             gained a column, lost seconds or the zeros of a code such as 007, or been read with \
             other flags? If those are the same events, remove their rows. If they are new ones, \
             give --add-similar-rows, or a name for this file with --batch NAME"
        )))
    }

    /// A file with both known and new rows may have been added to or corrected. It may as well be
    /// another file, whose equal rows are events of their own, and only the user can tell.
    fn judge(&self, overlap: &Overlap, is_run_again: bool) -> Result<(), Error> {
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
            self.tell(Notice::Note(format!(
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

    fn tell(&self, notice: Notice) {
        (self.patience.tell)(notice);
    }
}
