//! Runs a Committer workload, and starts the pipeline for it unless one is already running.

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

use crate::{
    committer::{Bench, Pipeline, Plan},
    report::Report,
    stand_in,
};

/// The pipeline that a benchmark runs against.
pub enum Target {
    /// Services in this process, on a temporary embedded store.
    Embedded,
    /// A coordinator, a verifier and a VC as child processes, on the PostgreSQL database at this
    /// URL.
    Postgres(String),
    /// A coordinator as a child process, with a verifier and a VC in this process that answer at
    /// once.
    CoordinatorAlone,
    /// A running coordinator, and the ids of the local processes whose CPU time and memory to
    /// measure.
    Coordinator(Endpoint, Vec<u32>),
}

/// Loads the target's empty database, runs the shell command `after_load`, and measures. Dropping
/// the future stops everything that it started.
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
            let directory = tempfile::tempdir().context("cannot create a temporary directory")?;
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
            // Check the database here, to report an error at once. A VC would keep waiting for it.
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
        Target::CoordinatorAlone => {
            let peers = stand_in::start().await?;
            let (mut children, coordinator) = Children::start_coordinator(&peers.endpoint())?;
            let description = "the coordinator alone; the driver stands in for a verifier and a VC";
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

/// Runs a shell command. Its output goes to standard error, because standard output is reserved for
/// the report.
async fn shell(command: &str) -> anyhow::Result<()> {
    let mut shell = Command::new("sh");
    let status =
        shell.args(["-c", command]).stdout(std::io::stderr()).kill_on_drop(true).status().await?;
    ensure!(status.success(), "the command ended with {status}");
    Ok(())
}

/// Services that run as child processes, each with its name. Dropping this kills them.
struct Children(Vec<(&'static str, Child)>);

impl Children {
    /// Starts a verifier, a VC and a coordinator, and returns them with the coordinator's endpoint.
    fn start(url: &str) -> anyhow::Result<(Self, Endpoint)> {
        let [verifier, vc, coordinator] = free_endpoints().context("cannot find a free port")?;
        let mut children = Self(Vec::new());
        children.add("verifier", &mut service("verifier", &verifier)?)?;
        // Pass the URL in the environment: it may hold a password, and other users can read a
        // command line.
        children.add("vc", service("vc", &vc)?.env("SC_VC_DATABASE_URL", url))?;
        children.add_coordinator(&coordinator, &verifier, &vc)?;
        Ok((children, coordinator))
    }

    /// Starts only a coordinator, whose verifier and VC are both at `peers`.
    fn start_coordinator(peers: &Endpoint) -> anyhow::Result<(Self, Endpoint)> {
        let [coordinator, ..] = free_endpoints().context("cannot find a free port")?;
        let mut children = Self(Vec::new());
        children.add_coordinator(&coordinator, peers, peers)?;
        Ok((children, coordinator))
    }

    fn add_coordinator(
        &mut self,
        endpoint: &Endpoint,
        verifier: &Endpoint,
        vc: &Endpoint,
    ) -> anyhow::Result<()> {
        let pools = [
            format!("--set=verifier.endpoints={verifier}"),
            format!("--set=validator-committer.endpoints={vc}"),
        ];
        self.add("coordinator", service("coordinator", endpoint)?.args(pools))
    }

    fn add(&mut self, name: &'static str, command: &mut Command) -> anyhow::Result<()> {
        self.0.push((name, command.spawn().with_context(|| format!("cannot start the {name}"))?));
        Ok(())
    }

    fn ids(&self) -> Vec<u32> {
        self.0.iter().filter_map(|(_, child)| child.id()).collect()
    }

    /// Waits until one of the processes ends. That process has already printed the cause to
    /// standard error.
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

    /// Kills the processes, the coordinator first, so that it logs no errors about broken streams.
    async fn stop(self) {
        for (_, mut child) in self.0.into_iter().rev() {
            let _ = child.kill().await;
        }
    }
}

/// Returns the command that runs the service `name` on `endpoint`.
fn service(name: &str, endpoint: &Endpoint) -> anyhow::Result<Command> {
    let mut command = Command::new(env::current_exe()?);
    command
        .args(["start", name, "--listen", &endpoint.to_string()])
        .args(["--set=monitoring.endpoint=127.0.0.1:0", "--set=logging.logSpec=error"])
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .kill_on_drop(true);
    Ok(command)
}

/// Finds three loopback ports that are free now. They lie below the ephemeral port range, so one
/// child's outgoing connections cannot take another child's port.
pub(crate) fn free_endpoints() -> Option<[Endpoint; 3]> {
    // Start from a port that depends on the process id, so that concurrent benchmarks pick
    // different ports.
    let first = 10_000 + (process::id() % 600 * 3) as u16;
    let is_free = |port| TcpListener::bind(("127.0.0.1", port)).ok()?.local_addr().ok();
    let mut free = (first..12_000).filter_map(is_free).map(Endpoint::from);
    Some([free.next()?, free.next()?, free.next()?])
}
