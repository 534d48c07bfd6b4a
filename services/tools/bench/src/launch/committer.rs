//! `selvage bench`: the pipeline that a benchmark drives, started here unless it is running already.

use std::{
    env,
    net::TcpListener,
    process::{self, Stdio},
};

use anyhow::{Context, anyhow, ensure};
use futures_util::future::select_all;
use selvage_client::grpc;
use selvage_config::{Database, Endpoint, Tls};
use selvage_start::committer::{self, Committer};
use selvage_state::Store;
use tokio::process::{Child, Command};

use crate::{Bench, Pipeline, Plan, Report};

/// What a benchmark runs against.
pub enum Target {
    /// Services in this process, on a temporary embedded store.
    Embedded,
    /// A coordinator, a verifier and a VC as children of this program, on the PostgreSQL database
    /// at this URL.
    Postgres(String),
    /// A running coordinator, and the ids of the local processes to measure.
    Coordinator(Endpoint, Vec<u32>),
}

/// Loads the target's fresh database, runs the shell command `after_load`, and measures. Dropping
/// the future ends whatever it started.
pub async fn run(plan: Plan, target: Target, after_load: Option<&str>) -> anyhow::Result<Report> {
    let drive = async |coordinator: Endpoint, processes, description: &str| {
        let pipeline = Pipeline {
            coordinator: grpc::dial(coordinator, &Tls::default()),
            processes,
            description: description.into(),
        };
        let bench = Bench::load(plan, pipeline).await?;
        if let Some(command) = after_load {
            shell(command).await.context("--after-load")?;
        }
        anyhow::Ok(bench.measure().await?)
    };
    match target {
        Target::Embedded => {
            let directory = tempfile::tempdir().context("cannot make a temporary directory")?;
            let store = Store::open(&Database::embedded(directory.path())).await?;
            let mut committer = Committer::start(&store, committer::Plan::default()).await?;
            let description = "this process, with the embedded store and the driver";
            let report = tokio::select! {
                report = drive(committer.endpoint(), vec![process::id()], description) => report,
                failure = committer.failure() => Err(failure),
            };
            let stopped = committer.stop().await;
            report.and_then(|report| stopped.map(|()| report))
        }
        Target::Postgres(url) => {
            // A VC would wait for a database that cannot be reached, where we can say why at once.
            Store::open(&Database::postgres(&url)).await?.check().await?;
            let (mut children, coordinator) = Children::start(&url)?;
            let description = "coordinator, verifier and VC as three processes, without PostgreSQL";
            let report = tokio::select! {
                report = drive(coordinator, children.ids(), description) => report,
                failure = children.failure() => Err(failure),
            };
            children.stop().await;
            report
        }
        Target::Coordinator(endpoint, processes) => {
            let description = match Vec::from_iter(processes.iter().map(u32::to_string)) {
                ids if ids.is_empty() => format!("at {endpoint}; name its processes with --pid"),
                ids => format!("at {endpoint}, processes {}", ids.join(", ")),
            };
            let report = drive(endpoint.clone(), processes, &description).await;
            report.with_context(|| format!("cannot measure {endpoint}"))
        }
    }
}

/// Its output goes to standard error, since standard output is the report's.
async fn shell(command: &str) -> anyhow::Result<()> {
    let mut shell = Command::new("sh");
    let status =
        shell.args(["-c", command]).stdout(std::io::stderr()).kill_on_drop(true).status().await?;
    ensure!(status.success(), "the command ended with {status}");
    Ok(())
}

/// Services as child processes, by name. They are killed when this is dropped.
struct Children(Vec<(&'static str, Child)>);

impl Children {
    /// Also gives the coordinator's endpoint.
    fn start(url: &str) -> anyhow::Result<(Self, Endpoint)> {
        let [verifier, vc, coordinator] = free_endpoints().context("cannot find a free port")?;
        let start = |service, endpoint: &Endpoint, settings: &[String]| {
            let child = Command::new(env::current_exe()?)
                .args(["start", service, "--listen", &endpoint.to_string()])
                .args(["--set=monitoring.endpoint=127.0.0.1:0", "--set=logging.logSpec=error"])
                .args(settings.iter().map(|setting| format!("--set={setting}")))
                // Other users can read a command line, and the URL may hold a password.
                .env("SC_VC_DATABASE_URL", url)
                .stdin(Stdio::null())
                .stdout(Stdio::null())
                .kill_on_drop(true)
                .spawn();
            anyhow::Ok((service, child.with_context(|| format!("cannot start the {service}"))?))
        };
        let pools = [
            format!("verifier.endpoints={verifier}"),
            format!("validator-committer.endpoints={vc}"),
        ];
        let children = vec![
            start("verifier", &verifier, &[])?,
            start("vc", &vc, &[])?,
            start("coordinator", &coordinator, &pools)?,
        ];
        Ok((Self(children), coordinator))
    }

    fn ids(&self) -> Vec<u32> {
        self.0.iter().filter_map(|(_, child)| child.id()).collect()
    }

    /// Waits until one of them ends. It has said why on standard error.
    async fn failure(&mut self) -> anyhow::Error {
        let ends = self.0.iter_mut().map(|(service, child)| {
            Box::pin(async move {
                match child.wait().await {
                    Ok(status) => anyhow!("the {service} ended with {status}"),
                    Err(error) => error.into(),
                }
            })
        });
        select_all(ends).await.0
    }

    /// The coordinator goes first, so that it has no broken stream to complain of.
    async fn stop(self) {
        for (_, mut child) in self.0.into_iter().rev() {
            let _ = child.kill().await;
        }
    }
}

/// Loopback ports that were all free a moment ago. They are below those that a system hands out, so
/// that one child's own sockets cannot take another's port.
pub(crate) fn free_endpoints() -> Option<[Endpoint; 3]> {
    // Benchmarks that start together look in different places.
    let first = 10_000 + (process::id() % 600 * 3) as u16;
    let is_free = |port| TcpListener::bind(("127.0.0.1", port)).ok()?.local_addr().ok();
    let mut free = (first..12_000).filter_map(is_free).map(Endpoint::from);
    Some([free.next()?, free.next()?, free.next()?])
}
