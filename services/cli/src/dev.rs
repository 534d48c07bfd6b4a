//! The `selvage dev` command: its arguments and its start-up banner.

use std::{
    io::{self, Write},
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
};

use clap::Args;
use selvage_config::{
    Database, Endpoint, Ordering, TlsMode,
    settings::{self, Sources},
};
use selvage_dev::{Addresses, Settings, Storage};
use selvage_serve::shutdown;
use selvage_telemetry::Telemetry;

use crate::{arguments::pair, start::warn_of_ignored};

#[derive(Args)]
#[command(after_help = "Examples:
  selvage dev
  selvage dev --demo --data /tmp/demo
  selvage dev --data /tmp/ledger --listen 127.0.0.1:0 --config examples/demo/rules.yaml
  selvage dev --listen 0.0.0.0:2661 --api-keys keys.json --database postgres://localhost/ledger")]
pub(crate) struct Dev {
    /// The data directory, which keeps the ledger from one run to the next [default: selvage-data]
    #[arg(long, value_name = "DIR")]
    data: Option<PathBuf>,
    /// The address of the REST API. Port 0 picks a free port. An address other than loopback needs
    /// --api-keys [default: 127.0.0.1:2661]
    #[arg(long, value_name = "ADDR")]
    listen: Option<Endpoint>,
    /// Keep the state and the search index of the chain `default` in this PostgreSQL database
    /// [default: embedded store]
    #[arg(long, value_name = "URL")]
    database: Option<String>,
    /// Do not index events, which saves disk space and CPU time. Searches are then refused
    #[arg(long)]
    no_history: bool,
    /// Fill the chain with a sample supply chain to explore in the console, unless it holds events
    #[arg(long)]
    demo: bool,
    /// A JSON file of API keys. Every request must then present one of them
    #[arg(long, value_name = "FILE")]
    api_keys: Option<PathBuf>,
    /// A YAML file of rules, batching and other settings, as for `selvage start ordering`
    #[arg(short, long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Override one setting from the file. May be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = pair("monitoring.endpoint=:2115"))]
    set: Vec<(String, String)>,
}

impl Dev {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let stop = shutdown::on_signal()?;
        let (Settings(mut config), ignored) =
            settings::load("dev", &Sources::new(self.config, self.set))?;
        config.data_path = self.data.unwrap_or(config.data_path);
        config.rest.endpoint = self.listen.unwrap_or(config.rest.endpoint);
        config.api_keys_path = self.api_keys.or(config.api_keys_path);
        let exporting = Telemetry::start("dev", &config.logging)?;
        warn_of_ignored(&ignored);

        // Keep serving even if standard output is closed.
        let print_banner = |addresses, query| {
            drop(io::stdout().write_all(banner(&config, addresses, query).as_bytes()))
        };
        let database = self.database.map(Database::postgres);
        let storage = Storage { database, has_history: !self.no_history, has_demo: self.demo };
        exporting
            .during(selvage_dev::run(Settings(config.clone()), storage, stop, print_banner))
            .await
    }
}

fn banner(
    config: &Ordering,
    Addresses { mut rest, grpc, monitoring }: Addresses,
    query: SocketAddr,
) -> String {
    if rest.ip().is_unspecified() {
        rest.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    let scheme = if config.rest.tls.mode == TlsMode::None { "http" } else { "https" };
    let key = match config.api_keys_path {
        Some(_) => r#" -H "X-API-Key: $KEY""#,
        None if config.requires_credentials() => r#" -H "Authorization: Bearer $TOKEN""#,
        None => "",
    };
    let (url, chain, data) =
        (format!("{scheme}://{rest}"), &config.chain, config.data_path.display());
    format!(
        r#"Selvage is ready at {url}

Send an event, and read its entity's state back:

  curl '{url}/api/ledger/chains/{chain}/events?wait=committed'{key} -H 'Content-Type: application/json' -d '{{"entity_id":"PALLET-1","event_type":"packed","details":{{"weight":412.5}}}}'
  curl '{url}/api/state/namespaces/events/keys/PALLET-1'{key}

  console  {url}/
  API      {url}/openapi.json
  gRPC     {grpc}
  query    {query}
  metrics  {monitoring}
  data     {data}

Press Ctrl-C to stop.
"#
    )
}
