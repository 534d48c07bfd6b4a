//! The `selvage event import` command.

use std::{
    env,
    fs::File,
    io::{self, Read},
    path::PathBuf,
};

use anyhow::Context;
use clap::Args;
use selvage_config::Interval;
use selvage_import::{
    RetryPolicy,
    import::{self, Summary},
    read,
};

use crate::{
    client::{
        exit::Exit,
        key,
        print::{Notices, OutputArgs},
        read_options::ReadArgs,
    },
    server::ChainArgs,
};

#[derive(Args)]
#[command(after_help = "Examples:
  selvage event import shipments.csv --chain orders
  selvage event import stock.csv --entity-column SKU --event-type counted --text zip
  selvage event import history.xlsx --sheet March --time-zone Europe/Berlin
  selvage event import split.csv --atomic
  erp-dump | selvage event import - --id-column document_no --json

Each row needs the columns entity_id and event_type. Its other columns become the event's details.
Before anything is sent, the whole file is checked, also against the chain's rules. If a column can be
read in two ways, the import stops and names the flag that resolves it.

An import is safe to run again: rows that the chain has from an earlier import are not added twice.
Two identical rows in one file are two events. If a file has both known and new rows, give
--skip-known-rows or --batch, unless you are resuming an interrupted import of that file.

It exits with 0 if every row is in a block, with 1 if any is not, and with 5 if it should be run again.")]
pub(super) struct Import {
    /// The file to import, or - for standard input
    file: PathBuf,
    /// Report what the import would do, without recording anything
    #[arg(long)]
    dry_run: bool,
    /// Send the whole file as one atomic group, so that all rows commit or none does. It may have
    /// up to 1,000 rows, and each entity only once
    #[arg(long, conflicts_with = "skip_bad_rows")]
    atomic: bool,
    /// Import the good rows even if others are bad
    #[arg(long)]
    skip_bad_rows: bool,
    /// Treat rows that equal previously imported rows as the same events, and import only the
    /// others
    #[arg(long)]
    skip_known_rows: bool,
    /// Import the rows even if most of them match previously imported events in entity, type and
    /// time
    #[arg(long)]
    add_similar_rows: bool,
    /// List every row that is not imported, instead of only the first few with each problem
    #[arg(long)]
    list_rows: bool,
    /// Treat the rows as new events, unless they were imported with this batch name before
    #[arg(long, value_name = "NAME", default_value = "", hide_default_value = true)]
    batch: String,
    /// Sign each event with the private key in this file
    #[arg(long, value_name = "FILE")]
    key: Option<PathBuf>,
    /// How long to keep retrying while the server makes no progress
    #[arg(long, value_name = "TIME", default_value = "30s")]
    patience: Interval,
    #[command(flatten)]
    style: OutputArgs,
    #[command(flatten)]
    reading: Box<ReadArgs>,
    #[command(flatten)]
    target: ChainArgs,
}

impl Import {
    pub(super) async fn run(self) -> anyhow::Result<Exit> {
        let context = || format!("cannot import {}", self.file.display());
        let mut input: Box<dyn Read> = match self.file.to_str() {
            Some("-") => Box::new(io::stdin()),
            _ => Box::new(File::open(&self.file).with_context(context)?),
        };
        let (key, notices) = (self.key.as_deref().map(key::read).transpose()?, Notices::new());
        let markers = state_home().map(|home| home.join("selvage/imports"));
        let import = import::Import {
            chain: &self.target.chain()?,
            options: &read::Options { drops_signatures: key.is_some(), ..(*self.reading).into() },
            batch: &self.batch,
            atomic: self.atomic,
            skip_bad_rows: self.skip_bad_rows,
            skip_known_rows: self.skip_known_rows,
            add_similar_rows: self.add_similar_rows,
            list_rows: self.list_rows,
            markers: markers.as_deref(),
            dry_run: self.dry_run,
            key: key.as_ref(),
            policy: RetryPolicy {
                timeout: self.patience.0,
                notify: &|notice| notices.notify(notice),
            },
        };
        let summary = import.run(&mut input).await.with_context(context)?;
        drop(notices);
        self.style.show(&summary, [[format_summary(summary)]])?;
        if summary.bad > 0 && !self.skip_bad_rows {
            let alternative = if self.atomic { "" } else { ", or give --skip-bad-rows" };
            eprintln!("error: nothing was sent; correct the bad rows{alternative}");
        }
        Ok(if summary.bad + summary.failed == 0 { Exit::Success } else { Exit::Failure })
    }
}

fn state_home() -> Option<PathBuf> {
    let named = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|it| it.is_absolute());
    named.or_else(|| Some(env::home_dir()?.join(".local/state")))
}

fn format_summary(
    Summary { rows, imported, known, left_out, bad, failed, not_sent }: Summary,
) -> String {
    let others = [
        (known, "already on the chain"),
        (left_out, "left out"),
        (bad, "bad"),
        (failed, "failed"),
        (not_sent, "not sent"),
    ];
    let others = others.iter().filter(|(count, _)| *count > 0);
    let others: String = others.map(|(count, what)| format!(", {count} {what}")).collect();
    format!("{rows} row{}: {imported} imported{others}", if rows == 1 { "" } else { "s" })
}
