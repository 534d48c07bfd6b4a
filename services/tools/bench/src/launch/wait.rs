//! Runs the `wait` workload against a `selvage dev` that it starts for the purpose.

use std::{env, process::Stdio, time::Duration};

use anyhow::{Context, bail};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    process::Command,
    time::timeout,
};

use crate::{
    ordering::Target,
    wait::{self, Plan, Report},
};

const START_TIMEOUT: Duration = Duration::from_secs(60);

/// Measures a `selvage dev` child process with default settings, in a temporary directory.
pub async fn run(plan: Plan) -> anyhow::Result<Report> {
    let directory = tempfile::tempdir().context("cannot create a temporary directory")?;
    let mut command = Command::new(env::current_exe()?);
    command.args(["dev", "--listen=127.0.0.1:0", "--data"]).arg(directory.path());
    command.stdin(Stdio::null()).stdout(Stdio::piped()).kill_on_drop(true);
    let mut child = command.spawn().context("cannot start selvage dev")?;

    // Once `selvage dev` is ready, it prints a line that ends with its URL.
    let mut lines = BufReader::new(child.stdout.take().expect("its output is piped")).lines();
    let banner = timeout(START_TIMEOUT, lines.next_line()).await;
    let banner =
        banner.with_context(|| format!("selvage dev is not ready after {START_TIMEOUT:?}"));
    let Some(banner) = banner?? else { bail!("selvage dev ended with {}", child.wait().await?) };
    let url = banner.rsplit(' ').next().unwrap_or_default().into();

    let target = Target { url, chain: "default".into(), api_key: None, processes: Vec::new() };
    let report = wait::run(&target, plan).await;
    child.kill().await?;
    Ok(report?)
}
