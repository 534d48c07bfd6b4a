//! Writing a chain's events, each with its outcome, as JSON Lines, CSV or a workbook.

mod csv;
mod table;
mod xlsx;

use std::{collections::HashSet, io::Write};

use selvage_client::rest::{self, Chain, Feed, FeedQuery};

pub(crate) use self::csv::unguarded;
use self::{table::Layout, xlsx::Workbook};
use crate::{Error, Notice, Patience, tape::Tape};

/// The kinds of export.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Format {
    /// Each event as stored, with its `chain`, `block`, `index` and `status`.
    JsonLines,
    /// A table as text. One of its columns has all details as JSON.
    Csv(Details),
    /// The same table as an Excel workbook, whose cells have types.
    Xlsx(Details),
}

/// The details that also get a column each.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Details {
    /// Those with these names.
    Named(Vec<String>),
    /// Every one that an exported event has, in the order in which they first appear.
    All,
}

/// Writes the events that `query` asks for, each once and in order, across broken connections.
/// Returns how many there were.
pub async fn run(
    chain: &Chain,
    query: &FeedQuery,
    format: &Format,
    out: &mut dyn Write,
    patience: Patience<'_>,
) -> Result<u64, Error> {
    let feed = chain.feed(query).await?;
    let (Format::Csv(details) | Format::Xlsx(details)) = format else {
        return Sink::Lines(out).drain(feed, patience).await;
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
        return open(names, out)?.drain(feed, patience).await;
    }
    // The header needs every name, so the events wait in a temporary file.
    let mut held = Held { events: Tape::new()?, names: Vec::new(), seen: HashSet::new() };
    let count = Sink::Held(&mut held).drain(feed, patience).await?;
    let (mut sink, mut events) = (open(&held.names, out)?, held.events.rewind()?);
    while let Some(event) = events.next()? {
        sink.write(event)?;
    }
    sink.close().map(|()| count)
}

/// Where events go.
enum Sink<'a> {
    Lines(&'a mut dyn Write),
    Csv(Layout, &'a mut dyn Write),
    Xlsx(Box<Workbook>, Layout, &'a mut dyn Write),
    Held(&'a mut Held),
}

/// Events that wait, and the names of their details.
struct Held {
    events: Tape<String>,
    names: Vec<String>,
    seen: HashSet<String>,
}

impl Sink<'_> {
    async fn drain(mut self, mut feed: Feed, patience: Patience<'_>) -> Result<u64, Error> {
        let (mut count, mut backoff) = (0_u64, patience.backoff());
        loop {
            if !feed.has_more_at_hand() {
                self.flush()?;
                (patience.tell)(Notice::Progress { stage: "exporting", done: count, total: None });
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
                    // A stream that has just been opened again ends the trouble, even on a quiet chain.
                    if feed.has_heard() {
                        backoff.reset();
                    }
                    patience.bear(&mut backoff, error).await?;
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
            Self::Held(Held { events, names, seen }) => {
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
            Self::Held(_) => Ok(()),
        }
    }

    fn close(mut self) -> Result<(), Error> {
        if let Self::Xlsx(workbook, _, out) = &mut self {
            workbook.save(*out)?;
        }
        self.flush()
    }
}

/// Unix seconds in RFC 3339.
pub fn time(seconds: &str) -> String {
    let micros = seconds.parse().map(|seconds: f64| (seconds * 1e6).round() as i64);
    let time = micros.ok().and_then(|micros| jiff::Timestamp::from_microsecond(micros).ok());
    time.map_or_else(|| seconds.into(), |time| format!("{time:.6}"))
}
