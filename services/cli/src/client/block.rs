//! The `selvage block` commands.

use std::time::Duration;

use clap::Subcommand;
use selvage_client::rest::Block;
use selvage_import::{RetryPolicy, export};

use crate::{
    client::{
        exit::Exit,
        print::{self, Event, Notices, OutputArgs, property},
    },
    server::ChainArgs,
};

/// How long `follow` waits before it polls again, once it has reached the newest block.
const POLL_PAUSE: Duration = Duration::from_millis(250);
const PAGE_BLOCKS: u64 = 100;
/// How long `follow` keeps retrying a server that is unreachable.
const RETRY_TIMEOUT: Duration = Duration::from_secs(300);

#[derive(Subcommand)]
pub(super) enum Command {
    /// Show a block and its events
    #[command(after_help = "Examples:
  selvage block get 2
  selvage block get latest --json

A block holds every event that was ordered, including those that then ended in a conflict.
`selvage event export --from-block N` shows the outcomes.")]
    Get {
        /// The block's number, its hash, or `latest`
        block: String,
        #[command(flatten)]
        style: OutputArgs,
        #[command(flatten)]
        target: ChainArgs,
    },
    /// Print a line for each block as it is sealed
    #[command(after_help = "Examples:
  selvage block follow
  selvage block follow --from 0 --count 10 --json")]
    Follow {
        /// The first block to print [default: the next one to be sealed]
        #[arg(long, value_name = "NUMBER")]
        from: Option<u64>,
        /// Stop after this many blocks
        #[arg(long, value_name = "N", value_parser = clap::value_parser!(u64).range(1..))]
        count: Option<u64>,
        #[command(flatten)]
        style: OutputArgs,
        #[command(flatten)]
        target: ChainArgs,
    },
}

impl Command {
    pub(super) async fn run(self) -> anyhow::Result<Exit> {
        match self {
            Self::Get { mut block, style, target } => {
                let chain = target.chain()?;
                if block == "latest" {
                    block = chain.stats().await?.total_blocks.saturating_sub(1).to_string();
                }
                show(&chain.block(block).await?, style)?;
            }
            Self::Follow { from, count, style, target } => {
                follow(&target, from, count, style).await?
            }
        }
        Ok(Exit::Success)
    }
}

/// Formats the time at which a block was sealed.
pub(super) fn sealed(block: &Block) -> String {
    export::time(&block.timestamp.to_string())
}

fn show(block: &Block, style: OutputArgs) -> anyhow::Result<()> {
    let header = [
        property("block", block.index),
        property("hash", &block.hash),
        property("previous", &block.previous_hash),
        property("merkle root", &block.merkle_root),
        property("sealed", sealed(block)),
    ];
    style.show(block, header)?;
    if style.json {
        return Ok(());
    }
    let events: Vec<_> = block.events.iter().map(Event::parse).collect::<Result<_, _>>()?;
    // The events of an atomic group share one entry, and so one index.
    let mut entries = 0_usize;
    let row = |it: Event| {
        entries += usize::from(it.atomic_group.as_ref().is_none_or(|group| group["index"] == 0));
        let details = it.details();
        [entries.saturating_sub(1).to_string(), it.event_id, it.entity_id, it.event_type, details]
    };
    print::line("")?;
    let header = ["INDEX", "EVENT", "ENTITY", "TYPE", "DETAILS"];
    print::table(Some(header), events.into_iter().map(row))
}

async fn follow(
    target: &ChainArgs,
    from: Option<u64>,
    count: Option<u64>,
    style: OutputArgs,
) -> anyhow::Result<()> {
    let (chain, notices) = (target.chain()?, Notices::new());
    let height = chain.stats().await?.total_blocks;
    let policy = RetryPolicy { timeout: RETRY_TIMEOUT, notify: &|notice| notices.notify(notice) };
    let mut next = from.unwrap_or(height);
    let end = next.saturating_add(count.unwrap_or(u64::MAX));
    if !style.json {
        print::line(format!("{:>10}  {:27}  {:>7}  HASH", "BLOCK", "SEALED", "EVENTS"))?;
    }
    while next < end {
        let page = policy.retry(async || chain.blocks(next, PAGE_BLOCKS.min(end - next)).await);
        let blocks = page.await?.blocks;
        if blocks.is_empty() {
            tokio::time::sleep(POLL_PAUSE).await;
        }
        for block in blocks {
            let Block { index, events_count, hash, .. } = &block;
            if style.json {
                print::json(&block)?;
            } else {
                let line = format!("{index:>10}  {}  {events_count:>7}  {hash}", sealed(&block));
                print::line(print::escape_controls(&line))?;
            }
            next += 1;
        }
    }
    Ok(())
}
