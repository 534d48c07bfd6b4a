//! The `selvage bench` command: its arguments and its report.

use std::io::{self, Write};

use anyhow::Context;
use clap::{
    Args,
    builder::{PossibleValuesParser, TypedValueParser},
    value_parser,
};
use selvage_bench::{
    KEYS_MIN, Plan, Workload,
    launch::{self, committer::Target},
};
use selvage_config::{Endpoint, Interval, Logging};
use selvage_serve::shutdown;
use selvage_telemetry::Telemetry;

/// The largest count that a flag accepts. No disk holds that much, and arithmetic on it cannot
/// overflow.
const COUNT_MAX: u64 = 1 << 32;
const KEYS_DEFAULT: u64 = 500_000;
const SEARCH_EVENTS_DEFAULT: u64 = 1_000_000;
const IMPORT_EVENTS_DEFAULT: u64 = 1_000_000;

#[derive(Args)]
#[command(after_help = "Examples:
  selvage bench --workload ordering --clients 64 --bulk 100
  selvage bench --workload wait
  selvage bench --workload search --transactions 200000
  selvage bench --workload insert --keys 10000 --transactions 20000
  selvage bench --workload hot --database postgres://selvage@localhost/empty
  selvage bench --workload hot --coordinator localhost:9001 --warm-up 500 --time-limit 6s")]
pub(crate) struct Bench {
    /// The workload to run. `ordering`, `witnesses`, `wait`, `search` and `import` send events over
    /// REST; the others measure a Committer
    #[arg(long, value_name = "NAME", value_parser = workloads())]
    workload: Subject,
    /// The number of keys to load into the database before measuring [default: 500000]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(KEYS_MIN..=COUNT_MAX))]
    keys: Option<u64>,
    /// The number of transactions to measure [default: 200000, but 100000 for msp, 2000 for lone,
    /// 1000 of each kind for wait, 1000000 events for search and import, and five seconds' worth at a fixed rate]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=COUNT_MAX))]
    transactions: Option<u64>,
    /// The number of transactions to commit before measuring [default: a fifth of --transactions,
    /// or a tenth for lone]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(..=COUNT_MAX))]
    warm_up: Option<u64>,
    /// Send at a fixed rate of this many transactions per second [default: as fast as possible; the
    /// latency workload uses half the rate that it first measures for insert]
    #[arg(long, value_name = "N", value_parser = value_parser!(u64).range(1..=COUNT_MAX))]
    rate: Option<u64>,
    /// Stop measuring after this long, and report what has committed so far
    #[arg(long, value_name = "TIME")]
    time_limit: Option<Interval>,
    /// Measure a coordinator, a verifier and a VC as three processes on this empty PostgreSQL
    /// database. For search, keep the ledger's state and index in it [default: one process with a
    /// temporary embedded store]
    #[arg(long, value_name = "URL", conflicts_with = "coordinator")]
    database: Option<String>,
    /// Measure this running coordinator, Selvage's or Fabric-X's. Its database must be empty
    #[arg(long, value_name = "ADDR")]
    coordinator: Option<Endpoint>,
    /// Count the CPU time and memory of this process as part of that coordinator's pipeline. May be
    /// repeated
    #[arg(long, value_name = "ID", requires = "coordinator", conflicts_with = "database")]
    pid: Vec<u32>,
    /// Measure only a coordinator, with a verifier and a VC that answer at once and store nothing
    #[arg(long, conflicts_with_all = ["database", "coordinator"])]
    coordinator_alone: bool,
    /// A shell command to run between loading and measuring, for example to vacuum the database
    #[arg(long, value_name = "COMMAND")]
    after_load: Option<String>,
    /// Print the report as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    ordering: crate::bench_ordering::Options,
}

/// The part of the system that a workload measures.
#[derive(Clone, Copy)]
enum Subject {
    Committer(Workload),
    Ordering,
    Witnesses,
    Wait,
    Search,
    Import,
}

fn workloads() -> impl TypedValueParser<Value = Subject> {
    let names = Workload::ALL.map(Workload::name).into_iter().chain([
        "ordering",
        "witnesses",
        "wait",
        "search",
        "import",
    ]);
    PossibleValuesParser::new(names).map(|name| match name.parse() {
        Ok(workload) => Subject::Committer(workload),
        Err(_) if name == "witnesses" => Subject::Witnesses,
        Err(_) if name == "wait" => Subject::Wait,
        Err(_) if name == "search" => Subject::Search,
        Err(_) if name == "import" => Subject::Import,
        Err(_) => Subject::Ordering,
    })
}

impl Bench {
    pub(crate) async fn run(self) -> anyhow::Result<()> {
        self.check_flags()?;
        let Self { transactions, warm_up, rate, json, .. } = self;
        let time_limit = self.time_limit.map(|limit| limit.0);
        let workload = match self.workload {
            Subject::Committer(workload) => workload,
            Subject::Ordering => {
                return report(self.ordering.run(transactions, warm_up, time_limit), json).await;
            }
            Subject::Witnesses => {
                let running = self.ordering.witnesses(transactions, warm_up, time_limit);
                return report(running, json).await;
            }
            Subject::Wait => {
                return report(self.ordering.wait(transactions, warm_up, time_limit), json).await;
            }
            Subject::Import => {
                let events = transactions.unwrap_or(IMPORT_EVENTS_DEFAULT);
                return report(launch::import::run(events), json).await;
            }
            Subject::Search => {
                let events = transactions.unwrap_or(SEARCH_EVENTS_DEFAULT);
                return report(selvage_bench::search::run(events, self.database), json).await;
            }
        };
        let keys = self.keys.unwrap_or(KEYS_DEFAULT);
        let plan = Plan { workload, keys, transactions, warm_up, rate, time_limit };
        let target = match (self.coordinator, self.database) {
            (Some(endpoint), _) => Target::Coordinator(endpoint, self.pid),
            (None, Some(url)) => Target::Postgres(url),
            (None, None) if self.coordinator_alone => Target::CoordinatorAlone,
            (None, None) => Target::Embedded,
        };
        let logs = Logging { log_spec: "error".into(), ..Logging::default() };

        let running = launch::committer::run(plan, target, self.after_load.as_deref());
        report(Telemetry::start("bench", &logs)?.during(running), json).await
    }

    /// Rejects a flag that the workload would ignore, because the results would not be what the
    /// user asked for.
    fn check_flags(&self) -> anyhow::Result<()> {
        let of_committers = [
            ("--keys", self.keys.is_some()),
            ("--rate", self.rate.is_some()),
            ("--database", self.database.is_some()),
            ("--coordinator", self.coordinator.is_some()),
            ("--coordinator-alone", self.coordinator_alone),
            ("--after-load", self.after_load.is_some()),
        ];
        let (of_load, url) =
            (self.ordering.load_flags(), ("--url", self.ordering.names_a_server()));
        let lengths =
            [("--warm-up", self.warm_up.is_some()), ("--time-limit", self.time_limit.is_some())];
        let (name, mut unused) = match self.workload {
            Subject::Committer(workload) => (workload.name(), [&of_load[..], &[url]].concat()),
            Subject::Ordering => ("ordering", of_committers.into()),
            Subject::Witnesses => ("witnesses", of_committers.into()),
            Subject::Wait => ("wait", [&of_committers[..], &of_load].concat()),
            Subject::Import => {
                ("import", [&of_committers[..], &of_load, &[url], &lengths].concat())
            }
            Subject::Search => {
                let mut unused = [&of_committers[..], &of_load, &[url], &lengths].concat();
                unused.retain(|(flag, _)| *flag != "--database");
                ("search", unused)
            }
        };
        unused.push(("--witness", name != "witnesses" && self.ordering.names_witnesses()));
        match unused.iter().find(|(_, is_given)| *is_given) {
            Some((flag, _)) => anyhow::bail!("the {name} workload takes no {flag}"),
            None => Ok(()),
        }
    }
}

/// Runs a benchmark until it ends or is interrupted, and prints its report.
async fn report<R: serde::Serialize + ToString>(
    running: impl Future<Output = anyhow::Result<R>>,
    json: bool,
) -> anyhow::Result<()> {
    let outcome = shutdown::on_signal()?.run_until_cancelled(running).await;
    let report = outcome.context("interrupted")??;
    let text = if json { serde_json::to_string(&report)? } else { report.to_string() };
    Ok(writeln!(io::stdout(), "{text}")?)
}
