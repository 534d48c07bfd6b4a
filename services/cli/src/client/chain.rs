//! `selvage chain`.

use clap::{Args, Subcommand};
use selvage_client::rest::Done;

use super::{
    Exit, Target,
    backup::{Backup, Restore},
    block::sealed,
    print::{Style, property},
};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Show a chain's state, size and newest block
    #[command(after_help = "Examples:
  selvage chain status
  selvage chain status --chain orders --url https://ledger.example.com --json

It exits with 0 if the chain takes events, and with 1 if it does not.")]
    Status(Plain),
    /// Stop a chain from taking events and sealing blocks, while reads go on
    #[command(after_help = "Example:\n  selvage chain lockdown --chain orders")]
    Lockdown(Plain),
    /// End a lockdown
    #[command(after_help = "Example:\n  selvage chain resume --chain orders")]
    Resume(Plain),
    /// Add a chain to `selvage dev`
    #[command(after_help = "Example:\n  selvage chain create --chain orders")]
    Create(Plain),
    /// Copy a live chain to a directory, or bring that copy up to date, and verify it
    Backup(Backup),
    /// Make a chain's first replica again, from a backup and any other copies
    Restore(Restore),
}

#[derive(Args)]
pub(super) struct Plain {
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    target: Target,
}

impl Command {
    pub(super) async fn run(self) -> anyhow::Result<Exit> {
        match self {
            Self::Status(it) => it.status().await,
            Self::Lockdown(it) => it.confirm(&it.target.chain()?.lockdown().await?),
            Self::Resume(it) => it.confirm(&it.target.chain()?.resume().await?),
            Self::Create(it) => it.confirm(&it.target.chain()?.create().await?),
            Self::Backup(it) => it.run().await,
            Self::Restore(it) => it.run(),
        }
    }
}

impl Plain {
    fn confirm(&self, done: &Done) -> anyhow::Result<Exit> {
        self.style.show(done, [[done.message.clone()]]).map(|()| Exit::Done)
    }

    async fn status(&self) -> anyhow::Result<Exit> {
        let chain = self.target.chain()?;
        let stats = chain.stats().await?;
        // A replica that is out of service may not be able to read it.
        let newest = chain.block(stats.total_blocks.saturating_sub(1)).await.ok();
        let mut rows = vec![
            property("chain", &stats.chain_name),
            property("state", &stats.state),
            property("blocks", stats.total_blocks),
            property("entries", stats.total_events),
        ];
        let mut value = serde_json::to_value(&stats)?;
        if let Some(block) = newest {
            rows.extend([property("head", &block.hash), property("sealed", sealed(&block))]);
            value["latest_block_hash"] = block.hash.into();
            value["latest_block_timestamp"] = block.timestamp.into();
        }
        self.style.show(&value, rows)?;
        Ok(if stats.state == "active" { Exit::Done } else { Exit::No })
    }
}
