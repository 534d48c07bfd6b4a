//! The `selvage event search` command.

use std::io::{self, BufWriter};

use clap::{Args, ValueEnum, value_parser};
use selvage_client::rest::{Chain, Conditions, Paging, RawJson};
use selvage_import::export::Writer;

use crate::{
    arguments::{ArgumentError, reject},
    client::{
        conditions::{ConditionArgs, report_no_match},
        exit::Exit,
        export::FormatArg,
        patience::PatienceArgs,
        print::{self, Event},
    },
    server::ChainArgs,
};

/// The most events that the server puts in one page.
const PAGE_EVENTS_MAX: u64 = 1000;

#[derive(Args)]
#[command(after_help = "Examples:
  selvage event search lot=007 --type shipped --from 2026-03-01
  selvage event search lot=007 place=Lyon --current --format csv --columns all > pallets.csv
  selvage event search 'temperature>8' --entity-prefix PALLET- --order desc --limit 10
  selvage event search --status conflict --from '1 March 2026' --time-zone Europe/Berlin --json

The search covers every event that had committed when it began. It exits with 0 even if no event
matches.")]
pub(super) struct Search {
    /// The output format
    #[arg(long, default_value = "table")]
    format: Output,
    /// Short for --format jsonl
    #[arg(long, conflicts_with = "format")]
    json: bool,
    /// For csv and xlsx: give each of these details its own column, or use `all` for every detail
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    columns: Vec<String>,
    /// `asc` lists the events in the order of the chain, and `desc` lists the newest first
    #[arg(long, default_value = "asc", value_parser = ["asc", "desc"])]
    order: String,
    /// Stop after this many events
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    limit: Option<u64>,
    #[command(flatten)]
    patience: PatienceArgs,
    #[command(flatten)]
    conditions: ConditionArgs,
    #[command(flatten)]
    target: ChainArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Output {
    /// A table for people, in which long details are cut short
    Table,
    /// A table for spreadsheets, with the details as JSON in one column
    Csv,
    /// The same table as an Excel workbook, in which text such as 007 stays text
    Xlsx,
    /// One complete event per line, as JSON
    Jsonl,
}

/// A search that is ready to run.
pub(super) struct Query {
    pub(super) chain: Chain,
    pub(super) conditions: Conditions,
    pub(super) newest_first: bool,
    pub(super) limit: u64,
    pub(super) patience: PatienceArgs,
}

impl Search {
    pub(super) async fn run(self) -> anyhow::Result<Exit> {
        let format = match self.format {
            _ if self.json => Some(FormatArg::Jsonl),
            Output::Table if self.columns.is_empty() => None,
            Output::Table => reject(ArgumentError::ColumnsWithoutTable),
            Output::Csv => Some(FormatArg::Csv),
            Output::Xlsx => Some(FormatArg::Xlsx),
            Output::Jsonl => Some(FormatArg::Jsonl),
        };
        let format = format.map(|it| it.with(&self.columns).unwrap_or_else(|why| reject(why)));
        let query = Query {
            conditions: self.conditions.into_conditions(),
            chain: self.target.chain()?,
            newest_first: self.order == "desc",
            limit: self.limit.unwrap_or(u64::MAX),
            patience: self.patience,
        };
        let count = match format {
            None => {
                let mut header = Some(["OCCURRED", "ENTITY", "TYPE", "STATUS", "EVENT", "DETAILS"]);
                let show = async |events: Vec<RawJson>| {
                    let rows: Result<Vec<_>, _> = events.iter().map(row).collect();
                    print::table(header.take(), rows?)
                };
                query.for_each_page(show).await?
            }
            Some(format) => {
                let mut out = BufWriter::new(io::stdout().lock());
                let mut writer = Writer::new(&format, &mut out)?;
                let write = async |events: Vec<RawJson>| {
                    Ok(events.iter().try_for_each(|event| writer.write(event.get().into()))?)
                };
                // A failed search must not leave a header that looks like an empty result.
                match query.for_each_page(write).await {
                    Ok(count) => writer.finish().map(|()| count)?,
                    Err(error) => {
                        drop(writer);
                        drop(out.into_parts());
                        return Err(error);
                    }
                }
            }
        };
        if count == 0 {
            report_no_match(&query.conditions);
        }
        Ok(Exit::Success)
    }
}

impl Query {
    /// Passes each page that has events to `each`, and returns the number of events.
    pub(super) async fn for_each_page(
        &self,
        mut each: impl AsyncFnMut(Vec<RawJson>) -> anyhow::Result<()>,
    ) -> anyhow::Result<u64> {
        let mut paging = Paging { newest_first: self.newest_first, ..Paging::default() };
        let mut count = 0;
        loop {
            paging.limit = Some(PAGE_EVENTS_MAX.min(self.limit - count));
            let search = async || self.chain.search(&self.conditions, &paging).await;
            let page = self.patience.retry(search).await?;
            count += page.events.len() as u64;
            if !page.events.is_empty() {
                each(page.events).await?;
            }
            paging.cursor = page.next_cursor;
            if paging.cursor.is_none() || count >= self.limit {
                return Ok(count);
            }
        }
    }
}

fn row(event: &RawJson) -> serde_json::Result<[String; 6]> {
    let event = Event::parse(event)?;
    let (time, id, details) = (event.occurred(), event.id_with_corrections(), event.details());
    Ok([time, event.entity_id, event.event_type, event.status.unwrap_or_default(), id, details])
}
