//! The `selvage event export` command.

use std::io::{self, BufWriter, IsTerminal};

use clap::{Args, ValueEnum, error::ErrorKind};
use selvage_client::rest::{FeedQuery, Wait};
use selvage_config::Interval;
use selvage_import::{
    RetryPolicy,
    export::{self, Details, Format},
};

use crate::{
    arguments::ArgumentError,
    client::{exit::Exit, print::Notices},
    server::ChainArgs,
};

#[derive(Args)]
#[command(after_help = "Examples:
  selvage event export --chain orders --format csv > orders.csv
  selvage event export --format xlsx --columns lot,kg > orders.xlsx
  selvage event export --entity-prefix PALLET- --event-type shipped --format jsonl
  selvage event export --follow --cursor now | jq .entity_id

Events come in block order. Only those whose status is `committed` have changed state. In CSV, text
that a spreadsheet would run as a formula gets an apostrophe in front.")]
pub(super) struct Export {
    /// The output format
    #[arg(long, default_value = "jsonl")]
    format: FormatArg,
    /// For csv and xlsx: give each of these details its own column, or use `all` for every detail
    #[arg(long, value_name = "NAME,...", value_delimiter = ',')]
    columns: Vec<String>,
    /// Export only the events of entities whose ids start with this text
    #[arg(long, value_name = "TEXT")]
    entity_prefix: Option<String>,
    /// Export only events of this type
    #[arg(long, value_name = "TYPE")]
    event_type: Option<String>,
    /// Start at this block
    #[arg(long, value_name = "NUMBER", conflicts_with = "cursor")]
    from_block: Option<u64>,
    /// Start after this feed cursor or, with `now`, at the next event
    #[arg(long)]
    cursor: Option<String>,
    /// Keep running, and write new events as they arrive
    #[arg(long)]
    follow: bool,
    /// With `ordered`, do not ask the Committer for outcomes, and give every event the status
    /// ordered
    #[arg(long, value_name = "STAGE", default_value = "committed", value_parser = ["ordered", "committed"])]
    wait: String,
    /// How long to keep retrying while the server makes no progress
    #[arg(long, value_name = "TIME", default_value = "30s")]
    patience: Interval,
    #[command(flatten)]
    target: ChainArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum FormatArg {
    /// A table for spreadsheets, with the details as JSON in one column
    Csv,
    /// The same table as an Excel workbook, in which text such as 007 stays text
    Xlsx,
    /// One complete event per line, as JSON
    Jsonl,
}

impl Export {
    fn format(&self) -> Result<Format, ArgumentError> {
        let details = match &self.columns[..] {
            [word] if word == "all" => Details::All,
            names => Details::Named(names.iter().map(|name| name.trim().into()).collect()),
        };
        match self.format {
            FormatArg::Jsonl if self.columns.is_empty() => Ok(Format::JsonLines),
            FormatArg::Jsonl => Err(ArgumentError::ColumnsWithoutTable),
            FormatArg::Csv if self.follow && details == Details::All => {
                Err(ArgumentError::FollowAllColumns)
            }
            FormatArg::Csv => Ok(Format::Csv(details)),
            FormatArg::Xlsx if self.follow => Err(ArgumentError::FollowWorkbook),
            FormatArg::Xlsx if io::stdout().is_terminal() => Err(ArgumentError::WorkbookToTerminal),
            FormatArg::Xlsx => Ok(Format::Xlsx(details)),
        }
    }

    pub(super) async fn run(self) -> anyhow::Result<Exit> {
        let format = self.format().unwrap_or_else(|cause| {
            clap::Error::raw(ErrorKind::ArgumentConflict, format!("{cause}\n")).exit()
        });
        let Self { entity_prefix, event_type, from_block, cursor, follow, .. } = self;
        let wait = (self.wait == "ordered").then_some(Wait::Ordered);
        let query = FeedQuery { cursor, from_block, entity_prefix, event_type, wait, follow };
        let (mut out, notices) = (BufWriter::new(io::stdout().lock()), Notices::new());
        // On a terminal, a progress bar would be mixed up with the events.
        let shows_progress = !follow && !io::stdout().is_terminal();
        let notify = |notice| {
            if shows_progress || !matches!(notice, selvage_import::Notice::Progress { .. }) {
                notices.notify(notice);
            }
        };
        let policy = RetryPolicy { timeout: self.patience.0, notify: &notify };
        export::run(&self.target.chain()?, &query, &format, &mut out, policy).await?;
        Ok(Exit::Success)
    }
}
