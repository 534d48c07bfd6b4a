//! Exports a chain's events with their outcomes, as JSON Lines, CSV or a workbook.

mod corrections;
mod csv;
mod table;
mod xlsx;

pub use table::time;

use std::{collections::HashSet, io::Write};

use selvage_client::rest::{self, Chain, FeedQuery};

use self::{corrections::Unmarked, table::Layout, xlsx::Workbook};
use crate::{error::Error, notice::Notice, retry::RetryPolicy, spool::Spool};

/// The format of an export.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Format {
    /// One line for each event as it is stored, with `chain`, `block`, `index` and `status` added, and
    /// `corrected_by` if it has been corrected.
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
    let mut feed = chain.feed(query).await?;
    let (mut writer, mut count, mut backoff) = (Writer::new(format, out)?, 0, policy.backoff());
    writer.flush()?;
    let mut unmarked = Unmarked::default();
    loop {
        let next = feed.next().await.map(|event| event.map(|it| unmarked.push(it.json)));
        let is_idle = query.follow && !feed.has_more_at_hand();
        if unmarked.is_full() || is_idle || !matches!(next, Ok(Some(()))) {
            for event in std::mem::take(&mut unmarked).mark(chain, policy).await? {
                writer.write(event)?;
                count += 1;
            }
            writer.flush()?;
            (policy.notify)(Notice::Progress { stage: "exporting", done: count, total: None });
        }
        match next {
            Ok(Some(())) => {}
            Ok(None) => return writer.finish().map(|()| count),
            Err(rest::Error::NoOutcome) => {
                return Err(Error::Unfinished(format!(
                    "after {count} events, the chain's Committer gives no outcome; if it has none \
                     or that is down, --wait ordered exports without outcomes"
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

/// Writes events in one of the formats of an export.
pub struct Writer<'a> {
    out: &'a mut dyn Write,
    sink: Sink,
}

/// What a [`Writer`] does with each event.
enum Sink {
    Lines,
    Csv(Layout),
    Xlsx(Box<Workbook>, Layout),
    Buffer(Buffer),
}

/// Events that wait in a temporary file, because the header needs the names of all their details.
struct Buffer {
    events: Spool<String>,
    names: Vec<String>,
    seen: HashSet<String>,
    /// Makes the format in which the events are finally written.
    format: fn(Details) -> Format,
}

impl<'a> Writer<'a> {
    /// Starts to write `format` to `out`.
    pub fn new(format: &Format, out: &'a mut dyn Write) -> Result<Self, Error> {
        let buffer = |format: fn(Details) -> Format| {
            let (names, seen) = Default::default();
            Spool::new().map(|events| Sink::Buffer(Buffer { events, names, seen, format }))
        };
        let sink = match format {
            Format::JsonLines => Sink::Lines,
            Format::Csv(Details::All) => buffer(Format::Csv)?,
            Format::Xlsx(Details::All) => buffer(Format::Xlsx)?,
            Format::Csv(Details::Named(names)) => {
                let layout = Layout::new(names)?;
                out.write_all(csv::header(&layout).as_bytes()).map_err(Error::Write)?;
                Sink::Csv(layout)
            }
            Format::Xlsx(Details::Named(names)) => {
                let layout = Layout::new(names)?;
                Sink::Xlsx(Box::new(Workbook::new(&layout)?), layout)
            }
        };
        Ok(Self { out, sink })
    }

    /// Writes one event, which is JSON as the feed or a search gives it.
    pub fn write(&mut self, event: String) -> Result<(), Error> {
        match &mut self.sink {
            Sink::Lines => writeln!(self.out, "{event}").map_err(Error::Write),
            Sink::Csv(layout) => {
                self.out.write_all(csv::row(&layout.row(&event)?).as_bytes()).map_err(Error::Write)
            }
            Sink::Xlsx(workbook, layout) => workbook.push(&layout.row(&event)?),
            Sink::Buffer(Buffer { events, names, seen, .. }) => {
                names.extend(
                    table::detail_names(&event)?.into_iter().filter(|it| seen.insert(it.clone())),
                );
                table::check_width(names.len())?;
                events.push(&event)
            }
        }
    }

    fn flush(&mut self) -> Result<(), Error> {
        self.out.flush().map_err(Error::Write)
    }

    /// Writes whatever had to wait for the last event, and flushes the output.
    pub fn finish(self) -> Result<(), Error> {
        match self.sink {
            Sink::Lines | Sink::Csv(_) => {}
            Sink::Xlsx(mut workbook, _) => workbook.save(self.out)?,
            Sink::Buffer(Buffer { events, names, format, .. }) => {
                let mut writer = Writer::new(&format(Details::Named(names)), self.out)?;
                let mut events = events.rewind()?;
                while let Some(event) = events.next()? {
                    writer.write(event)?;
                }
                writer.finish()?;
            }
        }
        self.out.flush().map_err(Error::Write)
    }
}
