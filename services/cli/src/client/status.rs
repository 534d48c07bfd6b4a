//! `selvage chain status`.

use clap::Args;

use super::{
    Exit, Target,
    block::sealed,
    print::{Style, property},
};

#[derive(Args)]
#[command(after_help = "Examples:
  selvage chain status
  selvage chain status --chain orders --url https://ledger.example.com --json

It exits with 0 if the chain takes events, and with 1 if it does not.")]
pub(super) struct Status {
    #[command(flatten)]
    style: Style,
    #[command(flatten)]
    target: Target,
}

impl Status {
    pub(super) async fn run(&self) -> anyhow::Result<Exit> {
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
