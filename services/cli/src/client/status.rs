//! The `selvage chain status` command.

use clap::Args;
use selvage_client::rest::{CommitterStatus, LogStatus, WitnessStatus};

use crate::{
    client::{
        block::sealed,
        exit::Exit,
        print::{OutputArgs, property},
    },
    server::ChainArgs,
};

#[derive(Args)]
#[command(after_help = "Examples:
  selvage chain status
  selvage chain status --chain orders --url https://ledger.example.com --json

It exits with 1 if the chain does not accept events, or if its Committer is stalled or unreachable.")]
pub(super) struct Status {
    /// Ignore the Committer in the exit code
    #[arg(long)]
    ordering_only: bool,
    #[command(flatten)]
    style: OutputArgs,
    #[command(flatten)]
    target: ChainArgs,
}

impl Status {
    pub(super) async fn run(&self) -> anyhow::Result<Exit> {
        let chain = self.target.chain()?;
        let status = chain.status().await?;
        let stats = &status.stats;
        // A replica that is out of service may be unable to read the block.
        let newest = chain.block(stats.total_blocks.saturating_sub(1)).await.ok();
        let mut rows = vec![property("chain", &stats.chain_name), property("state", &stats.state)];
        rows.extend(status.reason.iter().map(|reason| property("reason", reason)));
        rows.extend([
            property("blocks", stats.total_blocks),
            property("entries", stats.total_events),
        ]);
        rows.extend(status.rejected_events.map(|count| property("rejected", count)));
        let mut value = serde_json::to_value(&status)?;
        if let Some(block) = newest {
            rows.extend([property("head", &block.hash), property("sealed", sealed(&block))]);
            value["latest_block_hash"] = block.hash.into();
            value["latest_block_timestamp"] = block.timestamp.into();
        }
        rows.extend(status.format_level.map(|level| property("format level", level)));
        rows.extend(status.committer.map(|committer| property("committer", described(committer))));
        rows.extend(status.archive.iter().map(|archive| {
            let (blocks, first) = (archive.blocks, archive.first_local_block);
            property(
                "archive",
                format!("{blocks} blocks; this replica's disk starts at block {first}"),
            )
        }));
        rows.extend(status.log.iter().flat_map(log_rows));
        self.style.show(&value, rows)?;
        if let Some(committer) = status.committer
            && !committer.state.is_working()
            && !self.ordering_only
        {
            eprintln!(
                "error: the chain's Committer is {}, so its state is not kept current; to check \
                 only the ordering service, pass --ordering-only",
                committer.state
            );
            return Ok(Exit::Failure);
        }
        Ok(if stats.state == "active" { Exit::Success } else { Exit::Failure })
    }
}

fn described(committer: CommitterStatus) -> String {
    let state = committer.state;
    match (committer.height, committer.lag_blocks, committer.lag_seconds) {
        (Some(height), Some(blocks @ 1..), Some(seconds)) => {
            let unit = if blocks == 1 { "block" } else { "blocks" };
            format!("{state}, at height {height}, with a lag of {blocks} {unit} and {seconds:.1} s")
        }
        (Some(height), ..) => format!("{state}, at height {height}, with no lag"),
        _ => state.to_string(),
    }
}

/// Returns the rows for the chain's witnesses, and for the reason if it signs no checkpoints.
fn log_rows(log: &LogStatus) -> Vec<[String; 2]> {
    let mut rows =
        Vec::from_iter(log.reason.iter().map(|reason| property("no checkpoint", reason)));
    if !log.witnesses.is_empty() {
        let last = log.witnessed_size.zip(log.witnessed_age_seconds);
        let last = last.map(|(size, age)| format!("{size} blocks, {age:.0} s ago"));
        rows.push(property("witnessed", last.as_deref().unwrap_or("nothing yet")));
    }
    rows.extend(log.witnesses.iter().map(|WitnessStatus { name, problem, has_newest_key }| {
        let state = if *has_newest_key { "cosigns" } else { "has not accepted the newest key yet" };
        property("witness", format!("{name}: {}", problem.as_deref().unwrap_or(state)))
    }));
    rows
}
