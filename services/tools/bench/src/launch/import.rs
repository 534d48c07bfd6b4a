//! The `import` workload: sends the same events through the bulk route and through `selvage event
//! import`, each to a new `selvage dev`, and times both until the last event has committed.

use std::{
    env, fmt,
    fs::File,
    io::{BufWriter, Write},
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use selvage_client::rest::{Client, NewEvent, Status, Wait};
use serde::Serialize;
use tokio::{process::Command, time::timeout};

use crate::{
    launch::dev,
    ordering::{self, Load, Target},
    usage::{self, CpuTimes},
};

const CHAIN: &str = "default";
/// The load at which the bulk route is fastest.
const BULK_CLIENTS: usize = 4;
const BULK_EVENTS: u64 = 1000;
/// How often the import's peak memory is read. It cannot be read once the process has ended.
const MEMORY_INTERVAL: Duration = Duration::from_millis(100);
/// How long the Committer may take to catch up after the last event.
const COMMIT_TIMEOUT: Duration = Duration::from_secs(600);

/// The results of a run. The field names appear in the output of `selvage bench --json`.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// Always `import`.
    pub workload: &'static str,
    /// The events that were sent straight to the bulk route.
    pub bulk: Run,
    /// The same events as the rows of a CSV file, including the passes that check it.
    pub import: Run,
    /// The import's rate divided by the bulk route's.
    pub ratio: f64,
    /// The peak resident memory of the import's process.
    pub peak_memory_bytes: Option<u64>,
}

/// The measurements of one way to send the events.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Run {
    /// The number of events that committed.
    pub events: u64,
    /// The time from the start until the last of them had committed.
    pub seconds: f64,
    /// Committed events per second.
    pub events_per_second: f64,
    /// The server's CPU time per event.
    pub server_cpu_us: Option<f64>,
    /// The whole machine's CPU time per event.
    pub machine_cpu_us: Option<f64>,
}

/// Measures both ways with this many `events`.
pub async fn run(events: u64) -> anyhow::Result<Report> {
    let directory = tempfile::tempdir().context("cannot create a temporary directory")?;
    let file = directory.path().join("events.csv");
    write_rows(&file, events).with_context(|| format!("cannot write {}", file.display()))?;
    let load = Load {
        clients: BULK_CLIENTS,
        bulk: Some(BULK_EVENTS),
        committed: false,
        events,
        time: Duration::MAX,
        entities: None,
        first: 0,
    };
    let bulk = measure(async |target| Ok(ordering::run(target, load).await?.events)).await?;
    let mut peak_memory_bytes = None;
    let import = measure(async |target| {
        peak_memory_bytes = import_file(&file, target).await?;
        Ok(events)
    });
    let import = import.await?;
    let ratio = import.events_per_second / bulk.events_per_second;
    Ok(Report { workload: "import", bulk, import, ratio, peak_memory_bytes })
}

/// Writes the events of the `ordering` workload as CSV.
fn write_rows(path: &Path, count: u64) -> std::io::Result<()> {
    let mut file = BufWriter::new(File::create(path)?);
    writeln!(
        file,
        "entity_id,event_type,sequence,weight,location,carrier,temperature,seal_intact"
    )?;
    for number in 0..count {
        let (entity, weight) = (number % ordering::ENTITIES, 100 + number % 900);
        let constants = r#""Rotterdam, Maasvlakte terminal, gate 12",Northern Lines,4.25,true"#;
        writeln!(file, "PALLET-{entity:06},scanned,{number},{weight}.5,{constants}")?;
    }
    file.flush()
}

/// Times `send`, which returns how many events it has sent, on a new ledger.
async fn measure(send: impl AsyncFnOnce(&Target) -> anyhow::Result<u64>) -> anyhow::Result<Run> {
    let data = tempfile::tempdir().context("cannot create a temporary directory")?;
    let (mut server, url) = dev::start(data.path(), &[]).await?;
    let chain = Client::new(&url)?.chain(CHAIN);
    let processes = server.id().into_iter().collect();
    let target = Target { url, chain: CHAIN.into(), api_key: None, processes };

    let (cpu_before, start) = (CpuTimes::now(&target.processes), Instant::now());
    let events = send(&target).await?;
    // Blocks commit in order, so one more event shows when all the others have committed.
    let (last, sent) = (NewEvent::new("END", "ended").id("end"), Instant::now());
    while chain.submit(&last, Some(Wait::Committed)).await?.status != Status::Committed {
        ensure!(
            sent.elapsed() < COMMIT_TIMEOUT,
            "the events have not committed in {COMMIT_TIMEOUT:?}"
        );
    }
    let seconds = start.elapsed().as_secs_f64();
    let cpu = CpuTimes::now(&target.processes).per_transaction(&cpu_before, events);
    let stored = chain.stats().await?.total_events;
    ensure!(stored > events, "{events} events were sent, but the blocks hold {stored}");
    server.kill().await?;
    Ok(Run {
        events,
        seconds,
        events_per_second: events as f64 / seconds,
        server_cpu_us: cpu.pipeline,
        machine_cpu_us: cpu.machine,
    })
}

/// Imports `file` in a child process, and returns that process's peak memory.
async fn import_file(file: &Path, target: &Target) -> anyhow::Result<Option<u64>> {
    let mut command = Command::new(env::current_exe()?);
    command.args(["event", "import", "--url", &target.url, "--chain", &target.chain]).arg(file);
    command.env_remove("SELVAGE_API_KEY").env("XDG_STATE_HOME", file.with_extension("state"));
    command.stdin(Stdio::null()).stdout(Stdio::null()).kill_on_drop(true);
    let mut child = command.spawn().context("cannot start the import")?;
    let mut peak_memory_bytes = None;
    let status = loop {
        peak_memory_bytes = usage::peak_memory_bytes(child.id().as_slice()).or(peak_memory_bytes);
        if let Ok(status) = timeout(MEMORY_INTERVAL, child.wait()).await {
            break status?;
        }
    };
    ensure!(status.success(), "the import ended with {status}");
    Ok(peak_memory_bytes)
}

impl fmt::Display for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { events, seconds, events_per_second, .. } = self;
        write!(f, "{events} events in {seconds:.2} s, {events_per_second:.0} events/s")?;
        if let Some((server, machine)) = self.server_cpu_us.zip(self.machine_cpu_us) {
            write!(f, "; CPU an event: server {server:.1} µs, machine {machine:.1} µs")?;
        }
        Ok(())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "workload     import")?;
        writeln!(f, "bulk route   {}", self.bulk)?;
        writeln!(f, "import       {}", self.import)?;
        write!(f, "ratio        {:.2}", self.ratio)?;
        if let Some(bytes) = self.peak_memory_bytes {
            write!(f, "\npeak memory  import {} MiB", bytes >> 20)?;
        }
        Ok(())
    }
}
