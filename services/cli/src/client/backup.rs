//! The `selvage chain backup`, `verify-backup` and `restore` commands.

use std::path::PathBuf;

use clap::Args;
use selvage_admin::{backup, restore};
use selvage_config::{ByteSize, Interval};
use selvage_import::RetryPolicy;

use crate::{
    client::{
        exit::Exit,
        print::{Notices, OutputArgs, property},
    },
    proof::read_genesis,
    server::ChainArgs,
};

#[derive(Args)]
#[command(after_help = "Examples:
  selvage chain backup /backups/orders --chain orders
  selvage chain backup /backups/orders --chain orders --genesis genesis.block --json
  selvage chain backup s3://backups/ledger --chain orders

The chain keeps running. Only what the backup lacks is copied and verified, so check the whole backup
from time to time with `selvage chain verify-backup`. A bucket needs the variables AWS_ACCESS_KEY_ID
and AWS_SECRET_ACCESS_KEY, and AWS_ENDPOINT_URL unless it is Amazon's.

The API key needs the scope `admin`. A backup holds no private keys, so also keep a copy of the
chain's identity directory, in a separate place. Save it again after each rotation of a key.")]
pub(super) struct Backup {
    /// The backup: a directory, which is created if it does not exist, or an s3:// or file:// URL
    #[arg(value_name = "DIR|URL")]
    location: PathBuf,
    /// A trusted copy of the chain's block 0 to check against [default: the backup's own, or the
    /// server's for a new backup]
    #[arg(long, value_name = "FILE")]
    genesis: Option<PathBuf>,
    /// How long to keep retrying while the server makes no progress
    #[arg(long, value_name = "TIME", default_value = "30s")]
    patience: Interval,
    #[command(flatten)]
    style: OutputArgs,
    #[command(flatten)]
    target: ChainArgs,
}

impl Backup {
    pub(super) async fn run(self) -> anyhow::Result<Exit> {
        let genesis = self.genesis.as_deref().map(read_genesis).transpose()?;
        let (chain, notices) = (self.target.chain()?, Notices::new());
        let policy =
            RetryPolicy { timeout: self.patience.0, notify: &|notice| notices.notify(notice) };
        let summary = backup::run(&chain, &self.location, genesis.as_ref(), policy).await?;
        drop(notices);
        if let Err(error) = chain.record_backup().await {
            eprintln!("warning: the backup is complete, but the chain was not told so: {error}");
        }
        let blocks = format!("{}; {} new and verified", summary.blocks, summary.new_blocks);
        show(&self.style, &summary, blocks)
    }
}

fn show(style: &OutputArgs, summary: &backup::Summary, blocks: String) -> anyhow::Result<Exit> {
    let rows = [
        property("blocks", blocks),
        property("rejected", summary.rejections),
        property("pending", summary.pending),
        property("head", &summary.head_hash),
        property("identity", &summary.identity),
    ];
    style.show(summary, rows).map(|()| Exit::Success)
}

#[derive(Args)]
#[command(after_help = "Examples:
  selvage chain verify-backup /backups/orders
  selvage chain verify-backup s3://ledgers/production --chain orders --genesis genesis.block

It checks the hashes and the signature of every block, and reads every rejection and the saved state.
If a file or an object is missing or altered, it names it and exits with 1.")]
pub(super) struct Verify {
    /// The backup or archive: a directory, or an s3:// or file:// URL
    #[arg(value_name = "DIR|URL")]
    location: PathBuf,
    /// The name of the chain
    #[arg(long, value_name = "NAME", env = "SELVAGE_CHAIN", default_value = "default")]
    chain: String,
    /// A trusted copy of the chain's block 0 to check against [default: the backup's own]
    #[arg(long, value_name = "FILE")]
    genesis: Option<PathBuf>,
    #[command(flatten)]
    style: OutputArgs,
}

impl Verify {
    pub(super) fn run(self) -> anyhow::Result<Exit> {
        let genesis = self.genesis.as_deref().map(read_genesis).transpose()?;
        let notices = Notices::new();
        let notify = |notice| notices.notify(notice);
        let summary = backup::verify(&self.location, &self.chain, genesis.as_ref(), &notify)?;
        drop(notices);
        show(&self.style, &summary, format!("{}, all verified", summary.blocks))
    }
}

#[derive(Args)]
#[command(after_help = "Examples:
  selvage chain restore --chain orders --from /backups/orders --identity orders-identity --data data
  selvage chain restore --from backup --from old-volume --from sidecar/ledger --identity id --data data
  selvage chain restore --from s3://ledgers/production --keep-bytes 10GiB --identity id --data data

First stop every replica of the old chain, and pass every remaining copy to --from. The restored
chain gets the blocks of the longest copy. It starts locked down: if the old chain had more blocks,
the next block would fork it. Accept that risk with `selvage chain resume`, or with --allow-fork.")]
pub(super) struct Restore {
    /// A copy of the chain: a backup, an archive, a replica's data directory or a sidecar's ledger.
    /// May be repeated
    #[arg(long, value_name = "DIR|URL", required = true)]
    from: Vec<PathBuf>,
    /// The chain's identity directory, which holds its block 0 and keys
    #[arg(long, value_name = "DIR")]
    identity: PathBuf,
    /// The data directory to restore into, for the replica that will start the chain
    #[arg(long, value_name = "DIR")]
    data: PathBuf,
    /// The name of the chain
    #[arg(long, value_name = "NAME", env = "SELVAGE_CHAIN", default_value = "default")]
    chain: String,
    /// Consent to a fork: start without a lockdown. If a block is damaged in every copy, drop it
    /// and all later blocks
    #[arg(long)]
    allow_fork: bool,
    /// Rename the old replicas' directories out of the way: the chain in --data, and in each data
    /// directory given to --from
    #[arg(long)]
    replace: bool,
    /// For replicas with `cluster.managed`: let the admin service set the lockdown, and do not copy
    /// the identity
    #[arg(long)]
    managed: bool,
    /// Keep only this much of the newest blocks, and leave the rest in the archive given to --from.
    /// The chain must then run with that archive [default: keep all blocks]
    #[arg(long, value_name = "SIZE")]
    keep_bytes: Option<ByteSize>,
    #[command(flatten)]
    style: OutputArgs,
}

impl Restore {
    pub(super) fn run(self) -> anyhow::Result<Exit> {
        let Self { from, identity, data, chain, allow_fork, replace, managed, style, .. } = &self;
        let (allow_fork, replace, managed) = (*allow_fork, *replace, *managed);
        let plan = restore::Plan {
            name: chain,
            copies: from,
            identity,
            data,
            allow_fork,
            replace,
            managed,
            keep_bytes: self.keep_bytes.map(|size| size.0),
        };
        let notices = Notices::new();
        let summary = restore::run(&plan, &|notice| notices.notify(notice))?;
        drop(notices);
        let start = match summary.locked_down {
            true => "locked down; resuming it forks the chain if that ever had more blocks",
            false => "open",
        };
        let rows = [
            property("blocks", summary.blocks),
            property("rejected", summary.rejections),
            property("pending", summary.pending),
            property("head", &summary.head_hash),
            property("starts", start),
        ];
        style.show(&summary, rows).map(|()| Exit::Success)
    }
}
