//! Runs the `witnesses` workload, which sets the ordering rate with witnesses against the rate
//! without.

use std::{fmt, process::Stdio};

use anyhow::{Context, ensure};
use futures_util::future::try_join_all;
use selvage_client::rest::LogStatus;
use selvage_config::Witness;
use serde::Serialize;
use serde_json::json;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::{Child, Command},
    time::{Duration, Instant, sleep, timeout},
};

use super::ordering::{Service, drive, found};
use crate::ordering::Load;

/// How long a witness has to start, which may include building it.
const START_TIMEOUT: Duration = Duration::from_secs(600);
const WAIT_TIMEOUT: Duration = Duration::from_secs(60);

/// The results of a run. The field names appear in the output of `selvage bench --json`.
#[derive(Clone, Debug, Serialize)]
pub struct Report {
    /// Always `witnesses`.
    pub workload: &'static str,
    /// The number of witnesses, all of which had to cosign.
    pub witnesses: usize,
    /// The events per second in each run without witnesses.
    pub without: Vec<f64>,
    /// The events per second in each run with witnesses.
    pub with: Vec<f64>,
    /// The mean rate with witnesses, divided by the mean rate without.
    pub ratio: f64,
    /// The range of the rates without witnesses, divided by their mean.
    pub noise: f64,
}

/// Measures `rounds` new chains without witnesses, and as many with one for each of `commands`.
///
/// A command gets the chain's verifier key in `LOG_KEY`. It must print a line with the witness's URL
/// and key, and run until its standard input ends.
pub async fn run(
    commands: &[String],
    rounds: u16,
    warm_up: Load,
    load: Load,
) -> anyhow::Result<Report> {
    let (mut without, mut with) = (Vec::new(), Vec::new());
    for round in 0..rounds {
        // The order alternates, so that a machine which speeds up or slows down favours neither.
        for has_witnesses in [round % 2 == 1, round % 2 == 0] {
            match has_witnesses {
                true => with.push(measure(commands, warm_up, load).await?),
                false => without.push(measure(&[], warm_up, load).await?),
            }
        }
    }
    let mean = |rates: &[f64]| rates.iter().sum::<f64>() / rates.len() as f64;
    let extreme = |pick: fn(f64, f64) -> f64| without.iter().copied().reduce(pick).unwrap_or(0.0);
    let noise = (extreme(f64::max) - extreme(f64::min)) / mean(&without);
    let ratio = mean(&with) / mean(&without);
    Ok(Report { workload: "witnesses", witnesses: commands.len(), without, with, ratio, noise })
}

/// Returns the ordering rate of a new chain. Fails unless the witnesses cosign all of its blocks.
async fn measure(commands: &[String], warm_up: Load, load: Load) -> anyhow::Result<f64> {
    let directory = tempfile::tempdir().context("cannot create a temporary directory")?;
    found(directory.path())?;
    // The witnesses need the chain's key, and the chain needs theirs, so it starts twice.
    let mut service = Service::start(directory.path(), None).await?;
    let log_key = await_log(&service, "has no checkpoint key", |log, _| log.key).await?;
    service.child.kill().await?;
    let started = try_join_all(commands.iter().map(|command| start(command, &log_key))).await?;
    let (children, witnesses): (Vec<_>, Vec<_>) = started.into_iter().unzip();
    let settings = directory.path().join("witnesses.yaml");
    std::fs::write(&settings, json!({"witnesses": witnesses}).to_string())?;
    let mut service = Service::start(directory.path(), Some(&settings)).await?;

    let is_witnessed = |log: LogStatus, height| {
        (commands.is_empty() || log.witnessed_size == Some(height)).then_some(())
    };
    await_log(&service, "is not witnessed", is_witnessed).await?;
    let own_entries = service.chain().stats().await?.total_events;
    let (warmed, report) = drive(&service.target, warm_up, load).await?;
    service.await_verdicts(own_entries, warmed + report.events).await?;
    await_log(&service, "is not witnessed", is_witnessed).await?;
    service.child.kill().await?;
    for mut child in children {
        // Waiting closes the child's standard input.
        timeout(WAIT_TIMEOUT, child.wait()).await.context("a witness does not stop")??;
    }
    Ok(report.events_per_second)
}

async fn start(command: &str, log_key: &str) -> anyhow::Result<(Child, Witness)> {
    let mut shell = Command::new("sh");
    shell
        .args(["-c", command])
        .env("LOG_KEY", log_key)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped());
    let mut child = shell.spawn().context("cannot start a shell")?;
    let mut lines = BufReader::new(child.stdout.take().expect("it is piped")).lines();
    let line =
        timeout(START_TIMEOUT, lines.next_line()).await.unwrap_or(Ok(None))?.unwrap_or_default();
    let (url, key) = (line.split_once(' '))
        .with_context(|| format!("{command:?} did not print a witness's URL and key"))?;
    Ok((child, Witness { url: url.into(), key: key.into(), ..Witness::default() }))
}

/// Waits until `look` finds something in the log's status and the chain's height.
async fn await_log<T>(
    service: &Service,
    otherwise: &str,
    look: impl Fn(LogStatus, u64) -> Option<T>,
) -> anyhow::Result<T> {
    let start = Instant::now();
    loop {
        let status = service.chain().status().await?;
        let log = status.log.unwrap_or_default();
        let problems = log.witnesses.iter().flat_map(|it| &it.problem).chain(&log.reason);
        let problems = String::from_iter(problems.map(|problem| format!("; {problem}")));
        if let Some(found) = look(log, status.stats.total_blocks) {
            return Ok(found);
        }
        ensure!(start.elapsed() < WAIT_TIMEOUT, "the chain {otherwise}{problems}");
        sleep(Duration::from_millis(50)).await;
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let rates =
            |rates: &[f64]| Vec::from_iter(rates.iter().map(|it| format!("{it:.0}"))).join(", ");
        writeln!(f, "without witnesses  {} events/s", rates(&self.without))?;
        writeln!(f, "with {:<13} {} events/s", self.witnesses, rates(&self.with))?;
        let (ratio, noise) = (self.ratio, 100.0 * self.noise);
        write!(f, "ratio              {ratio:.3}; the runs without differ by {noise:.1}%")
    }
}
