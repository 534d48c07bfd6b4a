//! Runs the `wait` workload against a `selvage dev` that it starts for the purpose.

use anyhow::Context;

use crate::{
    launch::dev,
    ordering::Target,
    wait::{self, Plan, Report},
};

/// Measures a `selvage dev` child process with default settings, in a temporary directory.
pub async fn run(plan: Plan) -> anyhow::Result<Report> {
    let directory = tempfile::tempdir().context("cannot create a temporary directory")?;
    let (mut child, url) = dev::start(directory.path(), &[]).await?;
    let target = Target { url, chain: "default".into(), api_key: None, processes: Vec::new() };
    let report = wait::run(&target, plan).await;
    child.kill().await?;
    Ok(report?)
}
