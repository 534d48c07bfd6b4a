//! The state that all of a coordinator's block streams share, and how it is loaded at startup.

use selvage_config::Coordinator as Config;
use selvage_net::Backoff;
use selvage_telemetry::Causes;

use crate::{database::Database, policies::Policies};

/// The coordinator's state that lasts across block streams.
pub(crate) struct Coordinator {
    pub(crate) config: Config,
    pub(crate) database: Database,
    pub(crate) policies: Policies,
}

impl Coordinator {
    /// Has a VC create the tables, and loads the policies. Retries until a VC answers.
    pub(crate) async fn start(&self) -> tonic::Result<()> {
        let mut backoff = Backoff::new(&self.config.validator_committer.reconnect);
        loop {
            let attempt = async {
                self.database.set_up().await?;
                self.recover_policies().await
            };
            let Err(error) = attempt.await else { return Ok(()) };
            if !backoff.is_failing() {
                tracing::info!("waiting for a VC: {}", Causes(&error));
            }
            if !backoff.pause().await {
                return Err(error);
            }
        }
    }

    pub(crate) async fn recover_policies(&self) -> tonic::Result<()> {
        let (config, namespaces) = self.database.policies().await?;
        self.policies.replace(config, namespaces);
        Ok(())
    }
}
