//! Changes a running chain's config over REST, with the admin key in a local identity or on the
//! server.
//!
//! With a local identity, new keys are written to it before anything is sent. So a run that is
//! interrupted loses no key, and the next run continues with the same ones.

use std::{fs, path::Path, time::Duration};

use anyhow::{Context, anyhow};
use selvage_client::rest::{self, Chain, ChainConfig, config_block};
use selvage_encoding::pem;
use selvage_identity::{ChainIdentity, file, pem_blocks};
use selvage_import::{Notice, Notify};
use selvage_policy::ChannelConfig;
use selvage_task::blocking;
use tokio::time::{Instant, sleep};

pub use selvage_identity::{Change, KeyRole, Validity};

const RETRY_PAUSE: Duration = Duration::from_millis(250);
/// Replicas that share the identity's directory find a new key by themselves within this time.
const RELOAD_TIME: Duration = Duration::from_secs(3);

/// A local identity that signs a change.
pub struct Signing<'a> {
    /// The directory with the chain's whole identity. The change updates it.
    pub directory: &'a Path,
    /// Whether to make new keys even if an interrupted run has left some.
    pub fresh: bool,
    /// How long to wait for the chain, and for its replicas to get the new keys.
    pub timeout: Duration,
}

/// Asks the server to make `change` with its own admin key. Returns the config then in force.
///
/// As with [`Signing::run`], the caller checks the witnesses before it retires checkpoint keys.
pub async fn on_server(chain: &Chain, change: &Change) -> anyhow::Result<ChainConfig> {
    let changed = match change {
        Change::NameKeys => chain.name_keys().await,
        Change::Rotate(role) => chain.rotate_key(role.name()).await,
        Change::RetireCheckpointKeys => chain.retire_checkpoint_keys(true).await,
        Change::SetMember(member) => chain.set_organisation(member).await,
        Change::RemoveMember(name) => chain.remove_organisation(name).await,
    };
    changed.map_err(|error| match error.lacks_admin_key() {
        true => anyhow!(error).context(
            "give --identity with the directory that has the chain's admin.key and ca.key",
        ),
        false => error.into(),
    })
}

impl Signing<'_> {
    /// Makes `change`, starting from the config `current`. Returns the config then in force.
    pub async fn run(
        &self,
        chain: &Chain,
        mut current: ChainConfig,
        change: &Change,
        notify: Notify<'_>,
    ) -> anyhow::Result<ChainConfig> {
        let (start, first) = (Instant::now(), load(&current)?);
        let mut identity = self.stage(&current, change, self.fresh, notify).await?;
        let mut has_advised = false;
        loop {
            let config = load(&current)?;
            let Some(entry) = identity.plan(&config, change)? else {
                // Another change may have made the pending key out of date.
                if let Change::Rotate(role) = change
                    && config.fingerprints(*role) == first.fingerprints(*role)
                {
                    identity = self.stage(&current, change, false, notify).await?;
                    continue;
                }
                break;
            };
            let error = match chain.submit_config(&entry).await {
                Ok(changed) => {
                    current = changed;
                    break;
                }
                Err(error) => error,
            };
            let may_pass =
                error.awaits_keys() || error.is_outdated_config() || error.is_transient();
            let advice = error.awaits_keys().then(|| self.advice(&change.new_keys(&config)));
            if !may_pass || start.elapsed() >= self.timeout {
                return Err(give_up(error, advice));
            }
            if let Some(advice) = advice.filter(|_| !has_advised && start.elapsed() >= RELOAD_TIME)
            {
                has_advised = true;
                notify(Notice::Note(format!("{error}; {advice}")));
            }
            sleep(RETRY_PAUSE).await;
            // If the last attempt has taken effect after all, there is nothing left to plan.
            current = chain.config().await.unwrap_or(current);
        }
        self.update(&current, |identity, config| identity.settle(config)).await?;
        Ok(current)
    }

    async fn stage(
        &self,
        current: &ChainConfig,
        change: &Change,
        fresh: bool,
        notify: Notify<'_>,
    ) -> anyhow::Result<ChainIdentity> {
        let before = self.update(current, |identity, _| Ok(identity.clone())).await?;
        let (config, staged) = (load(current)?, change.clone());
        let is_left = |role: &KeyRole| !fresh && before.pending(&config).contains(role);
        for role in change.new_keys(&config).into_iter().filter(is_left) {
            notify(Notice::Note(format!(
                "continuing with the {role} key that an earlier run made; if it may have leaked \
                 since, give --fresh"
            )));
        }
        let stage = move |identity: &ChainIdentity, config: &ChannelConfig| {
            let identity = if fresh { identity.abandon_pending()? } else { identity.clone() };
            identity.settle(config)?.stage(config, &staged)
        };
        self.update(current, stage).await
    }

    async fn update(
        &self,
        current: &ChainConfig,
        change: impl FnOnce(
            &ChainIdentity,
            &ChannelConfig,
        ) -> Result<ChainIdentity, selvage_identity::Error>
        + Send
        + 'static,
    ) -> anyhow::Result<ChainIdentity> {
        let (config, directory) = (load(current)?, self.directory.to_owned());
        let updated = blocking(move || ChainIdentity::update(&directory, |it| change(it, &config)));
        let context = || format!("cannot change the config with {}", self.directory.display());
        updated.await.with_context(context)
    }

    /// Says how the replicas get the new keys for `roles`.
    fn advice(&self, roles: &[KeyRole]) -> String {
        let needed = roles.iter().filter(|role| KeyRole::OF_REPLICAS.contains(role));
        let files = Vec::from_iter(needed.map(|role| file::of(*role))).join(" and ");
        let directory = self.directory.display();
        format!("copy {files} from {directory} to the identity of each replica, without a restart")
    }
}

fn give_up(error: rest::Error, advice: Option<String>) -> anyhow::Error {
    match advice {
        Some(advice) => anyhow!(error).context(format!("{advice}, and run this command again")),
        None => error.into(),
    }
}

fn load(config: &ChainConfig) -> anyhow::Result<ChannelConfig> {
    ChannelConfig::from_block(&config_block(config)?).context("the server's config cannot be used")
}

/// Reads a file of certificates or revocation lists, and returns it in PEM. A file in DER becomes
/// one block with this `label`. Performs blocking I/O.
pub fn read_pem(path: &Path, label: &str) -> anyhow::Result<String> {
    let bytes = fs::read(path).with_context(|| format!("cannot read {}", path.display()))?;
    // These two bytes begin a DER sequence of 128 bytes or more, and no text.
    if matches!(bytes[..], [0x30, 0x81..=0x84, ..]) {
        return Ok(pem::encode(label, &bytes));
    }
    let text = selvage_event::json::decode(&bytes);
    let text = text.unwrap_or_else(|_| String::from_utf8_lossy(&bytes));
    // The file is checked here, so that a private key is never sent to the server.
    let blocks = pem_blocks(&text, label).with_context(|| {
        format!("{} must hold intact PEM blocks labelled {label}, and no others", path.display())
    })?;
    Ok(blocks.concat())
}
