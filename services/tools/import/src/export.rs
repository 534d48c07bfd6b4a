//! Exports a chain's events with their outcomes, as JSON Lines, CSV or a workbook.

mod csv;
mod table;
mod xlsx;

pub use table::time;

use std::{collections::HashSet, io::Write};

use selvage_client::rest::{self, Chain, Feed, FeedQuery};

use self::{table::Layout, xlsx::Workbook};
use crate::{error::Error, notice::Notice, retry::RetryPolicy, spool::Spool};

/// The format of an export.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Format {
    /// One line for each event as it is stored, with `chain`, `block`, `index` and `status` added.
    JsonLines,
    /// A CSV table. One of its columns holds all details as JSON.
    Csv(Details),
    /// The same table as an Excel workbook, whose cells have types.
    Xlsx(Details),
}

/// The details that also get a column of their own.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Details {
    /// The details with these names.
    Named(Vec<String>),
    /// Every detail that any exported event has, in order of first appearance.
    All,
}

/// Writes the events that `query` selects, each once and in order, reconnecting if the connection
/// breaks. Returns the number of events.
pub async fn run(
    chain: &Chain,
    query: &FeedQuery,
    format: &Format,
    out: &mut dyn Write,
    policy: RetryPolicy<'_>,
) -> Result<u64, Error> {
    let feed = chain.feed(query).await?;
    let (Format::Csv(details) | Format::Xlsx(details)) = format else {
        return Sink::Lines(out).drain(feed, policy).await;
    };
    let open = |names: &[String], out| {
        let layout = Layout::new(names)?;
        Ok::<_, Error>(match format {
            Format::Xlsx(_) => Sink::Xlsx(Box::new(Workbook::new(&layout)?), layout, out),
            _ => {
                Write::write_all(out, csv::header(&layout).as_bytes()).map_err(Error::Write)?;
                Sink::Csv(layout, out)
            }
        })
    };
    if let Details::Named(names) = details {
        return open(names, out)?.drain(feed, policy).await;
    }
    // The header needs the names of all details, so buffer the events in a temporary file first.
    let mut buffer = Buffer { events: Spool::new()?, names: Vec::new(), seen: HashSet::new() };
    let count = Sink::Buffer(&mut buffer).drain(feed, policy).await?;
    let (mut sink, mut events) = (open(&buffer.names, out)?, buffer.events.rewind()?);
    while let Some(event) = events.next()? {
        sink.write(event)?;
    }
    sink.close().map(|()| count)
}

/// The destination of exported events.
enum Sink<'a> {
    Lines(&'a mut dyn Write),
    Csv(Layout, &'a mut dyn Write),
    Xlsx(Box<Workbook>, Layout, &'a mut dyn Write),
    Buffer(&'a mut Buffer),
}

/// Events that are buffered until the header can be written, and the names of their details.
struct Buffer {
    events: Spool<String>,
    names: Vec<String>,
    seen: HashSet<String>,
}

impl Sink<'_> {
    async fn drain(mut self, mut feed: Feed, policy: RetryPolicy<'_>) -> Result<u64, Error> {
        let (mut count, mut backoff) = (0_u64, policy.backoff());
        loop {
            if !feed.has_more_at_hand() {
                self.flush()?;
                (policy.notify)(Notice::Progress { stage: "exporting", done: count, total: None });
            }
            match feed.next().await {
                Ok(Some(event)) => {
                    self.write(event.json)?;
                    count += 1;
                }
                Ok(None) => return self.close().map(|()| count),
                Err(rest::Error::NoOutcome) => {
                    return Err(Error::Unfinished(format!(
                        "after {count} events, the chain's Committer gives no outcome; if it has \
                         none or that is down, --wait ordered exports without outcomes"
                    )));
                }
                Err(error) => {
                    // A stream that was reopened successfully counts as progress, even if no event
                    // arrives on it.
                    if feed.has_heard() {
                        backoff.reset();
                    }
                    policy.pause_or_fail(&mut backoff, error).await?;
                }
            }
        }
    }

    fn write(&mut self, event: String) -> Result<(), Error> {
        match self {
            Self::Lines(out) => writeln!(out, "{event}").map_err(Error::Write),
            Self::Csv(layout, out) => {
                out.write_all(csv::row(&layout.row(&event)?).as_bytes()).map_err(Error::Write)
            }
            Self::Xlsx(workbook, layout, _) => workbook.push(&layout.row(&event)?),
            Self::Buffer(Buffer { events, names, seen }) => {
                names.extend(
                    table::detail_names(&event)?.into_iter().filter(|it| seen.insert(it.clone())),
                );
                table::check_width(names.len())?;
                events.push(&event)
            }
        }
    }

    fn flush(&mut self) -> Result<(), Error> {
        match self {
            Self::Lines(out) | Self::Csv(_, out) | Self::Xlsx(.., out) => {
                out.flush().map_err(Error::Write)
            }
            Self::Buffer(_) => Ok(()),
        }
    }

    fn close(mut self) -> Result<(), Error> {
        if let Self::Xlsx(workbook, _, out) = &mut self {
            workbook.save(*out)?;
        }
        self.flush()
    }
}
