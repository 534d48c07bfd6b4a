//! `selvage audit`.

use std::{
    io::{self, Write},
    path::PathBuf,
    process::ExitCode,
};

use clap::Args;
use indicatif::ProgressBar;
use selvage_node::audit::{self, Place, Subject};
use selvage_proof::{Finding, Summary};
use selvage_runtime::Causes;

use crate::proof::{Server, read_genesis};

#[derive(Args)]
#[command(after_help = "Examples:
  selvage audit --chain default --genesis genesis.block
  selvage audit --chain default --data selvage-data

It exits with 0 if the chain is sound, 1 if it is not, and 2 if it could not be checked.")]
pub(crate) struct Audit {
    /// The chain
    #[arg(long, value_name = "NAME", env = "SELVAGE_CHAIN", default_value = "default")]
    chain: String,
    /// Read it from this data directory or volume, and not from a server
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// The block 0 that it must have [default: trust the one that it has]
    #[arg(long, value_name = "FILE")]
    genesis: Option<PathBuf>,
    #[command(flatten)]
    server: Server,
}

impl Audit {
    pub(crate) async fn run(self) -> ExitCode {
        let (report, code) = match self.check().await {
            Ok(summary) => (self.report(&summary), ExitCode::SUCCESS),
            Err(error) if error.is::<Finding>() => {
                (format!("{} is NOT sound: {error:#}\n", self.chain), ExitCode::FAILURE)
            }
            Err(error) => {
                eprintln!("error: {}", Causes(error.as_ref()));
                return ExitCode::from(2);
            }
        };
        // The exit code says it too.
        let _ = io::stdout().write_all(report.as_bytes());
        code
    }

    async fn check(&self) -> anyhow::Result<Summary> {
        let genesis = self.genesis.as_deref().map(read_genesis).transpose()?;
        let client = self.server.client()?;
        let place = self.data.as_deref().map_or(Place::Server(&client), Place::Directory);
        let subject = Subject { place, name: &self.chain, genesis: genesis.as_ref() };
        let bar = ProgressBar::no_length().with_finish(indicatif::ProgressFinish::AndClear);
        let progress = |done, all| {
            bar.set_length(all);
            bar.set_position(done);
        };
        audit::run(subject, progress).await
    }

    fn report(&self, Summary { blocks, entries, genesis_hash, head_hash }: &Summary) -> String {
        let trust = match self.genesis {
            Some(_) => "as given",
            None => "taken on trust; --genesis checks it",
        };
        format!(
            "{} is sound: {blocks} blocks, {entries} entries
  block 0  {genesis_hash} ({trust})
  head     {head_hash}
",
            self.chain
        )
    }
}
