//! Runs the `ordering` workload, and starts an ordering service for it unless one is already
//! running.

use std::{
    env,
    path::Path,
    process::Stdio,
    time::{Duration, Instant},
};

use anyhow::{Context, bail, ensure};
use selvage_client::rest::{Chain, Client};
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
const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

/// Sends `warm_up` and then `load`. Returns the number of warm-up events acknowledged, and the
/// report on `load`.
pub async fn drive(target: &Target, warm_up: Load, load: Load) -> anyhow::Result<(u64, Report)> {
    let (warmed, refused) = match warm_up.events {
        0 => (0, 0),
        _ => ordering::run(target, warm_up).await.map(|it| (it.events, it.refused))?,
    };
    let load = Load { first: warm_up.first + warmed + refused, ..load };
    Ok((warmed, ordering::run(target, load).await?))
}

/// Runs [`drive`] against a child process with one replica, in a temporary directory. It has the
/// default settings, apart from those in the file `config`. If `stored` is not 0, the service first
/// gets that many events, and is killed and restarted. Fails unless every acknowledged event ends
/// up in a block or is rejected.
pub async fn run(
    config: Option<&Path>,
    stored: u64,
    warm_up: Load,
    load: Load,
) -> anyhow::Result<Report> {
    let directory = tempfile::tempdir().context("cannot create a temporary directory")?;
    found(directory.path())?;
    let mut service = Service::start(directory.path(), config).await?;
    let own_entries = service.client.chain(CHAIN).stats().await?.total_events;
    let mut acknowledged = 0;
    if stored > 0 {
        let filling =
            Load { clients: 4, bulk: Some(1000), events: stored, time: Duration::MAX, ..load };
        acknowledged = ordering::run(&service.target, filling).await?.events;
        service.child.kill().await?;
        service = Service::start(directory.path(), config).await?;
    }
    let (warmed, report) = drive(&service.target, Load { first: stored, ..warm_up }, load).await?;
    let rejected =
        service.await_verdicts(own_entries, acknowledged + warmed + report.events).await?;
    // An archive that fails costs nothing, so the result would be too good.
    let reason = service.chain().status().await?.reason.unwrap_or_default();
    ensure!(!reason.contains("the archive is failing"), "{reason}");
    service.child.kill().await?;
    let ready_seconds = Some(service.ready_after.as_secs_f64());
    Ok(Report { stored: Some(acknowledged), ready_seconds, rejected: Some(rejected), ..report })
}

/// Founds the benchmark's chain in the data directory `data`.
pub(super) fn found(data: &Path) -> anyhow::Result<()> {
    let data_path = data.into();
    selvage_ordering::init(&Ordering { chain: CHAIN.into(), data_path, ..Ordering::default() })?;
    Ok(())
}

/// An ordering service that runs as a child process.
pub(super) struct Service {
    pub(super) child: Child,
    client: Client,
    pub(super) target: Target,
    ready_after: Duration,
}

impl Service {
    pub(super) async fn start(data: &Path, config: Option<&Path>) -> anyhow::Result<Self> {
        let [rest, ..] = free_endpoints().context("cannot find a free port")?;
        let url = format!("http://{rest}");
        let (client, start) = (Client::new(&url)?, Instant::now());
        let mut child = Command::new(env::current_exe()?)
            .args(["start", "ordering", "--listen=127.0.0.1:0", "--set=logging.logSpec=error"])
            .args(["--set=monitoring.endpoint=127.0.0.1:0", &format!("--set=chain={CHAIN}")])
            .arg(format!("--set=rest.endpoint={rest}"))
            .arg(format!("--set=data-path={}", data.display()))
            .args(config.iter().flat_map(|file| ["--config".as_ref(), file.as_os_str()]))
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

    pub(super) fn chain(&self) -> Chain {
        self.client.chain(CHAIN)
    }

    /// Waits until each acknowledged event is in a block or rejected, and returns how many are
    /// rejected. The chain has also written `own_entries` entries itself.
    pub(super) async fn await_verdicts(
        &self,
        own_entries: u64,
        acknowledged: u64,
    ) -> anyhow::Result<u64> {
        let (chain, start) = (self.client.chain(CHAIN), Instant::now());
        loop {
            let status = chain.status().await?;
            let ordered = status.stats.total_events.saturating_sub(own_entries);
            let rejected = status.rejected_events.unwrap_or_default();
            if ordered + rejected == acknowledged {
                return Ok(rejected);
            }
            ensure!(
                start.elapsed() < WAIT_TIMEOUT,
                "{acknowledged} events were acknowledged, but the blocks hold {ordered}, and \
                 {rejected} are rejected"
            );
            sleep(Duration::from_millis(50)).await;
        }
    }
}
