//! The arguments and the output that all commands share which change a chain's config.

use std::path::PathBuf;

use clap::Args;
use selvage_admin::reconfigure::{self, Change, Signing};
use selvage_client::rest::{self, Chain, ChainConfig};
use selvage_config::Interval;

use crate::client::{confirm::CommonArgs, exit::Exit, print::Notices};

#[derive(Args)]
pub(crate) struct ChangeArgs {
    /// The directory with the chain's whole identity, which signs the change and gets the new keys.
    /// Without it, the server must have the admin key, as `selvage dev` does
    #[arg(long, value_name = "DIR")]
    identity: Option<PathBuf>,
    /// Make new keys, even if an interrupted run has left some in the identity
    #[arg(long, requires = "identity")]
    fresh: bool,
    /// How long to wait for the replicas to get the new keys
    #[arg(long, value_name = "TIME", default_value = "2m", requires = "identity")]
    timeout: Interval,
    #[command(flatten)]
    pub(super) common: CommonArgs,
}

impl ChangeArgs {
    /// Returns the chain and its config in force.
    pub(super) async fn connect(&self) -> anyhow::Result<(Chain, ChainConfig)> {
        let chain = self.common.target.chain()?;
        let config = chain.config().await?;
        Ok((chain, config))
    }

    /// Makes `change`, and prints what it did to the config that was in force `before`.
    pub(super) async fn make(
        &self,
        (chain, before): (Chain, ChainConfig),
        change: &Change,
    ) -> anyhow::Result<Exit> {
        let (notices, earlier) = (Notices::new(), before.changes.len());
        let changed = match &self.identity {
            Some(directory) => {
                let signing = Signing { directory, fresh: self.fresh, timeout: self.timeout.0 };
                signing.run(&chain, before, change, &|notice| notices.notify(notice)).await
            }
            None => reconfigure::on_server(&chain, change).await,
        };
        let config = match changed {
            Err(error) if error.downcast_ref().is_some_and(rest::Error::awaits_keys) => {
                Exit::report(&error);
                return Ok(Exit::Retry);
            }
            changed => changed?,
        };
        let made = config.changes.iter().skip(earlier);
        let mut lines = Vec::from_iter(made.map(|it| {
            format!("config {} in block {}: {}", it.sequence, it.block, it.changes.join(", "))
        }));
        if lines.is_empty() {
            lines.push(format!("config {} needs no change", config.sequence));
        }
        self.common.style.show(&config, lines.into_iter().map(|line| [line]))?;
        Ok(Exit::Success)
    }
}
