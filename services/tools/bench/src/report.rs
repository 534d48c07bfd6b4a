//! The results of a Committer benchmark. The field names appear in the output of
//! `selvage bench --json`.

use std::fmt;

use serde::Serialize;

use crate::workload::Workload;

/// The results of a run, without its loading and warm-up.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// The workload that was sent.
    pub workload: Workload,
    /// The number of keys that were loaded first.
    pub keys: u64,
    /// The number of transactions that committed.
    pub transactions: u64,
    /// The time from sending the first block to receiving the last status.
    pub seconds: f64,
    /// Committed transactions per second.
    pub tx_per_second: f64,
    /// The fixed rate at which transactions were sent, if there was one.
    pub scheduled_tx_per_second: Option<u64>,
    /// Whether the time limit ended the run before the last status arrived.
    pub stopped_at_time_limit: bool,
    /// The time from sending a transaction, or from when it was due to be sent, to receiving its
    /// status.
    pub latency_ms: Percentiles,
    /// In a run at a fixed rate, the slowest sync of 4 KiB under `TMPDIR`. A commit to the same disk
    /// may have had to wait as long.
    pub worst_sync_ms: Option<f64>,
    /// CPU time per transaction.
    pub cpu_us_per_tx: Cpu,
    /// The sum of the peak resident memory of the pipeline's processes.
    pub peak_memory_bytes: Option<u64>,
    /// A description of those processes.
    pub pipeline: String,
}

/// Percentiles of a distribution.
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

/// User plus system CPU time, by who spent it. A field is `None` if it could not be measured.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Cpu {
    /// The time of the pipeline's processes.
    pub pipeline: Option<f64>,
    /// The time of the load driver, if it is a separate process.
    pub driver: Option<f64>,
    /// The time of everything on the driver's machine, including a local database.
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
        if let Some(worst) = self.worst_sync_ms {
            writeln!(f, "disk         worst sync of 4 KiB {worst:.2} ms")?;
        }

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
