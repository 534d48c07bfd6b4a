//! `selvage chain`.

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
    /// Stop a chain from taking events and sealing blocks, while reads go on
    #[command(after_help = "Example:\n  selvage chain lockdown --chain orders")]
    Lockdown(Plain),
    /// End a lockdown
    #[command(after_help = "Example:\n  selvage chain resume --chain orders")]
    Resume(Plain),
    /// Found a chain for `selvage start ordering`, once
    Init(Init),
    /// Go on without the replicas that one with an older volume waits for
    #[command(after_help = "Example:
  selvage chain accept-loss --chain orders --url http://127.0.0.1:2662

Acknowledged events that only those replicas hold are lost, so start them instead if you can. They take
no further part until their volumes are emptied. The chain records the choice as an event of SYSTEM.")]
    AcceptLoss(Plain),
    /// List the cross-chain transactions that wait for their peer
    #[command(after_help = "Example:\n  selvage chain unfinished --chain orders")]
    Unfinished(Plain),
    /// End cross-chain transactions whose peer is gone
    Settle(settle::Settle),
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
