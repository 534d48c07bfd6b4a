//! Importing a file, in constant memory and without doubling a row.
//!
//! Nothing on a chain can be taken back, so nothing is sent until the whole file has been read and
//! the chain has said which of its rows it has. In between, the rows wait in a temporary file: what
//! is sent is what was checked, even if the file changes or is a pipe.
//!
//! A row without an `event_id` gets one that is made of what it says, and of how many rows before it
//! in the file say the same. So the chain itself remembers what was imported, whatever the file is
//! called now and on whichever machine the import is run again. The price is that a new event
//! which looks like an old one gets its id, so no row is left out of an import without consent.

mod mark;
mod sending;
mod spool;
mod tally;

use std::{io::Read, path::Path, time::Duration};

use selvage_client::rest::{Chain, Wait};
use serde::Serialize;
use sha2::{Digest, Sha256};

use self::{
    mark::Mark,
    spool::{Spool, SpoolReader, Staged},
    tally::Tally,
};
use crate::{
    Error, Notice, Patience, SigningKey,
    read::{self, Row},
};

/// How many lines of known rows a message lists.
const LINES_SHOWN: usize = 5;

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
    /// They cannot be read as events.
    pub bad: u64,
    /// The chain refused or rejected them, or they met a conflict.
    pub failed: u64,
    /// They are good, but were held back by bad rows or a dry run.
    pub not_sent: u64,
}

/// How a file overlaps with what was imported before, in rows whose ids are ours.
#[derive(Default)]
struct Overlap {
    rows: u64,
    known: u64,
    first_lines: Vec<u64>,
}

impl Import<'_> {
    /// Imports `input`. After an error it is safe to run it again.
    pub async fn run(&self, input: &mut dyn Read) -> Result<Summary, Error> {
        // A wrong address, key or chain shows before a long file is read.
        self.chain.outcomes(&[] as &[&str], None).await?;
        let mut summary = Summary::default();
        let rows = self.check(input, &mut summary)?;
        let (rows, overlap, mark) = self.identify(rows, &mut summary).await?;
        let not_sent = summary.rows - summary.bad - summary.known;
        if summary.bad == 0 || self.skip_bad_rows {
            self.judge(&overlap, not_sent == 0 || mark.is_set())?;
            if !self.dry_run {
                mark.set();
                let sent = sending::run(self, rows).await?;
                mark.clear();
                return Ok(Summary { rows: summary.rows, bad: summary.bad, ..sent });
            }
        }
        Ok(Summary { not_sent, ..summary })
    }

    /// Reads the whole file. Each row's `id` is for now its own, or else its digest.
    fn check(&self, input: &mut dyn Read, summary: &mut Summary) -> Result<SpoolReader, Error> {
        let mut spool = Spool::new()?;
        let mut each = |line, row: Result<Row, String>| {
            summary.rows += 1;
            if summary.rows.is_multiple_of(1000) {
                self.tell(Notice::Progress { stage: "reading", done: summary.rows, total: None });
            }
            match row {
                Ok(Row { request, id, digest, is_conditional, is_signed }) => spool.push(&Staged {
                    line,
                    has_own_id: id.is_some(),
                    id: id.unwrap_or_else(|| hex::encode(digest)),
                    is_conditional,
                    is_signed,
                    is_known: false,
                    request,
                }),
                Err(cause) => {
                    summary.bad += 1;
                    self.tell(Notice::BadRow { line, cause });
                    Ok(())
                }
            }
        };
        read::rows(input, self.options, self.chain.name(), self.patience.tell, &mut each)?;
        spool.rewind()
    }

    /// Gives the rows their ids, and asks the chain which of those it has.
    async fn identify(
        &self,
        mut rows: SpoolReader,
        summary: &mut Summary,
    ) -> Result<(SpoolReader, Overlap, Mark), Error> {
        let (mut tally, mut spool) = (Tally::new(rows.count())?, Spool::new()?);
        let mut overlap = Overlap::default();
        let mut all = Sha256::new_with_prefix([self.chain.server(), self.chain.name()].join("\0"));
        while let Some(read) = rows.batch()? {
            let mut batch = Vec::with_capacity(read.len());
            for mut row in read {
                let earlier = tally.count(&[&[row.has_own_id.into()], row.id.as_bytes()])?;
                if !row.has_own_id {
                    row.id = event_id(&row.id, earlier, self.batch);
                } else if earlier > 0 {
                    summary.bad += 1;
                    let cause = format!("an earlier row has the event_id {:?} too", row.id);
                    self.tell(Notice::BadRow { line: row.line, cause });
                    continue;
                }
                batch.push(row);
            }
            let ids: Vec<&str> = batch.iter().map(|row| &*row.id).collect();
            let at_once = Some((Wait::Ordered, Duration::ZERO));
            let found =
                self.patience.retry(async || self.chain.outcomes(&ids, at_once).await).await?;
            for (row, outcome) in batch.iter_mut().zip(found) {
                row.is_known = outcome.is_some();
            }
            for row in &batch {
                summary.known += u64::from(row.is_known);
                overlap.add(row);
                all.update([b"\0", row.id.as_bytes()].concat());
                spool.push(row)?;
            }
            self.tell(rows.progress("comparing"));
        }
        Ok((spool.rewind()?, overlap, Mark::new(self.marks, &all.finalize())))
    }

    /// A file with both known and new rows may have been added to or corrected. It may as well be
    /// another file, whose equal rows are events of their own, and only the user can tell.
    fn judge(&self, overlap: &Overlap, is_run_again: bool) -> Result<(), Error> {
        let Overlap { rows, known, first_lines } = overlap;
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
                 interrupted import, give --skip-known-rows. If they are new ones that only look the same, give this file a \
                 name of its own with --batch NAME"
            )))
        }
    }

    fn tell(&self, notice: Notice) {
        (self.patience.tell)(notice);
    }
}

impl Overlap {
    fn add(&mut self, row: &Staged) {
        self.rows += u64::from(!row.has_own_id);
        if row.is_known && !row.has_own_id {
            self.known += 1;
            if self.first_lines.len() < LINES_SHOWN {
                self.first_lines.push(row.line);
            }
        }
    }
}

/// The id of a row that follows so many `earlier` equal ones. Chains keep these for ever, so a
/// change here would double every file that is imported again.
fn event_id(digest: &str, earlier: u64, batch: &str) -> String {
    let hash = Sha256::new_with_prefix(digest).chain_update(earlier.to_be_bytes());
    format!("import-{}", hex::encode(&hash.chain_update(batch).finalize()[..16]))
}

#[cfg(test)]
mod tests {
    use sha2::{Digest, Sha256};

    use crate::read;

    /// The steps are spelled out, so that a change to any of them fails here.
    #[test]
    fn ids_are_the_same_in_every_release() {
        let mut digest = [0; 32];
        let mut file = &b"Entity ID;event_type;Net kg;ok\nP-1;packed;412,50;TRUE\n"[..];
        let mut each = |_, row: Result<read::Row, String>| {
            digest = row.unwrap().digest;
            Ok(())
        };
        read::rows(&mut file, &Default::default(), "default", &|_| (), &mut each).unwrap();
        let parts = ["entity_id", "P-1", "event_type", "packed", "net_kg", "412.5", "ok", "true"];
        let framed = parts.map(|it| format!("\0\0\0\0\0\0\0{}{it}", it.len() as u8 as char));
        assert_eq!(digest[..], Sha256::digest(framed.concat())[..]);

        let mut file = &br#"{"entity_id": "P", "event_type": "e", "details": {"at": [1.50, 0.100000000000000010]}}"#[..];
        let mut each = |_, row: Result<read::Row, String>| {
            digest = row.unwrap().digest;
            Ok(())
        };
        read::rows(&mut file, &Default::default(), "default", &|_| (), &mut each).unwrap();
        let parts = ["at", "[1.5,10000000000000001e-17]", "entity_id", "P", "event_type", "e"];
        let framed = parts.map(|it| format!("\0\0\0\0\0\0\0{}{it}", it.len() as u8 as char));
        assert_eq!(digest[..], Sha256::digest(framed.concat())[..]);

        let hash = Sha256::digest("ab\0\0\0\0\0\0\0\x02june");
        assert_eq!(
            super::event_id("ab", 2, "june"),
            format!("import-{}", hex::encode(&hash[..16]))
        );
    }
}
