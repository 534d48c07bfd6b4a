//! The commands `selvage proof log-key` and `selvage proof evidence`, and the two ways of naming a
//! chain's checkpoint keys.

use std::path::{Path, PathBuf};

use anyhow::{Context, bail};
use clap::Args;
use selvage_admin::log_audit::files::read_evidence;
use selvage_proof::{ConfigPath, Genesis, KeySource, LogKeys};
use selvage_tlog::VerifierKey;

use crate::server::ChainArgs;

#[derive(Args)]
#[command(after_help = "Examples:
  selvage proof log-key --chain orders

The key's name, up to the first +, is the log's origin. A witness needs both. During a rotation this
is the new key, and after a restore it has a new name.")]
pub(crate) struct LogKey {
    #[command(flatten)]
    target: ChainArgs,
}

#[derive(Args)]
#[command(after_help = "Examples:
  selvage proof evidence orders.fork-1207.json --genesis genesis.block

It exits with 0 if the file proves that the chain has forked or was rolled back, and 1 if it does not.")]
pub(crate) struct CheckEvidence {
    /// The file that `selvage audit --follow` wrote
    #[arg(value_name = "EVIDENCE")]
    file: PathBuf,
    /// The chain's block 0, from a source that you trust
    #[arg(long, value_name = "FILE", required_unless_present = "log_key")]
    pub(crate) genesis: Option<PathBuf>,
    /// The chain's verifier key, instead of its block 0. May be repeated
    #[arg(long, value_name = "KEY", conflicts_with = "genesis")]
    log_key: Vec<VerifierKey>,
    /// The chain's later configs, from `selvage proof configs`. They show which keys it has replaced
    #[arg(long, value_name = "FILE", requires = "genesis", conflicts_with = "log_key")]
    pub(crate) configs: Option<PathBuf>,
}

impl LogKey {
    pub(crate) async fn run(&self) -> anyhow::Result<String> {
        let chain = self.target.chain()?;
        // This waits for the log to catch up, and says why if the chain cannot sign.
        chain.latest_checkpoint(None).await?;
        let log = chain.status().await?.log;
        log.and_then(|log| log.key).context("the server does not report a verifier key")
    }
}

impl CheckEvidence {
    /// Returns what the evidence proves. The arguments are the contents of the flags' files.
    pub(crate) fn run(
        &self,
        genesis: Option<Genesis>,
        known: Option<ConfigPath>,
    ) -> anyhow::Result<String> {
        let keys = key_source(genesis, &self.log_key)?;
        let check = |path: &Path| anyhow::Ok(read_evidence(path)?.check(&keys, known.as_ref())?);
        let breach = check(&self.file);
        Ok(format!(
            "proved: {}",
            breach.with_context(|| format!("{} proves nothing", self.file.display()))?
        ))
    }
}

/// Returns the source of the checkpoint keys that `--genesis` or `--log-key` names.
pub(crate) fn key_source(
    genesis: Option<Genesis>,
    keys: &[VerifierKey],
) -> anyhow::Result<KeySource> {
    match (genesis, LogKeys::given(keys)) {
        (Some(genesis), _) => Ok(KeySource::Genesis(genesis)),
        (None, Some(keys)) => Ok(KeySource::Given(keys)),
        (None, None) if keys.is_empty() => {
            bail!("name the chain's block 0 with --genesis, or its verifier key with --log-key")
        }
        (None, None) => {
            bail!("--log-key takes keys of one chain, as `selvage proof log-key` prints them")
        }
    }
}
