//! The `wait` workload: how much longer one client waits for a commit than for an acknowledgement.
//!
//! The two kinds of request alternate in short rounds on one connection, so that any drift in the
//! machine's speed affects both equally.

use std::{
    fmt,
    sync::atomic::AtomicU64,
    time::{Duration, Instant},
};

use serde::Serialize;

use crate::{
    ordering::{Connection, Error, Load, Target, percentiles_ms},
    report::Percentiles,
};

/// The number of events of one kind in a round. This is less than a default block holds, so no
/// block is sealed while acknowledgements are being measured.
const ROUND_EVENTS: u64 = 25;

/// The parameters of the workload.
#[derive(Clone, Copy, Debug)]
pub struct Plan {
    /// The number of events of each kind to measure.
    pub events: u64,
    /// The number of events of each kind to send before measuring.
    pub warm_up: u64,
    /// The time after which no new round of measuring starts.
    pub time: Duration,
}

/// The results of a run. The field names appear in the output of `selvage bench --json`.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// Always `wait`.
    pub workload: &'static str,
    /// The number of events of each kind that were measured.
    pub events: u64,
    /// The time from sending an event to its plain acknowledgement.
    pub acknowledged_ms: Percentiles,
    /// The time from sending an event with `?wait=committed` to its response.
    pub committed_ms: Percentiles,
    /// The median of `committed_ms` divided by the median of `acknowledged_ms`.
    pub ratio: f64,
}

/// Measures `target`, which must have a Committer and no other load.
pub async fn run(target: &Target, plan: Plan) -> Result<Report, Error> {
    let mut client = Client { connection: Connection::open(target).await?, sent: 0 };
    client.connection.create_chain().await?;
    client.rounds(plan.warm_up, Duration::MAX).await?;
    let [acknowledged, committed] = client.rounds(plan.events, plan.time).await?;
    if committed.is_empty() {
        return Err(Error::NothingMeasured);
    }
    let events = committed.len() as u64;
    let [acknowledged_ms, committed_ms] = [acknowledged, committed].map(percentiles_ms);
    let ratio = committed_ms.p50 / acknowledged_ms.p50;
    Ok(Report { workload: "wait", events, acknowledged_ms, committed_ms, ratio })
}

struct Client {
    connection: Connection,
    sent: u64,
}

impl Client {
    /// Sends `events` of each kind. Returns the latencies of the plain requests, and of those that
    /// wait for the commit.
    async fn rounds(&mut self, events: u64, time: Duration) -> Result<[Vec<Duration>; 2], Error> {
        let (mut acknowledged, mut committed) = (Vec::new(), Vec::new());
        let (start, mut left) = (Instant::now(), events);
        while left > 0 && start.elapsed() < time {
            let count = left.min(ROUND_EVENTS);
            acknowledged.extend(self.send(count, false).await?);
            // The first waiting event shares its block with the plain events, so it is not
            // measured.
            self.send(1, true).await?;
            committed.extend(self.send(count, true).await?);
            left -= count;
        }
        Ok([acknowledged, committed])
    }

    async fn send(&mut self, count: u64, committed: bool) -> Result<Vec<Duration>, Error> {
        let next = AtomicU64::new(self.sent);
        self.sent += count;
        let (events, time) = (self.sent, Duration::MAX);
        let load =
            Load { clients: 1, bulk: None, committed, events, time, entities: None, first: 0 };
        let counts = self.connection.drive(load, Instant::now(), &next).await?;
        if counts.acknowledged < counts.sent { Err(Error::Busy) } else { Ok(counts.latencies) }
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "workload     wait, one client, {} events of each kind", self.events)?;
        for (name, times) in
            [("acknowledged", self.acknowledged_ms), ("committed", self.committed_ms)]
        {
            writeln!(f, "{name:12} {times} ms")?;
        }
        write!(f, "ratio        {:.2}, of the two medians", self.ratio)
    }
}
