//! `selvage bench`.

use std::io::{self, Write};

use anyhow::Context;
use clap::{
    Args,
    builder::{PossibleValuesParser, TypedValueParser},
    value_parser,
};
use selvage_config::{Endpoint, Interval, Logging};
use selvage_node::bench::{self, Target};
use selvage_runtime::{logging, shutdown};
use selvage_telemetry::exporting;
use selvage_workload::bench::{KEYS_MIN, Plan, Workload};

/// More than any disk would hold, and small enough for arithmetic.
const COUNT_MAX: u64 = 1 << 32;

#[derive(Args)]
#[command(after_help = "Examples:
  selvage bench --workload ordering --clients 64 --bulk 100
  selvage bench --workload insert --keys 10000 --transactions 20000
  selvage bench --workload hot --database postgres://selvage@localhost/empty
  selvage bench --workload hot --coordinator localhost:9001 --warm-up 500 --time-limit 6s")]
pub(crate) struct Bench {
    /// What to send
    #[arg(long, value_name = "NAME", value_parser = workloads())]
    workload: Subject,
    /// How many keys to load first
    #[arg(long, value_name = "N", default_value_t = 500_000)]
    #[arg(value_parser = value_parser!(u64).range(KEYS_MIN..=COUNT_MAX))]
    keys: u64,
    /// How many transactions to measure [default: 200000; msp 100000; lone 2000; on a schedule,
    /// five seconds' worth]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=COUNT_MAX))]
    transactions: Option<u64>,
    /// How many to commit before those [default: a fifth as many; lone a tenth]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(..=COUNT_MAX))]
    warm_up: Option<u64>,
    /// Send this many transactions a second, on a fixed schedule [default: latency half of the top
    /// rate of insert, which it measures first; the others have no schedule]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=COUNT_MAX))]
    rate: Option<u64>,
    /// Stop measuring after this long, and report what has committed
    #[arg(long, value_name = "TIME")]
    time_limit: Option<Interval>,
    /// Start three processes on this fresh PostgreSQL database [default: one process, on a
    /// temporary embedded store]
    #[arg(long, value_name = "URL", conflicts_with = "coordinator")]
    database: Option<String>,
    /// Drive this running coordinator, Selvage's or Fabric-X's, whose database must be fresh
    #[arg(long, value_name = "ADDR")]
    coordinator: Option<Endpoint>,
    /// A process of that coordinator's pipeline, to measure its CPU time and memory. May be repeated
    #[arg(long, value_name = "ID", requires = "coordinator", conflicts_with = "database")]
    pid: Vec<u32>,
    /// A shell command to run between loading and measuring, such as one that vacuums
    #[arg(long, value_name = "COMMAND")]
    after_load: Option<String>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    ordering: crate::bench_ordering::Options,
}

/// What a workload measures.
#[derive(Clone, Copy)]
enum Subject {
    Committer(Workload),
    Ordering,
}

fn workloads() -> impl TypedValueParser<Value = Subject> {
    let names = Workload::ALL.map(Workload::name).into_iter().chain(["ordering"]);
    PossibleValuesParser::new(names)
        .map(|name| name.parse().map_or(Subject::Ordering, Subject::Committer))
}

impl Bench {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        let Self { workload, keys, transactions, warm_up, rate, .. } = self;
        let time_limit = self.time_limit.map(|limit| limit.0);
        let Subject::Committer(workload) = workload else {
            anyhow::ensure!(
                self.coordinator.is_none() && self.database.is_none() && rate.is_none(),
                "the ordering workload takes no --coordinator, --database or --rate"
            );
            let running = self.ordering.run(transactions, warm_up, time_limit);
            let outcome = shutdown::on_signal()?.run_until_cancelled(running).await;
            return print(&outcome.context("interrupted")??, self.json);
        };
        anyhow::ensure!(!self.ordering.names_a_server(), "--url is for the ordering workload");
        let plan = Plan { workload, keys, transactions, warm_up, rate, time_limit };
        let target = match (self.coordinator, self.database) {
            (Some(endpoint), _) => Target::Coordinator(endpoint, self.pid),
            (None, Some(url)) => Target::Postgres(url),
            (None, None) => Target::Embedded,
        };
        logging::init(&Logging { log_spec: "error".into(), ..Logging::default() })?;

        let running = exporting("bench", bench::run(plan, target, self.after_load.as_deref()));
        let outcome = shutdown::on_signal()?.run_until_cancelled(running).await;
        print(&outcome.context("interrupted")???, self.json)
    }
}

fn print(report: &(impl serde::Serialize + ToString), json: bool) -> anyhow::Result<()> {
    let text = if json { serde_json::to_string(report)? } else { report.to_string() };
    Ok(writeln!(io::stdout(), "{text}")?)
}
