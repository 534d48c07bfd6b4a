//! The `selvage start`, `healthcheck` and `init-db` commands, which all read a service's settings.

use std::{num::NonZero, path::PathBuf, thread};

use clap::{Args, ValueEnum};
use selvage_client::grpc;
use selvage_config::{
    self as config, Interval, Server, Tls,
    settings::{self, Sources},
};
use selvage_serve::shutdown;
use selvage_telemetry::{Causes, Telemetry};

use crate::arguments::pair;

#[derive(Clone, Copy, ValueEnum)]
enum Service {
    /// Accepts events and transactions, and orders them into signed blocks
    Ordering,
    /// Fetches and verifies blocks, sends them to the coordinator, and stores them with their
    /// statuses
    Sidecar,
    /// Tracks dependencies between transactions, and schedules their verification and commit
    Coordinator,
    /// Checks the signatures (endorsements) on transactions
    Verifier,
    /// The validator-committer: checks read versions, and commits to the database
    Vc,
    /// Serves queries on committed state
    Query,
    /// Indexes the chain's events, and answers the searches that the ordering service passes on
    History,
}

#[derive(Args)]
pub(crate) struct SettingsArgs {
    /// A YAML file of settings. Environment variables named SC_<SERVICE>_<KEY> override it
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Override one setting from the file and the environment. May be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair("monitoring.endpoint=:2115"))]
    set: Vec<(String, String)>,
    /// Short for --set server.endpoint=ADDR
    #[arg(long, value_name = "ADDR")]
    listen: Option<String>,
    /// Short for --set database.url=URL
    #[arg(long, value_name = "URL")]
    database: Option<String>,
}

impl SettingsArgs {
    pub(crate) fn sources(self) -> Sources {
        let short = [("server.endpoint", self.listen), ("database.url", self.database)];
        let short = short.into_iter().filter_map(|(key, value)| Some((key.into(), value?)));
        Sources::new(self.config, short.chain(self.set).collect())
    }
}

/// Loads the chosen service's settings as `$config` and the keys that have no effect as `$ignored`,
/// binds `$run` to the function that runs the service, and evaluates `$body`. This is a macro
/// because each service's settings have a different type.
macro_rules! with_settings {
    ($arguments:expr, |$config:pat_param, $ignored:pat_param, $run:pat_param| $body:expr) => {{
        let sources = $arguments.settings.sources();
        macro_rules! arm {
            ($type:ident, $name:ident) => {{
                let ($config, $ignored) =
                    settings::load::<config::$type>(stringify!($name), &sources)?;
                let $run = selvage_start::$name;
                $body
            }};
        }
        match $arguments.service {
            Service::Ordering => arm!(Ordering, ordering),
            Service::Sidecar => arm!(Sidecar, sidecar),
            Service::Coordinator => arm!(Coordinator, coordinator),
            Service::Verifier => arm!(Verifier, verifier),
            Service::Vc => arm!(Vc, vc),
            Service::Query => arm!(Query, query),
            Service::History => arm!(History, history),
        }
    }};
}

#[derive(Args)]
#[command(after_help = "Examples:
  selvage start ordering --set chain=orders --set rest.endpoint=:2661 --set api-keys-path=keys.json
  selvage start vc --database postgres://selvage@localhost/ledger
  selvage start coordinator --config coordinator.yaml --set release=waves")]
pub(crate) struct Start {
    /// The service
    service: Service,
    #[command(flatten)]
    settings: SettingsArgs,
}

impl Start {
    /// Returns the number of runtime threads for the service. The coordinator, verifier and VC get
    /// half as many as there are cores: they pass each batch through several short tasks, and
    /// waking another thread costs more than such a task.
    pub(crate) fn threads(&self) -> usize {
        let cores = thread::available_parallelism().map_or(1, NonZero::get);
        match self.service {
            Service::Coordinator | Service::Verifier | Service::Vc => cores.div_ceil(2),
            Service::Ordering | Service::Sidecar | Service::Query | Service::History => cores,
        }
    }

    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let stop = shutdown::on_signal()?;
        let service = self.service.to_possible_value().expect("no service is hidden");
        with_settings!(self, |config, ignored, run| {
            let exporting = Telemetry::start(service.get_name(), &config.logging)?;
            warn_of_ignored(&ignored);
            exporting.during(run(config, stop)).await
        })
    }
}

/// Logs a warning for each Fabric-X setting that was given but has no effect in Selvage.
pub(crate) fn warn_of_ignored(ignored: &[String]) {
    ignored.iter().for_each(|key| tracing::warn!("the setting {key} has no effect in Selvage"));
}

#[derive(Args)]
pub(crate) struct Healthcheck {
    /// The service
    service: Service,
    #[command(flatten)]
    settings: SettingsArgs,
}

impl Healthcheck {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let Server { endpoint, tls, .. } = with_settings!(self, |config, _, _| config.server);
        // With one-way TLS, a server's settings name no CA, so trust the server's own certificate.
        let own = tls.cert_path.iter().cloned().collect();
        let tls = Tls { common_ca_cert_paths: own, ..tls };
        if let Err(error) = grpc::check_health(grpc::dial(endpoint.clone(), &tls)).await {
            anyhow::bail!("{endpoint} is not serving: {}", Causes(&error));
        }
        println!("{endpoint} is serving");
        Ok(())
    }
}

#[derive(Args)]
pub(crate) struct InitDb {
    #[command(flatten)]
    settings: SettingsArgs,
    /// How long to wait for the database to become reachable
    #[arg(long, value_name = "TIME", default_value = "5m")]
    timeout: Interval,
}

impl InitDb {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let (config, _) = settings::load::<config::Vc>("vc", &self.settings.sources())?;
        let config::Database { url, endpoints, username, path, .. } = &config.database;
        let names_a_server = url.is_some() || !endpoints.is_empty() || !username.is_empty();
        anyhow::ensure!(
            names_a_server || *path != config::Database::default().path,
            "no database is named; give --database URL, or the VC's settings with --config"
        );
        selvage_start::init_db(config.database, self.timeout).await?;
        println!("the database is ready");
        Ok(())
    }
}
