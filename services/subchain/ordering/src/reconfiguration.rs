//! Reading and changing a chain's config, at any replica.

use std::{path::Path, sync::Arc, time::Duration};

use bytes::Bytes;
use selvage_core::level;
use selvage_identity::{ActiveKeys, ChainIdentity, Change};
use selvage_ledger::BlockNumber;
use selvage_policy::ChannelConfig;
use selvage_proto::{
    common::Block,
    selvage::v1::raft::{Reconfigure, Refusal, forward::Work, refusal::Reason},
};
use selvage_task::blocking;
use selvage_telemetry::Causes;
use tokio::time::{Instant, sleep};

use crate::{Chain, Error, Phase, Unavailable, keyring::RELOAD_INTERVAL};

/// How long a change may take beyond finding a leader. The leader first seals its backlog.
const SEALING_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a server that has added a key waits for replicas that share its identity's directory.
const SHARING_TIMEOUT: Duration = RELOAD_INTERVAL.saturating_mul(3);
const RETRY_PAUSE: Duration = Duration::from_millis(250);

/// Why a chain's config was not changed.
#[derive(Debug, thiserror::Error)]
pub enum ReconfigureError {
    /// The leader has refused the change, for this reason.
    #[error("{0}")]
    Invalid(String),
    /// Another change came first, so this one must be planned again.
    #[error("the config has changed since this change was planned: {0}")]
    Outdated(String),
    /// The chain seals no blocks now.
    #[error("the chain is locked down, and a config change needs a block; resume it first")]
    LockedDown,
    /// The change must wait until these replicas hold its keys.
    #[error("{0}")]
    KeysMissing(String),
    /// The server's own identity cannot plan the change, or cannot be updated.
    #[error(transparent)]
    Identity(#[from] selvage_identity::Error),
    /// The chain cannot answer now. Sending the same change again is safe.
    #[error(transparent)]
    Unavailable(#[from] Unavailable),
}

impl From<Refusal> for ReconfigureError {
    fn from(refusal: Refusal) -> Self {
        match refusal.reason() {
            Reason::Invalid => Self::Invalid(refusal.message),
            Reason::Outdated => Self::Outdated(refusal.message),
            Reason::LockedDown => Self::LockedDown,
            Reason::KeysMissing => Self::KeysMissing(refusal.message),
        }
    }
}

impl Chain {
    /// Returns the config that this replica has applied, and the keys that it names.
    pub fn keys(&self) -> Arc<ActiveKeys> {
        self.setup.keyring.active()
    }

    /// Returns the directory of the chain's identity.
    pub fn identity_path(&self) -> Option<&Path> {
        self.setup.keyring.directory()
    }

    /// Returns the numbers of the config blocks after block 0 that this replica has applied.
    pub fn config_block_numbers(&self) -> Result<Arc<[u64]>, Unavailable> {
        Ok(Arc::clone(&self.replica()?.ledger.state().config.config_blocks))
    }

    /// Returns the config blocks after block 0 that this replica has applied, in order.
    pub async fn config_blocks(&self) -> Result<Vec<Block>, Unavailable> {
        let (replica, numbers) = (self.replica()?, self.config_block_numbers()?);
        let missing = || Error::Inconsistent("a config block is missing");
        let read = replica.ledger.read(move |ledger| {
            let read =
                |number: &u64| ledger.chain_store.block(BlockNumber(*number))?.ok_or_else(missing);
            numbers.iter().map(read).collect()
        });
        read.await
    }

    /// Returns the block of the config in force, after catching up with the leader.
    pub async fn config_block(&self) -> Result<Block, Unavailable> {
        let latest = self.synced_replica().await?.ledger.state().config.latest.clone();
        Ok(latest.as_deref().unwrap_or(self.identity().genesis()).clone())
    }

    /// Seals a signed config change, and records it as the act of `administrator`. Returns the
    /// block of the config in force. Repeating the call is safe.
    pub async fn reconfigure(
        &self,
        entry: Bytes,
        administrator: &str,
    ) -> Result<Block, ReconfigureError> {
        self.require_format_level(level::CONFIG_CHANGES).await?;
        let work = Work::Reconfigure(Reconfigure { entry, administrator: administrator.into() });
        let response = self.replica()?.forward(work, self.leader_timeout() + SEALING_TIMEOUT).await;
        match response.map_err(Unavailable::from)?.refusal {
            Some(refusal) => Err(refusal.into()),
            None => Ok(self.config_block().await?),
        }
    }

    /// Makes a change with the admin key in this server's own identity, which it also updates.
    /// Returns the block of the config in force.
    pub async fn change_config(
        &self,
        change: &Change,
        administrator: &str,
    ) -> Result<Block, ReconfigureError> {
        self.require_format_level(level::CONFIG_CHANGES).await?;
        let deadline = Instant::now() + SHARING_TIMEOUT;
        loop {
            let (mut block, staged) = (self.config_block().await?, change.clone());
            let stage = move |identity: &ChainIdentity, config: &ChannelConfig| {
                identity.settle(config)?.stage(config, &staged)
            };
            let (identity, config) = self.update_identity(&block, stage).await?;
            if let Some(entry) = identity.plan(&config, change)? {
                block = match self.reconfigure(entry, administrator).await {
                    Err(ReconfigureError::KeysMissing(_) | ReconfigureError::Outdated(_))
                        if Instant::now() < deadline =>
                    {
                        sleep(RETRY_PAUSE).await;
                        continue;
                    }
                    sealed => sealed?,
                };
                self.update_identity(&block, ChainIdentity::settle).await?;
            }
            return Ok(block);
        }
    }

    async fn update_identity(
        &self,
        config_block: &Block,
        change: impl FnOnce(
            &ChainIdentity,
            &ChannelConfig,
        ) -> Result<ChainIdentity, selvage_identity::Error>
        + Send
        + 'static,
    ) -> Result<(Arc<ChainIdentity>, ChannelConfig), selvage_identity::Error> {
        let config = ChannelConfig::from_block(config_block)?;
        let keyring = Arc::clone(&self.setup.keyring);
        blocking(move || Ok((keyring.update(|identity| change(identity, &config))?, config))).await
    }

    /// Starts the tasks that reload the identity, and that name the keys of a chain from release
    /// 0.1.0. They end when the chain stops.
    pub(crate) fn tend_keys(&self) {
        let stop = self.stop.token();
        let reloading = Arc::clone(&self.setup.keyring).keep_reloading(self.name().into());
        tokio::spawn(stop.clone().run_until_cancelled_owned(reloading));
        // With several replicas, somebody has to give them the new keys.
        let cluster = &self.setup.config.cluster;
        let is_alone = !cluster.managed && cluster.peers.len() <= 1;
        if is_alone && self.identity().admin().is_some() && self.keys().config().owner().is_some() {
            // This handle has a guard of its own, so that it does not keep the chain running.
            let mut chain = self.clone();
            chain.stop = Arc::new(stop.child_token().drop_guard());
            tokio::spawn(stop.clone().run_until_cancelled_owned(chain.name_keys()));
        }
    }

    /// Names the missing keys, if any. This also finishes a rotation that a crash has interrupted
    /// after its config was sealed.
    async fn name_keys(self) {
        loop {
            self.ready().await;
            if self.phase() == Phase::Active {
                match self.change_config(&Change::NameKeys, "").await {
                    Ok(_) => return,
                    Err(ReconfigureError::Unavailable(_) | ReconfigureError::LockedDown) => {}
                    Err(error) => {
                        let (chain, cause) = (self.name(), Causes(&error));
                        return tracing::warn!(chain, "cannot bring the keys up to date: {cause}");
                    }
                }
            }
            sleep(self.setup.tick()).await;
        }
    }
}
