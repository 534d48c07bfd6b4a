//! The `selvage chain rotate` command.

use anyhow::{Context, ensure};
use clap::{Args, ValueEnum};
use selvage_admin::reconfigure::{Change, KeyRole};
use selvage_client::rest::Chain;
use selvage_import::Notice;

use super::change::ChangeArgs;
use crate::client::{exit::Exit, print::Notices};

#[derive(Args)]
#[command(after_help = "Examples:
  selvage chain rotate orderer
  selvage chain rotate endorser --chain orders --identity ./identity

The chain keeps taking events meanwhile. With --identity, the new key is written to that directory,
and the change waits until every running replica has a copy. If the command is interrupted, run it
again. The chain records the change as an event of the entity SYSTEM.")]
pub(crate) struct Rotate {
    /// The key to replace
    #[arg(ignore_case = true)]
    key: Key,
    /// For the checkpoint key: stop signing with the older keys, once the witnesses have the new one
    #[arg(long)]
    finish: bool,
    /// Finish even if a witness has not accepted the new checkpoint key
    #[arg(long, requires = "finish")]
    force: bool,
    #[command(flatten)]
    change: ChangeArgs,
}

#[derive(Clone, Copy, ValueEnum)]
enum Key {
    /// The key that signs blocks
    Orderer,
    /// The key that endorses events
    Endorser,
    /// The key that changes the config, together with the chain's CA and the reader's key
    Admin,
    /// The secret with which replicas admit each other
    Cluster,
    /// The key that signs checkpoints. The old one signs too, until --finish
    Checkpoint,
    /// The key with which a Committer signs statuses
    Outcome,
}

impl Rotate {
    pub(super) async fn run(self) -> anyhow::Result<Exit> {
        let role = match self.key {
            Key::Orderer => KeyRole::Orderer,
            Key::Endorser => KeyRole::Endorser,
            Key::Admin => KeyRole::Admin,
            Key::Cluster => KeyRole::Cluster,
            Key::Checkpoint => KeyRole::Checkpoint,
            Key::Outcome => KeyRole::Outcome,
        };
        let has_second_step = role == KeyRole::Checkpoint;
        ensure!(has_second_step || !self.finish, "only `rotate checkpoint` takes --finish");
        let (chain, config) = self.change.connect().await?;
        if self.finish {
            if !self.force {
                check_witnesses(&chain).await?;
            }
            return self.change.make((chain, config), &Change::RetireCheckpointKeys).await;
        }
        let exit = self.change.make((chain, config), &Change::Rotate(role)).await?;
        if let Some(next) = next_step(role).filter(|_| exit == Exit::Success) {
            Notices::new().notify(Notice::Note(next.into()));
        }
        Ok(exit)
    }
}

/// Fails while a witness still needs an older checkpoint key.
async fn check_witnesses(chain: &Chain) -> anyhow::Result<()> {
    let status = chain.status().await.context("cannot check the witnesses; --force skips that")?;
    let behind = Vec::from_iter(status.log.iter().flat_map(|it| it.witnesses_without_newest_key()));
    ensure!(
        behind.is_empty(),
        "these witnesses have not accepted the new key yet: {}. Give them the key that `selvage \
         proof log-key` prints, or finish without them with --force",
        behind.join(", ")
    );
    Ok(())
}

/// Returns what remains to be done outside the ordering service.
fn next_step(role: KeyRole) -> Option<&'static str> {
    Some(match role {
        KeyRole::Admin => "a Committer with its own copy needs the new reader.crt and reader.key",
        KeyRole::Outcome => "a Committer with its own copy needs the new outcome.key",
        KeyRole::Checkpoint => {
            "give any witnesses the key that `selvage proof log-key` prints, and then run `selvage \
             chain rotate checkpoint --finish`"
        }
        KeyRole::Orderer | KeyRole::Endorser | KeyRole::Cluster => return None,
    })
}
