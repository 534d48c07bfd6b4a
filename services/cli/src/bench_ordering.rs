//! The options of the `selvage bench` workloads that send events over REST.

use std::{path::PathBuf, time::Duration};

use clap::{Args, value_parser};
use selvage_bench::{
    launch,
    ordering::{Load, Report, Target},
    wait,
};

const CLIENTS_DEFAULT: u16 = 64;
const ROUNDS_DEFAULT: u16 = 4;
const WAIT_EVENTS_DEFAULT: u64 = 1000;
const TIME_DEFAULT: Duration = Duration::from_secs(10);
const WARM_UP_TIME: Duration = Duration::from_secs(2);

#[derive(Args)]
#[command(
    next_help_heading = "Options of the ordering workload (--url, --chain and --api-key also apply to wait)"
)]
pub(crate) struct Options {
    /// Measure this running server, Selvage's or HieraChain's [default: start an ordering service
    /// in a temporary directory, or `selvage dev` for wait]
    #[arg(long, value_name = "URL")]
    url: Option<String>,
    /// The chain to use on that server. It is created if it does not exist
    #[arg(long, value_name = "NAME", default_value = "bench", requires = "url")]
    chain: String,
    /// The API key for that server
    #[arg(long, value_name = "KEY", env = "SELVAGE_API_KEY", hide_env_values = true)]
    api_key: Option<String>,
    /// The number of concurrent HTTP clients [default: 64]
    #[arg(long, value_name = "N", value_parser = value_parser!(u16).range(1..=1000))]
    clients: Option<u16>,
    /// Use the bulk route, with this many events in each request
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=1000))]
    bulk: Option<u64>,
    /// Make each request wait until its events have committed. The server must have a Committer
    #[arg(long, requires = "url")]
    committed: bool,
    /// Store this many events first, then kill the service and measure how long it takes to restart
    #[arg(long, value_name = "N", default_value_t = 0, conflicts_with = "url")]
    stored: u64,
    /// Spread the events over this many entities, each of which is first `received` and from then
    /// on `shipped` [default: 100000 entities, which are only `scanned`]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..))]
    entities: Option<u64>,
    /// Start the ordering service with the settings in this file, such as certification rules
    #[arg(long, value_name = "FILE", conflicts_with = "url")]
    config: Option<PathBuf>,
    /// For the witnesses workload, a shell command that runs a witness for the verifier key in
    /// $LOG_KEY, as scripts/run-witness does. May be repeated
    #[arg(long, value_name = "COMMAND", conflicts_with_all = ["url", "stored", "config"])]
    witness: Vec<String>,
    /// How many times the witnesses workload measures with witnesses, and without [default: 4]
    #[arg(long, value_name = "N", requires = "witness", value_parser = value_parser!(u16).range(1..=100))]
    rounds: Option<u16>,
}

impl Options {
    pub(crate) fn names_a_server(&self) -> bool {
        self.url.is_some()
    }

    pub(crate) fn names_witnesses(&self) -> bool {
        !self.witness.is_empty()
    }

    /// Returns the flags that only the ordering workload uses, and whether each was given.
    pub(crate) fn load_flags(&self) -> [(&'static str, bool); 6] {
        [
            ("--clients", self.clients.is_some()),
            ("--bulk", self.bulk.is_some()),
            ("--committed", self.committed),
            ("--stored", self.stored > 0),
            ("--entities", self.entities.is_some()),
            ("--config", self.config.is_some()),
        ]
    }

    fn target(&self) -> Option<Target> {
        let (chain, api_key) = (self.chain.clone(), self.api_key.clone());
        Some(Target { url: self.url.clone()?, chain, api_key, processes: Vec::new() })
    }

    /// Runs the wait workload, which measures `events` plain requests and as many that wait for the
    /// commit.
    pub(crate) async fn wait(
        self,
        events: Option<u64>,
        warm_up: Option<u64>,
        time: Option<Duration>,
    ) -> anyhow::Result<wait::Report> {
        let events = events.unwrap_or(WAIT_EVENTS_DEFAULT);
        let (warm_up, time) = (warm_up.unwrap_or(events / 5), time.unwrap_or(Duration::MAX));
        let plan = wait::Plan { events, warm_up, time };
        match self.target() {
            Some(target) => Ok(wait::run(&target, plan).await?),
            None => launch::wait::run(plan).await,
        }
    }

    /// Runs the ordering workload.
    pub(crate) async fn run(
        self,
        events: Option<u64>,
        warm_up: Option<u64>,
        time: Option<Duration>,
    ) -> anyhow::Result<Report> {
        let (warm_up, load) = self.loads(events, warm_up, time);
        let Some(target) = self.target() else {
            return launch::ordering::run(self.config.as_deref(), self.stored, warm_up, load).await;
        };
        Ok(launch::ordering::drive(&target, warm_up, load).await?.1)
    }

    /// Runs the ordering workload on new chains, with and without witnesses in turn.
    pub(crate) async fn witnesses(
        self,
        events: Option<u64>,
        warm_up: Option<u64>,
        time: Option<Duration>,
    ) -> anyhow::Result<launch::witnesses::Report> {
        anyhow::ensure!(self.names_witnesses(), "the witnesses workload needs --witness");
        let (warm_up, load) = self.loads(events, warm_up, time);
        let rounds = self.rounds.unwrap_or(ROUNDS_DEFAULT);
        launch::witnesses::run(&self.witness, rounds, warm_up, load).await
    }

    /// Returns the warm-up and the load to measure. If neither `events` nor `time` is given, they
    /// last two and ten seconds.
    fn loads(
        &self,
        events: Option<u64>,
        warm_up: Option<u64>,
        time: Option<Duration>,
    ) -> (Load, Load) {
        let limited = |events: Option<u64>, time| Load {
            clients: self.clients.unwrap_or(CLIENTS_DEFAULT).into(),
            bulk: self.bulk,
            committed: self.committed,
            events: events.unwrap_or(u64::MAX),
            time: if events.is_some() { Duration::MAX } else { time },
            entities: self.entities,
            first: 0,
        };
        let warm_up = limited(warm_up.or(events.map(|events| events / 5)), WARM_UP_TIME);
        let load = limited(events, TIME_DEFAULT);
        (warm_up, Load { time: time.unwrap_or(load.time), ..load })
    }
}
