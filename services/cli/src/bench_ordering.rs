//! The options of `selvage bench --workload ordering`.

use std::time::Duration;

use clap::{Args, value_parser};
use selvage_node::bench_ordering;
use selvage_workload::bench::ordering::{Load, Report, Target};

const TIME_DEFAULT: Duration = Duration::from_secs(10);
const WARM_UP_TIME: Duration = Duration::from_secs(2);

#[derive(Args)]
#[command(next_help_heading = "Options of the ordering workload")]
pub(crate) struct Options {
    /// Drive this running server, Selvage's or HieraChain's [default: an ordering service of its
    /// own, in a temporary directory]
    #[arg(long, value_name = "URL")]
    url: Option<String>,
    /// The chain on that server, which is created if it is missing
    #[arg(long, value_name = "NAME", default_value = "bench", requires = "url")]
    chain: String,
    /// A key for that server
    #[arg(long, value_name = "KEY", env = "SELVAGE_API_KEY", hide_env_values = true)]
    api_key: Option<String>,
    /// How many HTTP clients send at once
    #[arg(long, value_name = "N", default_value_t = 64)]
    #[arg(value_parser = value_parser!(u16).range(1..=1000))]
    clients: u16,
    /// Send this many events in each request, to the bulk route
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=1000))]
    bulk: Option<u64>,
    /// Wait in each request until its events have committed. The server needs a Committer
    #[arg(long, requires = "url")]
    committed: bool,
    /// Store this many events first, then kill the service and time its start
    #[arg(long, value_name = "N", default_value_t = 0, conflicts_with = "url")]
    stored: u64,
}

impl Options {
    pub(crate) fn names_a_server(&self) -> bool {
        self.url.is_some()
    }

    /// Without `events` or `time` it runs for ten seconds, after a warm-up of two.
    pub(crate) async fn run(
        self,
        events: Option<u64>,
        warm_up: Option<u64>,
        time: Option<Duration>,
    ) -> anyhow::Result<Report> {
        let limited = |events: Option<u64>, time| Load {
            clients: self.clients.into(),
            bulk: self.bulk,
            committed: self.committed,
            events: events.unwrap_or(u64::MAX),
            time: if events.is_some() { Duration::MAX } else { time },
        };
        let warm_up = limited(warm_up.or(events.map(|events| events / 5)), WARM_UP_TIME);
        let load = limited(events, TIME_DEFAULT);
        let load = Load { time: time.unwrap_or(load.time), ..load };
        let Some(url) = self.url else {
            return bench_ordering::run(self.stored, warm_up, load).await;
        };
        let target =
            Target { url, chain: self.chain, api_key: self.api_key, processes: Vec::new() };
        Ok(bench_ordering::drive(&target, warm_up, load).await?.1)
    }
}
