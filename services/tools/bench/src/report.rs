//! What a benchmark found. The field names are those of `selvage bench --json`.

use std::fmt;

use serde::Serialize;

use super::Workload;

/// The figures of the measured part of a run.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// What was sent.
    pub workload: Workload,
    /// How many keys were loaded first.
    pub keys: u64,
    /// How many transactions committed.
    pub transactions: u64,
    /// How long they took, from the first block to the last status.
    pub seconds: f64,
    /// The one divided by the other.
    pub tx_per_second: f64,
    /// The rate of the schedule, if there was one.
    pub scheduled_tx_per_second: Option<u64>,
    /// Whether the time limit came before the last status.
    pub stopped_at_time_limit: bool,
    /// The time from sending a transaction, or from when it was due, to its status.
    pub latency_ms: Percentiles,
    /// CPU time for each transaction.
    pub cpu_us_per_tx: Cpu,
    /// The sum of the peaks of resident memory in the pipeline's processes.
    pub peak_memory_bytes: Option<u64>,
    /// Which processes those are.
    pub pipeline: String,
}

/// Points of a distribution.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Percentiles {
    /// The median.
    pub p50: f64,
    /// The 90th percentile.
    pub p90: f64,
    /// The 99th percentile.
    pub p99: f64,
    /// The largest value.
    pub max: f64,
}

/// User and system time, by who spent it. What could not be measured is `None`.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Cpu {
    /// The pipeline's processes.
    pub pipeline: Option<f64>,
    /// The driver, if it is not one of them.
    pub driver: Option<f64>,
    /// Everything on the driver's machine, a local database included.
    pub machine: Option<f64>,
}

impl fmt::Display for Percentiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { p50, p90, p99, max } = self;
        write!(f, "p50 {p50:.2}, p90 {p90:.2}, p99 {p99:.2}, max {max:.2}")
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { workload, keys, transactions, seconds, tx_per_second, .. } = self;
        write!(f, "workload     {workload}, on {keys} keys")?;
        if let Some(rate) = self.scheduled_tx_per_second {
            write!(f, ", scheduled at {rate} tx/s")?;
        }
        write!(f, "\ncommitted    {transactions} transactions in {seconds:.2} s")?;
        if self.stopped_at_time_limit {
            write!(f, ", stopped at the time limit")?;
        }
        writeln!(f, "\nthroughput   {tx_per_second:.0} tx/s")?;
        writeln!(f, "latency      {} ms", self.latency_ms)?;

        let Cpu { pipeline, driver, machine } = self.cpu_us_per_tx;
        let shares: Vec<_> =
            [("pipeline", pipeline), ("driver", driver), ("whole machine", machine)]
                .into_iter()
                .filter_map(|(whose, micros)| Some(format!("{whose} {:.1} µs", micros?)))
                .collect();
        if !shares.is_empty() {
            writeln!(f, "CPU per tx   {}", shares.join(", "))?;
        }
        if let Some(bytes) = self.peak_memory_bytes {
            writeln!(f, "peak memory  pipeline {} MiB", bytes >> 20)?;
        }
        write!(f, "pipeline     {}", self.pipeline)
    }
}
