//! Runs the `ordering` workload, and starts an ordering service for it unless one is already
//! running.

use std::{
    env,
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use selvage_client::rest::Client;
use selvage_config::Ordering;
use tokio::{
    process::{Child, Command},
    time::sleep,
};

use crate::{
    launch::committer::free_endpoints,
    ordering::{self, Load, Report, Target},
};

const CHAIN: &str = "bench";
/// A new chain has two entries: its config, and the creation of its events namespace.
const ENTRIES_OF_A_NEW_CHAIN: u64 = 2;
const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

/// Sends `warm_up` and then `load`. Returns the number of warm-up events acknowledged, and the
/// report on `load`.
pub async fn drive(target: &Target, warm_up: Load, load: Load) -> anyhow::Result<(u64, Report)> {
    let warmed = match warm_up.events {
        0 => 0,
        _ => ordering::run(target, warm_up).await?.events,
    };
    Ok((warmed, ordering::run(target, load).await?))
}

/// Runs [`drive`] against a child process with one replica and default settings, in a temporary
/// directory. If `stored` is not 0, the service first gets that many events, and is killed and
/// restarted. Fails unless every acknowledged event ends up in a block.
pub async fn run(stored: u64, warm_up: Load, load: Load) -> anyhow::Result<Report> {
    let directory = tempfile::tempdir().context("cannot create a temporary directory")?;
    let data_path = directory.path().into();
    selvage_ordering::init(&Ordering { chain: CHAIN.into(), data_path, ..Ordering::default() })?;
    let mut service = Service::start(directory.path()).await?;
    let mut acknowledged = 0;
    if stored > 0 {
        let filling =
            Load { clients: 4, bulk: Some(1000), events: stored, time: Duration::MAX, ..load };
        acknowledged = ordering::run(&service.target, filling).await?.events;
        service.child.kill().await?;
        service = Service::start(directory.path()).await?;
    }
    let (warmed, report) = drive(&service.target, warm_up, load).await?;
    service.await_ordered(acknowledged + warmed + report.events).await?;
    service.child.kill().await?;
    let ready_seconds = Some(service.ready_after.as_secs_f64());
    Ok(Report { stored: Some(acknowledged), ready_seconds, ..report })
}

struct Service {
    child: Child,
    client: Client,
    target: Target,
    ready_after: Duration,
}

impl Service {
    async fn start(data: &Path) -> anyhow::Result<Self> {
        let [rest, ..] = free_endpoints().context("cannot find a free port")?;
        let url = format!("http://{rest}");
        let (client, start) = (Client::new(&url)?, Instant::now());
        let mut child = Command::new(env::current_exe()?)
            .args(["start", "ordering", "--listen=127.0.0.1:0", "--set=logging.logSpec=error"])
            .args(["--set=monitoring.endpoint=127.0.0.1:0", &format!("--set=chain={CHAIN}")])
            .arg(format!("--set=rest.endpoint={rest}"))
            .arg(format!("--set=data-path={}", data.display()))
            .stdin(Stdio::null())
            .stdout(Stdio::null())
            .kill_on_drop(true)
            .spawn()
            .context("cannot start the ordering service")?;
        while client.ready().await.is_err() {
            if let Some(status) = child.try_wait()? {
                bail!("the ordering service ended with {status}");
            }
            ensure!(
                start.elapsed() < WAIT_TIMEOUT,
                "the ordering service is not ready after {WAIT_TIMEOUT:?}"
            );
            sleep(Duration::from_millis(10)).await;
        }
        let processes = child.id().into_iter().collect();
        let target = Target { url, chain: CHAIN.into(), api_key: None, processes };
        Ok(Self { child, client, target, ready_after: start.elapsed() })
    }

    async fn await_ordered(&self, acknowledged: u64) -> anyhow::Result<()> {
        let (chain, start) = (self.client.chain(CHAIN), Instant::now());
        loop {
            let ordered = chain.stats().await?.total_events.saturating_sub(ENTRIES_OF_A_NEW_CHAIN);
            if ordered == acknowledged {
                return Ok(());
            }
            ensure!(
                start.elapsed() < WAIT_TIMEOUT,
                "{acknowledged} events were acknowledged, but the blocks hold {ordered}"
            );
            sleep(Duration::from_millis(50)).await;
        }
    }
}
