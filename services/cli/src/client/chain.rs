//! The `selvage chain` commands.

mod settle;

use clap::{Args, Subcommand};
use selvage_client::rest::Done;

use super::{
    Exit, Target,
    backup::{Backup, Restore},
    init::Init,
    print::Style,
    status::Status,
};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Show a chain's state, size and newest block
    Status(Status),
    /// Stop a chain from accepting events and sealing blocks. Reads still work
    #[command(after_help = "Example:\n  selvage chain lockdown --chain orders")]
    Lockdown(Plain),
    /// End a lockdown, so that the chain accepts events again
    #[command(after_help = "Example:\n  selvage chain resume --chain orders")]
    Resume(Plain),
    /// Found (create) a new chain, before the first `selvage start ordering`
    Init(Init),
    /// Give up on the missing replicas that a replica with an outdated volume is waiting for
    #[command(after_help = "Example:
  selvage chain accept-loss --chain orders --url http://127.0.0.1:2662

Acknowledged events that only those replicas hold are lost, so start them instead if you can. They take
no further part until their volumes are emptied. The chain records the choice as an event of SYSTEM.")]
    AcceptLoss(Plain),
    /// List the cross-chain transactions that are waiting for the other chain
    #[command(after_help = "Example:\n  selvage chain unfinished --chain orders")]
    Unfinished(Plain),
    /// Finish cross-chain transactions by hand, when the other chain is gone for good
    Settle(settle::Settle),
    /// Add a chain to a running `selvage dev`
    #[command(after_help = "Example:\n  selvage chain create --chain orders")]
    Create(Plain),
    /// Back up a running chain to a directory, or update that backup, and verify it
    Backup(Backup),
    /// Rebuild a chain's first replica from a backup and any other copies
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
            Self::Status(it) => it.run().await,
            Self::Lockdown(it) => it.confirm(&it.target.chain()?.lockdown().await?),
            Self::Resume(it) => it.confirm(&it.target.chain()?.resume().await?),
            Self::Init(it) => it.run(),
            Self::AcceptLoss(it) => it.confirm(&it.target.chain()?.accept_loss().await?),
            Self::Unfinished(it) => settle::list(it).await,
            Self::Settle(it) => it.run().await,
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
}
