//! `selvage event import` and `selvage event export`.

use std::{
    env,
    fs::File,
    io::{self, BufWriter, Read},
    path::PathBuf,
};

use anyhow::Context;
use clap::{Args, ValueEnum};
use selvage_client::rest::{FeedQuery, Wait};
use selvage_config::Interval;
use selvage_transfer::{
    Patience, export,
    import::{self, Summary},
    read::{self, Decimal, Encoding},
};

use super::{
    Exit, Target, key,
    print::{Notices, Style},
};

#[derive(Args)]
#[command(after_help = "Examples:
  selvage event import shipments.csv --chain orders
  selvage event import stock.csv --entity-column SKU --event-type counted --text zip
  erp-dump | selvage event import - --id-column document_no --json

The columns entity_id and event_type make the event, and the others are its details. The whole file
is checked before a row is sent. It is safe to run again: a row that the chain has from an earlier
import is not added twice, while two equal rows in one file are two events. A file that has both such
rows and new ones needs --skip-known-rows or --batch, unless its own import was interrupted.

It exits with 0 if every row is in a block, with 1 if any is not, and with 5 if it should be run
again.")]
pub(super) struct Import {
    /// The file, or - for standard input
    file: PathBuf,
    /// Check the file and compare it with the chain, but send nothing
    #[arg(long)]
    dry_run: bool,
    /// Import the good rows even if others are bad
    #[arg(long)]
    skip_bad_rows: bool,
    /// Take rows that equal earlier imports' as the same events, and add the others
    #[arg(long)]
    skip_known_rows: bool,
    /// Take the rows as new events, unless they were imported under this name before
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    batch: String,
    /// Sign each event with the private key in this file
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// How long to keep trying a server that makes no progress
    #[arg(long, value_name = "TIME", default_value = "30s")]
    patience: Interval,
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    reading: Reading,
    #[command(flatten)]
    target: Target,
}

#[derive(Args)]
#[command(next_help_heading = "Reading the file")]
struct Reading {
    /// The column to take as entity_id
    #[arg(long, value_name = "COLUMN")]
    entity_column: Option<String>,
    /// The column to take as event_type
    #[arg(long, value_name = "COLUMN")]
    type_column: Option<String>,
    /// The column to take as event_id, which then decides alone whether a row is new
    #[arg(long, value_name = "COLUMN")]
    id_column: Option<String>,
    /// The column to take as occurred_at
    #[arg(long, value_name = "COLUMN")]
    time_column: Option<String>,
    /// The type of the rows that have none
    #[arg(long, value_name = "TYPE")]
    event_type: Option<String>,
    /// Keep this column's values as text, whatever they look like. May be repeated
    #[arg(long, value_name = "COLUMN")]
    text: Vec<String>,
    /// Keep this column among the details, whatever it is called. May be repeated
    #[arg(long, value_name = "COLUMN")]
    detail: Vec<String>,
    /// The decimal mark of its numbers [default: a point between commas, else as the numbers show]
    #[arg(long, value_name = "MARK")]
    decimal: Option<Mark>,
    /// Its encoding, such as windows-1252 [default: as its byte-order mark says, or UTF-8]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    encoding: Option<&'static Encoding>,
    /// Its kind [default: as its content shows]
    #[arg(long, value_name = "KIND")]
    format: Option<Kind>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Mark {
    Point,
    Comma,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    #[value(alias = "tsv")]
    Csv,
    #[value(alias = "jsonl")]
    Json,
}

fn encoding(name: &str) -> Result<&'static Encoding, &'static str> {
    Encoding::for_label_no_replacement(name.as_bytes())
        .ok_or("use a name such as windows-1252, iso-8859-2, shift_jis, gbk or utf-16le")
}

impl From<Reading> for read::Options {
    fn from(reading: Reading) -> Self {
        Self {
            format: reading.format.map(|kind| match kind {
                Kind::Csv => read::Format::Table,
                Kind::Json => read::Format::Json,
            }),
            decimal: reading.decimal.map(|mark| match mark {
                Mark::Point => Decimal::Point,
                Mark::Comma => Decimal::Comma,
            }),
            encoding: reading.encoding,
            entity_column: reading.entity_column,
            type_column: reading.type_column,
            id_column: reading.id_column,
            time_column: reading.time_column,
            event_type: reading.event_type,
            text_columns: reading.text,
            detail_columns: reading.detail,
        }
    }
}

impl Import {
    pub(super) async fn run(self) -> anyhow::Result<Exit> {
        let context = || format!("cannot import {}", self.file.display());
        let mut input: Box<dyn Read> = match self.file.to_str() {
            Some("-") => Box::new(io::stdin()),
            _ => Box::new(File::open(&self.file).with_context(context)?),
        };
        let (key, notices) = (self.key.as_deref().map(key::read).transpose()?, Notices::new());
        let marks = state_home().map(|home| home.join("selvage/imports"));
        let import = import::Import {
            chain: &self.target.chain()?,
            options: &self.reading.into(),
            batch: &self.batch,
            skip_bad_rows: self.skip_bad_rows,
            skip_known_rows: self.skip_known_rows,
            marks: marks.as_deref(),
            dry_run: self.dry_run,
            key: key.as_ref(),
            patience: Patience { time: self.patience.0, tell: &|notice| notices.tell(notice) },
        };
        let summary = import.run(&mut input).await.with_context(context)?;
        drop(notices);
        self.style.show(&summary, [[sentence(summary)]])?;
        if summary.bad > 0 && !self.skip_bad_rows {
            eprintln!("error: nothing was sent; correct the bad rows, or give --skip-bad-rows");
        }
        Ok(if summary.bad + summary.failed == 0 { Exit::Done } else { Exit::No })
    }
}

fn state_home() -> Option<PathBuf> {
    let named = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    named.or_else(|| Some(env::home_dir()?.join(".local/state")))
}

fn sentence(Summary { rows, imported, known, bad, failed, not_sent }: Summary) -> String {
    let others =
        [(known, "already on the chain"), (bad, "bad"), (failed, "failed"), (not_sent, "not sent")];
    let others = others.iter().filter(|(count, _)| *count > 0);
    let others: String = others.map(|(count, what)| format!(", {count} {what}")).collect();
    format!("{rows} row{}: {imported} imported{others}", if rows == 1 { "" } else { "s" })
}

#[derive(Args)]
#[command(after_help = "Examples:
  selvage event export --chain orders --format csv > orders.csv
  selvage event export --entity-prefix PALLET- --event-type shipped --format jsonl
  selvage event export --follow --cursor now | jq .entity_id

Events come in block order. Only those whose status is `committed` have changed state. In CSV, text
that a spreadsheet would run as a formula gets an apostrophe in front.")]
pub(super) struct Export {
    /// What to write
    #[arg(long, default_value = "jsonl")]
    format: Written,
    /// Only entities whose ids start so
    #[arg(long, value_name = "TEXT")]
    entity_prefix: Option<String>,
    /// Only events of this type
    #[arg(long, value_name = "TYPE")]
    event_type: Option<String>,
    /// Start with this block
    #[arg(long, value_name = "NUMBER", conflicts_with = "cursor")]
    from_block: Option<u64>,
    /// Start after this cursor of the feed or, for `now`, with the next event
    #[arg(long)]
    cursor: Option<String>,
    /// Keep writing events as they come
    #[arg(long)]
    follow: bool,
    /// `ordered` does not ask the Committer, and gives every event that status
    #[arg(long, value_name = "STAGE", default_value = "committed", value_parser = ["ordered", "committed"])]
    wait: String,
    /// How long to keep trying a server that makes no progress
    #[arg(long, value_name = "TIME", default_value = "30s")]
    patience: Interval,
    #[command(flatten)]
    target: Target,
}

#[derive(Clone, Copy, ValueEnum)]
enum Written {
    /// For spreadsheets, with the details as JSON in one column
    Csv,
    /// Each event whole, on a line
    Jsonl,
}

impl Export {
    pub(super) async fn run(self) -> anyhow::Result<Exit> {
        let Self { entity_prefix, event_type, from_block, cursor, follow, .. } = self;
        let wait = (self.wait == "ordered").then_some(Wait::Ordered);
        let query = FeedQuery { cursor, from_block, entity_prefix, event_type, wait, follow };
        let format = match self.format {
            Written::Csv => export::Format::Csv,
            Written::Jsonl => export::Format::JsonLines,
        };
        let (mut out, notices) = (BufWriter::new(io::stdout().lock()), Notices::new());
        // A bar would be drawn among the events.
        let shows_progress = !follow && !io::IsTerminal::is_terminal(&io::stdout());
        let tell = |notice| {
            if shows_progress || !matches!(notice, selvage_transfer::Notice::Progress { .. }) {
                notices.tell(notice);
            }
        };
        let patience = Patience { time: self.patience.0, tell: &tell };
        export::run(&self.target.chain()?, &query, format, &mut out, patience).await?;
        Ok(Exit::Done)
    }
}
