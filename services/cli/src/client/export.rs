//! The `selvage event export` command.

use std::{
    io::{self, BufWriter, IsTerminal},
    path::PathBuf,
};

use clap::{Args, ValueEnum};
use selvage_client::rest::{FeedQuery, Wait};
use selvage_config::Interval;
use selvage_import::{
    RetryPolicy,
    export::{self, Details, Format},
};

use crate::{
    arguments::{ArgumentError, reject},
    client::{exit::Exit, print::Notices},
    server::ChainArgs,
};

#[derive(Args)]
#[command(after_help = "Examples:
  selvage event export --chain orders --format csv > orders.csv
  selvage event export --format xlsx --columns lot,kg > orders.xlsx
  selvage event export --entity-prefix PALLET- --event-type shipped --format jsonl
  selvage event export --follow --cursor now | jq .entity_id
  selvage event export --chain orders --data s3://ledgers/production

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
    /// Read this backup, archive or data directory instead of a server. The outcomes are computed
    /// from the blocks, which needs no key
    #[arg(long, value_name = "DIR|URL", conflicts_with_all = ["cursor", "follow"])]
    data: Option<PathBuf>,
    /// How long to keep retrying while the server makes no progress
    #[arg(long, value_name = "TIME", default_value = "30s")]
    patience: Interval,
    #[command(flatten)]
    target: ChainArgs,
}

#[derive(Clone, Copy, ValueEnum)]
pub(super) enum FormatArg {
    /// A table for spreadsheets, with the details as JSON in one column
    Csv,
    /// The same table as an Excel workbook, in which text such as 007 stays text
    Xlsx,
    /// One complete event per line, as JSON
    Jsonl,
}

impl FormatArg {
    /// Returns the format, with the details that `--columns` names.
    pub(super) fn with(self, columns: &[String]) -> Result<Format, ArgumentError> {
        let details = match columns {
            [word] if word == "all" => Details::All,
            names => Details::Named(names.iter().map(|name| name.trim().into()).collect()),
        };
        match self {
            Self::Jsonl if columns.is_empty() => Ok(Format::JsonLines),
            Self::Jsonl => Err(ArgumentError::ColumnsWithoutTable),
            Self::Csv => Ok(Format::Csv(details)),
            Self::Xlsx if io::stdout().is_terminal() => Err(ArgumentError::WorkbookToTerminal),
            Self::Xlsx => Ok(Format::Xlsx(details)),
        }
    }
}

impl Export {
    pub(super) async fn run(self) -> anyhow::Result<Exit> {
        let format = match self.format.with(&self.columns) {
            Ok(Format::Csv(Details::All)) if self.follow => reject(ArgumentError::FollowAllColumns),
            Ok(Format::Xlsx(_)) if self.follow => reject(ArgumentError::FollowWorkbook),
            format => format.unwrap_or_else(|cause| reject(cause)),
        };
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
        if let Some(data) = &self.data {
            let name = &self.target.chain;
            selvage_admin::export::run(data, name, &query, &format, &mut out, &notify).await?;
            return Ok(Exit::Success);
        }
        let policy = RetryPolicy { timeout: self.patience.0, notify: &notify };
        export::run(&self.target.chain()?, &query, &format, &mut out, policy).await?;
        Ok(Exit::Success)
    }
}
