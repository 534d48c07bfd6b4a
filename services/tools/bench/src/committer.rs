//! The Committer benchmark, in which a generator and a driver take the place of a sidecar.
//!
//! It needs only Fabric-X's own calls, so it measures Fabric-X's coordinator in the same way as
//! Selvage's. Blocks are signed and encoded before the measurement starts, and every status is
//! checked.

use std::time::{Duration, Instant};

use selvage_client::grpc::{Channel, check_health};
use selvage_proto::{
    selvage::v1::history_client::HistoryClient,
    servicepb::{BlockRef, coordinator_client::CoordinatorClient},
};
use tokio::time::{sleep, timeout};
use tonic::Code;

use crate::{
    block_file::BlockFile,
    driver::{Driver, Pace},
    error::Error,
    generator::{Generator, KEYS_PER_LOAD},
    report::Report,
    sync_probe::SyncProbe,
    tracker::StatusTracker,
    usage::{self, CpuTimes},
    workload::{self, Access, KEYS_MIN, Workload},
};

/// How long a coordinator may take to become ready, or to answer a single call.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

/// How long a run at a fixed rate lasts, unless a number of transactions is given.
const SCHEDULE_SECONDS: u64 = 5;

/// The parameters of a Committer benchmark. `None` selects the workload's default.
#[derive(Clone, Debug)]
pub struct Plan {
    /// The workload to send.
    pub workload: Workload,
    /// The number of keys to load first.
    pub keys: u64,
    /// The number of transactions to measure.
    pub transactions: Option<u64>,
    /// The number of transactions to commit before measuring.
    pub warm_up: Option<u64>,
    /// A fixed rate, in transactions per second. By default, `latency` uses half of the top rate of
    /// `insert`, and the other workloads send as fast as they can.
    pub rate: Option<u64>,
    /// The time after which to stop measuring.
    pub time_limit: Option<Duration>,
}

/// The coordinator, verifiers and VCs that a benchmark measures.
pub(crate) struct Pipeline {
    /// The connection to the coordinator.
    pub(crate) coordinator: Channel,
    /// The ids of the processes whose CPU time and memory are measured.
    pub(crate) processes: Vec<u32>,
    /// A description of those processes, for the report.
    pub(crate) description: String,
}

/// A pipeline whose database has been loaded, ready to be measured.
pub(crate) struct Bench {
    plan: Plan,
    pipeline: Pipeline,
    generator: Generator,
    accesses: Box<dyn Iterator<Item = [Access; 2]> + Send>,
    driver: Driver,
}

impl Bench {
    /// Waits for the pipeline, and loads its empty database with a config, a namespace and the
    /// plan's keys. It also stores one status for every two keys, as if transactions of two keys
    /// each had created them.
    pub(crate) async fn load(plan: Plan, pipeline: Pipeline) -> Result<Self, Error> {
        if plan.keys < KEYS_MIN {
            return Err(Error::TooFewKeys);
        }
        if let Some(id) = pipeline.processes.iter().find(|id| !usage::is_visible(**id)) {
            return Err(Error::NoSuchProcess(*id));
        }
        let mut bench = Self {
            generator: Generator::new(plan.workload),
            accesses: workload::accesses(plan.workload, plan.keys),
            driver: Driver::new(pipeline.coordinator.clone()),
            plan,
            pipeline,
        };
        bench.await_readiness().await?;
        bench.claim_database().await?;

        // Keep no more keys in flight than the workloads do, so that loading does not set the peak
        // memory.
        let in_flight_max = Workload::Insert.in_flight_max();
        let genesis = bench.generator.genesis()?;
        bench.commit(&genesis, 1).await?;
        let namespace = bench.generator.namespace()?;
        bench.commit(&namespace, 1).await?;
        let keys = bench.generator.keys(bench.plan.keys).await?;
        bench.commit(&keys, 2 * in_flight_max / KEYS_PER_LOAD as usize).await?;
        let fillers = bench.generator.fillers(bench.plan.keys / 2)?;
        bench.commit(&fillers, in_flight_max).await?;
        Ok(bench)
    }

    /// Warms the pipeline up and measures it.
    pub(crate) async fn measure(mut self) -> Result<Report, Error> {
        let mut plan = self.plan.clone();
        if plan.workload == Workload::Latency && plan.rate.is_none() {
            let unpaced = Plan { workload: Workload::Insert, time_limit: None, ..plan.clone() };
            let top = self.run(&unpaced).await?.tx_per_second;
            plan.rate = Some((top / 2.0).ceil() as u64);
        }
        self.run(&plan).await
    }

    async fn run(&mut self, plan: &Plan) -> Result<Report, Error> {
        let Plan { workload, keys, rate, .. } = *plan;
        let scheduled = rate.map(|rate| rate.saturating_mul(SCHEDULE_SECONDS));
        let count = plan.transactions.or(scheduled).unwrap_or(workload.transactions());
        let warm_up = self.sign(workload, plan.warm_up.unwrap_or(workload.warm_up(count))).await?;
        let measured = self.sign(workload, count).await?;
        let period = |rate: u64| workload.block_size() as f64 / rate.max(1) as f64;
        let pace = Pace {
            in_flight_max: workload.in_flight_max(),
            period: rate.map(period).map(Duration::from_secs_f64),
        };
        self.driver.send_all(&warm_up, pace, &mut StatusTracker::default()).await?;

        let probe = rate.map(|_| SyncProbe::start()).transpose().map_err(Error::SyncProbe)?;
        let processes = &self.pipeline.processes;
        let mut tracker = StatusTracker::default();
        let (cpu_before, start) = (CpuTimes::now(processes), Instant::now());
        let limit = plan.time_limit.unwrap_or(Duration::MAX);
        let sent = timeout(limit, self.driver.send_all(&measured, pace, &mut tracker)).await;
        let (seconds, cpu_after) = (start.elapsed().as_secs_f64(), CpuTimes::now(processes));
        let worst_sync = probe.map(SyncProbe::finish).transpose().map_err(Error::SyncProbe)?;

        let stopped_at_time_limit = sent.ok().transpose()?.is_none();
        let transactions = tracker.answered();
        if transactions == 0 {
            return Err(Error::NothingMeasured);
        }
        Ok(Report {
            workload,
            keys,
            transactions,
            seconds,
            tx_per_second: transactions as f64 / seconds,
            scheduled_tx_per_second: rate,
            stopped_at_time_limit,
            latency_ms: tracker.percentiles(),
            worst_sync_ms: worst_sync.map(|worst| worst.as_secs_f64() * 1e3),
            cpu_us_per_tx: cpu_after.per_transaction(&cpu_before, transactions),
            peak_memory_bytes: usage::peak_memory_bytes(processes),
            pipeline: self.pipeline.description.clone(),
        })
    }

    async fn sign(&mut self, workload: Workload, count: u64) -> Result<BlockFile, Error> {
        let accesses = self.accesses.by_ref().take(count as usize);
        self.generator.transactions(accesses, workload.block_size()).await
    }

    async fn await_readiness(&mut self) -> Result<(), Error> {
        let start = Instant::now();
        while let Err(error) = check_health(self.pipeline.coordinator.clone()).await {
            if start.elapsed() > CALL_TIMEOUT {
                return Err(Error::NotReady(CALL_TIMEOUT, error));
            }
            sleep(Duration::from_millis(20)).await;
        }
        Ok(())
    }

    /// Checks that the database is empty, and claims it for the benchmark's chain. This must come
    /// before any write, because the benchmark's config would replace that of a real chain.
    async fn claim_database(&mut self) -> Result<(), Error> {
        let mut coordinator = CoordinatorClient::new(self.pipeline.coordinator.clone());
        if answer(coordinator.get_next_block_number_to_commit(())).await??.get_ref().number > 0 {
            return Err(Error::NotFresh);
        }
        let mut history = HistoryClient::new(self.pipeline.coordinator.clone());
        match answer(history.claim_chain(self.generator.chain())).await? {
            Err(refusal) if refusal.code() == Code::FailedPrecondition => Err(Error::NotFresh),
            Err(failure) if failure.code() != Code::Unimplemented => Err(failure.into()),
            _ => Ok(()),
        }
    }

    /// Commits the most recently generated blocks, and records the block number in the database, so
    /// that a later run can tell that it is not empty.
    async fn commit(&mut self, file: &BlockFile, in_flight_max: usize) -> Result<(), Error> {
        self.driver
            .send_all(file, Pace { in_flight_max, period: None }, &mut StatusTracker::default())
            .await?;
        let last = BlockRef { number: self.generator.height() - 1, ..BlockRef::default() };
        let mut coordinator = CoordinatorClient::new(self.pipeline.coordinator.clone());
        answer(coordinator.set_last_committed_block_number(last)).await??;
        Ok(())
    }
}

async fn answer<T>(call: impl Future<Output = T>) -> Result<T, Error> {
    timeout(CALL_TIMEOUT, call).await.map_err(|_| Error::Silent(CALL_TIMEOUT))
}
