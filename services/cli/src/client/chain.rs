//! The `selvage chain` commands.

mod change;
mod config;
mod organisation;
mod rotate;
mod settle;

use clap::Subcommand;
use selvage_admin::reconfigure::Change;

use crate::client::{
    backup::{Backup, Restore, Verify},
    confirm::CommonArgs,
    exit::Exit,
    init::Init,
    status::Status,
};

#[derive(Subcommand)]
pub(super) enum Command {
    /// Show a chain's state, size and newest block
    Status(Status),
    /// Stop a chain from accepting events and sealing blocks. Reads still work
    #[command(after_help = "Example:\n  selvage chain lockdown --chain orders")]
    Lockdown(CommonArgs),
    /// End a lockdown, so that the chain accepts events again
    #[command(after_help = "Example:\n  selvage chain resume --chain orders")]
    Resume(CommonArgs),
    /// Found (create) a new chain, before the first `selvage start ordering`
    Init(Init),
    /// Resume a chain without its missing replicas, losing any events that only they hold
    #[command(after_help = "Example:
  selvage chain accept-loss --chain orders --url http://127.0.0.1:2662

Start the missing replicas instead if you can, because acknowledged events that only they hold are
lost. They cannot rejoin until their volumes are emptied. The chain records this decision as an event
of the entity SYSTEM.")]
    AcceptLoss(CommonArgs),
    /// List the cross-chain transactions that are waiting for the other chain
    #[command(after_help = "Example:\n  selvage chain unfinished --chain orders")]
    Unfinished(CommonArgs),
    /// Finish cross-chain transactions by hand, when the other chain is gone for good
    Settle(settle::Settle),
    /// Show the keys and member organisations in force, and who has changed them
    #[command(after_help = "Example:\n  selvage chain config --chain orders")]
    Config(CommonArgs),
    /// Replace one of a running chain's keys
    Rotate(rotate::Rotate),
    /// Give a chain from release 0.1.0 its own cluster key, and keys for checkpoints and outcomes
    #[command(after_help = "Example:
  selvage chain name-keys --chain orders --identity ./identity

Run it once after the upgrade. A server with one replica that has the admin key, such as `selvage dev`,
does this by itself, and so does any other change of the config.")]
    NameKeys(change::ChangeArgs),
    /// Add, remove or list the member organisations
    #[command(subcommand, alias = "organization")]
    Organisation(organisation::Command),
    /// Add a chain to a running `selvage dev`
    #[command(after_help = "Example:\n  selvage chain create --chain orders")]
    Create(CommonArgs),
    /// Back up a running chain to a directory or a bucket, or update that backup
    Backup(Backup),
    /// Read and check all of a backup or an archive, without a server
    VerifyBackup(Verify),
    /// Rebuild a chain's first replica from a backup and any other copies
    Restore(Restore),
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
            Self::Config(it) => config::show(it).await,
            Self::Rotate(it) => it.run().await,
            Self::NameKeys(it) => it.make(it.connect().await?, &Change::NameKeys).await,
            Self::Organisation(it) => it.run().await,
            Self::Create(it) => it.confirm(&it.target.chain()?.create().await?),
            Self::Backup(it) => it.run().await,
            Self::VerifyBackup(it) => it.run(),
            Self::Restore(it) => it.run(),
        }
    }
}
